"""Keeps state buffers between uses, since allocating one can take longer than a job."""

import threading
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from ketserve.sizing import WORKSPACE_BYTES

Memory = TypeVar("Memory")

SMALL_BYTES = 64 << 20
MOST_IDLE_SMALL_BYTES = 3 * SMALL_BYTES


class Buffer(NamedTuple, Generic[Memory]):
    memory: Memory
    size: int


class BufferPool(Generic[Memory]):
    def __init__(
        self, allocate: Callable[[int], Memory], free_bytes: Callable[[], int], most_idle_bytes: float
    ) -> None:
        self._allocate, self._free_bytes, self._most_idle_bytes = allocate, free_bytes, most_idle_bytes
        self._idle: list[Buffer[Memory]] = []
        self._lock = threading.Lock()

    def free_bytes(self) -> int:
        return self._free_bytes() + sum(buffer.size for buffer in self._idle)

    def borrow(self, size: int, is_alone: bool) -> Buffer[Memory]:
        """A state that needs no other beside it may get a larger buffer than it asked for."""
        with self._lock:
            sizes = [buffer.size for buffer in self._idle]
            if fitting := [idle for idle in sizes if idle == size or (is_alone and idle > size)]:
                return self._idle.pop(sizes.index(min(fitting)))
            if size > SMALL_BYTES or self._free_bytes() < size + WORKSPACE_BYTES:
                self._idle.clear()
            # A CPU's system grants more than it has, and then kills the process that uses it.
            if size > (free := self._free_bytes()):
                raise MemoryError(f"the state needs {size:,} bytes, and {free:,} are free")
            return Buffer(self._allocate(size), size)

    def give_back(self, buffer: Buffer[Memory]) -> None:
        with self._lock:
            if buffer.size <= self._most_idle_bytes:
                self._idle.append(buffer)
            while sum(idle.size for idle in self._idle) > self._most_idle_bytes:
                del self._idle[0]
            while sum(small := [idle.size * (idle.size <= SMALL_BYTES) for idle in self._idle]) > MOST_IDLE_SMALL_BYTES:
                del self._idle[small.index(max(small))]
