"""The service's figures, kept in Redis so that every API reports the same ones."""

from itertools import accumulate
from typing import NamedTuple

from pydantic import BaseModel

from ketserve.results import Device
from ketserve_store.scripts import BUCKETS_S


class WorkerLoad(BaseModel):
    device: Device
    is_accepting: bool
    queued_jobs: int
    running_jobs: int
    waited_s: float
    """How long ago the job at the front of its queue was accepted."""
    quregs: int
    memory_bytes: int
    reserved_bytes: int
    job_bytes: int
    free_bytes: int | None = None


class Durations(NamedTuple):
    at_most: dict[float, int]
    total_s: float


class Metrics(BaseModel):
    counts: dict[str, int]
    workers: dict[str, WorkerLoad]
    used_bytes: int
    most_bytes: int
    """Redis's memory limit, or 0 if it has none."""

    def endings(self) -> dict[tuple[str, str], int]:
        """By status and error code."""
        parts = {tuple(field.split(":")): count for field, count in self.counts.items() if field.startswith("ended:")}
        return {(status, code): count for (_, status, code), count in parts.items()}

    def durations(self, name: str) -> Durations:
        bounds = (*BUCKETS_S, float("inf"))
        in_each = (self.counts.get(f"{name}:{bucket}", 0) for bucket in range(1, len(bounds) + 1))
        return Durations(
            dict(zip(bounds, accumulate(in_each), strict=True)), self.counts.get(f"{name}:microseconds", 0) / 1e6
        )
