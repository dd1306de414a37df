"""The CUDA back end."""

import math
from typing import Final, Self

import numpy as np

from ketserve.operators import Precision
from ketserve.sizing import MAX_QUBITS, state_bytes
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import AddressMap, Pairing, address_map, addresses_at
from ketserve_kernels.backend import (
    AMPLITUDE_TYPES,
    CHUNK_BITS,
    PIECE,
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
from ketserve_kernels.cuda.driver import Driver, Memory
from ketserve_kernels.cuda.encoder import Encoded, Encoder
from ketserve_kernels.cuda.kernels import Kernels
from ketserve_kernels.cuda.launch import DIALS
from ketserve_kernels.cuda.launcher import Launcher
from ketserve_kernels.cuda.pauli_terms import encode_terms
from ketserve_kernels.cuda.sums import RowSums
from ketserve_kernels.stage import Prepared, Shape, Stage

MANY_BLOCKS = 2048
GRAM_TILE_BITS = STRIP_BITS // 2
LONGEST_LAUNCH_BITS = 32
"""A readout that would take more than 2^32 light steps takes several launches, so that it can be cancelled."""
LONGEST_PAULI_LAUNCH_BITS = 37
"""Likewise for terms times amplitudes."""
SWEEP_BYTES = 256 << 20
"""The rows of a sweep are part of its workspace."""
NO_DIALS = np.zeros(1, DIALS)


class CudaBackend:
    device: Final = "cuda"

    def __init__(self, driver: Driver) -> None:
        self.name = driver.name
        self.driver = driver
        self._kernels = {precision: Kernels(driver, precision) for precision in AMPLITUDE_TYPES}
        self.buffers = BufferPool(driver.reserve, driver.free_bytes, math.inf)

    def free_bytes(self) -> int:
        return self.buffers.free_bytes()

    def row_limits(self, precision: Precision, widest: int) -> RowLimits:
        most_size = (SWEEP_BYTES // AMPLITUDE_TYPES[precision].itemsize).bit_length() - 1
        return RowLimits(self._kernels[precision].shape.tile_bits, most_size - 2, most_size)

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop, is_alone: bool) -> "CudaState":
        buffer = self.buffers.borrow(state_bytes(num_qubits, precision), is_alone)
        return CudaState(self, self._kernels[precision], buffer, stop)


class CudaState:
    def __init__(self, backend: CudaBackend, kernels: Kernels, buffer: Buffer[Memory], stop: Stop) -> None:
        self._backend, self._driver, self._kernels, self._stop = backend, backend.driver, kernels, stop
        self._buffer = buffer
        self._encoder = Encoder(kernels.shape, kernels.amplitude_type)
        self._tables: Memory | None = None
        self._dials: Memory | None = None
        self._dials_shape = (1, 0)
        self._dial_sums: RowSums | None = None
        self._launcher = Launcher(backend.driver, kernels, buffer.memory.ptr, stop)

    def shape(self, widest: int, size_bits: int, row_bits: int) -> Shape:
        return self._kernels.shape

    def pauli_tile(self, width: int) -> tuple[int, int]:
        return self._kernels.pauli_tile_bits, self._kernels.shape.low_bits - 1

    def load_tables(self, tables: Complexes) -> None:
        self._tables = None
        if len(tables):
            self._tables = self._driver.upload(tables.astype(self._kernels.amplitude_type, copy=False))

    def load_dials(self, dials: Complexes, sums: bool) -> None:
        self._dials = self._dial_sums = None
        if dials.size:
            self._dials = self._driver.upload(dials.astype(self._kernels.amplitude_type, copy=False))
        self._dials_shape = dials.shape
        if sums:
            self._dial_sums = RowSums(self._driver, self._kernels.passes["add_parts"], *dials.shape)

    def dial_sums(self) -> Reals:
        assert self._dial_sums
        return self._dial_sums.fetch()

    def prepare(self, shape: Shape, stage: Stage) -> Prepared:
        destinations, size_bits = np.arange(MAX_QUBITS), stage.size_bits
        launches = list(self._encoder.encode(stage, destinations))

        def run() -> None:
            for launch in launches:
                self._run_stage(launch, size_bits)

        return Prepared(run, destinations)

    def clear(self, start: int, stop: int) -> None:
        self._launcher.launch("clear", min(-(-(stop - start) >> STRIP_BITS), 16 * MANY_BLOCKS), start, stop)

    def power_xor(self, size_bits: int, permutation: PowerXor) -> None:
        self._launcher.launch("power_xor", 1 << size_bits - CHUNK_BITS, *permutation)
        self._launcher.pace(1 << size_bits)

    def gather(self, addresses: AddressMap, numbers: Integers | range) -> Amplitudes:
        result = np.empty(len(numbers), self._kernels.amplitude_type)
        for start in range(0, len(numbers), PIECE):
            piece, wanted = result[start : start + PIECE], numbers[start : start + PIECE]
            listed, first = (0, wanted.start) if isinstance(wanted, range) else (wanted, 0)
            self._launcher.fetch(piece, "gather", -(-len(piece) >> STRIP_BITS), addresses, listed, first, len(piece))
        return result

    def scatter(self, addresses: AddressMap, first: int, values: Amplitudes) -> None:
        for start in range(0, len(values), PIECE):
            piece = np.ascontiguousarray(values[start : start + PIECE], self._kernels.amplitude_type)
            self._launcher.launch("scatter", -(-len(piece) >> STRIP_BITS), addresses, first + start, len(piece), piece)
            self._stop()

    def sum_squares(self, reduction: Reduction) -> Reals:
        base, apart, looped, columns, num_sums, largest = reduction
        arguments = base, apart, looped, columns, largest
        return self._launcher.fetch(np.empty(num_sums), "sum_squares", 1 << apart.bit_count(), *arguments)

    def pick(self, addresses: AddressMap, draws: Draws) -> Integers:
        return self._launcher.fetch(
            np.empty(len(draws.fractions), np.int64), "pick", len(draws.chunks), addresses, *draws
        )

    def sum_paulis(self, one: PauliPass) -> Reals:
        sums = RowSums(self._driver, self._kernels.passes["add_parts"], one.num_rows, one.num_sums)
        terms = self._driver.upload(encode_terms(one.terms, one.tile_bits, halves=True))
        row_tiles = 1 << one.row_width - one.tile_bits
        for first, blocks, parts in sums.launches(row_tiles, range(one.num_sums), _pauli_launch_bits(one)):
            counts = len(one.terms), one.num_sums, one.first_row * row_tiles + first
            self._launcher.start(self._kernels.sum_paulis, blocks, one.columns, terms.ptr, *counts, parts)
            self._launcher.pace(blocks * len(one.terms) << one.tile_bits)
        return sums.fetch()

    def add_image(self, one: PauliPass, offset: int, is_first: bool, is_last: bool) -> None:
        terms = self._driver.upload(encode_terms(one.terms, one.tile_bits, halves=False))
        tiles = one.num_rows << one.row_width - one.tile_bits
        blocks = min(tiles, 1 << _pauli_launch_bits(one))
        for first in range(0, tiles, blocks):
            arguments = terms.ptr, len(one.terms), offset, is_first, is_last, first
            self._launcher.start(self._kernels.add_image, blocks, one.columns, *arguments)
            self._launcher.pace(blocks * len(one.terms) << one.tile_bits)

    def sum_image_squares(self, size_bits: int, operator: HermitianSum) -> float:
        uploaded = [self._driver.upload(array) for array in operator]
        counts = len(operator.flips), len(operator.bit_starts) - 1
        steps = (len(operator.signs) + len(operator.bits)).bit_length()
        blocks = 1 << min(size_bits - CHUNK_BITS, max(LONGEST_LAUNCH_BITS - CHUNK_BITS - steps, 8))
        return sum(
            float(self._launcher.fetch(np.empty(blocks), "sum_image_squares", blocks, first, *counts, *uploaded).sum())
            for first in range(0, 1 << size_bits - CHUNK_BITS, blocks)
        )

    def gram(self, rows: Integers, summed: Integers) -> Complexes:
        # A block multiplies square tiles. Summed bits pad a narrow matrix to one, and are traced out here.
        size, summed = 1 << len(rows), np.sort(summed)
        padding = max(GRAM_TILE_BITS - len(rows), 0)
        rows, summed = np.append(rows, np.append(summed, [0] * padding)[:padding]), summed[padding:]
        copies = 1 << np.count_nonzero(rows == 0)
        order = rows.argsort(kind="stable")
        tiles = 1 << len(rows) - GRAM_TILE_BITS
        looped_bits = min(max(len(summed) + 2 * len(rows) - 20, GRAM_TILE_BITS), len(summed), 16)
        parts, maps = 1 << len(summed) - looped_bits, (address_map(rows[order]), address_map(summed))
        total = np.zeros((tiles * tiles, 1 << STRIP_BITS), complex)
        blocks = min(parts * len(total), 2 * MANY_BLOCKS)
        for first in range(0, parts * len(total), blocks):
            sums = np.empty((-(-blocks // parts), min(parts, blocks), 1 << STRIP_BITS), complex)
            self._launcher.fetch(sums, "gram", blocks, *maps, first, parts, tiles, 1 << looped_bits)
            total[first // parts :][: len(sums)] += sums.sum(axis=1)
        tile = 1 << GRAM_TILE_BITS
        matrix = total.reshape(tiles, tiles, tile, tile).swapaxes(1, 2).reshape(tiles * tile, -1)
        places = addresses_at(address_map(1 << order.argsort()), np.arange(len(matrix)))
        padded = matrix[np.ix_(places, places)].reshape(-1, size, len(matrix) // size, size)
        traced: Complexes = padded.trace(axis1=0, axis2=2) / copies
        return traced

    def mix(self, other: Self, pairing: Pairing, mixture: Mixture) -> None:
        count, keep = pairing.num_rows << pairing.row_bits, np.array([mixture.keep], complex)
        self._launcher.launch("mix", -(-count >> CHUNK_BITS), other._buffer.memory, *pairing, keep, *mixture[1:])
        self._launcher.pace(count)

    def compare(self, other: Self, pairing: Pairing) -> Reals:
        sums = np.empty((pairing.num_rows, 4))
        for first in range(0, len(sums), PIECE // 4):
            piece = sums[first : first + PIECE // 4]
            self._launcher.fetch(piece, "compare", len(piece), other._buffer.memory, *pairing[:3], first)
        return sums

    def finish(self) -> None:
        self._driver.finish()

    def release(self) -> None:
        self.finish()
        self._backend.buffers.give_back(self._buffer)
        # A traceback or a closed register may keep this object alive.
        del self._buffer, self._tables, self._dials, self._dial_sums, self._launcher

    def _run_stage(self, launch: Encoded, size_bits: int) -> None:
        kernels, block_bits = self._kernels, size_bits - self._kernels.shape.tile_bits
        arguments = self._tables.ptr if self._tables else 0, launch.program, launch.constants
        if not launch.dials:
            self._launcher.start(kernels.stage.result(), 1 << block_bits, *arguments, NO_DIALS)
            return self._launcher.pace(1 << size_bits)
        assert self._dials
        num_rows, row_length = self._dials_shape
        row_shift = block_bits - (num_rows.bit_length() - 1)
        table = self._dials.ptr + launch.dials.start * kernels.amplitude_type.itemsize
        sums = self._dial_sums
        pieces = sums.launches(1 << row_shift, launch.dials, block_bits) if sums else [(0, 1 << block_bits, 0)]
        for first, blocks, parts in pieces:
            dials = np.array([(table, parts, row_length, len(launch.dials), first, row_shift)], DIALS)
            self._launcher.start(kernels.stage_with_dials.result(), blocks, *arguments, dials)
            self._launcher.pace(blocks << kernels.shape.tile_bits)


def _pauli_launch_bits(one: PauliPass) -> int:
    return max(LONGEST_PAULI_LAUNCH_BITS - len(one.terms).bit_length() - one.tile_bits, 9)
