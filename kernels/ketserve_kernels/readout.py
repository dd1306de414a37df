"""Marginals and samples. Sums are in double precision and in a fixed order, so a seed repeats its result."""

import numpy as np

from ketserve.values import Integers, Reals
from ketserve_kernels.backend import ADDRESS_BYTES, CHUNK_BITS, STRIP_BITS, Draws, Reduction, State
from ketserve_kernels.bits import deposit, mask_of
from ketserve_kernels.jit import jit

PIECE_BITS = 22
"""A device returns at most 2^22 sums or draws at a time."""
TASK_BITS = 12
"""Enough tasks to fill a large GPU."""


def marginal(state: State, size_bits: int, bits: list[int]) -> Reals:
    """The chance of each value of the address bits `bits`."""
    high = [bit for bit in bits if bit >= STRIP_BITS]
    fixed = high[len(high) - max(len(bits) - PIECE_BITS, 0) :]
    kept = [bit for bit in bits if bit not in fixed]
    summed = [bit for bit in range(CHUNK_BITS, size_bits) if bit not in bits]
    # With few outcomes, the top summed bits are kept apart too, and are summed here.
    split = summed[::-1][: max(TASK_BITS - len(high), 0)]

    columns = np.zeros(size_bits, np.int64)
    columns[kept + split] = 1 << np.arange(len(kept + split))
    apart = mask_of(kept + split) >> STRIP_BITS << STRIP_BITS
    looped = (1 << size_bits) - (1 << STRIP_BITS) - apart - mask_of(fixed)
    result = np.empty((2,) * len(bits))
    for piece in range(1 << len(fixed)):
        base = deposit(piece, mask_of(fixed))
        sums = state.sum_squares(Reduction(base, apart, looped, columns, 1 << len(kept + split)))
        place = tuple(base >> bit & 1 if bit in fixed else slice(None) for bit in reversed(bits))
        result[place] = sums.reshape(-1, 1 << len(kept)).sum(axis=0).reshape((2,) * len(kept))
    return result.ravel()


def sample(state: State, size_bits: int, shots: int, rng: np.random.Generator) -> Integers:
    """Draws addresses: first a chunk for each shot, then an amplitude in it. No chunk is read more than twice."""
    chances = marginal(state, size_bits, list(range(CHUNK_BITS, size_bits)))
    uniform = rng.random(shots)
    uniform.sort()
    addresses = np.empty(shots, np.int64)
    for start in range(0, shots, 1 << PIECE_BITS):
        piece = slice(start, start + (1 << PIECE_BITS))
        addresses[piece] = state.pick(Draws(*_assign_to_chunks(chances, uniform[piece])))
    rng.shuffle(addresses)
    return addresses


@jit
def _assign_to_chunks(chances: Reals, uniform: Reals) -> tuple[Integers, Integers, Reals]:
    total, last = 0.0, 0
    for chunk in range(len(chances)):
        total += chances[chunk]
        if chances[chunk] > 0:
            last = chunk
    chunks, starts = np.empty(len(uniform), np.int64), np.empty(len(uniform) + 1, np.int64)
    fractions = np.empty(len(uniform))
    chunk, count, before = 0, 0, 0.0
    for shot in range(len(uniform)):
        target = uniform[shot] * total
        while chunk < last and before + chances[chunk] <= target:
            before += chances[chunk]
            chunk += 1
        if count == 0 or chunks[count - 1] != chunk:
            chunks[count], starts[count] = chunk, shot
            count += 1
        fractions[shot] = (target - before) / chances[chunk]
    starts[count] = len(uniform)
    return chunks[:count], starts[: count + 1], fractions


@jit
def indices_at(addresses: Integers, address_bits: Integers) -> Integers:
    indices = np.empty(len(addresses), np.int64)
    by_byte = np.zeros((ADDRESS_BYTES, 256), np.int64)
    for qubit in range(len(address_bits)):
        for value in range(256):
            by_byte[address_bits[qubit] >> 3, value] |= (value >> (address_bits[qubit] & 7) & 1) << qubit
    for shot in range(len(addresses)):
        index = 0
        for byte in range(ADDRESS_BYTES):
            index |= by_byte[byte, addresses[shot] >> 8 * byte & 255]
        indices[shot] = index
    return indices
