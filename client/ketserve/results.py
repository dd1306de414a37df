"""What the service answers: jobs, their results, quregs, its own description, and problems."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType

from ketserve.operators import Method, Precision
from ketserve.result_sizes import MAX_INLINE_ENTRIES

Status = Literal["queued", "running", "completed", "failed", "cancelled"]
Device = Literal["cpu", "cuda"]
Value = TypeAliasType(
    "Value",
    "float | list[float] | list[tuple[float, float]] | list[str] | dict[str, int] | dict[str, float] | list[Value]",
)


class Result(BaseModel):
    """One output. Only arrays have `url`, `shape` and `dtype`, and only estimates have `stderr`."""

    value: Value | None = Field(
        description="A number, a complex number as `[re, im]`, one bitstring a shot, or a number for each bitstring or "
        "parameter. Lists nest these by the axes of the sweep, then by record, then by observable. "
        f"Null for an array of more than {MAX_INLINE_ENTRIES:,} entries."
    )
    url: str | None = Field(default=None, description="The path on this service of the array as a NumPy `.npy` file.")
    shape: list[int] | None = Field(default=None, description="The array's shape.")
    dtype: str | None = Field(default=None, description="NumPy's name for the array's type.")
    parameters: list[str] | None = Field(default=None, description="For a gradient: the names along the last axis.")
    stderr: Value | None = Field(
        default=None,
        description="The standard error of an estimate from trajectories, nested like `value` but always real. "
        "Null when `value` is. An exact value has none.",
    )
    stderr_url: str | None = Field(default=None, description="The path of an array's standard errors, as `.npy`.")


class BackendInfo(BaseModel):
    """Where and how a job ran."""

    device: Device = Field(description="The kind of device.")
    name: str = Field(description="The model of the GPU or CPU.")
    precision: Precision = Field(description="The precision of the amplitudes.")
    method: Method = Field(default="statevector", description="How the circuit was simulated.")
    trajectories: int | None = Field(
        default=None, description="How many runs the estimates average over. Null if the values are exact."
    )


class Timings(BaseModel):
    """Seconds spent in each phase. A figure is null until its phase has ended."""

    queue_s: float | None = Field(description="From acceptance until a worker took the job.")
    run_s: float | None = Field(description="All that the worker did for the job, planning and readout included.")


class JobError(BaseModel):
    """Why a job failed."""

    code: str = Field(description="A stable name for programs.")
    detail: str = Field(description="What happened and what to do about it.")


class JobSummary(BaseModel):
    """A job without its results."""

    id: str = Field(description="Names the job in paths.")
    name: str | None = Field(description="The caller's label.")
    status: Status = Field(description="`completed`, `failed` and `cancelled` are final.")
    progress: float = Field(
        description="The share of the work that is done. It is 1 only when the job has completed, and starts again "
        "from 0 if the job does."
    )
    seed: int = Field(description="The seed given, or the one drawn. Send it again to repeat the result.")
    num_qubits: int = Field(description="The qubits in the circuit.")
    registers: dict[str, list[int]] | None = Field(description="The clbits of each classical QASM register.")
    qureg: str | None = Field(default=None, description="The qureg that the job runs on.")
    qureg_version: int | None = Field(default=None, description="That qureg's version after the job has completed.")
    clbits: str | None = Field(
        default=None, description="The bitstring that a completed job on a qureg measured, if it measures."
    )
    created_at: datetime = Field(description="When the job was accepted.")
    started_at: datetime | None = Field(description="When a worker took it.")
    finished_at: datetime | None = Field(description="When it reached its final status.")
    expires_at: datetime | None = Field(description="When a finished job and its results will be removed.")
    backend: BackendInfo | None = Field(description="Null until a worker takes the job.")
    timings: Timings = Field(description="Seconds spent in the queue and in running.")
    warnings: list[str] = Field(default=[], description="What in the request is allowed, but probably not meant.")
    error: JobError | None = Field(description="Null unless the job failed.")

    @property
    def is_finished(self) -> bool:
        return self.status not in ("queued", "running")


class Job(JobSummary):
    """A job with its results."""

    results: dict[str, Result] | None = Field(description="Each output by its name. Null unless the job completed.")


class Batch(BaseModel):
    """The jobs of a batch."""

    items: list[Job | None] = Field(
        description="In the order listed. Null stands for a job that has since been deleted or has expired."
    )


class JobPage(BaseModel):
    """Jobs, newest first."""

    items: list[JobSummary] = Field(description="The jobs on this page.")
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class Qureg(BaseModel):
    """A register that stays in a worker's memory between jobs."""

    id: str = Field(description="Names the qureg in paths and in requests.")
    num_qubits: int = Field(description="The qubits in the register.")
    kind: Method = Field(description="Whether it is a state vector or a density matrix.")
    precision: Precision = Field(description="The precision of its entries.")
    version: int = Field(description="How many jobs and uploads have changed it.")
    worker: str = Field(description="The worker that holds it. Quregs that are used together must share one.")
    memory_bytes: int = Field(description="The part of that worker's budget that is reserved for it.")
    pending_jobs: int = Field(description="Jobs, copies and transfers that use it and have not ended.")
    ttl_s: float = Field(description="How long it is kept while nothing uses it.")
    created_at: datetime = Field(description="When it was created.")
    expires_at: datetime | None = Field(description="When it will be freed unless used. Null while work is pending.")


