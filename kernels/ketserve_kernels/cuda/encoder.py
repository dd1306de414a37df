"""Encodes a stage as launches of the stage kernel."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ketserve.values import Integers
from ketserve_kernels.bits import count_bits, fill_up, lowest_bit, move_bits
from ketserve_kernels.cuda import slots
from ketserve_kernels.cuda.launch import (
    LAUNCH,
    OPCODES,
    PROGRAM_CELLS,
    PROGRAM_CONSTANTS,
    REGISTERS,
    RUN_BITS,
    begin,
    put_cell,
    put_constant,
    put_number,
    put_pair,
)
from ketserve_kernels.jit import Record, Records, jit, jit_helper
from ketserve_kernels.stage import (
    AVERAGE,
    EXCHANGE,
    FLIP,
    INSTRUCTION,
    LOOKUP,
    MATRIX_1,
    MOST_TERMS,
    PHASE,
    ROTATE,
    WIDE,
    Shape,
    Stage,
)

SPARE_CELLS = 3 * MOST_TERMS + 64
"""Room for the longest instruction, with a transposition before and after it."""
MOST_WIDE_ROWS = 128
"""A launch ends once its wide matrices have this many rows together, since a cancel has to wait for it."""


class Encoder:
    def __init__(self, shape: Shape, amplitude_type: np.dtype[Any]) -> None:
        self._shape, self._amplitude_type = shape, amplitude_type
        self._constants_type = np.dtype([("values", amplitude_type, (PROGRAM_CONSTANTS,))])
        self._launches = np.zeros(1, LAUNCH)
        self._launches["is_single"] = amplitude_type == np.complex64
        self._launches["thread_bits"] = shape.tile_bits - shape.held_bits
        self._launches["held_bits"] = shape.held_bits

    def encode(self, stage: Stage, destinations: Integers) -> Iterator[tuple[Records, Records]]:
        """Yields each launch's program and constants, valid until the next, and updates `destinations`."""
        start = 0
        while True:
            start = _encode(self._launches, stage, self._shape.low_bits, start, destinations)
            constants = self._launches["constants"][0].astype(self._amplitude_type)
            yield self._launches["program"], constants.view(self._constants_type)
            if start == len(stage.instructions):
                return


@jit_helper
def _registers_where(launch: Record, mask: int, value: int, skipped: int) -> int:
    """A bit for each register that has no bit of `skipped`: set if the held part of `mask` selects `value`."""
    chosen = count = 0
    for register in range(1 << launch.held_bits):
        if not register & skipped:
            chosen |= (register & mask >> REGISTERS == value >> REGISTERS) << count
            count += 1
    return chosen


@jit_helper
def _put_controls(launch: Record, instruction: Record, pair_bit: int) -> None:
    mask, value = move_bits(instruction.controls, launch.slots), move_bits(instruction.values, launch.slots)
    put_pair(launch, mask, value & 0xFFFFFFFF)
    put_pair(launch, _registers_where(launch, mask, value, 0), _registers_where(launch, mask, value, pair_bit))


@jit_helper
def _put_terms(launch: Record, terms: Records) -> None:
    for index in range(len(terms)):
        if index:
            put_pair(launch, move_bits(terms[index].mask, launch.slots), move_bits(terms[index].value, launch.slots))
        put_number(launch, terms[index].factor)


@jit_helper
def _put_lookup(launch: Record, instruction: Record, operands: Records) -> None:
    columns, count = np.zeros(6, np.int64), len(operands)
    for index in range(len(operands)):
        register = launch.slots[lowest_bit(operands[index].mask)] - REGISTERS
        if register >= 0:
            columns[register], count = operands[index].value, count - 1
    begin(launch, OPCODES.lookup, count)
    _put_controls(launch, instruction, 0)
    put_cell(launch, instruction.table)
    for register in range(0, launch.held_bits, 2):
        put_pair(launch, columns[register], columns[register + 1])
    for index in range(len(operands)):
        slot = launch.slots[lowest_bit(operands[index].mask)]
        if slot < REGISTERS:
            put_pair(launch, 1 << slot, operands[index].value)


