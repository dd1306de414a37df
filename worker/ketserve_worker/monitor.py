"""The thread that talks to Redis while the main one simulates."""

import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from ketserve.results import WorkerInfo
from ketserve_store.errors import Unavailable
from ketserve_store.workers import WorkerStore
from ketserve_worker.attempt import Attempt, Shutdown

log = logging.getLogger(__name__)

_TICK_S = 0.05
_RENEW_EVERY_S = 2
_OVERDUE_S = 120
_PUBLISH_EVERY_S = 0.25
"""Each write of progress waits for the disk, so a job shorter than this makes none."""


class _Published(NamedTuple):
    token: str
    progress: float
    at: float


class Monitor:
    """Renews the lease, publishes progress, notices a cancel, and ends the process if a job will not stop."""

    def __init__(self, store: WorkerStore, info: WorkerInfo, shutdown: Shutdown) -> None:
        self._store = store
        self._info = info
        self._shutdown = shutdown
        self._attempt: Attempt | None = None
        self._closed = threading.Event()
        self._was_accepting = True
        self._next_renewal = 0.0
        self._published: _Published | None = None
        self.was_replaced = False

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = threading.Thread(target=self._run, name="monitor")
        thread.start()
        try:
            yield
        finally:
            self._closed.set()
            thread.join()
            with suppress(Unavailable):
                self._store.leave()

    def note_free_bytes(self, free_bytes: int) -> None:
        """The main thread measures this, since a call to a device that hangs would stop the renewals."""
        self._info = self._info.model_copy(update={"free_bytes": free_bytes})

    @contextmanager
    def watching(self, attempt: Attempt) -> Iterator[None]:
        self._attempt = attempt
        try:
            yield
        finally:
            self._attempt = None

    def _run(self) -> None:
        while not self._closed.wait(_TICK_S):
            attempt = self._attempt
            if attempt and time.monotonic() > attempt.stop_due + _OVERDUE_S:
                self._abort(attempt)
            with suppress(Unavailable):
                self._renew_if_due()
                if attempt and attempt.lapsed_at == math.inf and not self._check_in(attempt):
                    attempt.lapsed_at = time.monotonic()

    def _check_in(self, attempt: Attempt) -> bool:
        """False if the claim has lapsed."""
        claim, progress, last = attempt.claim, attempt.read_progress(), self._published
        if not last or last.token != claim.token:
            last = _Published(claim.token, 0, attempt.started)
        if progress == last.progress or time.monotonic() < last.at + _PUBLISH_EVERY_S:
            return self._store.holds(claim)
        is_held = self._store.report_progress(claim, progress)
        self._published = _Published(claim.token, progress, time.monotonic())
        return is_held

    def _renew_if_due(self) -> None:
        accepting = not self._shutdown.is_requested()
        if time.monotonic() < self._next_renewal and accepting == self._was_accepting:
            return
        if not self._store.renew(self._info, accepting=accepting):
            self.was_replaced = True
            self._shutdown.request(within_s=0)
        self._was_accepting, self._next_renewal = accepting, time.monotonic() + _RENEW_EVERY_S

    def _abort(self, attempt: Attempt) -> None:
        """Only the end of its process stops a kernel that hangs."""
        log.critical(
            "A job did not stop within %d s, so this worker exits", _OVERDUE_S, extra={"job_id": attempt.claim.job_id}
        )
        if time.monotonic() > attempt.deadline:
            failure = attempt.timeout_failure()
            with suppress(Unavailable):
                self._store.fail(attempt.claim, failure.code, failure.detail, attempt.read_progress())
        os._exit(os.EX_SOFTWARE)
