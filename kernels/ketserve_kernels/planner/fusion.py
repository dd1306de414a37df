"""Turns operators into steps."""

from typing import NamedTuple

import numpy as np

from ketserve.operators import Operators
from ketserve.values import Complexes, Integers
from ketserve_kernels.bits import count_bits, lowest_bit, move_bits
from ketserve_kernels.jit import Record, Records, jit, jit_helper
from ketserve_kernels.operator_lists import DIAGONAL, MATRIX, PARITY, PHASE_DIAL, targets_of
from ketserve_kernels.planner.blocks import add_one_qubit, add_two_qubit, as_matrix2, empty_slots, settle
from ketserve_kernels.planner.dial_steps import write_dial
from ketserve_kernels.planner.steps import STEP, TAPE, add_step, add_target
from ketserve_kernels.planner.structure import is_phase, is_zero, write_dense, write_one_qubit, write_phase
from ketserve_kernels.stage import AVERAGE, LOOKUP, WIDE

MIX_PAIR = -1
"""A kind of operator for density matrices. Its targets are the row bits of two qubits, then their column bits.
It keeps a share of the state, which is its one number, and replaces those qubits in the rest with a uniform mixture."""
MOST_PHASE_TARGETS = 3
MOST_STEPS_AN_OPERATOR = 1 << MOST_PHASE_TARGETS
SWAP = np.eye(4, dtype=np.complex128)[[0, 2, 1, 3]].ravel()
PAULI_X = (0j, 1 + 0j, 1 + 0j, 0j)


class Fused(NamedTuple):
    steps: Records
    tables: Complexes
    """The entries of WIDE and LOOKUP steps."""
    scale: complex
    """A factor on the whole state."""
    wires: Integers
    """The wire that carries each qubit afterwards."""
    widest: int
    """The most wires that one step moves."""


def fuse(operators: Operators, start: int, stop: int, wires: Integers) -> Fused:
    """Fuses `operators[start:stop]`, given the wire that carries each qubit before them."""
    tape = np.zeros(1, TAPE)
    tape["scale"], tape["wires"] = 1, wires
    steps = np.empty(MOST_STEPS_AN_OPERATOR * (stop - start), STEP)
    tables, widest = _fuse(operators, start, stop, steps, tape, empty_slots())
    return Fused(steps[: tape["length"][0]], tables, complex(tape["scale"][0]), tape["wires"][0], widest)


@jit_helper
def _table_size(kind: int, num_targets: int) -> int:
    if kind == PARITY:
        return 2
    return 0 if num_targets <= 2 or kind == MIX_PAIR else 1 << (num_targets if kind == DIAGONAL else 2 * num_targets)


@jit_helper
def _expand(gate: Complexes, kind: int, entries: Complexes, targets: Integers, support: int, values: int) -> None:
    """Fills `gate` with the operator's matrix on the qubits of `support`, lowest first, controls included."""
    size = 1 << count_bits(support)
    inner = np.int64(0)  # Packs, two bits each, the operator's own index for each index of the gate.
    enabled = np.int64(0)
    for index in range(size):
        lowest = support & -support
        state = (lowest if index & 1 else 0) | (support ^ lowest if index & 2 else 0)
        for place in range(len(targets)):
            inner |= (state >> targets[place] & 1) << 2 * index + place
            state &= ~(1 << targets[place])
        enabled |= (state == values) << index
    for row in range(size):
        for column in range(size):
            entry = 1 + 0j if row == column else 0j
            if enabled >> row & enabled >> column & 1:
                if kind == MATRIX:
                    entry = entries[((inner >> 2 * row & 3) << len(targets)) + (inner >> 2 * column & 3)]
                elif row == column:
                    entry = entries[inner >> 2 * row & 3]
            gate[row * size + column] = entry


@jit_helper
def is_diagonal_matrix(matrix: Complexes, size: int) -> bool:
    largest, index = 1e-300, 0  # A raw matrix may have any scale.
    for row in range(size):
        largest = max(largest, abs(matrix[row * (size + 1)]))
    while index < size * size and (index % (size + 1) == 0 or is_zero(matrix[index] / largest)):
        index += 1
    return index == size * size


@jit_helper
def _diagonal_entry(kind: int, entries: Complexes, size: int, row: int) -> complex:
    entry: complex = entries[count_bits(row) & 1 if kind == PARITY else row * (size + 1) if kind == MATRIX else row]
    return entry


