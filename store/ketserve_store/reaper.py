"""Removes what has expired, and takes jobs away from workers that fell silent. Any number of APIs may run it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from ketserve_store.errors import Unavailable
from ketserve_store.events import log_failure, log_interruptions
from ketserve_store.scripts import LEASE_S

log = logging.getLogger(__name__)

_REAP_EVERY_S = 1
_AT_ONCE = 500
"""Redis serves nobody else while a script runs."""

_Call = Callable[..., Awaitable[Any]]


async def reap_forever(call: _Call) -> None:
    is_reported = False
    while True:
        await asyncio.sleep(_REAP_EVERY_S)
        try:
            await _rescue(call)
            await _expire(call)
            is_reported = False
        except Unavailable as error:
            if not is_reported:
                log.warning("Redis is not available: %s", error.__cause__)
            is_reported = True
        except Exception:
            log.exception("The reaper met an unexpected error, and tries again")


async def _expire(call: _Call) -> None:
    """Stops in time for the next rescue, however much is due."""
    has_more, deadline = True, time.monotonic() + _REAP_EVERY_S
    while has_more and time.monotonic() < deadline:
        has_more, timed_out = await call("expire_due", _AT_ONCE)
        for job_id in timed_out:
            log_failure(job_id.decode(), "queue_timeout")


async def _rescue(call: _Call) -> None:
    moved = _AT_ONCE
    while moved == _AT_ONCE:
        interrupted, moved = await call("rescue_jobs", _AT_ONCE, LEASE_S)
        log_interruptions(interrupted)
        if moved:
            log.warning("Moved %d jobs away from workers that fell silent", moved)
