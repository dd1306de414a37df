"""Many Pauli strings in one pass, a tile at a time.

The terms of a group differ in their signs on some row bits, which are `apart`. Rows are summed along the others,
and a Walsh-Hadamard transform over the rest leaves one row of lanes for each term.
"""

import numpy as np

from ketserve.values import Integers, Reals
from ketserve_kernels.backend import IMAGINARY, PauliPass
from ketserve_kernels.bits import count_bits, count_subsets, fill_up, next_subset, xor_columns
from ketserve_kernels.cpu.passes import STRIP_SIGNS
from ketserve_kernels.cpu.vectors import (
    Parts,
    Row,
    count_lanes,
    load,
    load_interleaved,
    negated,
    parts_times_plus,
    plus,
    real_times_plus,
    splat,
    store,
    store_interleaved,
    times,
    times_plus,
    xor_lanes,
    zeros_like,
)
from ketserve_kernels.jit import Records, jit_helper, jit_inline, jit_sum_allocating

MOST_FOLDED_BITS = 4
"""Keeps each run of additions in the state's precision short."""
UNITS = np.array([1, 0, -1, 0, 0, -1, 0, 1])
"""1, -1, -i and i, as pairs."""
LANE_SIGNS = STRIP_SIGNS[:16, :16].astype(float)


@jit_helper
def _tile_offsets(one: PauliPass) -> Integers:
    offsets = np.zeros(1 << one.tile_bits, np.int64)
    for bit in range(one.tile_bits):
        for index in range(1 << bit):
            offsets[(1 << bit) + index] = offsets[index] ^ one.columns[bit]
    return offsets


@jit_inline
def _load_tile(tile: Parts, state: Parts, origin: int, offsets: Integers) -> None:
    lanes = count_lanes(tile)
    is_contiguous = offsets[lanes - 1] == lanes - 1
    for first in range(0, len(offsets), lanes):
        if is_contiguous:
            store(tile, 2 * first, load_interleaved(state, 2 * (origin ^ offsets[first])))
            continue
        for lane in range(lanes):
            at = 2 * (origin ^ offsets[first + lane])
            tile[2 * first + lane], tile[2 * first + lanes + lane] = state[at], state[at + 1]


@jit_inline
def _find_group(terms: Records, first: int, rows: int) -> tuple[int, int]:
    """Where the group ends, and its `apart`. `rows` is a mask of the row bits of a number."""
    last, apart = first + 1, 0
    while last < len(terms) and terms[last].flips == terms[first].flips:
        apart |= (terms[last].signs ^ terms[first].signs) & rows
        last += 1
    return last, rows & ~fill_up(0, MOST_FOLDED_BITS, rows & ~apart)


@jit_inline
def _partner(tile: Parts, number: int, flips: int, signs: int, units: Parts) -> Row:
    lane_mask = count_lanes(tile) - 1
    unit = splat(units, 4 * (flips >= IMAGINARY) + 2 * (count_bits(number & signs) & 1))
    return times(unit, xor_lanes(load(tile, 2 * (number ^ flips & IMAGINARY - 1 & ~lane_mask)), flips & lane_mask))


