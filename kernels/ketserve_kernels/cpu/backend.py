"""The CPU back end."""

from collections.abc import Callable
from typing import Any, Final, Self

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Precision
from ketserve.sizing import SMALLEST_BUFFER_QUBITS, state_bytes
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import AddressMap, Pairing, address_map
from ketserve_kernels.backend import (
    AMPLITUDE_TYPES,
    CHUNK_BITS,
    STRIP_BITS,
    Amplitudes,
    Draws,
    HermitianSum,
    Mixture,
    PauliGroups,
    PowerXor,
    Reduction,
    Stop,
)
from ketserve_kernels.buffers import Buffer, BufferPool
from ketserve_kernels.cpu import machine, passes, transfers
from ketserve_kernels.cpu.executor import run_tiles, scratch_bytes
from ketserve_kernels.cpu.program import translate
from ketserve_kernels.cpu.vectors import VECTOR_BYTES
from ketserve_kernels.stage import WIDE, Shape, Stage

GROUP_BYTES = 1 << 14
RUN_BYTES = 1 << 9
MOST_IDLE_BYTES = 1 << 30
"""More goes back to the system after a job, since a CPU's memory has other users."""
GRAM_PIECE_BITS = 20
PASS_WORK = 16
"""Reading and writing an amplitude, in light gates."""


class CpuBackend:
    device: Final = "cpu"

    def __init__(self) -> None:
        self.name = machine.processor_name()
        self.cores = machine.Cores()
        self.tile_bytes = machine.second_level_cache_bytes() // 2
        most_row_bits = SMALLEST_BUFFER_QUBITS - 2
        self.scratch = [
            (machine.aligned_bytes(scratch_bytes(most_row_bits)), machine.aligned_bytes(scratch_bytes(10)))
            for _ in range(self.cores.count)
        ]
        self.buffers = BufferPool(machine.aligned_bytes, machine.available_bytes, MOST_IDLE_BYTES)

    def free_bytes(self) -> int:
        return self.buffers.free_bytes()

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop, is_alone: bool) -> "CpuState":
        buffer = self.buffers.borrow(state_bytes(num_qubits, precision), is_alone)
        return CpuState(self, buffer, num_qubits, precision, stop)


