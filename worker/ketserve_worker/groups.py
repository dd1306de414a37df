"""Jobs that were claimed together. They share one commit, and so one wait for the disk."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial

from ketserve_store.events import log_event
from ketserve_store.workers import Claim, Commit, Ending, WorkerStore
from ketserve_worker.attempt import Shutdown
from ketserve_worker.outages import until_redis_answers

_AIM_S = 0.05
_LATE_AFTER_S = 0.2
_MOST_JOBS = 100


class Group:
    def __init__(self, claims: Iterable[Claim], store: WorkerStore, shutdown: Shutdown) -> None:
        self._waiting = deque(claims)
        self._endings: list[Ending] = []
        self._store = store
        self._shutdown = shutdown
        self._size = len(self._waiting)
        self._started = time.monotonic()
        self.late_at = self._started + _LATE_AFTER_S if self._size > 1 else math.inf

    def __iter__(self) -> Iterator[Claim]:
        while self._waiting:
            yield self._waiting.popleft()

    def add(self, ending: Ending) -> None:
        self._endings.append(ending)

    def break_up(self) -> None:
        """Frees the others from a job that turned out long: those done are committed, and the rest queued again."""
        self.late_at = math.inf
        if self._endings:
            self._commit(0)
        if self._waiting:
            self.hand_back()

    def hand_back(self, *unfinished: Claim) -> None:
        claims = [*unfinished, *self._waiting]
        self._waiting.clear()
        until_redis_answers(partial(self._store.hand_back, *claims), self._shutdown)

    def commit(self, *, claims_next: bool) -> Commit:
        """The next group has as many jobs as this one's pace gets through in a short while."""
        pace_s = (time.monotonic() - self._started) / self._size
        return self._commit(max(1, int(_AIM_S / max(pace_s, _AIM_S / _MOST_JOBS))) if claims_next else 0)

    def _commit(self, most_next: int) -> Commit:
        endings, self._endings = self._endings, []
        commit = until_redis_answers(partial(self._store.complete, endings, most_next), self._shutdown)
        for claim, _, run_s, _ in endings:
            event = "completed" if claim.job_id in commit.completed else "dropped"
            log_event(claim.job_id, event, run_s=round(run_s, 6), **self._store.log_fields(claim))
        return commit
