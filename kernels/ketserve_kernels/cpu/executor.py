"""Runs a program on tiles: load one into scratch memory, sweep it, store it back."""

from ketserve_kernels.bits import count_bits, count_subsets, deposit, next_subset
from ketserve_kernels.cpu.denormals import FLUSH_DENORMALS, set_denormal_mode
from ketserve_kernels.cpu.dials import Dials, dial_phase, move_sums, turn
from ketserve_kernels.cpu.program import DIAL_PHASE, TRADE, Program
from ketserve_kernels.cpu.scratch import row_at
from ketserve_kernels.cpu.vectors import (
    Parts,
    Row,
    blend,
    count_lanes,
    gather,
    lanes_where,
    load,
    load_interleaved,
    negated,
    plus,
    real_times_plus,
    splat,
    store,
    store_interleaved,
    times,
    times_plus,
    zeros_like,
)
from ketserve_kernels.jit import Record, jit_inline, jit_kernel
from ketserve_kernels.stage import (
    AVERAGE,
    EXCHANGE,
    EXCHANGE_TURN,
    FLIP,
    LOOKUP,
    MATRIX_1,
    MATRIX_2,
    PHASE,
    ROTATE,
    TURN,
)


@jit_inline
def _factor(program: Program, command: Record, place: int) -> Row:
    factor = splat(program.numbers, 2 * command.start)
    for index in range(command.start + 1, command.stop):
        term = program.terms[index]
        if place & term.mask == term.value:
            factor = blend(times(factor, splat(program.numbers, 2 * index)), factor, term.lanes)
    return factor


@jit_inline
def _put(tile: Parts, at: int, new: Row, old: Row, lanes: int) -> None:
    if lanes == -1:
        store(tile, at, new)
    else:
        store(tile, at, blend(new, old, lanes))


@jit_inline
def _phase(tile: Parts, base: int, free: int, factor: Row) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        store(tile, at, times(factor, load(tile, at)))
        row = next_subset(row, free)


@jit_inline
def _rotate(tile: Parts, base: int, free: int, step: int, factor: Row, slope: Row) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        x, y = load(tile, at), times(factor, load(tile, at + step))
        store(tile, at, real_times_plus(negated(slope), y, x))
        store(tile, at + step, real_times_plus(slope, x, y))
        row = next_subset(row, free)


@jit_inline
def _flip(tile: Parts, base: int, free: int, step: int, lanes: int) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        x, y = load(tile, at), load(tile, at + step)
        _put(tile, at, y, x, lanes)
        _put(tile, at + step, x, y, lanes)
        row = next_subset(row, free)


@jit_inline
def _trade(tile: Parts, base: int, free: int, step: int, bit: int) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        x, y = load(tile, at), load(tile, at + step)
        store(tile, at, lanes_where(x, y, bit, 0))
        store(tile, at + step, lanes_where(x, y, bit, 1))
        row = next_subset(row, free)


@jit_inline
def _mix_two(tile: Parts, base: int, free: int, step: int, lanes: int, numbers: Parts, start: int) -> None:
    a, b, c, d = splat(numbers, start), splat(numbers, start + 2), splat(numbers, start + 4), splat(numbers, start + 6)
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        x, y = load(tile, at), load(tile, at + step)
        _put(tile, at, times_plus(b, y, times(a, x)), x, lanes)
        _put(tile, at + step, times_plus(d, y, times(c, x)), y, lanes)
        row = next_subset(row, free)


@jit_inline
def _dot_four(numbers: Parts, start: int, w: Row, x: Row, y: Row, z: Row) -> Row:
    total = times_plus(splat(numbers, start + 2), x, times(splat(numbers, start), w))
    return times_plus(splat(numbers, start + 6), z, times_plus(splat(numbers, start + 4), y, total))


@jit_inline
def _mix_four(tile: Parts, base: int, free: int, low: int, high: int, lanes: int, numbers: Parts, start: int) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        w, x, y, z = load(tile, at), load(tile, at + low), load(tile, at + high), load(tile, at + low + high)
        a, b = _dot_four(numbers, start, w, x, y, z), _dot_four(numbers, start + 8, w, x, y, z)
        c, d = _dot_four(numbers, start + 16, w, x, y, z), _dot_four(numbers, start + 24, w, x, y, z)
        if lanes != -1:
            a, b, c, d = blend(a, w, lanes), blend(b, x, lanes), blend(c, y, lanes), blend(d, z, lanes)
        store(tile, at, a)
        store(tile, at + low, b)
        store(tile, at + high, c)
        store(tile, at + low + high, d)
        row = next_subset(row, free)


@jit_inline
def _average(tile: Parts, base: int, free: int, low: int, high: int, slope: Row) -> None:
    row = 0
    for _ in range(count_subsets(free)):
        at = base + row_at(tile, row)
        w, x, y, z = load(tile, at), load(tile, at + low), load(tile, at + high), load(tile, at + low + high)
        total = plus(plus(w, x), plus(y, z))
        store(tile, at, real_times_plus(slope, total, w))
        store(tile, at + low, real_times_plus(slope, total, x))
        store(tile, at + high, real_times_plus(slope, total, y))
        store(tile, at + low + high, real_times_plus(slope, total, z))
        row = next_subset(row, free)


