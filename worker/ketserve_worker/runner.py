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
from ketserve_store.events import log_event, log_failure
from ketserve_store.workers import Claim, Ending, WorkerStore
from ketserve_worker.attempt import Attempt, ClaimLapsed, DrainEnded, JobFailure, Shutdown
from ketserve_worker.groups import Group
from ketserve_worker.history import History
from ketserve_worker.monitor import Monitor
from ketserve_worker.outages import until_redis_answers
from ketserve_worker.residents import Residents
from ketserve_worker.work import Work

log = logging.getLogger(__name__)

_Answer = TypeVar("_Answer")
_FAILURES = (JobFailure, SimulationFailure, StorageFull, QuregLost, BadDataDir)
_MEASURE_EVERY_S = 2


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
        self._store = store
        self._monitor = monitor
        self._shutdown = shutdown
        self._residents = Residents(backend, store, info.memory_bytes)
        self._history = History(store, data_dir, shutdown)
        self._measure_at = 0.0

    def run_job(self, job_id: str, *, goes_on: bool = False) -> None:
        """With `goes_on`, the jobs behind it follow for as long as each commit brings the next claim."""
        try:
            claims = [claim] if (claim := self._persist(partial(self._store.claim, job_id))) else []
            while claims:
                with _exiting_on_device_fault():
                    self._persist(partial(self._follow_store, claims[0].departures))
                    claims = self._run_group(claims, goes_on)
        except Unavailable:
            log.warning("The jobs in hand are left for the next worker, because Redis is down")

    def tend(self) -> None:
        """Keeps the buffers in step with the store while no job does, and notices a device that has failed."""
        with _exiting_on_device_fault(), suppress(Unavailable):
            self._follow_store(self._store.departures())

    def _follow_store(self, departures: int) -> None:
        self._residents.follow_store(departures)
        if time.monotonic() >= self._measure_at:
            self._measure_at = time.monotonic() + _MEASURE_EVERY_S
            self._monitor.note_free_bytes(self._backend.free_bytes())

    def _run_group(self, claims: list[Claim], goes_on: bool) -> list[Claim]:
        """Returns the claims that came with the commit. A job that uses a qureg is always a group of its own."""
        group, first = Group(claims, self._store, self._shutdown), claims[0].job
        with ExitStack() as until_committed:
            for claim in group:
                self._run(claim, group, until_committed)
            # A job on a qureg may be followed by a checkpoint, during which the next job should still be queued.
            commit = group.commit(claims_next=goes_on and not first.qureg and not self._shutdown.is_requested())
        if qureg := commit.completed.get(first.id):
            resident = self._residents[qureg.id]
            if first.task != "download":  # One that reuses a file never looks at the buffer.
                resident.version = qureg.version
            if resident.version == qureg.version:
                self._history.checkpoint_if_due(qureg, resident.system)
        return commit.next_claims

    def _run(self, claim: Claim, group: Group, until_committed: ExitStack) -> None:
        """Adds the job to its group's commit, or stores how else it ended."""
        attempt, fields = Attempt(claim, self._shutdown, group), self._store.log_fields(claim)
        log_event(claim.job_id, "started", logging.DEBUG, **fields)
        try:
            with self._monitor.watching(attempt), _explaining_errors(claim):
                effect, blobs = Work(attempt, self._backend, self._residents, self._history, until_committed).perform()
            staged = self._persist(lambda: self._store.stage(claim, blobs))
            group.add(Ending(claim, staged, time.monotonic() - attempt.started, effect))
        except DeviceFault:
            log_event(claim.job_id, "faulted", logging.ERROR, **fields)
            raise
        except ClaimLapsed:
            log_event(claim.job_id, "dropped", **fields)
        except DrainEnded:
            group.hand_back(claim)
            log_event(claim.job_id, "requeued", **fields)
        except _FAILURES as failure:
            self._persist(partial(self._store.fail, claim, failure.code, failure.detail, attempt.read_progress()))
            log_failure(claim.job_id, failure.code, **fields)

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
        log.exception("A job met an unexpected error", extra={"job_id": claim.job_id})
        raise JobFailure("internal_error", "The worker met an unexpected error, which its log shows.") from error


@contextmanager
def _exiting_on_device_fault() -> Iterator[None]:
    """A job stays claimed, so it counts one crash and runs again in a process with a sound context."""
    try:
        yield
    except DeviceFault:
        log.critical("The device met a fault, so this worker exits", exc_info=True)
        raise SystemExit(os.EX_SOFTWARE) from None
