"""One run of a job, and the reasons to abandon it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from ketserve.errors import KetserveError
from ketserve_store.workers import Claim

_MOST_PROGRESS = 0.999
"""Only a completed job shows 1."""


class JobFailure(KetserveError):
    """Ends the job as failed, with this code and detail."""


class ClaimLapsed(Exception):
    """The job was cancelled, deleted or given to another worker."""


class DrainEnded(Exception):
    """The worker is stopping and cannot wait for the job any longer."""


class Shutdown:
    """A request to stop. Plain attributes, because a signal handler must not take locks."""

    def __init__(self) -> None:
        self.deadline = math.inf

    def request(self, within_s: float) -> None:
        self.deadline = min(self.deadline, time.monotonic() + within_s)

    def is_requested(self) -> bool:
        return self.deadline < math.inf


class Companions(Protocol):
    """The jobs that were claimed with this one."""

    late_at: float

    def break_up(self) -> None: ...


class Attempt:
    def __init__(self, claim: Claim, shutdown: Shutdown, companions: Companions) -> None:
        self.claim = claim
        self.started = time.monotonic()
        self.deadline = self.started + claim.job.description.timeout_s
        self.lapsed_at = math.inf
        self._shutdown = shutdown
        self._companions = companions
        self._share_done = self._progress = 0.0

    def note_progress(self, share: float) -> None:
        """The simulator calls this very often, so anything more is left to whoever reads it."""
        self._share_done = share

    def read_progress(self) -> float:
        """Never less than before, although the simulator's figure may fall."""
        self._progress = max(self._progress, min(round(self._share_done, 6), _MOST_PROGRESS))
        return self._progress

    @property
    def stop_due(self) -> float:
        return min(self.lapsed_at, self.deadline, self._shutdown.deadline)

    def raise_if_stopped(self) -> None:
        """The simulator calls this between launches, so as a rule it reads only the clock."""
        now = time.monotonic()
        if now >= self.lapsed_at:
            raise ClaimLapsed
        if now >= self.deadline:
            raise self.timeout_failure()
        if now >= self._shutdown.deadline:
            raise DrainEnded
        if now >= self._companions.late_at:
            with self.without_timeout():
                self._companions.break_up()

    @contextmanager
    def without_timeout(self) -> Iterator[None]:
        """For work that is not the job's own. A rebuild would otherwise fail every job whose limit is shorter."""
        remaining_s, self.deadline = self.deadline - time.monotonic(), math.inf
        yield
        self.deadline = time.monotonic() + remaining_s

    def timeout_failure(self) -> JobFailure:
        return JobFailure(
            "timeout",
            f"The job ran for longer than its limit of {self.claim.job.description.timeout_s:g} s. "
            "Raise timeout_s, or shorten the circuit.",
        )
