"""Jobs and quregs as Redis holds them, and as callers see them."""

import hashlib
import json
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Json

from ketserve.errors import KetserveError
from ketserve.operators import Method, Precision
from ketserve.results import BackendInfo, Device, JobError, JobSummary, Qureg, Status, Timings
from ketserve.states import StateShape
from ketserve_store.scripts import FORMAT

RESULTS_BLOB = "results"
"""The JSON text of a job's `results` field."""

Task = Literal["create", "upload", "download"]
"""A job that the service gives itself, so that a creation or a transfer takes its turn in a worker's queue."""
Order = Literal["flat", "rows"]
"""How a file lays a state out: by flat index or, for a density matrix only, row by row."""


def array_blob(output_name: str) -> str:
    """The `.npy` file of one output."""
    return f"array:{output_name}"


def stderr_blob(output_name: str) -> str:
    """The `.npy` file of an estimate's standard errors."""
    return f"stderr:{output_name}"


class JobDescription(BaseModel):
    """What the request said about the job, kept after the request itself is dropped."""

    name: str | None
    seed: int
    num_qubits: int
    precision: Precision
    registers: dict[str, list[int]] | None
    timeout_s: float
    method: Method = "statevector"
    num_states: int = 1
    trajectories: int | None = None
    warnings: tuple[str, ...] = ()

    @property
    def shape(self) -> StateShape:
        return StateShape(self.num_qubits, self.method, self.precision)


class Submission(NamedTuple):
    description: JobDescription
    request: bytes
    qureg: str | None = None
    quregs_read: tuple[str, ...] = ()
    if_version: int | None = None
    size_remedy: str = ""
    result_bytes: int = 0


class Idempotency(NamedTuple):
    key: str
    fingerprint: str
    """Equal for two requests only if they ask for the same thing."""

    def stored_fields(self) -> dict[str, str]:
        return {"idempotency": hashlib.sha256(self.key.encode()).hexdigest(), "fingerprint": self.fingerprint}


class SavedState(NamedTuple):
    file: str
    order: Order


class Manifest(BaseModel):
    """How a blob is stored."""

    size_bytes: int
    pieces: int


class DeviceName(BaseModel):
    device: Device
    name: str


class Record(BaseModel):
    """The fields of a hash that Python reads. Times are seconds since the epoch."""

    id: str
    sequence: int
    created_at: float
    expires_at: float | None = None

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        return cls.from_fields(json.loads(stored))

    @classmethod
    def decode_each(cls, stored: bytes) -> list[Self | None]:
        """A JSON list, in which false stands for a record that has been removed."""
        return [cls.from_fields(fields) if fields else None for fields in json.loads(stored)]

    @classmethod
    def decode_only(cls, stored: bytes) -> Self:
        """A JSON list of one."""
        return cls.from_fields(*json.loads(stored))

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Self:
        if int(fields["format"]) > FORMAT:
            raise KetserveError(
                "unknown_format",
                f"{fields['id']} is stored in format {fields['format']}, and this release reads formats up to "
                f"{FORMAT}. Run the release that wrote it.",
            )
        return cls.model_validate(fields)

    @classmethod
    def decode_page(cls, stored: list[bytes], limit: int) -> tuple[list[Self], str | None]:
        """Up to `limit` records, and the cursor of those after them if `stored` has more."""
        records = [cls.decode(record) for record in stored[:limit]]
        return records, str(records[-1].sequence) if len(stored) > limit else None


class JobRecord(Record):
    status: Status
    description: Json[JobDescription]
    progress: float = 0
    started_at: float | None = None
    finished_at: float | None = None
    backend: Json[DeviceName] | None = None
    run_s: float | None = None
    error_code: str | None = None
    error_detail: str = ""
    qureg: str | None = None
    qureg_version: int | None = None
    clbits: str | None = None
    task: Task | None = None
    file: str | None = None
    """What an upload brings, or a completed download takes away."""
    order: Order = "flat"

    @property
    def is_finished(self) -> bool:
        return self.finished_at is not None

    def summary(self) -> JobSummary:
        described = self.description
        simulation = described.model_dump(include={"precision", "method", "trajectories"})
        return JobSummary(
            id=self.id,
            name=described.name,
            status=self.status,
            progress=1 if self.status == "completed" else self.progress,
            seed=described.seed,
            num_qubits=described.num_qubits,
            registers=described.registers,
            qureg=self.qureg,
            qureg_version=self.qureg_version,
            clbits=self.clbits,
            created_at=datetime.fromtimestamp(self.created_at, UTC),
            started_at=_moment(self.started_at),
            finished_at=_moment(self.finished_at),
            expires_at=_moment(self.expires_at),
            backend=BackendInfo(**dict(self.backend), **simulation) if self.backend else None,
            timings=Timings(
                queue_s=_elapsed(self.created_at, self.started_at or self.finished_at),
                run_s=_elapsed(self.started_at, self.finished_at) if self.run_s is None else self.run_s,
            ),
            warnings=list(described.warnings),
            error=JobError(code=self.error_code, detail=self.error_detail) if self.error_code else None,
        )


class QuregRecord(Record):
    """Its state is its `base` file, if any, followed by its journal. With neither, it has none."""

    num_qubits: int
    kind: Method
    precision: Precision
    version: int
    worker: str
    memory_bytes: int
    pending_jobs: int
    ttl_s: float
    folder: str
    base: str | None = None
    saved_order: Order | None = None
    """Set while the base alone is the current state."""
    journal_entries: int
    journal_bytes: int
    replay_s: float
    """How long the journal's jobs took."""

    @property
    def shape(self) -> StateShape:
        return StateShape(self.num_qubits, self.kind, self.precision)

    def summary(self) -> Qureg:
        return Qureg.model_validate(self, from_attributes=True)


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


def _elapsed(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(end - start, 6)