@jit_inline
def _mix_many(tile: Parts, base: int, command: Record, program: Program, tables: Parts, inputs: Parts) -> None:
    size, width, rows, row = command.first, 2 * count_lanes(tile), program.offsets[command.offsets :], 0
    for _ in range(count_subsets(command.free)):
        origin = base + row_at(tile, row)
        for column in range(size):
            store(inputs, column * width, load(tile, origin + row_at(tile, rows[column])))
        for first in range(0, size, 4):
            a = b = c = d = zeros_like(tile)
            entry = command.table + 2 * ((first & ~7) * size + (first & 7))
            for column in range(size):
                x = load(inputs, column * width)
                a, b = times_plus(splat(tables, entry), x, a), times_plus(splat(tables, entry + 2), x, b)
                c, d = times_plus(splat(tables, entry + 4), x, c), times_plus(splat(tables, entry + 6), x, d)
                entry += 16
            for index in range(first, first + 4):
                _put(tile, origin + row_at(tile, rows[index]), a, load(inputs, index * width), command.lanes)
                a, b, c = b, c, d
        row = next_subset(row, command.free)


@jit_inline
def _look_up(tile: Parts, base: int, place: int, command: Record, program: Program, tables: Parts) -> None:
    number = 0
    for index in range(command.start, command.stop):
        if program.terms[index].mask & (place | command.fixed):
            number ^= program.terms[index].value
    # A parity has only these two factors, so its rows need no gather.
    even = gather(tables, command.table, number, program.offsets, command.offsets)
    odd = gather(tables, command.table, number ^ 1, program.offsets, command.offsets)
    row, index = 0, command.offsets + count_lanes(tile)
    for _ in range(count_subsets(command.free)):
        offset, at = program.offsets[index], base + row_at(tile, row)
        if offset <= 1:
            factor = odd if offset else even
        elif command.second:
            factor = gather(tables, command.table, number ^ offset, program.offsets, command.offsets)
        else:
            factor = splat(tables, command.table + 2 * (number ^ offset))
        old = load(tile, at)
        _put(tile, at, times(factor, old), old, command.lanes)
        index += 1
        row = next_subset(row, command.free)


@jit_inline
def _run_command(
    tile: Parts, row: int, place: int, command: Record, program: Program, tables: Parts, spare: Parts, dials: Dials
) -> None:
    kind, free, lanes, numbers = command.kind, command.free, command.lanes, program.numbers
    base, first, second = row_at(tile, row | command.fixed), row_at(tile, command.first), row_at(tile, command.second)
    if kind == ROTATE:
        _rotate(tile, base, free, first, _factor(program, command, place), splat(numbers, 2 * command.stop))
    elif kind == PHASE:
        _phase(tile, base, free, _factor(program, command, place))
    elif kind == FLIP:
        _flip(tile, base, free, first, lanes)
    elif kind == MATRIX_2:
        _mix_four(tile, base, free, first, second, lanes, numbers, 2 * command.start)
    elif kind == EXCHANGE:
        _mix_two(tile, base + first, free, second - first, -1, numbers, 2 * command.start)
    elif kind == MATRIX_1:
        _mix_two(tile, base, free, first, lanes, numbers, 2 * command.start)
    elif kind in (TURN, EXCHANGE_TURN):
        start, end = (0, row_at(tile, command.first | command.second)) if kind == TURN else (second, first)
        turn(tile, base + start, free, end - start, place, program.terms[command.start].dial, dials)
    elif kind == DIAL_PHASE:
        dial_phase(tile, base, place, command, program, dials)
    elif kind == AVERAGE:
        _average(tile, base, free, first, second, splat(numbers, 2 * command.stop))
    elif kind == TRADE:
        # A shuffle is one instruction only if its pattern is a constant.
        if command.second == 0:
            _trade(tile, base, free, first, 0)
        elif command.second == 1:
            _trade(tile, base, free, first, 1)
        elif command.second == 2:
            _trade(tile, base, free, first, 2)
        else:
            _trade(tile, base, free, first, 3)
    elif kind == LOOKUP:
        _look_up(tile, base, place, command, program, tables)
    else:
        _mix_many(tile, base, command, program, tables, spare)


@jit_kernel
def run_tiles(
    state: Parts,
    program: Program,
    tables: Parts,
    tile_mask: int,
    stored: int,
    tile: Parts,
    spare: Parts,
    dials: Dials,
    start: int,
    stop: int,
) -> None:
    """Runs tiles `start` up to `stop`. Amplitudes from `stored` on are zero, and are not read."""
    commands, num_rows, row_addresses = program.commands, len(program.store_order), tile_mask & -count_lanes(tile)
    row_bits, callers_mode = count_bits(row_addresses), set_denormal_mode(FLUSH_DENORMALS)
    for number in range(start, stop):
        origin, offset = deposit(number, ~tile_mask), 0
        for row in range(num_rows):
            address = origin | offset
            store(
                tile, row_at(tile, row), load_interleaved(state, 2 * address) if address < stored else zeros_like(tile)
            )
            offset = next_subset(offset, row_addresses)

        first = 0
        while first < len(commands):
            last, group = first + 1, commands[first].group
            while last < len(commands) and commands[last].group == group:
                last += 1
            row = 0
            for _ in range(count_subsets(num_rows - 1 & ~group)):
                place = number << row_bits | row
                for index in range(first, last):
                    command = commands[index]
                    if place & command.controls == command.values:
                        _run_command(tile, row, place, command, program, tables, spare, dials)
                row = next_subset(row, num_rows - 1 & ~group)
            first = last
        move_sums(dials, number)

        for row in range(num_rows):
            store_interleaved(state, 2 * (origin | offset), load(tile, row_at(tile, program.store_order[row])))
            offset = next_subset(offset, row_addresses)
    set_denormal_mode(callers_mode)
