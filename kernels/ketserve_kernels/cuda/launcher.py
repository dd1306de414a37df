"""Launches kernels on one state, and keeps few enough in flight that a cancel is prompt."""

from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve_kernels.backend import STRIP_BITS, Stop
from ketserve_kernels.cuda.driver import Driver, Event
from ketserve_kernels.cuda.kernels import Compiled, Kernels

MARK_EVERY = 1 << 28
"""Amplitudes passed over between two marks. At most three marks are in flight."""
LAUNCH_WORK = 1 << 23
"""The least that a launch counts for."""


class Launcher:
    def __init__(self, driver: Driver, kernels: Kernels, state_pointer: int, stop: Stop) -> None:
        self._driver, self._kernels, self._state, self._stop = driver, kernels, state_pointer, stop
        self._marks: deque[Event] = deque()
        self._unmarked_work = 0

    def start(self, compiled: Compiled, blocks: int, *arguments: int | NDArray[Any]) -> None:
        """Runs a tiled kernel on whole numbers or small arrays, which are passed by value."""
        # As plain bytes, since CuPy would spend longer on describing a structure's fields than on the launch.
        values = [
            np.int64(item) if isinstance(item, int) else item.view(f"V{item.nbytes}")
            for item in (self._state, *arguments)
        ]
        self._driver.launch(compiled.kernel, blocks, compiled.threads, values, compiled.shared_bytes)

    def launch(self, name: str, blocks: int, *arguments: Any) -> None:
        """Runs a kernel of strips on whole numbers, host arrays or device memory."""
        resident: list[Any] = [
            self._driver.upload(item) if isinstance(item, np.ndarray) else item for item in arguments
        ]
        values = [np.int64(item if isinstance(item, int) else item.ptr) for item in (self._state, *resident)]
        self._driver.launch(self._kernels.passes[name], blocks, 1 << STRIP_BITS, values, 0)

    def fetch(self, result: NDArray[Any], name: str, blocks: int, *arguments: Any) -> NDArray[Any]:
        """Runs a kernel of strips whose last argument receives `result`."""
        self._stop()
        memory = self._driver.allocate(result.nbytes)
        self.launch(name, blocks, *arguments, memory)
        self._driver.download(memory, result)
        return result

    def pace(self, work: int) -> None:
        self._unmarked_work += max(work, LAUNCH_WORK)
        if self._unmarked_work >= MARK_EVERY:
            self._unmarked_work = 0
            self._marks.append(self._driver.mark())
            if len(self._marks) > 2:
                self._driver.wait(self._marks.popleft())
        self._stop()