@jit_helper
def _is_parity(operands: Records) -> bool:
    columns = 0
    for index in range(len(operands)):
        columns |= operands[index].value
    return columns <= 1


@jit_helper
def _put_parity(launch: Record, instruction: Record, operands: Records) -> None:
    mask = odd_registers = 0
    for index in range(len(operands)):
        mask |= move_bits(operands[index].mask, launch.slots)
    for register in range(1 << launch.held_bits):
        odd_registers |= (count_bits(register & mask >> REGISTERS) & 1) << register
    begin(launch, OPCODES.parity, 0)
    put_pair(launch, mask, odd_registers)
    put_cell(launch, instruction.table)


@jit_helper
def _put_wide(launch: Record, instruction: Record, operands: Records, tile: int) -> None:
    layout, order = slots.wide_layout(launch, tile, operands)
    begin(launch, OPCODES.wide, len(operands))
    slots.put_columns(launch, slots.shared_columns(launch, order))
    slots.adopt(launch, layout)
    _put_controls(launch, instruction, 0)
    put_pair(launch, instruction.table, instruction.controls != 0)


@jit_helper
def _put_pair_gate(launch: Record, instruction: Record, operands: Records, tile_bits: int) -> None:
    first, second = launch.slots[instruction.first] - REGISTERS, launch.slots[instruction.second] - REGISTERS
    if not instruction.controls:
        begin(
            launch,
            (OPCODES.exchange if instruction.kind == EXCHANGE else OPCODES.matrix_2) + (1 << first | 1 << second),
            0,
        )
    else:
        if first + second > 1:  # The controlled form is rare, so it exists only for the first two registers.
            layout = launch.layout[:tile_bits].copy()
            held = layout[launch.thread_bits :]
            for register in range(2):
                other = max(first, second) if register else min(first, second)
                held[register], held[other] = held[other], held[register]
            slots.transpose(launch, layout, np.empty(0, INSTRUCTION))
        begin(launch, OPCODES.matrix_2_where, 0)
        _put_controls(launch, instruction, 0)
    for entry in range(len(operands)):
        swapped = 3 - entry if instruction.kind == EXCHANGE else (entry & 5) << 1 | (entry & 10) >> 1
        put_constant(launch, operands[entry if first < second else swapped].factor)


@jit_helper
def _put_average(launch: Record, instruction: Record, operands: Records) -> None:
    first = move_bits(operands[0].mask, launch.slots) >> REGISTERS
    second = move_bits(operands[1].mask, launch.slots) >> REGISTERS
    used = first | second
    low_pair = first if first & used & -used else second
    partner = count_bits(used & (low_pair & low_pair - 1) - 1) - 1
    begin(launch, OPCODES.average + 3 * lowest_bit(~used) + partner, 0)
    put_constant(launch, complex(instruction.slope))


@jit_helper
def _put_instruction(launch: Record, instruction: Record, operands: Records, tile: int) -> None:
    kind, register = instruction.kind, launch.slots[instruction.first] - REGISTERS
    if kind == PHASE:
        mask, value = move_bits(instruction.controls, launch.slots), move_bits(instruction.values, launch.slots)
        if mask == value and count_bits(mask) <= 2:
            begin(launch, OPCODES.phase + (mask >> REGISTERS), len(operands) - 1)
        else:
            begin(launch, OPCODES.phase_where, len(operands) - 1)
            put_cell(launch, _registers_where(launch, mask, value, 0))
        _put_terms(launch, operands)
    elif kind == ROTATE:
        begin(launch, OPCODES.rotate + register, len(operands) - 1)
        put_constant(launch, complex(instruction.slope))
        _put_terms(launch, operands)
    elif kind == FLIP:
        begin(launch, OPCODES.flip + register, len(operands) - 1)
        _put_controls(launch, instruction, 1 << register)
        _put_terms(launch, operands)
    elif kind == MATRIX_1:
        begin(launch, OPCODES.matrix_1 + register, 0)
        _put_controls(launch, instruction, 0)
        for entry in range(4):
            put_constant(launch, operands[entry].factor)
    elif kind == LOOKUP and _is_parity(operands) and not instruction.controls:
        _put_parity(launch, instruction, operands)
    elif kind == LOOKUP:
        _put_lookup(launch, instruction, operands)
    elif kind == AVERAGE:
        _put_average(launch, instruction, operands)
    elif kind == WIDE:
        _put_wide(launch, instruction, operands, tile)
    else:
        _put_pair_gate(launch, instruction, operands, count_bits(tile))


