"""Encodes a stage as launches of the stage kernel."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.values import Integers
from ketserve_kernels.backend import MOST_SUMS, Amplitudes
from ketserve_kernels.bits import count_bits, fill_up, move_bits
from ketserve_kernels.cuda import slots
from ketserve_kernels.cuda.instructions import count_dials, put_instruction, registers_where
from ketserve_kernels.cuda.launch import (
    LAUNCH,
    PROGRAM,
    PROGRAM_CELLS,
    PROGRAM_CONSTANTS,
    REGISTERS,
    RUN_BITS,
)
from ketserve_kernels.jit import Record, Records, jit, jit_helper
from ketserve_kernels.stage import (
    FLIP,
    MOST_TERMS,
    WIDE,
    Shape,
    Stage,
    dials_of,
)

SPARE_CELLS = 4 * MOST_TERMS + 64
"""Room for the longest instruction, with a transposition before and after it."""
MOST_WIDE_ROWS = 128
"""A launch ends once its wide matrices have this many rows together, since a cancel has to wait for it."""


class Encoded(NamedTuple):
    program: NDArray[np.uint8]
    constants: Amplitudes
    dials: range


class Encoder:
    def __init__(self, shape: Shape, amplitude_type: np.dtype[Any]) -> None:
        self._shape, self._amplitude_type = shape, amplitude_type
        self._launches = np.zeros(1, LAUNCH)
        self._program = self._launches.view(np.uint8)[: PROGRAM.itemsize]
        self._launches["is_single"] = amplitude_type == np.complex64
        self._launches["thread_bits"] = shape.tile_bits - shape.held_bits
        self._launches["held_bits"] = shape.held_bits

    def encode(self, stage: Stage, destinations: Integers) -> Iterator[Encoded]:
        """Yields each launch, and updates `destinations`."""
        start, end = 0, dials_of(stage).start
        while True:
            self._launches["first_dial"] = first = end
            start = _encode(self._launches, stage, self._shape.low_bits, start, destinations)
            constants = self._launches["constants"][0].astype(self._amplitude_type)
            end += self._launches["num_dials"].item()
            yield Encoded(self._program.copy(), constants, range(first, end))
            if start == len(stage.instructions):
                return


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
    launch.program.asleep_registers = ~registers_where(launch, asleep, 0, 0) & (1 << (1 << launch.held_bits)) - 1


@jit
def _encode(launches: Records, stage: Stage, low_bits: int, start: int, destinations: Integers) -> int:
    """Encodes as many instructions from `start` on as fit, and returns where the next launch starts."""
    launch, tile, instructions = launches[0], stage.tile, stage.instructions
    program, addresses = launch.program, slots.sorted_bits(tile)
    launch.num_cells = launch.num_constants = launch.num_dials = program.num_instructions = 0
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
        instruction = instructions[index]
        operands = stage.operands[instruction.start : instruction.stop]
        if is_full or wide_rows >= MOST_WIDE_ROWS or launch.num_dials + count_dials(operands) > MOST_SUMS:
            return index
        too_wide_to_hold = instruction.kind == WIDE and len(operands) > launch.held_bits
        if instruction.held != slots.held_now(launch) and not too_wide_to_hold:
            flips = _leading_plain_flips(instructions[index:], stage.operands)
            layout = slots.layout_for(launch, tile, instruction.held, stage.keep, instructions[index:])
            slots.transpose(launch, layout, flips)
            if len(flips):
                index += len(flips)
                continue
        index += 1
        put_instruction(launch, instruction, operands, tile)
        launch.num_dials += count_dials(operands)
        if instruction.kind == WIDE:
            wide_rows += 1 << len(operands)

    if slots.bits_in_slots(launch, 0, low_bits) & ~stage.keep:
        held = slots.top_bits(tile & ~fill_up(0, low_bits, stage.keep), launch.held_bits)
        slots.transpose(launch, slots.layout_for(launch, tile, held, stage.keep, instructions[:0]), instructions[:0])
    for slot in range(len(addresses)):
        destinations[launch.layout[slot]] = addresses[slot]
    return len(instructions)
