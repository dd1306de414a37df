"""Cuts a stage into rounds, and writes its instructions.

Phases are not applied where they stand. They wait until one of their wires is about to move, and
then ride on that instruction, or share one with the other phases that select the same held wires.
A phase with a dial merges like any other, but never rides.
"""

import numpy as np

from ketserve.values import Integers
from ketserve_kernels.bits import fill_up, move_bits
from ketserve_kernels.jit import Record, Records, jit, jit_helper
from ketserve_kernels.planner.search import NUMBER, Quota, choose, take
from ketserve_kernels.planner.steps import MERGED
from ketserve_kernels.planner.structure import ROTATION_TOLERANCE, is_zero
from ketserve_kernels.planner.tiles import LOOKAHEAD, beam_for
from ketserve_kernels.stage import (
    AVERAGE,
    EXCHANGE,
    EXCHANGE_TURN,
    FLIP,
    INSTRUCTION,
    LOOKUP,
    MATRIX_1,
    MATRIX_2,
    MOST_TERMS,
    NO_DIAL,
    OPERAND,
    PHASE,
    ROTATE,
    TURN,
    WIDE,
    Shape,
)

ROUND_LOOKAHEAD = 512
MOST_WAITING = 1024
SMALLEST_SCALE = 1e-12
"""Rotations leave out their cosine, so amplitudes grow as the scale shrinks. One more adds at most 2e15."""
EVERY_WIRE = -1

# A step adds at most one instruction and 36 operands of its own, and at most two phases.
_MOST_PHASES = MOST_WAITING + 3 * LOOKAHEAD
WRITER = np.dtype(
    [
        ("scale", np.complex128),  # A factor that the whole state still lacks.
        ("held", np.int64),
        ("positions", np.int64, (64,)),
        ("num_waiting", np.int64),
        ("waiting", OPERAND, (MOST_WAITING,)),
        ("num_instructions", np.int64),
        ("instructions", INSTRUCTION, (LOOKAHEAD + _MOST_PHASES,)),
        ("num_operands", np.int64),
        ("operands", OPERAND, (36 * LOOKAHEAD + 2 * _MOST_PHASES,)),
    ]
)


@jit_helper
def _begin(writer: Record, kind: int, controls: int, values: int) -> Record:
    instruction = writer.instructions[writer.num_instructions]
    writer.num_instructions += 1
    instruction.kind = kind
    instruction.held = move_bits(writer.held, writer.positions)
    instruction.controls = move_bits(controls, writer.positions)
    instruction.values = move_bits(values, writer.positions)
    instruction.first = instruction.second = instruction.table = instruction.slope = 0
    instruction.start = instruction.stop = writer.num_operands
    return instruction


@jit_helper
def _add_operand(writer: Record, mask: int, value: int, factor: complex) -> None:
    operand = writer.operands[writer.num_operands]
    operand.mask, operand.value, operand.factor, operand.dial = mask, value, factor, NO_DIAL
    operand.weight = writer.scale.real**2 + writer.scale.imag**2
    writer.num_operands += 1
    writer.instructions[writer.num_instructions - 1].stop += 1


@jit_helper
def _remove_waiting(writer: Record, index: int) -> None:
    writer.num_waiting -= 1
    writer.waiting[index] = writer.waiting[writer.num_waiting]


@jit_helper
def _touches(phase: Record, wires: int) -> bool:
    """A dial on the whole state is on no wire, and waits for the end."""
    return wires == EVERY_WIRE or bool(phase.mask & wires)


@jit_helper
def _add_terms(writer: Record, held_mask: int, held_value: int, touching: int, takes_dials: bool) -> None:
    """Gives the open instruction the waiting phases on `touching` that select exactly these held amplitudes."""
    start, held = writer.num_operands, writer.held
    _add_operand(writer, 0, 0, 1 + 0j)
    for index in range(writer.num_waiting - 1, -1, -1):
        phase = writer.waiting[index]
        if phase.mask & held != held_mask or phase.value & held != held_value or not _touches(phase, touching):
            continue
        if phase.dial != NO_DIAL and not takes_dials:
            continue
        if phase.mask == held_mask:
            writer.operands[start].factor *= phase.factor
            writer.operands[start].dial = phase.dial
        elif writer.num_operands - start < MOST_TERMS:
            mask, value = phase.mask & ~held, phase.value & ~held
            _add_operand(writer, move_bits(mask, writer.positions), move_bits(value, writer.positions), phase.factor)
            writer.operands[writer.num_operands - 1].dial = phase.dial
        else:
            continue
        _remove_waiting(writer, index)


