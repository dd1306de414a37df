"""Scarce things, of which no key can take all."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager


class Shares:
    """A request joins the common queue only within its key's share, so one key's backlog holds up no other key."""

    def __init__(self, each: int, total: int) -> None:
        self._own: defaultdict[str, _Stock] = defaultdict(lambda: _Stock(each))
        self._common = _Stock(total)

    @asynccontextmanager
    async def holding(self, owner: str, amount: int = 1) -> AsyncIterator[None]:
        async with self._own[owner].holding(amount), self._common.holding(amount):
            yield


class TimeShares:
    """Lets each key use a fraction of this thread's time, and `burst_s` of it at once."""

    def __init__(self, fraction: float, burst_s: float) -> None:
        self._fraction = fraction
        self._burst_s = burst_s
        self._paid_off_at: defaultdict[str, float] = defaultdict(float)

    def has_some(self, owner: str) -> bool:
        return (self._paid_off_at[owner] - time.monotonic()) * self._fraction < self._burst_s

    @contextmanager
    def spending(self, owner: str) -> Iterator[None]:
        owed_from, start = max(self._paid_off_at[owner], time.monotonic()), time.thread_time()
        try:
            yield
        finally:
            self._paid_off_at[owner] = owed_from + (time.thread_time() - start) / self._fraction


class _Stock:
    """A semaphore for unequal amounts. It serves in order, so small ones cannot starve a large one."""

    def __init__(self, amount: int) -> None:
        self._free = amount
        self._front_of_queue = asyncio.Lock()
        self._has_grown = asyncio.Event()

    @asynccontextmanager
    async def holding(self, amount: int) -> AsyncIterator[None]:
        async with self._front_of_queue:
            while self._free < amount:
                self._has_grown.clear()
                await self._has_grown.wait()
            self._free -= amount
        try:
            yield
        finally:
            self._free += amount
            self._has_grown.set()