@jit_inline
def _transform(rows: Parts, apart: int) -> None:
    left = apart
    while left:
        bit, left, number = left & -left, left & left - 1, 0
        for _ in range(count_subsets(apart) // 2):
            x, y = load(rows, 2 * number), load(rows, 2 * (number | bit))
            store(rows, 2 * number, plus(x, y))
            store(rows, 2 * (number | bit), plus(x, negated(y)))
            number = next_subset(number, apart & ~bit)


@jit_inline
def _weight(terms: Records, index: int, number: int) -> float:
    weight: float = terms[index].weight * (1 - 2 * (count_bits(terms[index].signs & number) & 1))
    return weight


@jit_sum_allocating
def sum_paulis(state: Parts, one: PauliPass, task_bits: int, sums: Reals, room: Parts, start: int, stop: int) -> None:
    """A task is 2^task_bits tiles, and has a row of `sums`."""
    terms, lanes, offsets, units = one.terms, count_lanes(state), _tile_offsets(one), UNITS.astype(state.dtype)
    tile, products, rows = room, room[2 * len(offsets) :], len(offsets) - lanes
    for place in range(start << task_bits, stop << task_bits):
        origin = (one.first_row << one.row_width - one.tile_bits) + place << one.tile_bits
        _load_tile(tile, state, xor_columns(one.columns, origin), offsets)
        first, total = 0, 0.0
        while first < len(terms):
            last, apart = _find_group(terms, first, rows)
            flips, folded, outer = int(terms[first].flips), rows & ~apart, 0
            for _ in range(count_subsets(apart)):
                product, inner = zeros_like(tile), 0
                for _ in range(count_subsets(folded)):
                    partner = _partner(tile, outer | inner, flips, terms[first].signs & folded, units)
                    product = parts_times_plus(load(tile, 2 * (outer | inner)), partner, product)
                    inner = next_subset(inner, folded)
                store(products, 2 * outer, product)
                outer = next_subset(outer, apart)
            _transform(products, apart)
            for index in range(first, last):
                at, row, dot = np.uint64(2 * (terms[index].signs & apart)), terms[index].signs & lanes - 1, 0.0
                for lane in range(lanes):
                    both = products[at + np.uint64(lane)] + products[at + np.uint64(lanes + lane)]
                    dot += LANE_SIGNS[row, lane] * both
                total += _weight(terms, index, origin) * dot
                if terms[index].slot >= 0:
                    sums[place >> task_bits, terms[index].slot] += total
                    total = 0.0
            first = last


@jit_sum_allocating
def add_image(
    state: Parts, one: PauliPass, offset: int, is_first: bool, is_last: bool, room: Parts, start: int, stop: int
) -> None:
    """A task is a tile, whose lanes are the lowest address bits."""
    terms, lanes, offsets, units = one.terms, count_lanes(state), _tile_offsets(one), UNITS.astype(state.dtype)
    tile, image, factors, rows = room, room[2 * len(offsets) :], room[4 * len(offsets) :], len(offsets) - lanes
    for place in range(start, stop):
        origin = xor_columns(one.columns, place << one.tile_bits)
        _load_tile(tile, state, origin, offsets)
        if is_first:
            image[: 2 * len(offsets)] = 0
        else:
            _load_tile(image, state, origin | offset, offsets)
        first = 0
        while first < len(terms):
            last, apart = _find_group(terms, first, rows)
            flips, folded, outer = int(terms[first].flips), rows & ~apart, 0
            for _ in range(count_subsets(apart)):
                store(factors, 2 * outer, zeros_like(tile))
                outer = next_subset(outer, apart)
            for index in range(first, last):
                at, row = np.uint64(2 * (terms[index].signs & apart)), terms[index].signs & lanes - 1
                weight = _weight(terms, index, place << one.tile_bits)
                for lane in range(lanes):
                    factors[at + np.uint64(lane)] += weight * LANE_SIGNS[row, lane]
            _transform(factors, apart)
            for _ in range(count_subsets(apart)):
                factor, inner = load(factors, 2 * outer), 0
                for _ in range(count_subsets(folded)):
                    partner = _partner(tile, outer | inner, flips, terms[first].signs & folded, units)
                    store(
                        image, 2 * (outer | inner), real_times_plus(factor, partner, load(image, 2 * (outer | inner)))
                    )
                    inner = next_subset(inner, folded)
                outer = next_subset(outer, apart)
            first = last
        for number in range(0, len(offsets), lanes):
            at, result = 2 * (origin ^ offsets[number]), load(image, 2 * number)
            if is_last:
                own = load(tile, 2 * number)
                store_interleaved(state, at, times_plus(splat(units, 6), result, own))
                result = times_plus(splat(units, 4), result, own)
            store_interleaved(state, at + 2 * offset, result)
