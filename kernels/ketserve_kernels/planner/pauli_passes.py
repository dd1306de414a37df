"""Shares Pauli strings among as few passes over a state as it can.

A tile is closed under the flips of every string in its pass: it is a coset of the span of a few flip masks. Unlike
a set of qubits, such a span also takes strings that flip more qubits than a tile has bits.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ketserve.values import Integers, Reals
from ketserve_kernels.backend import IMAGINARY, MOST_SUMS, PAULI_TERM, PauliPass
from ketserve_kernels.bits import count_bits, fill_up, lowest_bit, next_subset, xor_columns
from ketserve_kernels.jit import Records, jit, jit_helper

LOOKAHEAD = 4096
"""A pass takes its flip masks from this many, which keeps planning linear."""
MOST_COLUMNS = 48
WARP_BITS = 0b11100000
"""A string's expectation is the same over both halves along a bit that it flips. Along these, a GPU can skip one."""


class Strings(NamedTuple):
    """Pauli strings on address bits, each with a real weight and the sum that it belongs to."""

    flips: Integers
    signs: Integers
    weights: Reals
    owners: Integers


class Walk(NamedTuple):
    """What a pass covers."""

    within: int
    """The address bits inside a row."""
    row_columns: Integers
    rows: range
    tile_bits: int
    low_bits: int


def plan_passes(strings: Strings, walk: Walk) -> Iterator[tuple[PauliPass, Integers]]:
    """Yields each pass, and the owner of each of its sums. Without strings there is one, of no terms."""
    num_y = np.bitwise_count(strings.flips & strings.signs)
    order = np.lexsort((strings.owners, num_y & 1, strings.flips))
    strings = Strings._make(column[order] for column in strings)
    starts = np.append(np.flatnonzero(np.diff(strings.flips, prepend=-1)), len(order))
    queue, width = np.arange(len(starts) - 1), max(walk.within.bit_count(), walk.tile_bits)
    while True:
        columns = np.zeros(MOST_COLUMNS, np.int64)
        columns[width:][: len(walk.row_columns)] = walk.row_columns
        window = queue[:LOOKAHEAD]
        local_flips = _choose_tile(strings.flips, starts, window, walk.within, walk.tile_bits, walk.low_bits, columns)
        groups, queue = queue[: len(local_flips)], queue[len(local_flips) :]
        terms = np.empty((starts[groups + 1] - starts[groups]).sum(), PAULI_TERM)
        owners, ends = _write_terms(strings, starts, groups, local_flips, columns, terms)
        for first in range(0, max(len(owners), 1), MOST_SUMS):
            some = owners[first : first + MOST_SUMS]
            part = terms[ends[first] : ends[first + len(some)]]
            yield PauliPass(columns, walk.tile_bits, width, walk.rows.start, len(walk.rows), part, len(some)), some
        if not len(queue):
            return


@jit_helper
def _best_column(residues: Integers) -> int:
    """Prefers one that completes many masks, then a light one, then one whose bits many masks have."""
    counts, popularity = np.zeros(4 * LOOKAHEAD, np.int32), np.zeros(64)
    for residue in residues:
        counts[residue % (len(counts) - 3)] += 1
        share = 1 / 2 ** count_bits(residue)
        while residue:
            popularity[lowest_bit(residue)] += share
            residue &= residue - 1
    best, best_score = 0, -1.0
    for residue in residues:
        score = counts[residue % (len(counts) - 3)] if residue else -2.0
        if count_bits(residue) == 1:
            score += popularity[lowest_bit(residue)]
        if score - count_bits(residue) / 64 > best_score:
            best, best_score = residue, score - count_bits(residue) / 64
    return best


@jit_helper
def _stir(columns: Integers, local: Integers, bits: int) -> None:
    """Changes the basis so that most masks flip one of WARP_BITS, by adding their columns to those of `bits`."""
    added = 0
    for bit in range(len(columns)):
        if (bits & ~WARP_BITS) >> bit & 1:
            added = next_subset(added, WARP_BITS) or next_subset(0, WARP_BITS)
            columns[bit] ^= xor_columns(columns, added)
            for place in range(len(local)):
                local[place] ^= added * (local[place] >> bit & 1)


@jit
def _choose_tile(
    flips: Integers, starts: Integers, queue: Integers, within: int, tile_bits: int, low_bits: int, columns: Integers
) -> Integers:
    """Fills in the columns inside a row, and brings the groups that fit to the front. Returns their flips in the tile.

    A residue is the part of a mask that the columns so far do not span.
    """
    residues, local = np.empty(len(queue), np.int64), np.zeros(len(queue), np.int64)
    for place in range(len(queue)):
        residues[place] = flips[starts[queue[place]]]
    free, chosen = within, 0
    for bit in range(max(count_bits(within), tile_bits)):
        is_open = low_bits <= bit < tile_bits < count_bits(within)
        best = _best_column(residues) if is_open else 0
        column = columns[bit] = best or fill_up(0, 1, free)
        chosen |= (best != 0 and tile_bits > 8) << bit
        pivot = column
        while pivot & pivot - 1:
            pivot &= pivot - 1
        free &= ~pivot
        for place in range(len(queue) if bit < tile_bits else 0):
            if residues[place] & pivot:
                residues[place] ^= column
                local[place] |= 1 << bit
    _stir(columns, local, chosen)
    left, taken = np.empty(len(queue), np.int64), 0
    for place in range(len(queue)):
        if residues[place]:
            left[place - taken] = queue[place]
        else:
            queue[taken], local[taken] = queue[place], local[place]
            taken += 1
    for place in range(taken, len(queue)):
        queue[place] = left[place - taken]
    return local[:taken]


@jit
def _write_terms(
    strings: Strings, starts: Integers, groups: Integers, local_flips: Integers, columns: Integers, terms: Records
) -> tuple[Integers, Integers]:
    """Returns the owner of each sum, and where the terms of each begin."""
    owners, ends = np.empty(len(terms), np.int64), np.zeros(len(terms) + 1, np.int64)
    count = num_sums = 0
    for place in range(len(groups)):
        for index in range(starts[groups[place]], starts[groups[place] + 1]):
            term, num_y = terms[count], count_bits(strings.flips[index] & strings.signs[index])
            term.flips = local_flips[place] + IMAGINARY * (num_y & 1)
            term.weight, term.signs = strings.weights[index] * (1 - (num_y & 2)), 0
            for bit in range(len(columns)):
                term.signs |= (count_bits(strings.signs[index] & columns[bit]) & 1) << bit
            if num_sums and owners[num_sums - 1] == strings.owners[index]:
                terms[count - 1].slot = -1
            else:
                owners[num_sums] = strings.owners[index]
                num_sums += 1
            count += 1
            term.slot, ends[num_sums] = (num_sums - 1) % MOST_SUMS, count
    return owners[:num_sums], ends
