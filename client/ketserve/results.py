"""What the service answers: jobs, their results, its own description, and problems."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from ketserve.operators import Precision
from ketserve.outputs import MAX_INLINE_ENTRIES

Status = Literal["queued", "running", "completed", "failed", "cancelled"]
Device = Literal["cpu", "cuda"]


class Result(BaseModel):
    """One output. Only arrays have `url`, `shape` and `dtype`."""

    value: float | list[float] | list[tuple[float, float]] | list[str] | dict[str, int] | None = Field(
        description="A number, a complex number as `[re, im]`, a list of either, one bitstring a shot, or a count "
        f"for each bitstring. Null for a list of more than {MAX_INLINE_ENTRIES:,} entries."
    )
    url: str | None = Field(default=None, description="The path on this service of the array as a NumPy `.npy` file.")
    shape: list[int] | None = Field(default=None, description="The array's shape.")
    dtype: str | None = Field(default=None, description="NumPy's name for the array's type.")


class BackendInfo(BaseModel):
    """Where and how a job ran."""

    device: Device
    name: str = Field(description="The model of the GPU or CPU.")
    precision: Precision
    method: Literal["statevector"] = "statevector"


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

    id: str
    name: str | None = Field(description="The caller's label.")
    status: Status
    progress: float = Field(description="0 until the job completes, then 1.")
    seed: int = Field(description="The seed given, or the one drawn. Send it again to repeat the result.")
    num_qubits: int
    registers: dict[str, list[int]] | None = Field(description="The clbits of each classical QASM register.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    expires_at: datetime | None = Field(description="When a finished job and its results will be removed.")
    backend: BackendInfo | None = Field(description="Null until a worker takes the job.")
    timings: Timings
    error: JobError | None = Field(description="Null unless the job failed.")

    @property
    def is_finished(self) -> bool:
        return self.status not in ("queued", "running")


class Job(JobSummary):
    """A job with its results."""

    results: dict[str, Result] | None = Field(description="Each output by its name. Null unless the job completed.")


class JobPage(BaseModel):
    """Jobs, newest first."""

    items: list[JobSummary]
    next: str | None = Field(description="The `cursor` of the next page, or null on the last.")


class WorkerInfo(BaseModel):
    """A live worker."""

    id: str
    device: Device
    name: str = Field(description="The model of the GPU or CPU.")
    memory_bytes: int = Field(description="The worker's memory budget.")
    free_bytes: int = Field(description="The part of the budget that no running job holds.")
    max_qubits: dict[Precision, int] = Field(description="The largest register that fits, in each precision.")
    pending_jobs: int = Field(default=0, description="Jobs queued or running on this worker.")


class ServiceInfo(BaseModel):
    """What this service offers."""

    version: str
    workers: list[WorkerInfo]
    limits: dict[str, int | float] = Field(description="Each limit by name. Names end in their unit, if any.")
    ops: list[dict[str, Any]] = Field(description="The op table: one entry an op.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"


class Problem(BaseModel):
    """An error, sent as `application/problem+json`."""

    status: int = Field(description="The HTTP status.")
    title: str = Field(description="The name of that status.")
    code: str = Field(description="A stable name for programs.")
    detail: str = Field(description="The place, the value received, the limit and the remedy.")
