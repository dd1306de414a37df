"""Translates a stage into commands on the rows of a tile.

Within a tile, the lowest slots are the lanes of a vector and the others number its rows. Commands pair rows, never
lanes, so a bit in a lane first trades places with a row bit. Each round is one sweep over the tile, in groups of
rows that fit the first-level cache. A row's `place` is its tile's number followed by its own.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.values import Complexes, Integers
from ketserve_kernels.bits import count_bits, deposit, fill_up, lowest_bit, move_bits
from ketserve_kernels.jit import Record, Records, jit, jit_helper
from ketserve_kernels.stage import AVERAGE, FLIP, NO_DIAL, PHASE, ROTATE, WIDE, Shape, Stage

# Kinds of command beyond the stage's own:
TRADE = 11  # Row bit `first` trades places with lane bit `second`.
DIAL_PHASE = 12  # A PHASE that has a dial.

COMMAND = np.dtype(
    [
        ("kind", np.int64),
        ("group", np.int64),  # The row bits of a group. Neighbouring commands with equal groups form a sweep.
        ("free", np.int64),  # The command visits the rows `fixed | subset of free` of a group,
        ("fixed", np.int64),
        ("controls", np.int64),  # if `place & controls == values`,
        ("values", np.int64),
        ("lanes", np.int64),  # and changes these lanes.
        ("first", np.int64),  # As a mask of row bits. For WIDE, how many rows it mixes.
        ("second", np.int64),  # Likewise. For LOOKUP, whether the entry depends on the lane.
        ("start", np.int64),  # Its operands.
        ("stop", np.int64),
        ("table", np.int64),
        ("offsets", np.int64),  # Where its part of Program.offsets begins.
    ]
)
TERM = np.dtype([("mask", np.int64), ("value", np.int64), ("lanes", np.int64), ("dial", np.int64)])


class Program(NamedTuple):
    commands: Records
    terms: Records
    numbers: NDArray[Any]
    """The factor of each term, as two reals. An instruction's slope follows its terms."""
    offsets: Integers
    """For WIDE, the row of each matrix index. For LOOKUP, what each lane and then each row adds to the index."""
    store_order: Integers
    """The row that goes to each address of the tile, in rising order."""


def translate(stage: Stage, shape: Shape, amplitude_type: np.dtype[Any]) -> tuple[Program, Integers]:
    """The program, and where it leaves each address bit."""
    commands = np.zeros((len(stage.instructions) + 1) * (shape.lane_bits + 2), COMMAND)
    terms = np.zeros(len(stage.operands) + len(stage.instructions), TERM)
    count, factors, offsets, store_order, destinations = _translate(stage, shape, commands, terms)
    used, numbers = commands[:count].copy(), factors.astype(amplitude_type)  # A sweep keeps its programs.
    return Program(used, terms, numbers.view(numbers.real.dtype), offsets, store_order), destinations


@jit_helper
def _lanes_matching(mask: int, value: int, lane_bits: int) -> int:
    """A bit for each lane, or -1 for all."""
    mask &= (1 << lane_bits) - 1
    lanes = 0 if mask else -1
    for lane in range(1 << lane_bits if mask else 0):
        lanes |= (lane & mask == value & mask) << lane
    return lanes


@jit_helper
def _bits_in_lanes(slots: Integers, lane_bits: int) -> int:
    bits = 0
    for bit in range(len(slots)):
        bits |= (slots[bit] < lane_bits) << bit
    return bits


@jit_helper
def _needed_last(instructions: Records, candidates: int, keep: int) -> int:
    for index in range(len(instructions)):
        if not candidates & candidates - 1:
            break
        candidates = candidates & ~instructions[index].held or candidates
    return lowest_bit(candidates & keep or candidates)


@jit_helper
def _trade(command: Record, slots: Integers, lane_bits: int, in_lane: int, in_row: int) -> None:
    command.kind, command.first, command.second = TRADE, 1 << slots[in_row] - lane_bits, slots[in_lane]
    slots[in_lane], slots[in_row] = slots[in_row], slots[in_lane]


@jit_helper
def _set_group(commands: Records, group: int) -> None:
    for index in range(len(commands)):
        commands[index].group, commands[index].free = group, group & ~commands[index].first


@jit_helper
def _set_controls(command: Record, group: int, mask: int, value: int, lane_bits: int) -> None:
    command.lanes = _lanes_matching(mask, value, lane_bits)
    mask, value = mask >> lane_bits, value >> lane_bits
    command.group, command.free, command.fixed = group, group & ~mask, value & group
    command.controls, command.values = mask & ~group, value & ~group


@jit_helper
def _xor_selected(operands: Records, slots: Integers, selected_slots: int) -> int:
    total = 0
    for index in range(len(operands)):
        if selected_slots >> slots[lowest_bit(operands[index].mask)] & 1:
            total ^= operands[index].value
    return total


@jit_helper
def _write_offsets(command: Record, operands: Records, slots: Integers, lane_bits: int, offsets: Integers) -> int:
    """Completes a WIDE or LOOKUP command, and returns how many offsets it used."""
    if command.kind == WIDE:
        command.first, offsets[0] = 1 << len(operands), 0
        for place in range(len(operands)):
            row = move_bits(operands[place].mask, slots) >> lane_bits
            command.free &= ~row
            for index in range(1 << place):
                offsets[(1 << place) + index] = offsets[index] | row
        return 1 << len(operands)
    lanes, rows = 1 << lane_bits, 1 << count_bits(command.free)
    for lane in range(lanes):
        offsets[lane] = _xor_selected(operands, slots, lane)
        command.second |= offsets[lane] != 0
    offsets[lanes] = 0
    for place in range(count_bits(command.free)):
        column = _xor_selected(operands, slots, deposit(1 << place, command.free) << lane_bits)
        for index in range(lanes, lanes + (1 << place)):
            offsets[(1 << place) + index] = offsets[index] ^ column
    return lanes + rows


