"""Ends the work for a caller who has left, and the reading of a body that has stopped arriving."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import TypeVar

from fastapi import Request
from starlette.requests import ClientDisconnect

from ketserve_api.problems import UploadStalled

LEAST_BYTES_A_SECOND = 16 << 10
_WATCH_AFTER_S = 0.05
"""Most answers come sooner, and so do not pay for a task."""

_Result = TypeVar("_Result")


async def unless_caller_leaves(request: Request, work: Awaitable[_Result]) -> _Result:
    """Discards what is left of the request's body, so read that first."""
    watchers: list[asyncio.Task[None]] = []
    # This cancels only once, unlike anyio, so a call to Redis that it interrupts can still return its connection.
    stop = asyncio.timeout(None)

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        stop.reschedule(0)

    timer = asyncio.get_running_loop().call_later(_WATCH_AFTER_S, lambda: watchers.append(asyncio.create_task(watch())))
    try:
        async with stop:
            return await work
    except TimeoutError:
        if stop.expired():
            raise ClientDisconnect from None
        raise
    finally:
        timer.cancel()
        for watcher in watchers:
            watcher.cancel()


async def steady_chunks(request: Request, max_stall_s: float) -> AsyncIterator[bytes]:
    """The body, for as long as it keeps coming. Only the time spent waiting for the caller counts."""
    chunks, clock, credit_s = request.stream(), asyncio.get_running_loop().time, max_stall_s
    while True:
        try:
            async with asyncio.timeout_at(deadline := clock() + credit_s):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise UploadStalled(
                "upload_stalled",
                f"The body fell {max_stall_s:,} s (max_stall_s) behind the slowest pace allowed, which is "
                f"{LEAST_BYTES_A_SECOND:,} bytes a second. Nothing was changed. Send it again, without pauses.",
            ) from None
        if chunk is None:
            return
        credit_s = min(deadline - clock() + len(chunk) / LEAST_BYTES_A_SECOND, max_stall_s)
        yield chunk
