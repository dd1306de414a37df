"""Times a job as a worker runs it."""

import time
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.jobs import CheckedJob
from ketserve_kernels import Backend, run_stateless
from ketserve_kernels.backend import Stop
from ketserve_kernels.runs.values import Stack


def time_job(
    backend: Backend, job: CheckedJob, seed: int, repeats: int, stop: Stop = lambda: None
) -> tuple[float, list[Any]]:
    """The best time from the stored job to its values, and those values. No run can use another's plan."""
    stored, spare_bytes = job.to_bytes(), backend.free_bytes() // 2

    def run() -> tuple[float, list[Any]]:
        values: list[Any] = []
        start = time.perf_counter()
        opened = CheckedJob.from_bytes(stored)
        run_stateless(backend, opened, seed, lambda _, value: values.append(value), stop=stop, spare_bytes=spare_bytes)
        return time.perf_counter() - start, values

    return min((run() for _ in range(repeats)), key=lambda timing: timing[0])


def as_numbers(values: list[Any]) -> NDArray[Any]:
    """All the numbers of an exact output, in one row."""
    return np.concatenate([np.ravel(value.values if isinstance(value, Stack) else value) for value in values])
