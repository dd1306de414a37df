"""Takes jobs from their claims to their final statuses."""

import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from ketserve.results import WorkerInfo
from ketserve_kernels import Backend, DeviceFault, SimulationFailure
from ketserve_store.budgets import working_bytes
from ketserve_store.errors import BadDataDir, QuregLost, StorageFull, Unavailable
from ketserve_store.records import DeviceName
from ketserve_store.workers import Claim, Commit, WorkerStore
from ketserve_worker.attempt import Attempt, ClaimLapsed, DrainEnded, JobFailure, Shutdown
from ketserve_worker.history import History
from ketserve_worker.monitor import Monitor
from ketserve_worker.outages import until_redis_answers
from ketserve_worker.residents import Residents
from ketserve_worker.work import Work

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
_FAILURES = (JobFailure, SimulationFailure, StorageFull, QuregLost, BadDataDir)


class Runner:
    def __init__(
        self,
        backend: Backend,
        info: WorkerInfo,
        store: WorkerStore,
        data_dir: Path,
        monitor: Monitor,
        shutdown: Shutdown,
    ) -> None:
        self._backend = backend
        self._device = DeviceName(device=info.device, name=info.name)
        self._store = store
        self._monitor = monitor
        self._shutdown = shutdown
        self._residents = Residents(backend, store, info.memory_bytes)
        self._history = History(store, data_dir, shutdown)

    def run_job(self, job_id: str, *, goes_on: bool = False) -> None:
        """With `goes_on`, the jobs behind it follow for as long as each commit brings the next claim."""
        try:
            with _exiting_on_device_fault():
                claim = self._persist(partial(self._store.claim, job_id, self._device))
                while claim:
                    job_id = claim.job_id
                    self._persist(partial(self._residents.follow_store, claim.departures))
                    claim = self._settle(claim, goes_on)
        except Unavailable:
            log.warning("Job %s is left for the next worker, because Redis is down", job_id)

    def tend_quregs(self) -> None:
        """Keeps the buffers in step with the store while no job does."""
        with _exiting_on_device_fault(), suppress(Unavailable):
            self._residents.follow_store(self._store.departures())

    def _settle(self, claim: Claim, goes_on: bool) -> Claim | None:
        """Runs the job, and stores how it ended. Returns the claim on the next, if one came with the commit."""
        name = f"The {claim.job.task} task of qureg {claim.job.qureg}" if claim.job.task else f"Job {claim.job_id}"
        attempt = Attempt(claim, self._shutdown)
        try:
            run_s, (qureg, next_claim) = self._complete(attempt, goes_on)
        except ClaimLapsed:
            log.info("%s was cancelled or reassigned", name)
        except DrainEnded:
            self._persist(lambda: self._store.hand_back(claim))
            log.info("%s went back to the queue", name)
        except _FAILURES as failure:
            code, detail = failure.code, failure.detail
            self._persist(lambda: self._store.fail(claim, code, detail, attempt.read_progress()))
            log.info("%s failed: %s", name, code)
        else:
            log.info("%s completed in %.4f s", name, run_s)
            if qureg and (resident := self._residents[qureg.id]).version == qureg.version:
                self._history.checkpoint_if_due(qureg, resident.system)
            return next_claim
        return None

    def _complete(self, attempt: Attempt, goes_on: bool) -> tuple[float, Commit]:
        claim = attempt.claim
        with ExitStack() as until_committed:
            with self._monitor.watching(attempt), _explaining_errors(claim):
                effect, blobs = Work(attempt, self._backend, self._residents, self._history, until_committed).perform()
            staged = self._persist(lambda: self._store.stage(claim, blobs))
            run_s = time.monotonic() - attempt.started
            # A job on a qureg may be followed by a checkpoint, during which the next job should still be queued.
            claims_next = goes_on and not claim.job.qureg and not self._shutdown.is_requested()
            commit = self._persist(lambda: self._store.complete(claim, staged, run_s, effect, claims_next=claims_next))
            if not commit:
                raise ClaimLapsed
        if commit.qureg and claim.job.task != "download":  # One that reuses a file never looks at the buffer.
            self._residents[commit.qureg.id].version = commit.qureg.version
        return run_s, commit

    def _persist(self, call: Callable[[], _Answer]) -> _Answer:
        return until_redis_answers(call, self._shutdown)


@contextmanager
def _explaining_errors(claim: Claim) -> Iterator[None]:
    """Turns an error that no caller should see into a failure of the job."""
    try:
        yield
    except (ClaimLapsed, DrainEnded, DeviceFault, Unavailable, *_FAILURES):
        raise
    except MemoryError as error:
        needed = working_bytes(claim.job.description.shape, claim.job.description.num_states, on_qureg=False)
        raise JobFailure(
            "out_of_memory",
            f"The worker could not find memory for a job of {needed:,} bytes: {error}. "
            "Try again later, or use fewer qubits or single precision.",
        ) from error
    except Exception as error:
        log.exception("Job %s met an unexpected error", claim.job_id)
        raise JobFailure("internal_error", "The worker met an unexpected error, which its log shows.") from error


@contextmanager
def _exiting_on_device_fault() -> Iterator[None]:
    """A job stays claimed, so it counts one crash and runs again in a process with a sound context."""
    try:
        yield
    except DeviceFault:
        log.critical("The device met a fault, so this worker exits", exc_info=True)
        raise SystemExit(os.EX_SOFTWARE) from None
