"""Encodes one instruction for the stage kernel, as gates.cuh and shared.cuh read it."""

import numpy as np

from ketserve_kernels.bits import count_bits, lowest_bit, move_bits
from ketserve_kernels.cuda import slots
from ketserve_kernels.cuda.launch import (
    OPCODES,
    REGISTERS,
    begin,
    put_cell,
    put_constant,
    put_number,
    put_pair,
)
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.planner.structure import ROTATION_TOLERANCE
from ketserve_kernels.stage import (
    AVERAGE,
    EXCHANGE,
    EXCHANGE_TURN,
    FLIP,
    INSTRUCTION,
    LOOKUP,
    MATRIX_1,
    MATRIX_2,
    NO_DIAL,
    PHASE,
    ROTATE,
    TURN,
    WIDE,
)


@jit_helper
def registers_where(launch: Record, mask: int, value: int, skipped: int) -> int:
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
    put_pair(launch, registers_where(launch, mask, value, 0), registers_where(launch, mask, value, pair_bit))


@jit_helper
def _put_terms(launch: Record, terms: Records) -> None:
    for index in range(len(terms)):
        if index:
            put_pair(launch, move_bits(terms[index].mask, launch.slots), move_bits(terms[index].value, launch.slots))
        put_number(launch, terms[index].factor)


@jit_helper
def count_dials(operands: Records) -> int:
    count = 0
    for index in range(len(operands)):
        count += operands[index].dial != NO_DIAL
    return count


@jit_helper
def _put_dial_phase(launch: Record, mask: int, value: int, terms: Records) -> None:
    if mask == value and 0 < count_bits(mask) <= 2:
        begin(launch, OPCODES.dial_phase + (mask >> REGISTERS), len(terms))
    else:
        begin(launch, OPCODES.dial_phase, len(terms))
        put_cell(launch, registers_where(launch, mask, value, 0))
    for index in range(len(terms)):
        term = terms[index]
        put_pair(launch, move_bits(term.mask, launch.slots), move_bits(term.value, launch.slots))
        put_number(launch, term.factor)
        put_cell(launch, NO_DIAL if term.dial == NO_DIAL else term.dial - launch.first_dial)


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
def _with_bits_exchanged(entry: int) -> int:
    return (entry & 5) << 1 | (entry & 10) >> 1


@jit_helper
def _is_channel(matrix: Records) -> bool:
    size = error = 0.0
    for entry in range(16):
        size = max(size, abs(matrix[entry].factor))
        error = max(error, abs(matrix[entry].factor - matrix[_with_bits_exchanged(entry)].factor.conjugate()))
    return error <= ROTATION_TOLERANCE * size


@jit_helper
def _put_channel(launch: Record, matrix: Records, is_exchanged: bool) -> None:
    """The rows as they act on the first amplitude, the sum of the inner two, i times their difference, and the last."""
    rows = np.empty((4, 4), np.complex128)
    for entry in range(16):
        rows[entry >> 2, entry & 3] = matrix[_with_bits_exchanged(entry) if is_exchanged else entry].factor
    for row in rows:
        row[1], row[2] = (row[1] + row[2]) / 2, 0.5j * (row[2] - row[1])
    for column in range(4):
        put_constant(launch, complex(rows[0, column].real, rows[3, column].real))
    for column in range(4):
        put_constant(launch, rows[1, column])


@jit_helper
def _put_pair_gate(launch: Record, instruction: Record, operands: Records, tile_bits: int) -> None:
    first, second = launch.slots[instruction.first] - REGISTERS, launch.slots[instruction.second] - REGISTERS
    if instruction.kind == MATRIX_2 and not instruction.controls and _is_channel(operands):
        begin(launch, OPCODES.channel + (1 << first | 1 << second), 0)
        _put_channel(launch, operands, first > second)
        return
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
        swapped = 3 - entry if instruction.kind == EXCHANGE else _with_bits_exchanged(entry)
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
def put_instruction(launch: Record, instruction: Record, operands: Records, tile: int) -> None:
    kind, register = instruction.kind, launch.slots[instruction.first] - REGISTERS
    if kind == PHASE:
        mask, value = move_bits(instruction.controls, launch.slots), move_bits(instruction.values, launch.slots)
        if count_dials(operands):
            return _put_dial_phase(launch, mask, value, operands)
        if mask == value and count_bits(mask) <= 2:
            begin(launch, OPCODES.phase + (mask >> REGISTERS), len(operands) - 1)
        else:
            begin(launch, OPCODES.phase_where, len(operands) - 1)
            put_cell(launch, registers_where(launch, mask, value, 0))
        _put_terms(launch, operands)
    elif kind == ROTATE:
        begin(launch, OPCODES.rotate + register, len(operands) - 1)
        put_constant(launch, complex(instruction.slope))
        _put_terms(launch, operands)
    elif kind in (TURN, EXCHANGE_TURN):
        other = launch.slots[instruction.second] - REGISTERS
        opcode = (OPCODES.turn if kind == TURN else OPCODES.exchange_turn) + (1 << register | 1 << other)
        begin(launch, opcode, 2 * (operands[0].dial - launch.first_dial) + (other > register))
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