@jit_helper
def _leading_plain_flips(instructions: Records, operands: Records) -> Records:
    """Those at the start of a round that have one control, which is held, and no phase."""
    for index in range(len(instructions)):
        flip = instructions[index]
        is_plain = flip.kind == FLIP and flip.stop == flip.start + 1 and operands[flip.start].factor == 1
        has_held_control = count_bits(flip.controls) == 1 and flip.values & flip.held != 0
        if not (is_plain and has_held_control and flip.held == instructions[0].held):
            return instructions[:index]
    return instructions


@jit_helper
def _begin_stage(launch: Record, stage: Stage, low_bits: int) -> None:
    """Loads straight into the first round's registers, unless it holds bits that coalescing needs in lanes."""
    for bit in range(len(launch.slots)):
        launch.slots[bit] = min(launch.thread_bits + bit - count_bits(stage.tile & (1 << bit) - 1), REGISTERS - 1)
    held = stage.instructions[0].held if len(stage.instructions) else -1
    if held & (1 << low_bits) - 1:
        held = slots.top_bits(stage.tile, launch.held_bits)
    slots.adopt(launch, slots.layout_for(launch, stage.tile, held, 0, stage.instructions))
    slots.place_in_state(launch, launch.program.load, launch.layout[:])
    asleep = move_bits(stage.tile & -1 << stage.stored_bits, launch.slots)
    launch.program.asleep_threads = asleep
    launch.program.asleep_registers = ~_registers_where(launch, asleep, 0, 0) & (1 << (1 << launch.held_bits)) - 1


@jit
def _encode(launches: Records, stage: Stage, low_bits: int, start: int, destinations: Integers) -> int:
    """Encodes as many instructions from `start` on as fit, and returns where the next launch starts."""
    launch, tile, instructions = launches[0], stage.tile, stage.instructions
    program, addresses = launch.program, slots.sorted_bits(tile)
    launch.num_cells = launch.num_constants = program.num_instructions = 0
    for slot in range(RUN_BITS, len(addresses)):
        program.from_bit[slot - RUN_BITS] = -1 << addresses[slot] - RUN_BITS
    # A tile is always stored with its slots in order, so a later launch finds them as this one leaves them.
    slots.place_in_state(launch, program.store, addresses)
    if start:
        slots.place_in_state(launch, program.load, addresses)
        program.asleep_threads = program.asleep_registers = 0
    else:
        _begin_stage(launch, stage, low_bits)

    wide_rows, index = 0, start
    while index < len(instructions):
        is_full = launch.num_cells + SPARE_CELLS > PROGRAM_CELLS or launch.num_constants + 16 > PROGRAM_CONSTANTS
        if is_full or wide_rows >= MOST_WIDE_ROWS:
            return index
        instruction = instructions[index]
        operands = stage.operands[instruction.start : instruction.stop]
        too_wide_to_hold = instruction.kind == WIDE and len(operands) > launch.held_bits
        if instruction.held != slots.held_now(launch) and not too_wide_to_hold:
            flips = _leading_plain_flips(instructions[index:], stage.operands)
            layout = slots.layout_for(launch, tile, instruction.held, stage.keep, instructions[index:])
            slots.transpose(launch, layout, flips)
            if len(flips):
                index += len(flips)
                continue
        index += 1
        _put_instruction(launch, instruction, operands, tile)
        if instruction.kind == WIDE:
            wide_rows += 1 << len(operands)

    if slots.bits_in_slots(launch, 0, low_bits) & ~stage.keep:
        held = slots.top_bits(tile & ~fill_up(0, low_bits, stage.keep), launch.held_bits)
        slots.transpose(launch, slots.layout_for(launch, tile, held, stage.keep, instructions[:0]), instructions[:0])
    for slot in range(len(addresses)):
        destinations[launch.layout[slot]] = addresses[slot]
    return len(instructions)
