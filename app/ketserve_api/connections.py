"""Closes the connections of callers who have gone quiet, for whom uvicorn would wait for ever."""

import time
from collections.abc import Collection, Iterable
from typing import Any

from ketserve_api.settings import ServiceLimits

_Standing = tuple[Any, ...]
"""A connection, and what about it would change if its caller did anything."""


class _Watch:
    def __init__(self, limit_s: int) -> None:
        self._limit_s = limit_s
        self._since: dict[_Standing, float] = {}

    def overdue(self, standings: Iterable[_Standing]) -> list[Any]:
        now = time.monotonic()
        self._since = {standing: self._since.get(standing, now) for standing in standings}
        return [standing[0] for standing, since in self._since.items() if now - since > self._limit_s]


class StalledConnections:
    def __init__(self, limits: ServiceLimits) -> None:
        self._silent = _Watch(limits.max_stall_s)
        self._not_reading = _Watch(limits.patience_s)

    def close_overdue(self, connections: Collection[Any]) -> None:
        # These owe a request's headers, or the rest of a body that has been refused.
        idle = ((one, one.cycle) for one in connections if not one.cycle or one.cycle.response_complete)
        for connection in self._silent.overdue(idle):
            connection.transport.close()
        # A download that nobody reads keeps its file on the disk. `close` would wait for it to be read.
        unsent = ((one, size) for one in connections if (size := one.transport.get_write_buffer_size()))
        for connection in self._not_reading.overdue(unsent):
            connection.transport.abort()
