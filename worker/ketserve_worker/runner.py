"""Takes one job from its claim to its final status."""

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

from ketserve.jobs import CheckedJob
from ketserve.results import WorkerInfo
from ketserve.sizing import job_bytes
from ketserve_kernels import Backend, DeviceFault, Register
from ketserve_store.errors import StorageFull, Unavailable
from ketserve_store.records import DeviceName
from ketserve_store.workers import BlobParts, WorkerStore
from ketserve_worker.attempt import Attempt, ClaimLapsed, DrainEnded, JobFailure, Shutdown
from ketserve_worker.encoding import encode_results, encode_value
from ketserve_worker.monitor import Monitor
from ketserve_worker.readout import Readout

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_Answer = TypeVar("_Answer")


def until_redis_answers(call: Callable[[], _Answer], shutdown: Shutdown) -> _Answer:
    """Repeats a call through an outage. Every call to the store is safe to repeat after a lost reply."""
    is_reported = False
    while True:
        try:
            return call()
        except StorageFull:
            raise
        except Unavailable as error:
            if time.monotonic() >= shutdown.deadline:
                raise
            if not is_reported:
                log.warning("Waiting for Redis: %s", error.__cause__)
            is_reported = True
            time.sleep(_RETRY_S)


class Runner:
    def __init__(
        self, backend: Backend, info: WorkerInfo, store: WorkerStore, monitor: Monitor, shutdown: Shutdown
    ) -> None:
        self._backend = backend
        self._memory_bytes = info.memory_bytes
        self._device = DeviceName(device=info.device, name=info.name)
        self._store = store
        self._monitor = monitor
        self._shutdown = shutdown

    def run_job(self, job_id: str) -> None:
        try:
            if claim := self._persist(lambda: self._store.claim(job_id, self._device)):
                outcome = self._settle(Attempt(claim, self._shutdown))
                log.info("Job %s %s", job_id, outcome)
        except Unavailable:
            log.warning("Job %s is left for the next worker, because Redis is down", job_id)

    def _settle(self, attempt: Attempt) -> str:
        """Runs the job, stores how it ended, and says so in a few words."""
        claim = attempt.claim
        try:
            with self._monitor.watching(attempt):
                blobs = self._simulate(attempt)
            staged = self._persist(lambda: self._store.stage(claim, blobs))
            run_s = time.monotonic() - attempt.started
            if not self._persist(lambda: self._store.complete(claim, staged, run_s)):
                raise ClaimLapsed
            return f"completed in {run_s:.4f} s"
        except ClaimLapsed:
            return "was cancelled or reassigned"
        except DrainEnded:
            self._persist(lambda: self._store.hand_back(claim))
            return "went back to the queue"
        except (JobFailure, StorageFull) as failure:
            code, detail = failure.code, failure.detail
        self._persist(lambda: self._store.fail(claim, code, detail))
        return f"failed: {code}"

    def _simulate(self, attempt: Attempt) -> dict[str, BlobParts]:
        claim, described = attempt.claim, attempt.claim.description
        needed = job_bytes(described.num_qubits, described.precision)
        try:
            if needed > self._memory_bytes:  # The job was accepted before a restart shrank the budget.
                raise MemoryError(f"the worker's budget is now {self._memory_bytes:,} bytes")
            job = CheckedJob.from_bytes(claim.request)
            operators = job.operators()
            with Register(self._backend, job.num_qubits, job.precision, stop=attempt.raise_if_stopped) as register:
                register.apply(operators)
                values = {}
                for name, value in Readout(register, described.seed).read_all(job.outputs):
                    values[name] = encode_value(name, value)
                    attempt.raise_if_stopped()
            return encode_results(claim.job_id, {name: values[name] for name in job.outputs})
        except (ClaimLapsed, DrainEnded, JobFailure):
            raise
        except MemoryError as error:
            raise JobFailure(
                "out_of_memory",
                f"The worker could not find memory for a job of {needed:,} bytes: {error}. "
                "Try again later, or use fewer qubits or single precision.",
            ) from error
        except DeviceFault:
            # The job stays claimed, so it counts one crash and runs again in a process with a sound context.
            log.critical("Job %s met a device fault, so this worker exits", claim.job_id, exc_info=True)
            raise SystemExit(os.EX_SOFTWARE) from None
        except Exception as error:
            log.exception("Job %s met an unexpected error", claim.job_id)
            raise JobFailure("internal_error", "The worker met an unexpected error, which its log shows.") from error

    def _persist(self, call: Callable[[], _Answer]) -> _Answer:
        return until_redis_answers(call, self._shutdown)