@jit_helper
def _flush(writer: Record, touching: int, rider: int) -> None:
    """Applies the phases on `touching`, except as many as can ride on the next instruction, on wire mask `rider`."""
    index = riders = 0
    while index < writer.num_waiting:
        phase = writer.waiting[index]
        mask, value = phase.mask & writer.held, phase.value & writer.held
        if not _touches(phase, touching):
            index += 1
        elif rider and mask == rider and value == rider and riders < MOST_TERMS - 1 and phase.dial == NO_DIAL:
            index, riders = index + 1, riders + 1
        else:
            _begin(writer, PHASE, mask, value)
            _add_terms(writer, mask, value, touching, True)
            index = riders = 0


@jit_helper
def _apply_scale(writer: Record) -> None:
    _begin(writer, PHASE, 0, 0)
    # A dial's sum squares the amplitudes, which could overflow.
    _add_terms(writer, 0, 0, EVERY_WIRE, abs(writer.scale) >= SMALLEST_SCALE)
    writer.operands[writer.instructions[writer.num_instructions - 1].start].factor *= writer.scale
    writer.scale = 1


@jit_helper
def _defer(writer: Record, mask: int, value: int, factor: complex, dial: int) -> int:
    """Returns the dial of the phase that this one is now part of."""
    if is_zero(factor - 1) and dial == NO_DIAL:
        return NO_DIAL
    for index in range(writer.num_waiting):
        phase = writer.waiting[index]
        if phase.mask == mask and phase.value == value:
            phase.factor *= factor
            dial = phase.dial = dial if phase.dial == NO_DIAL else phase.dial
            if is_zero(phase.factor - 1) and dial == NO_DIAL:
                _remove_waiting(writer, index)
            return dial
    if writer.num_waiting == MOST_WAITING:
        _flush(writer, EVERY_WIRE, 0)
    phase = writer.waiting[writer.num_waiting]
    phase.mask, phase.value, phase.factor, phase.dial = mask, value, factor, dial
    writer.num_waiting += 1
    return dial


@jit_helper
def _absorb_phases(writer: Record, step: Record) -> None:
    """Multiplies the phases that involve only a two-wire step's own wires into its matrix."""
    for index in range(writer.num_waiting - 1, -1, -1):
        phase = writer.waiting[index]
        if not phase.mask & ~step.moved and phase.dial == NO_DIAL:
            for entry in range(16):
                if ((entry & 1) << step.targets[0] | (entry >> 1 & 1) << step.targets[1]) & phase.mask == phase.value:
                    step.numbers[entry] *= phase.factor
            _remove_waiting(writer, index)


@jit_helper
def _flush_for_average(writer: Record, step: Record) -> None:
    """The phases within its wires can go on waiting if their product is the same on the four entries that it mixes."""
    first, second = 1 << step.targets[0] | 1 << step.targets[2], 1 << step.targets[1] | 1 << step.targets[3]
    products, inner = np.ones(4, np.complex128), np.empty(MOST_WAITING, OPERAND)
    count = 0
    for index in range(writer.num_waiting - 1, -1, -1):
        phase = writer.waiting[index]
        if not phase.mask & ~step.moved and phase.dial == NO_DIAL:
            for entry in range(4):
                if (first * (entry & 1) | second * (entry >> 1)) & phase.mask == phase.value:
                    products[entry] *= phase.factor
            inner[count] = phase
            count += 1
            _remove_waiting(writer, index)
    _flush(writer, step.moved, 0)
    for index in range(count):
        _defer(writer, inner[index].mask, inner[index].value, inner[index].factor, NO_DIAL)
    for entry in range(1, 4):
        if abs(products[entry] - products[0]) > ROTATION_TOLERANCE * abs(products[0]):
            _flush(writer, step.moved, 0)


