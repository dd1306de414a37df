"""The commands whose numbers differ between the rows of a state. They can also sum their generators."""

from typing import NamedTuple

import numpy as np

from ketserve.values import Reals
from ketserve_kernels.bits import count_subsets, next_subset
from ketserve_kernels.cpu.program import Program
from ketserve_kernels.cpu.scratch import row_at
from ketserve_kernels.cpu.vectors import (
    Parts,
    Row,
    blend,
    count_lanes,
    imaginary_times,
    load,
    negated,
    parts_times_plus,
    plus,
    real_times_plus,
    splat,
    store,
    times,
    times_i,
    zeros_like,
)
from ketserve_kernels.jit import Record, jit_inline
from ketserve_kernels.stage import NO_DIAL


class Dials(NamedTuple):
    table: Parts
    row_length: int
    row_shift: int
    """Takes a place to its row of the table."""
    first: int
    """The stage's first dial."""
    tallies: Parts
    """For each dial from the first, a row of lanes that sums one tile. Empty if nothing is summed."""
    sums: Reals
    """A row for each 2^task_bits tiles."""
    task_bits: int


@jit_inline
def _number(dials: Dials, place: int, dial: int) -> Row:
    return splat(dials.table, 2 * ((place >> dials.row_shift) * dials.row_length + dial))


@jit_inline
def _tally(dials: Dials, dial: int, value: Row) -> None:
    at = 2 * count_lanes(dials.tallies) * (dial - dials.first)
    store(dials.tallies, at, plus(load(dials.tallies, at), value))


@jit_inline
def move_sums(dials: Dials, tile_number: int) -> None:
    width = 2 * count_lanes(dials.tallies)
    for slot in range(len(dials.tallies) // width):
        total = 0.0
        for index in range(slot * width, (slot + 1) * width):
            total += np.float64(dials.tallies[index])
            dials.tallies[index] = 0
        dials.sums[tile_number >> dials.task_bits, slot] += total


@jit_inline
def dial_phase(tile: Parts, base: int, place: int, command: Record, program: Program, dials: Dials) -> None:
    factor = splat(program.numbers, 2 * command.start)
    for index in range(command.start, command.stop):
        term = program.terms[index]
        if place & term.mask == term.value:
            product = times(factor, splat(program.numbers, 2 * index)) if index > command.start else factor
            if term.dial != NO_DIAL:
                product = times(product, _number(dials, place, term.dial))
            factor = blend(product, factor, term.lanes)
    squares, row = zeros_like(tile), 0
    for _ in range(count_subsets(command.free)):
        at = base + row_at(tile, row)
        x = load(tile, at)
        if len(dials.tallies):
            squares = parts_times_plus(x, x, squares)
        store(tile, at, times(factor, x))
        row = next_subset(row, command.free)
    for index in range(command.start, command.stop if len(dials.tallies) else 0):
        term = program.terms[index]
        if term.dial != NO_DIAL and place & term.mask == term.value:
            _tally(dials, term.dial, blend(squares, zeros_like(tile), term.lanes))


@jit_inline
def turn(tile: Parts, base: int, free: int, step: int, place: int, dial: int, dials: Dials) -> None:
    by, crossed, row = _number(dials, place, dial), zeros_like(tile), 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        x, y = load(tile, at), load(tile, at + step)
        if len(dials.tallies):
            crossed = parts_times_plus(x, times_i(y), crossed)
        store(tile, at, real_times_plus(by, x, negated(imaginary_times(by, y))))
        store(tile, at + step, real_times_plus(by, y, imaginary_times(by, x)))
        row = next_subset(row, free)
    if len(dials.tallies):
        _tally(dials, dial, plus(crossed, crossed))
