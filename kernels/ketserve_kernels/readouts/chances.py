"""Marginals, samples and maxima. Sums are in double precision and in a fixed order, so a seed repeats its result."""

import numpy as np

from ketserve.values import Integers, Reals, mask_of
from ketserve_kernels.addressing import address_map
from ketserve_kernels.backend import CHUNK_BITS, STRIP_BITS, Draws, Reduction, State
from ketserve_kernels.bits import deposit
from ketserve_kernels.jit import jit

PIECE_BITS = 22
"""A device returns at most 2^22 sums or draws at a time."""
TASK_BITS = 12
"""Enough tasks to fill a large GPU."""
CHUNKS_A_PIECE = 512
UNIFORM_BITS = 48
"""A draw shares a word with its row, so that one fast sort orders both."""


def marginal(state: State, size_bits: int, bits: list[int], largest_only: bool = False) -> Reals:
    """The chance of each value of the address bits `bits`, or of the likeliest address with that value."""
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
        sums = state.sum_squares(Reduction(base, apart, looped, columns, 1 << len(kept + split), largest_only))
        place = tuple(base >> bit & 1 if bit in fixed else slice(None) for bit in reversed(bits))
        result[place] = (np.max if largest_only else np.sum)(sums.reshape(-1, *(2,) * len(kept)), axis=0)
    return result.ravel()


def sample(state: State, size_bits: int, bits: Integers, shots: int, rng: np.random.Generator) -> Integers:
    """Draws values of the address bits `bits`, outside which the state is zero.

    First a chunk of values for each shot, then an amplitude in it. No chunk is read more than twice.
    """
    uniform = rng.random(shots)
    uniform.sort()
    values = _pick_sorted(state, size_bits, bits, len(bits), np.zeros(shots, np.int64), uniform)
    rng.shuffle(values)
    return values


def _pick_sorted(state: State, size_bits: int, bits: Integers, width: int, rows: Integers, uniform: Reals) -> Integers:
    chances = marginal(state, size_bits, bits[CHUNK_BITS:].tolist()).reshape(-1, 1 << width - CHUNK_BITS)
    values, addresses = np.empty(len(rows), np.int64), address_map(1 << bits)
    for start in range(0, len(rows), 1 << PIECE_BITS):
        piece = slice(start, start + (1 << PIECE_BITS))
        values[piece] = state.pick(addresses, Draws(*_assign_to_chunks(chances, rows[piece], uniform[piece])))
    return values


@jit
def _assign_to_chunks(chances: Reals, rows: Integers, uniform: Reals) -> tuple[Integers, Integers, Reals]:
    """`chances` has a row for each row of the state. Draws are sorted by their row, and then by `uniform`."""
    chunks, starts = np.empty(len(uniform), np.int64), np.empty(len(uniform) + 1, np.int64)
    fractions, width = np.empty(len(uniform)), chances.shape[1]
    row, chunk, last, count, total, before = -1, 0, 0, 0, 0.0, 0.0
    for shot in range(len(uniform)):
        if rows[shot] != row:
            row, chunk, last, total, before = rows[shot], 0, 0, 0.0, 0.0
            for one in range(width):
                total += chances[row, one]
                last = one if chances[row, one] > 0 else last
        target = uniform[shot] * total
        while chunk < last and before + chances[row, chunk] <= target:
            before += chances[row, chunk]
            chunk += 1
        if count == 0 or chunks[count - 1] != row * width + chunk:
            chunks[count], starts[count] = row * width + chunk, shot
            count += 1
        fractions[shot] = (target - before) / chances[row, chunk]
    starts[count] = len(uniform)
    return chunks[:count], starts[: count + 1], fractions


def sample_rows(
    state: State, size_bits: int, bits: Integers, width: int, rows: Integers, rng: np.random.Generator
) -> Integers:
    """As `sample`, with one draw from each of `rows`. The first `width` of `bits`, at least a chunk's, are a row."""
    keys = rows << UNIFORM_BITS | rng.integers(1 << UNIFORM_BITS, size=len(rows))
    keys.sort()
    uniform = (keys & (1 << UNIFORM_BITS) - 1) / (1 << UNIFORM_BITS)
    values = _pick_sorted(state, size_bits, bits, width, keys >> UNIFORM_BITS, uniform)
    return _deal(values & (1 << width) - 1, np.bincount(rows).cumsum(), rows, rng.random(len(rows)))


@jit
def _deal(values: Integers, ends: Integers, rows: Integers, uniform: Reals) -> Integers:
    """Gives each of `rows` a random one of its row's values that are left. Those of each row end at `ends`."""
    dealt, firsts = np.empty(len(rows), np.int64), np.zeros(len(ends), np.int64)
    for row in range(1, len(ends)):
        firsts[row] = ends[row - 1]
    for shot in range(len(rows)):
        first = firsts[rows[shot]]
        place = first + int(uniform[shot] * (ends[rows[shot]] - first))
        dealt[shot], values[place] = values[place], values[first]
        firsts[rows[shot]] += 1
    return dealt


@jit
def invert_sums(sums: Reals, rows: Integers, uniform: Reals) -> Integers:
    """Never gives an outcome whose chance is zero."""
    outcomes = np.zeros(len(rows), np.int64)
    for shot in range(len(rows)):
        row, outcome, step = sums[rows[shot]], 0, sums.shape[1] // 2
        while step:
            before = row[outcome + step - 1]
            outcome += step * ((before <= uniform[shot] * row[-1]) & (before < row[-1]))
            step //= 2
        outcomes[shot] = outcome
    return outcomes


def largest(values: Reals, count: int) -> tuple[Integers, Reals]:
    """The places of the `count` largest values, and those values, largest first. The earlier of equal ones wins."""
    least = np.partition(values, -count)[-count] if count < len(values) else -np.inf
    above = np.flatnonzero(values > least)
    places = np.append(above, np.flatnonzero(values == least)[: count - len(above)])
    places = places[np.argsort(-values[places], kind="stable")]
    return places, values[places]


def likeliest(state: State, size_bits: int, count: int) -> tuple[Integers, Reals]:
    """Addresses and their chances. One pass finds each chunk's largest, and only chunks that can matter are fetched."""
    peaks = marginal(state, size_bits, list(range(CHUNK_BITS, size_bits)), largest_only=True)
    chunks, identity = largest(peaks, count)[0], address_map(1 << np.arange(size_bits))
    addresses, found = np.empty(0, np.int64), np.empty(0)
    for start in range(0, len(chunks), CHUNKS_A_PIECE):
        if len(found) == count and found[-1] >= peaks[chunks[start]]:
            break
        fetched = (chunks[start : start + CHUNKS_A_PIECE, None] << CHUNK_BITS | np.arange(1 << CHUNK_BITS)).ravel()
        amplitudes = state.gather(identity, fetched).astype(complex)
        places, found = largest(np.append(found, amplitudes.real**2 + amplitudes.imag**2), count)
        addresses = np.append(addresses, fetched)[places]
    return addresses, found
