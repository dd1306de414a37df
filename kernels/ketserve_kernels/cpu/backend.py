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
    PauliPass,
    PowerXor,
    Reduction,
    RowLimits,
    Stop,
)
from ketserve_kernels.buffers import Buffer, BufferPool
from ketserve_kernels.cpu import machine, passes, paulis, transfers
from ketserve_kernels.cpu.dials import Dials
from ketserve_kernels.cpu.executor import run_tiles
from ketserve_kernels.cpu.program import translate
from ketserve_kernels.cpu.scratch import scratch_bytes
from ketserve_kernels.cpu.vectors import VECTOR_BYTES
from ketserve_kernels.stage import WIDE, Prepared, Shape, Stage, dials_of

GROUP_BYTES = 1 << 14
RUN_BYTES = 1 << 9
MOST_IDLE_BYTES = 1 << 30
"""More goes back to the system after a job, since a CPU's memory has other users."""
GRAM_PIECE_BITS = 20
PASS_WORK = 16
"""Reading and writing an amplitude, in light gates."""
PAULI_TILE_BITS = 12
MOST_SUMMING_TASK_BITS = 10
"""Tasks keep their sums apart, so that the number of threads cannot change the order of addition."""


def _lane_bits(precision: Precision) -> int:
    return (2 * VECTOR_BYTES // AMPLITUDE_TYPES[precision].itemsize).bit_length() - 1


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

    def row_limits(self, precision: Precision, widest: int) -> RowLimits:
        return RowLimits(_lane_bits(precision) + widest, most_width=18, most_size=20)

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop, is_alone: bool) -> "CpuState":
        buffer = self.buffers.borrow(state_bytes(num_qubits, precision), is_alone)
        return CpuState(self, buffer, num_qubits, precision, stop)


class CpuState:
    def __init__(
        self, backend: CpuBackend, buffer: Buffer[NDArray[np.uint8]], num_qubits: int, precision: Precision, stop: Stop
    ) -> None:
        self._backend, self._buffer, self._stop = backend, buffer, stop
        own_bytes = buffer.memory[: state_bytes(num_qubits, precision)]
        self._amplitudes: Amplitudes = own_bytes.view(AMPLITUDE_TYPES[precision])
        self._real_type = self._amplitudes.real.dtype
        self._tables = np.empty(0, self._real_type)
        self._dials: Amplitudes = np.empty((1, 0), self._amplitudes.dtype)
        self._dial_sums: Reals | None = None
        self._lane_bits = _lane_bits(precision)

    def shape(self, widest: int, size_bits: int, row_bits: int) -> Shape:
        def bits_in(size: int) -> int:
            return (size // self._amplitudes.itemsize).bit_length() - 1

        # Medium states get smaller tiles, to have several. The number of cores plays no part, so that it cannot
        # change the order in memory, and with it the samples that a seed gives.
        width = size_bits - row_bits
        wanted = min(max(size_bits - 4, 13), width, bits_in(self._backend.tile_bytes))
        tile_bits = max(min(wanted, SMALLEST_BUFFER_QUBITS), self._lane_bits + widest)
        held_bits = min(bits_in(GROUP_BYTES), tile_bits) - self._lane_bits
        low_bits = bits_in(RUN_BYTES) if tile_bits < width else self._lane_bits
        return Shape(tile_bits, held_bits, low_bits, self._lane_bits, cheap_bits=16)

    def pauli_tile(self, width: int) -> tuple[int, int]:
        return min(max(width, self._lane_bits), PAULI_TILE_BITS), self._lane_bits

    def load_tables(self, tables: Complexes) -> None:
        self._tables = tables.astype(self._amplitudes.dtype, copy=False).view(self._real_type)

    def load_dials(self, dials: Complexes, sums: bool) -> None:
        self._dials = dials.astype(self._amplitudes.dtype, copy=False)
        self._dial_sums = np.zeros(dials.shape) if sums else None

    def dial_sums(self) -> Reals:
        assert self._dial_sums is not None
        return self._dial_sums

    def prepare(self, shape: Shape, stage: Stage) -> Prepared:
        program, destinations = translate(stage, shape, self._amplitudes.dtype)
        commands, tile_bits, own_dials = program.commands, shape.tile_bits, dials_of(stage)
        gates = PASS_WORK + len(commands) + int(commands["first"][commands["kind"] == WIDE].sum())
        mask, stored, size_bits = stage.tile, 1 << stage.stored_bits, stage.size_bits

        def run() -> None:
            num_rows, row_length = self._dials.shape
            width = size_bits - (num_rows.bit_length() - 1)
            num_sums = 0 if self._dial_sums is None else len(own_dials)
            task_bits = _summing_task_bits(size_bits, width, tile_bits) if num_sums else 0
            num_tasks = 1 << size_bits - tile_bits - task_bits
            sums, table = np.zeros((num_tasks, num_sums)), self._dials.ravel().view(self._real_type)
            arguments = self._amplitudes.view(self._real_type), program, self._tables, mask, stored

            def work(thread: int, start: int, stop: int) -> None:
                tile, spare = (room.view(self._real_type) for room in self._backend.scratch[thread])
                tallies = np.zeros(2 * num_sums << self._lane_bits, self._real_type)
                dials = Dials(table, row_length, width - self._lane_bits, own_dials.start, tallies, sums, task_bits)
                run_tiles(*arguments, tile, spare, dials, start << task_bits, stop << task_bits)

            self._backend.cores.run(work, num_tasks, gates << tile_bits + task_bits, self._stop)
            if num_sums:
                self.dial_sums()[:, own_dials.start : own_dials.stop] = sums.reshape(num_rows, -1, num_sums).sum(axis=1)

        return Prepared(run, destinations)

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

    def sum_paulis(self, one: PauliPass) -> Reals:
        task_bits = _summing_task_bits(one.row_width + (one.num_rows - 1).bit_length(), one.row_width, one.tile_bits)
        sums = np.zeros((one.num_rows << one.row_width - one.tile_bits - task_bits, one.num_sums))
        self._run_paulis(paulis.sum_paulis, len(sums), task_bits, one, task_bits, sums)
        totals: Reals = sums.reshape(one.num_rows, -1, one.num_sums).sum(axis=1)
        return totals

    def add_image(self, one: PauliPass, offset: int, is_first: bool, is_last: bool) -> None:
        num_tiles = one.num_rows << one.row_width - one.tile_bits
        self._run_paulis(paulis.add_image, num_tiles, 0, one, offset, is_first, is_last)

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

    def _run_paulis(
        self, kernel: Callable[..., object], num_tasks: int, task_bits: int, one: PauliPass, *arguments: Any
    ) -> None:
        def work(thread: int, start: int, stop: int) -> None:
            room = self._backend.scratch[thread][0].view(self._real_type)
            kernel(self._amplitudes.view(self._real_type), one, *arguments, room, start, stop)

        self._backend.cores.run(work, num_tasks, PASS_WORK + len(one.terms) << one.tile_bits + task_bits, self._stop)


def _summing_task_bits(size_bits: int, row_width: int, tile_bits: int) -> int:
    """A task is 2 to this many tiles, all in one row."""
    return max(min(size_bits - MOST_SUMMING_TASK_BITS, row_width) - tile_bits, 0)
