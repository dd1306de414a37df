"""Decides when a posted body is read and where it is checked, so that large or slow ones hold up nobody else."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from fastapi import Request

from ketserve.errors import InvalidRequest
from ketserve_api.checkers import Checkers
from ketserve_api.hangups import steady_chunks, unless_caller_leaves
from ketserve_api.problems import BodyTooLarge
from ketserve_api.settings import ServiceLimits
from ketserve_api.shares import Shares, TimeShares
from ketserve_store.errors import OverQuota

TINY_BYTES = 4 << 10
SHORT_BYTES = 4 << 20
_BUFFERED_BYTES = 64 << 10
"""uvicorn reads this much of a body in any case, so there is nothing to gain by making it wait."""
_QUICK_LIMITS = {
    "max_ops": 1000,
    "max_expansion_steps": 1000,
    "max_clbits": 256,
    "max_table_entries": 1 << 12,
    "max_terms": 1 << 10,
    "max_formula_steps": 20_000,
    "max_noise_rules": 16,
    "max_batch_jobs": 8,
    "max_batch_bytes": TINY_BYTES,
}
"""Within these, a tiny body is checked in a few milliseconds at worst, so it needs no process."""
_QUICK_SHARE = 0.25
"""Of the API's time, which one key's quick checks may take. Beyond it they go to the checkers like any other."""
_QUICK_BURST_S = 0.02

_Checked = TypeVar("_Checked")


class _Lane(NamedTuple):
    largest_body: int
    room: Shares
    """Bytes of bodies in memory."""
    turns: Shares
    """Checks under way."""


class Intake:
    def __init__(self, limits: ServiceLimits) -> None:
        self.limits = limits
        self.quick_limits = replace(
            limits, **{name: min(getattr(limits, name), quick) for name, quick in _QUICK_LIMITS.items()}
        )
        self.quick_time = TimeShares(_QUICK_SHARE, _QUICK_BURST_S)
        self.checkers = Checkers(limits)
        longest = limits.max_body_bytes
        self._lanes = (
            _Lane(SHORT_BYTES, Shares(16 * SHORT_BYTES, 64 * SHORT_BYTES), Shares(2, 4)),
            # One slow upload of any size leaves its key room for others.
            _Lane(longest, Shares(3 * longest // 2, 6 * longest), Shares(1, 2)),
        )
        self._waiting: Counter[str] = Counter()

    def lane_for(self, size_bytes: int) -> _Lane:
        return self._lanes[size_bytes > SHORT_BYTES]

    @contextmanager
    def counting(self, owner: str) -> Iterator[None]:
        """Even a body that is not being read holds its connection's buffer."""
        if self._waiting[owner] >= (limit := self.limits.max_waiting_bodies):
            raise OverQuota(
                "too_many_bodies",
                f"This key already has {limit:,} requests being read or checked, which is the limit "
                "(max_waiting_bodies). Send fewer at once.",
            )
        self._waiting[owner] += 1
        try:
            yield
        finally:
            self._waiting[owner] -= 1


class Posted:
    """A request's body, which keeps its room in memory until `receiving` ends."""

    def __init__(self, request: Request, owner: str, held: AsyncExitStack) -> None:
        self.body = bytearray()
        self._request = request
        self._owner = owner
        self._held = held
        self._intake: Intake = request.app.state.intake
        self._room = held.push_async_exit(AsyncExitStack())
        self._room_bytes = _BUFFERED_BYTES
        self._is_counted = False

    async def read(self) -> None:
        headers = self._request.headers
        if "content-length" in headers and "transfer-encoding" not in headers:  # With both, the length binds nothing.
            await self._make_room(int(headers["content-length"]), is_whole=True)
        async for chunk in steady_chunks(self._request, self._intake.limits.max_stall_s):
            await self._make_room(len(self.body) + len(chunk), is_whole=False)
            self.body += chunk

    async def check(self, check: Callable[..., _Checked]) -> _Checked:
        """Calls `check` with the body and `limits`. It and its result must be fit to pickle."""
        if len(self.body) <= TINY_BYTES and self._intake.quick_time.has_some(self._owner):
            try:
                with self._intake.quick_time.spending(self._owner):
                    return check(bytes(self.body), limits=self._intake.quick_limits)
            except InvalidRequest as error:
                if error.code != "limit_exceeded":
                    raise
        self._count()
        result: _Checked = await unless_caller_leaves(self._request, self._check_apart(check))
        return result

    async def _check_apart(self, check: Callable[..., object]) -> Any:
        intake = self._intake
        async with AsyncExitStack() as turn:
            await turn.enter_async_context(intake.lane_for(len(self.body)).turns.holding(self._owner))
            result, size_bytes = await intake.checkers.run(partial(check, limits=intake.limits), self.body)
            if size_bytes > 4 * len(self.body) + _BUFFERED_BYTES:
                # A short body can expand into far more than its room. The turn stands for that until it is stored.
                self._held.push_async_exit(turn.pop_all())
            return result

    async def _make_room(self, size_bytes: int, *, is_whole: bool) -> None:
        if size_bytes > (limit := self._intake.limits.max_body_bytes):
            raise BodyTooLarge(
                "body_too_large",
                f"The body has at least {size_bytes:,} bytes, but the limit is {limit:,} (max_body_bytes). "
                "Send a smaller request.",
            )
        if size_bytes > TINY_BYTES:
            self._count()
        if size_bytes <= self._room_bytes:
            return
        # All at once, because bodies that each held a part of what they need could wait for one another for ever.
        lane, patience_s = self._intake.lane_for(size_bytes), self._intake.limits.patience_s
        self._room_bytes = size_bytes if is_whole else lane.largest_body
        async with self._room.pop_all():  # What it had in the short lane goes back once it has moved.
            try:
                async with asyncio.timeout(patience_s):
                    await self._room.enter_async_context(lane.room.holding(self._owner, self._room_bytes))
            except TimeoutError:
                raise OverQuota(
                    "too_many_bodies",
                    f"Other large requests have held the memory for this one's body for {patience_s:,} s. "
                    "Nothing was accepted. Send fewer at once, and state their Content-Length.",
                ) from None

    def _count(self) -> None:
        if not self._is_counted:
            self._held.enter_context(self._intake.counting(self._owner))
            self._is_counted = True


@asynccontextmanager
async def receiving(request: Request, owner: str) -> AsyncIterator[Posted]:
    async with AsyncExitStack() as held:
        posted = Posted(request, owner, held)
        try:
            await posted.read()
            yield posted
        finally:
            posted.body = bytearray()  # An error's traceback may hold on to `posted`.
