"""Something scarce that requests queue for, of which no key can hold all."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Shares:
    """A request joins the common queue only within its key's share, so one key's backlog holds up no other key."""

    def __init__(self, each: int, total: int) -> None:
        self._own: defaultdict[str, _Stock] = defaultdict(lambda: _Stock(each))
        self._common = _Stock(total)

    @asynccontextmanager
    async def holding(self, owner: str, amount: int = 1) -> AsyncIterator[None]:
        async with self._own[owner].holding(amount), self._common.holding(amount):
            yield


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
