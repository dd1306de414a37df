"""The CUDA back end."""

from collections import deque
from typing import Any, Final

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Precision
from ketserve.sizing import MAX_QUBITS, state_bytes
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.backend import (
    AMPLITUDE_TYPES,
    CHUNK_BITS,
    STRIP_BITS,
    Amplitudes,
    Draws,
    PauliGroups,
    PowerXor,
    Reduction,
    Stop,
)
from ketserve_kernels.cuda.driver import Driver, Event, Memory
from ketserve_kernels.cuda.encoder import Encoder
from ketserve_kernels.cuda.kernels import Kernels
from ketserve_kernels.stage import Shape, Stage

PIECE = 1 << 21
"""Amplitudes are fetched this many at a time."""
MARK_EVERY = 1 << 28
"""Amplitudes passed over between two marks. At most three marks are in flight, which keeps a cancel prompt."""
LAUNCH_WORK = 1 << 23
"""The least that a launch counts for."""
MANY_BLOCKS = 2048


class CudaBackend:
    device: Final = "cuda"

    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        self.driver = driver
        self._kernels = {precision: Kernels(driver, precision) for precision in AMPLITUDE_TYPES}
        self._idle: Memory | None = None
        self._idle_bytes = 0

    def free_bytes(self) -> int:
        return self.driver.free_bytes() + self._idle_bytes

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop) -> "CudaState":
        size = state_bytes(num_qubits, precision)
        if self._idle is None or self._idle_bytes < size:
            self._idle, self._idle_bytes = None, 0  # Two large buffers would not fit together.
            self._idle, self._idle_bytes = self.driver.reserve(size), size
        state = CudaState(self, self._kernels[precision], self._idle, self._idle_bytes, stop)
        self._idle, self._idle_bytes = None, 0
        return state

    def give_back(self, buffer: Memory, size: int) -> None:
        if size > self._idle_bytes:
            self._idle, self._idle_bytes = buffer, size


class CudaState:
    def __init__(self, backend: CudaBackend, kernels: Kernels, buffer: Memory, size: int, stop: Stop) -> None:
        self._backend, self._driver, self._kernels, self._stop = backend, backend.driver, kernels, stop
        self._buffer, self._size = buffer, size
        self._encoder = Encoder(kernels.shape, kernels.amplitude_type)
        self._tables: Memory | None = None
        self._marks: deque[Event] = deque()
        self._unmarked_work = 0
        self.clear(0, 1)

    def shape(self, widest: int) -> Shape:
        return self._kernels.shape

    def load_tables(self, tables: Complexes) -> None:
        self._tables = None
        if len(tables):
            self._tables = self._driver.upload(tables.astype(self._kernels.amplitude_type, copy=False))

    def run(self, stage: Stage) -> Integers:
        kernels, destinations = self._kernels, np.arange(MAX_QUBITS)
        blocks = 1 << stage.size_bits - kernels.shape.tile_bits
        pointers = np.int64(self._buffer.ptr), np.int64(self._tables.ptr if self._tables else 0)
        for launch in self._encoder.encode(stage, destinations):
            arguments = *pointers, *launch
            self._driver.launch(kernels.stage, blocks, kernels.stage_threads, arguments, kernels.stage_shared_bytes)
            self._pace(1 << stage.size_bits)
        return destinations

    def clear(self, start: int, stop: int) -> None:
        self._launch("clear", min(-(-(stop - start) >> STRIP_BITS), 16 * MANY_BLOCKS), start, stop)

    def power_xor(self, size_bits: int, permutation: PowerXor) -> None:
        self._launch("power_xor", 1 << size_bits - CHUNK_BITS, *permutation)
        self._pace(1 << size_bits)

    def gather(self, address_bits: Integers, indices: Integers | range) -> Amplitudes:
        result = np.empty(len(indices), self._kernels.amplitude_type)
        for start in range(0, len(indices), PIECE):
            piece = result[start : start + PIECE]
            listed = 0 if isinstance(indices, range) else indices[start : start + PIECE]
            blocks = -(-len(piece) >> STRIP_BITS)
            self._fetch(piece, "gather", blocks, address_bits, len(address_bits), listed, start, len(piece))
        return result

    def sum_squares(self, reduction: Reduction) -> Reals:
        base, apart, looped, columns, num_sums = reduction
        return self._fetch(np.empty(num_sums), "sum_squares", 1 << apart.bit_count(), base, apart, looped, columns)

    def pick(self, draws: Draws) -> Integers:
        return self._fetch(np.empty(len(draws.fractions), np.int64), "pick", len(draws.chunks), *draws)

    def sum_paulis(self, size_bits: int, groups: PauliGroups) -> float:
        uploaded = [self._driver.upload(array) for array in groups]
        parts = min(1 << size_bits - CHUNK_BITS - 1, MANY_BLOCKS)
        at_once, total = max((1 << 30) >> size_bits, 1), 0.0
        for first in range(0, len(groups.flips), at_once):
            blocks = parts * min(at_once, len(groups.flips) - first)
            total += self._fetch(np.empty(blocks), "sum_paulis", blocks, size_bits, first, parts, *uploaded).sum()
        return total

    def release(self) -> None:
        self._driver.finish()
        self._backend.give_back(self._buffer, self._size)
        # A traceback or a closed register may keep this object alive.
        del self._buffer, self._tables

    def _pace(self, work: int) -> None:
        self._unmarked_work += max(work, LAUNCH_WORK)
        if self._unmarked_work >= MARK_EVERY:
            self._unmarked_work = 0
            self._marks.append(self._driver.mark())
            if len(self._marks) > 2:
                self._driver.wait(self._marks.popleft())
        self._stop()

    def _launch(self, name: str, blocks: int, *arguments: Any) -> None:
        """Runs a kernel of passes.cu on the state and on whole numbers, host arrays or device memory."""
        resident: list[Any] = [
            self._driver.upload(item) if isinstance(item, np.ndarray) else item for item in arguments
        ]
        values = [np.int64(item if isinstance(item, int) else item.ptr) for item in (self._buffer, *resident)]
        self._driver.launch(self._kernels.passes[name], blocks, 1 << STRIP_BITS, values, 0)

    def _fetch(self, result: NDArray[Any], name: str, blocks: int, *arguments: Any) -> NDArray[Any]:
        """Runs a kernel whose last argument receives `result`."""
        self._stop()
        memory = self._driver.allocate(result.nbytes)
        self._launch(name, blocks, *arguments, memory)
        self._driver.download(memory, result)
        return result
