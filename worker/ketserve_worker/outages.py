"""Carries a worker through the times when Redis does not answer."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from ketserve_store.errors import LaterFormat, StorageFull, Unavailable
from ketserve_worker.attempt import Shutdown

log = logging.getLogger(__name__)

_RETRY_S = 0.5
_GRACE_S = 2
"""A job is handed back only once the drain has ended, and one broken connection should not make that a crash."""
_Answer = TypeVar("_Answer")


def until_redis_answers(call: Callable[[], _Answer], shutdown: Shutdown) -> _Answer:
    """Repeats a call through an outage. Every call to the store is safe to repeat after a lost reply."""
    is_reported = False
    while True:
        try:
            return call()
        except (StorageFull, LaterFormat):
            raise
        except Unavailable as error:
            if time.monotonic() >= shutdown.deadline + _GRACE_S:
                raise
            if not is_reported:
                log.warning("Waiting for Redis: %s", error.__cause__)
            is_reported = True
            time.sleep(_RETRY_S)
