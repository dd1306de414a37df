"""A job as Redis holds it, and as callers see it."""

import json
from datetime import UTC, datetime
from typing import NamedTuple, Self

from pydantic import BaseModel, Json

from ketserve.errors import KetserveError
from ketserve.operators import Precision
from ketserve.results import BackendInfo, Device, JobError, JobSummary, Status, Timings
from ketserve_store.scripts import FORMAT

RESULTS_BLOB = "results"
"""The JSON text of a job's `results` field."""


def array_blob(output_name: str) -> str:
    """The `.npy` file of one output."""
    return f"array:{output_name}"


class JobDescription(BaseModel):
    """What the request said about the job, kept after the request itself is dropped."""

    name: str | None
    seed: int
    num_qubits: int
    precision: Precision
    registers: dict[str, list[int]] | None
    timeout_s: float


class Submission(NamedTuple):
    description: JobDescription
    request: bytes
    fingerprint: str
    """Equal for two submissions only if they ask for the same job."""


class Manifest(BaseModel):
    """How a blob is stored."""

    size_bytes: int
    pieces: int


class DeviceName(BaseModel):
    device: Device
    name: str


class JobRecord(BaseModel):
    """The fields of a job's hash that Python reads. Times are seconds since the epoch."""

    id: str
    sequence: int
    status: Status
    description: Json[JobDescription]
    created_at: float
    started_at: float | None = None
    finished_at: float | None = None
    expires_at: float | None = None
    backend: Json[DeviceName] | None = None
    run_s: float | None = None
    error_code: str | None = None
    error_detail: str = ""

    @classmethod
    def decode(cls, stored: bytes) -> Self:
        fields = json.loads(stored)
        if int(fields["format"]) != FORMAT:
            raise KetserveError(
                "unknown_format",
                f"Job {fields['id']} is stored in format {fields['format']}, and this release reads format {FORMAT}. "
                "Run the release that wrote it.",
            )
        return cls.model_validate(fields)

    def summary(self) -> JobSummary:
        described = self.description
        return JobSummary(
            id=self.id,
            name=described.name,
            status=self.status,
            progress=float(self.status == "completed"),
            seed=described.seed,
            num_qubits=described.num_qubits,
            registers=described.registers,
            created_at=datetime.fromtimestamp(self.created_at, UTC),
            started_at=_moment(self.started_at),
            finished_at=_moment(self.finished_at),
            expires_at=_moment(self.expires_at),
            backend=BackendInfo(**dict(self.backend), precision=described.precision) if self.backend else None,
            timings=Timings(
                queue_s=_elapsed(self.created_at, self.started_at or self.finished_at),
                run_s=_elapsed(self.started_at, self.finished_at) if self.run_s is None else self.run_s,
            ),
            error=JobError(code=self.error_code, detail=self.error_detail) if self.error_code else None,
        )


def _moment(timestamp: float | None) -> datetime | None:
    return None if timestamp is None else datetime.fromtimestamp(timestamp, UTC)


def _elapsed(start: float | None, end: float | None) -> float | None:
    return None if start is None or end is None else round(end - start, 6)