@jit_helper
def _order_for_store(stage: Stage, shape: Shape, slots: Integers) -> tuple[Integers, Integers]:
    destinations, store_order = np.arange(len(slots)), np.zeros(1 << shape.tile_bits - shape.lane_bits, np.int64)
    in_rows = stage.tile & ~_bits_in_lanes(slots, shape.lane_bits)
    for bit in range(len(slots)):
        if slots[bit] < shape.lane_bits:
            destinations[bit] = slots[bit]
    for place in range(shape.tile_bits - shape.lane_bits):
        bit = lowest_bit(in_rows & stage.keep or in_rows)
        in_rows ^= 1 << bit
        destinations[bit] = lowest_bit(deposit(1 << shape.lane_bits + place, stage.tile))
        for index in range(1 << place):
            store_order[(1 << place) + index] = store_order[index] | 1 << slots[bit] - shape.lane_bits
    return store_order, destinations


@jit
def _translate(
    stage: Stage, shape: Shape, commands: Records, terms: Records
) -> tuple[int, Complexes, Integers, Integers, Integers]:
    lane_bits, instructions = shape.lane_bits, stage.instructions
    slots = np.empty(48, np.int64)
    for bit in range(len(slots)):
        below = count_bits(stage.tile & (1 << bit) - 1)
        slots[bit] = below if stage.tile >> bit & 1 else shape.tile_bits + bit - below
    most_offsets = 0
    for index in range(len(instructions)):
        most_offsets += 1024 * (instructions[index].kind >= WIDE)
    factors, offsets = np.zeros(len(terms), np.complex128), np.empty(most_offsets, np.int64)
    count = num_terms = num_offsets = held = group = 0

    for index in range(len(instructions)):
        instruction = instructions[index]
        kind, operands = instruction.kind, stage.operands[instruction.start : instruction.stop]
        wanted = instruction.held
        if kind == WIDE:
            targets = 0
            for place in range(len(operands)):
                targets |= operands[place].mask
            wanted = targets if targets & ~wanted else wanted
        if wanted != held:
            held, first_trade = wanted, count
            while held & _bits_in_lanes(slots, lane_bits):
                stuck = held & _bits_in_lanes(slots, lane_bits)
                spare = stage.tile & ~held & ~_bits_in_lanes(slots, lane_bits)
                _trade(
                    commands[count],
                    slots,
                    lane_bits,
                    lowest_bit(stuck),
                    _needed_last(instructions[index:], spare, stage.keep),
                )
                count += 1
            group = move_bits(held, slots) >> lane_bits
            _set_group(commands[first_trade:count], group)

        start, has_dial = num_terms, False
        for place in range(len(operands)):
            term, mask = terms[num_terms], move_bits(operands[place].mask, slots)
            value = operands[place].value if kind >= WIDE else move_bits(operands[place].value, slots)
            term.mask, term.lanes = mask >> lane_bits, _lanes_matching(mask, value, lane_bits)
            term.value = value if kind >= WIDE else value >> lane_bits
            factors[num_terms], term.dial = operands[place].factor, operands[place].dial
            has_dial |= term.dial != NO_DIAL
            num_terms += 1
        if kind == FLIP and (len(operands) > 1 or operands[0].factor != 1):
            phase, selected = commands[count], 1 << slots[instruction.first]
            _set_controls(phase, group, selected, selected, lane_bits)
            phase.kind, phase.start, phase.stop = PHASE, start, num_terms
            count += 1

        command = commands[count]
        count += 1
        command.kind, command.start, command.stop, command.table = kind, start, num_terms, 2 * instruction.table
        _set_controls(
            command, group, move_bits(instruction.controls, slots), move_bits(instruction.values, slots), lane_bits
        )
        if kind >= WIDE:
            command.offsets = num_offsets
            num_offsets += _write_offsets(command, operands, slots, lane_bits, offsets[num_offsets:])
        elif kind != PHASE:
            first, second = 1 << instruction.first, 1 << instruction.second
            if kind == AVERAGE:
                first, second = operands[0].mask, operands[1].mask
            command.first, command.second = move_bits(first, slots) >> lane_bits, move_bits(second, slots) >> lane_bits
            command.free &= ~(command.first | command.second)
        elif has_dial:
            command.kind = DIAL_PHASE
        if kind in (ROTATE, AVERAGE):
            factors[num_terms] = instruction.slope
            num_terms += 1

    first_trade, traded = count, 0
    while _bits_in_lanes(slots, lane_bits) & ~stage.keep:
        stuck = _bits_in_lanes(slots, lane_bits) & ~stage.keep
        spare = stage.keep & ~_bits_in_lanes(slots, lane_bits)
        _trade(commands[count], slots, lane_bits, lowest_bit(stuck), lowest_bit(spare & held or spare))
        traded |= commands[count].first
        count += 1
    if traded & ~group:
        group = fill_up(traded, shape.held_bits, (1 << shape.tile_bits - lane_bits) - 1)
    _set_group(commands[first_trade:count], group)
    store_order, destinations = _order_for_store(stage, shape, slots)
    return count, factors, offsets[:num_offsets].copy(), store_order, destinations