class CpuState:
    def __init__(
        self, backend: CpuBackend, buffer: Buffer[NDArray[np.uint8]], num_qubits: int, precision: Precision, stop: Stop
    ) -> None:
        self._backend, self._buffer, self._num_qubits, self._stop = backend, buffer, num_qubits, stop
        own_bytes = buffer.memory[: state_bytes(num_qubits, precision)]
        self._amplitudes: Amplitudes = own_bytes.view(AMPLITUDE_TYPES[precision])
        self._real_type = self._amplitudes.real.dtype
        self._tables = np.empty(0, self._real_type)
        self._lane_bits = (VECTOR_BYTES // self._real_type.itemsize).bit_length() - 1

    def shape(self, widest: int) -> Shape:
        def bits_in(size: int) -> int:
            return (size // self._amplitudes.itemsize).bit_length() - 1

        # Medium states get smaller tiles, to have several. The number of cores plays no part, so that it cannot
        # change the order in memory, and with it the samples that a seed gives.
        wanted = min(max(self._num_qubits - 4, 13), self._num_qubits, bits_in(self._backend.tile_bytes))
        tile_bits = max(min(wanted, SMALLEST_BUFFER_QUBITS), self._lane_bits + widest)
        held_bits = min(bits_in(GROUP_BYTES), tile_bits) - self._lane_bits
        low_bits = bits_in(RUN_BYTES) if tile_bits < self._num_qubits else self._lane_bits
        self._shape = Shape(tile_bits, held_bits, low_bits, self._lane_bits, cheap_bits=16)
        return self._shape

    def load_tables(self, tables: Complexes) -> None:
        self._tables = tables.astype(self._amplitudes.dtype, copy=False).view(self._real_type)

    def run(self, stage: Stage) -> Integers:
        program, destinations = translate(stage, self._shape, self._amplitudes.dtype)
        arguments = self._amplitudes.view(self._real_type), program, self._tables, stage.tile, 1 << stage.stored_bits

        def work(thread: int, start: int, stop: int) -> None:
            tile, spare = self._backend.scratch[thread]
            run_tiles(*arguments, tile.view(self._real_type), spare.view(self._real_type), start, stop)

        commands, tile_bits = program.commands, self._shape.tile_bits
        gates = PASS_WORK + len(commands) + int(commands["first"][commands["kind"] == WIDE].sum())
        self._backend.cores.run(work, 1 << stage.size_bits - tile_bits, gates << tile_bits, self._stop)
        return destinations

    def clear(self, start: int, stop: int) -> None:
        self._run(lambda state, first, last: state[start + first : start + last].fill(0), stop - start, 1)
        if start == 0:
            self._amplitudes[0] = 1

    def power_xor(self, size_bits: int, permutation: PowerXor) -> None:
        self._run(passes.power_xor, 1 << size_bits - STRIP_BITS, 4 << STRIP_BITS, permutation)

    def gather(self, addresses: AddressMap, numbers: Integers | range) -> Amplitudes:
        result = np.empty(len(numbers), self._amplitudes.dtype)
        first, listed = (numbers.start, np.empty(0, np.int64)) if isinstance(numbers, range) else (0, numbers)
        self._run(transfers.gather, len(result), 4, addresses, listed, first, result)
        return result

    def scatter(self, addresses: AddressMap, first: int, values: Amplitudes) -> None:
        self._run(transfers.scatter, len(values), 4, addresses, first, np.array(values, self._amplitudes.dtype))

    def sum_squares(self, reduction: Reduction) -> Reals:
        sums, task_size = np.zeros(reduction.num_sums), 1 << STRIP_BITS + reduction.looped.bit_count()
        self._run(passes.sum_squares, 1 << reduction.apart.bit_count(), task_size, reduction, sums)
        return sums

    def pick(self, addresses: AddressMap, draws: Draws) -> Integers:
        numbers = np.empty(len(draws.fractions), np.int64)
        self._run(transfers.pick, len(draws.chunks), 2 << CHUNK_BITS, addresses, draws, numbers)
        return numbers

    def sum_paulis(self, size_bits: int, groups: PauliGroups) -> float:
        part_bits = min(size_bits, 20)
        sums = np.empty(len(groups.flips) << size_bits - part_bits)

        def work(state: Amplitudes, start: int, stop: int) -> None:
            passes.sum_paulis(state, groups, size_bits, np.empty(2 << CHUNK_BITS), sums, start, stop)

        self._run(work, len(sums), 1 << part_bits)
        return float(sums.sum())

    def sum_image_squares(self, size_bits: int, operator: HermitianSum) -> float:
        sums = np.empty(1 << size_bits - CHUNK_BITS)

        def work(state: Amplitudes, start: int, stop: int) -> None:
            passes.sum_image_squares(state, operator, np.empty((4, 1 << STRIP_BITS)), sums, start, stop)

        self._run(work, len(sums), 1 + len(operator.signs) + len(operator.bits) << CHUNK_BITS)
        return float(sums.sum())

    def gram(self, rows: Integers, summed: Integers) -> Complexes:
        addresses, total = address_map(np.append(rows, np.sort(summed))), np.zeros((1 << len(rows),) * 2, complex)
        numbers = range(1 << len(rows) + len(summed))
        for start in numbers[:: 1 << GRAM_PIECE_BITS]:
            piece = self.gather(addresses, numbers[start : start + (1 << GRAM_PIECE_BITS)])
            transposed = piece.astype(complex, copy=False).reshape(-1, len(total))
            total += transposed.T @ transposed.conj()
        return total

    def mix(self, other: Self, pairing: Pairing, mixture: Mixture) -> None:
        terms_a_row = 1 + len(mixture.factors) // pairing.num_rows
        self._run(transfers.mix, pairing.num_rows << pairing.row_bits, terms_a_row, other._amplitudes, pairing, mixture)

    def compare(self, other: Self, pairing: Pairing) -> Reals:
        sums = np.empty((pairing.num_rows, 4))
        self._run(transfers.compare, len(sums), 2 << pairing.row_bits, other._amplitudes, pairing, sums)
        return sums

    def finish(self) -> None:
        pass

    def release(self) -> None:
        self._backend.buffers.give_back(self._buffer)
        # A traceback or a closed register may keep this object alive.
        del self._buffer, self._amplitudes

    def _run(self, kernel: Callable[..., object], num_tasks: int, task_size: int, *arguments: Any) -> None:
        def work(_thread: int, start: int, stop: int) -> None:
            kernel(self._amplitudes, *arguments, start, stop)

        self._backend.cores.run(work, num_tasks, PASS_WORK * task_size, self._stop)
