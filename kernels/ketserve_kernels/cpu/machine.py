"""This machine's cores, caches and memory."""

import platform
import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil
from numpy.typing import NDArray

from ketserve_kernels.backend import Stop

PIECE_WORK = 1 << 25
"""Amplitudes times light gates: about two milliseconds on one core."""
PAGE_BYTES = 4096
_CGROUP_VERSIONS = (
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def _search(path: str, pattern: str) -> str | None:
    """A value from one of Linux's own files, or None elsewhere."""
    found = re.search(pattern, Path(path).read_text(), re.MULTILINE) if Path(path).exists() else None
    return found[1] if found else None


def processor_name() -> str:
    return _search("/proc/cpuinfo", r"^model name\s*: (.+)") or platform.machine()


def second_level_cache_bytes() -> int:
    return 1024 * int(_search("/sys/devices/system/cpu/cpu0/cache/index2/size", r"^(\d+)K") or 512)


def available_bytes() -> int:
    """Free memory, within the container's limit if there is one."""
    available: int = psutil.virtual_memory().available
    for folder, limit_file, held_field in _CGROUP_VERSIONS:
        if limit := _search(f"{folder}/{limit_file}", r"^(\d+)"):
            return min(available, int(limit) - int(_search(f"{folder}/memory.stat", rf"^{held_field} (\d+)") or 0))
    return available


def aligned_bytes(size: int) -> NDArray[Any]:
    raw = np.empty(size + PAGE_BYTES, np.uint8)
    return raw[-raw.ctypes.data % PAGE_BYTES :][:size]


class Cores:
    """Shares tasks among threads, the caller's included."""

    def __init__(self) -> None:
        self.count: int = numba.config.NUMBA_NUM_THREADS
        self._pool = ThreadPoolExecutor(max(self.count - 1, 1), "ketserve-cpu")
        self._one_caller = threading.Lock()  # A thread's number also names its scratch memory.

    def run(self, work: Callable[[int, int, int], object], num_tasks: int, task_work: int, stop: Stop) -> None:
        """Calls `work(thread, start, stop)` on pieces of `range(num_tasks)`."""
        share = -(-num_tasks // self.count)
        size = max(min(PIECE_WORK // task_work, max(share, PIECE_WORK // 16 // task_work)), 1)
        starts = iter(range(0, num_tasks, size))

        def drain(thread: int) -> None:
            for start in starts:
                work(thread, start, min(start + size, num_tasks))
                if thread == 0:
                    stop()

        with self._one_caller:
            num_threads = min(self.count, -(-num_tasks // size))
            others = [self._pool.submit(drain, thread) for thread in range(1, num_threads)]
            try:
                drain(0)
            finally:
                for _ in starts:  # After a cancel, leaves the other threads nothing to start.
                    pass
                if others:
                    wait(others)
        for other in others:
            other.result()