@jit_helper
def _write_phases(
    steps: Records, tape: Record, kind: int, entries: Complexes, targets: Integers, controls: int, values: int
) -> bool:
    """Writes a narrow diagonal as a phase for each subset of its targets, since phases merge and tables do not."""
    size = 1 << len(targets)
    if len(targets) > MOST_PHASE_TARGETS or (kind == MATRIX and not is_diagonal_matrix(entries, size)):
        return False
    factors = np.empty(size, np.complex128)
    for row in range(size):
        factors[row] = _diagonal_entry(kind, entries, size, row)
        if size > 1 and not is_phase(factors[row]):
            return False
    for subset in range(size):
        for superset in range(subset + 1, size):
            if superset & subset == subset:
                factors[superset] /= factors[subset]
        ones = move_bits(subset, targets)
        write_phase(steps, tape, factors[subset], controls | ones, values | ones)
    return True


@jit_helper
def _write_controlled_pair(
    steps: Records, tape: Record, gate: Complexes, low: int, high: int, controls: int, values: int
) -> None:
    swaps = True
    for index in range(16):
        swaps = swaps and is_zero(gate[index] - SWAP[index])
    if swaps:
        write_one_qubit(steps, tape, PAULI_X, low, 1 << high, 1 << high)
        write_one_qubit(steps, tape, PAULI_X, high, controls | 1 << low, values | 1 << low)
        write_one_qubit(steps, tape, PAULI_X, low, 1 << high, 1 << high)
    else:
        write_dense(steps, tape, gate, low, high, controls, values)


@jit_helper
def _write_table(step: Record, tape: Record, kind: int, entries: Complexes, targets: Integers, table: Complexes) -> int:
    """Completes a LOOKUP step, or makes it WIDE, and returns how much of `table` it fills."""
    size = 2 if kind == PARITY else 1 << len(targets)
    dense = kind == MATRIX and not is_diagonal_matrix(entries, size)
    step.kind, step.is_parity = WIDE if dense else LOOKUP, kind == PARITY
    for target in targets:
        add_target(step, tape.wires[target], dense)
    for row in range(size):
        if dense:
            for column in range(size):
                table[(row & ~7) * size + 8 * column + (row & 7)] = entries[row * size + column]
        else:
            table[row] = _diagonal_entry(kind, entries, size, row)
    return size * size if dense else size


@jit
def _fuse(
    operators: Operators, start: int, stop: int, steps: Records, tapes: Records, slots: Records
) -> tuple[Complexes, int]:
    tape, starts = tapes[0], operators.target_starts
    table_size, filled, widest = 0, 0, 2
    for index in range(start, stop):
        table_size += _table_size(operators.kinds[index], starts[index + 1] - starts[index])
    tables, gate = np.empty(table_size, np.complex128), np.empty(16, np.complex128)

    for index in range(start, stop):
        kind, controls, values = operators.kinds[index], operators.control_masks[index], operators.control_values[index]
        targets, entries = targets_of(operators, index), operators.data[operators.data_starts[index] :]
        support = controls
        for target in targets:
            support |= 1 << target
        needs_table = _table_size(kind, len(targets)) > 0
        if not needs_table and kind < PHASE_DIAL and 0 < count_bits(support) <= 2:
            _expand(gate, kind, entries, targets, support, values)
            low, rest = lowest_bit(support), support & support - 1
            if rest:
                add_two_qubit(steps, tape, slots, gate, low, lowest_bit(rest))
            else:
                add_one_qubit(slots[low], as_matrix2(gate))
            continue

        for qubit in range(len(slots)):
            if support >> qubit & 1:
                settle(steps, tape, slots, qubit)
        if kind >= PHASE_DIAL:
            write_dial(steps, tape, kind, index, entries[0], targets, controls, values)
            continue
        if kind == MIX_PAIR:
            step = add_step(steps, tape, AVERAGE, 0, 0)
            step.numbers[0], widest = entries[0], max(widest, len(targets))
            for target in targets:
                add_target(step, tape.wires[target], True)
            continue
        if _write_phases(steps, tape, kind, entries, targets, controls, values):
            continue
        if needs_table:
            step = add_step(steps, tape, LOOKUP, controls, values)
            step.table = filled
            filled += _write_table(step, tape, kind, entries, targets, tables[filled:])
            widest = max(widest, count_bits(step.moved))
        else:
            _expand(gate, kind, entries, targets, support & ~controls, 0)
            low, high = min(targets[0], targets[-1]), max(targets[0], targets[-1])
            if low == high:
                write_one_qubit(steps, tape, as_matrix2(gate), low, controls, values)
            else:
                _write_controlled_pair(steps, tape, gate, low, high, controls, values)

    for qubit in range(len(slots)):
        settle(steps, tape, slots, qubit)
    return tables[:filled], widest