class QuregPage(BaseModel):
    """Quregs, newest first."""

    items: list[Qureg] = Field(description="The quregs on this page.")
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class WorkerInfo(BaseModel):
    """A live worker."""

    id: str = Field(description="Names the worker and its queue.")
    device: Device = Field(description="The kind of device.")
    name: str = Field(description="The model of the GPU or CPU.")
    memory_bytes: int = Field(description="The worker's memory budget.")
    reserved_bytes: int = Field(default=0, description="The part of the budget that its quregs hold.")
    free_bytes: int = Field(description="The budget, less its quregs and its largest pending job.")
    max_qubits: dict[Precision, int] = Field(
        description="The largest state vector that fits beside its quregs, in each precision."
    )
    max_density_matrix_qubits: dict[Precision, int] = Field(
        default={}, description="The largest density matrix that fits beside its quregs, in each precision."
    )
    pending_jobs: int = Field(default=0, description="Jobs queued or running on this worker.")


class OpInfo(BaseModel):
    """One row of the op table."""

    name: str = Field(description="What to give as `op`.")
    aliases: list[str] = Field(description="Other names that JSON may use.")
    summary: str = Field(description="What the op does.")
    num_qubits: int | None = Field(description="The length of `qubits`, or null for any.")
    params: list[str] = Field(description="The names of its `params`, in order.")
    required_fields: list[str] = Field(description="Further fields that it needs.")
    optional_fields: list[str] = Field(description="Further fields that it takes.")
    unitary: bool = Field(description="Whether it takes `controls`, `control_values` and `inverse`.")
    in_qelib1: bool = Field(description="Whether OpenQASM has it, through `qelib1.inc`.")


class ServiceInfo(BaseModel):
    """What this service offers."""

    version: str = Field(description="The release of Ketserve.")
    workers: list[WorkerInfo] = Field(description="The workers that accept jobs now.")
    limits: dict[str, int | float] = Field(description="Each limit by name. Names end in their unit, if any.")
    usage: dict[str, int] = Field(
        default={}, description="What the caller's key has of each quota: pending_jobs, stored_bytes and qureg_bytes."
    )
    ops: list[OpInfo] = Field(description="The op table: one entry an op.")


class Health(BaseModel):
    """A passed check."""

    status: Literal["ok"] = Field(default="ok", description="Always `ok`.")


class Problem(BaseModel):
    """An error, sent as `application/problem+json`."""

    status: int = Field(description="The HTTP status.")
    title: str = Field(description="The name of that status.")
    code: str = Field(description="A stable name for programs.")
    detail: str = Field(description="The place, the value received, the limit and the remedy.")
