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
    reachable_since: float | None = time.monotonic()
    while True:
        await asyncio.sleep(_REAP_EVERY_S)
        try:
            await _expire(call)
            reachable_since = reachable_since or time.monotonic()
            # Leases also run out while Redis is down, so workers get one lease's time to speak up again.
            if time.monotonic() - reachable_since > LEASE_S:
                await _rescue(call)
        except Unavailable as error:
            if reachable_since:
                log.warning("Redis is not available: %s", error.__cause__)
            reachable_since = None


async def _expire(call: _Call) -> None:
    due = _AT_ONCE
    while due == _AT_ONCE:
        due, timed_out = await call("expire_due", _AT_ONCE)
        for job_id in timed_out:
            log_failure(job_id.decode(), "queue_timeout")


async def _rescue(call: _Call) -> None:
    moved = _AT_ONCE
    while moved == _AT_ONCE:
        interrupted, moved = await call("rescue_jobs", _AT_ONCE)
        log_interruptions(interrupted)
        if moved:
            log.warning("Moved %d jobs away from workers that fell silent", moved)