@jit_helper
def _write_step(writer: Record, step: Record) -> None:
    kind, moved, numbers = step.kind, step.moved, step.numbers
    if kind == MERGED:
        return
    if kind == PHASE:
        step.dial = _defer(writer, step.controls, step.values, numbers[0], step.dial)
        return
    if kind == ROTATE:
        _defer(writer, moved, moved, numbers[2], NO_DIAL)
    elif kind == EXCHANGE or (kind == MATRIX_2 and not step.controls):
        _absorb_phases(writer, step)
    has_terms = kind in (ROTATE, FLIP)
    if kind == AVERAGE:
        _flush_for_average(writer, step)
    else:
        _flush(writer, moved, moved if has_terms else 0)

    instruction = _begin(writer, kind, step.controls, step.values)
    instruction.table = step.table
    if kind in (WIDE, LOOKUP):
        for place in range(step.num_targets):
            _add_operand(writer, 1 << writer.positions[step.targets[place]], 1 if step.is_parity else 1 << place, 0j)
        return
    if kind == AVERAGE:
        for place in range(2):
            pair = 1 << step.targets[place] | 1 << step.targets[place + 2]
            _add_operand(writer, move_bits(pair, writer.positions), 0, 0j)
        instruction.slope = (1 / numbers[0].real - 1) / 4
        writer.scale *= numbers[0]
        return
    instruction.first = writer.positions[step.targets[0]]
    instruction.second = writer.positions[step.targets[step.num_targets - 1]]
    if has_terms:
        _add_terms(writer, moved, moved, moved, False)
        if kind == ROTATE:
            instruction.slope = numbers[1].real / numbers[0].real
            writer.scale *= numbers[0]
            _defer(writer, moved, moved, numbers[3], NO_DIAL)
    elif kind in (TURN, EXCHANGE_TURN):
        _add_operand(writer, 0, 0, 1 + 0j)
        writer.operands[instruction.start].dial = step.dial
    elif kind == EXCHANGE:
        # The factors on 00 and 11 become a scale and one phase on each wire, which the next gates absorb.
        each = np.sqrt(numbers[15] / numbers[0])
        for entry in (5, 6, 9, 10):
            _add_operand(writer, 0, 0, numbers[entry] / (numbers[0] * each))
        writer.scale *= numbers[0]
        for place in range(2):
            _defer(writer, 1 << step.targets[place], 1 << step.targets[place], each, NO_DIAL)
    else:
        for entry in range(4 if kind == MATRIX_1 else 16):
            _add_operand(writer, 0, 0, numbers[entry])


@jit
def write_rounds(
    writers: Records, steps: Records, queue: Integers, shape: Shape, tile: int, keep: int, size_bits: int, is_last: bool
) -> None:
    """Writes the steps of `queue`, which move only wires of `tile`. The last stage leaves nothing waiting."""
    writer = writers[0]
    writer.num_instructions = writer.num_operands = writer.held = 0
    in_lanes = 0
    for wire in range(len(writer.positions)):
        if tile >> wire & 1 and writer.positions[wire] < shape.lane_bits:
            in_lanes |= 1 << wire
    beam = beam_for(size_bits - 2, shape)
    while True:
        window = queue[:ROUND_LOOKAHEAD]
        held, _ = choose(window, shape.held_bits, Quota(in_lanes, 0), Quota(0, 0), beam)
        if not held and in_lanes:
            held, _ = choose(window, shape.held_bits, Quota(0, 0), Quota(0, 0), beam)
        # Spare places go to wires that need not be in lanes, either now or when the tile is stored.
        for candidates in (writer.held & ~keep, tile & ~keep & ~in_lanes, writer.held, tile & ~in_lanes):
            held = fill_up(held, shape.held_bits, candidates)
        writer.held, in_lanes = held, 0
        count = min(max(take(window, held), 1), len(queue))  # A gate too wide to hold runs on its own.
        for row in range(count):
            _write_step(writer, steps[queue[row, NUMBER]])
            if abs(writer.scale) < SMALLEST_SCALE:
                _apply_scale(writer)
        queue = queue[count:]
        if not len(queue):
            break
    if is_last:
        if not is_zero(writer.scale - 1):
            _apply_scale(writer)
        _flush(writer, EVERY_WIRE, 0)
