"""Turns operators on n qubits into operators on the 2n index bits of their density matrix.

Qubit q has the row bit q and the column bit q + n. Those from 2n up number the states of a batch, and have one bit.
"""

import numpy as np

from ketserve.operators import Operators
from ketserve.values import Complexes, Integers
from ketserve_kernels.bits import move_bits
from ketserve_kernels.jit import jit, jit_helper
from ketserve_kernels.operator_lists import (
    DEPHASE,
    DEPOLARIZE,
    DIAGONAL,
    KRAUS,
    MATRIX,
    TURN_DIAL,
    allocate,
    append,
    append_copy,
    append_matrix,
    entries_of,
    targets_of,
    trimmed,
)
from ketserve_kernels.planner.fusion import MIX_PAIR

LEAST_KEPT = 1e-3
"""MIX_PAIR divides by the share that it keeps."""
MOST_DEPHASE_TABLE_QUBITS = 3
FLIP = np.array([0, 1, 1, 0], np.complex128)
HADAMARD = np.array([1, 1, 1, -1], np.complex128) / np.sqrt(2)


def superoperators(operators: Operators, start: int, stop: int, num_entries: int, num_qubits: int) -> Operators:
    """For one batch, as `measure_batch` gives it."""
    num_targets = int(operators.target_starts[stop] - operators.target_starts[start])
    most_added = 2 * (stop - start) + 6 * num_targets
    out = allocate(most_added, most_added, 2 * num_entries + 22 * num_targets)
    column_bits = np.arange(64)
    column_bits[:num_qubits] += num_qubits
    _write_all(out, operators, start, stop, column_bits)
    return trimmed(out)


@jit_helper
def _on_both_sides(out: Operators, kind: int, targets: Integers, column_bits: Integers, num_entries: int) -> Complexes:
    """Adds an operator on the row bits and then the column bits, and returns its entries, all zero."""
    added = append(out, kind, 2 * len(targets), num_entries, 0, 0)
    bits, entries = targets_of(out, added), out.data[out.data_starts[added] :][:num_entries]
    for place in range(len(targets)):
        bits[place], bits[len(targets) + place] = targets[place], column_bits[targets[place]]
    entries[:] = 0
    return entries


@jit_helper
def _write_kraus(out: Operators, matrices: Complexes, targets: Integers, column_bits: Integers) -> None:
    size = 1 << len(targets)
    area = size * size
    entries = _on_both_sides(out, MATRIX, targets, column_bits, area * area)
    for first in range(0, len(matrices), area):
        for right in range(area):
            factor = matrices[first + right].conjugate()
            origin = (right // size * area + right % size) * size
            for row in range(size if factor else 0):
                for column in range(size):
                    entries[origin + row * area + column] += factor * matrices[first + row * size + column]


@jit_helper
def _write_gate(out: Operators, matrix: Complexes, target: int, controls: int) -> None:
    append_matrix(out, np.array([target]), matrix, controls, controls)


@jit_helper
def _write_in_pauli_basis(out: Operators, kept: float, targets: Integers, column_bits: Integers, traces: bool) -> None:
    """Changes to a basis whose entries are the weights of Pauli strings, in which the channel is diagonal.

    Without `traces`, the basis shows only where rows and columns differ.
    """
    for target in targets:
        _write_gate(out, FLIP, column_bits[target], 1 << target)
        if traces:
            _write_gate(out, HADAMARD, target, 0)
    seen = 0
    for target in targets:
        for side in range(2 if traces else 1):  # Each entry but the first is scaled once, at its first set bit.
            bit = 1 << (target if side else column_bits[target])
            seen |= bit
            out.data[out.data_starts[append(out, DIAGONAL, 0, 1, seen, bit)]] = kept
    for target in targets:
        if traces:
            _write_gate(out, HADAMARD, target, 0)
        _write_gate(out, FLIP, column_bits[target], 1 << target)


@jit_helper
def _write_pauli_mixture(out: Operators, traces: bool, chance: float, targets: Integers, column_bits: Integers) -> None:
    size = 1 << len(targets)
    kept = 1 - chance / (1 - 1 / (size * size if traces else size))
    if traces and size == 2:
        entries = _on_both_sides(out, MATRIX, targets, column_bits, 16)
        entries[0] = entries[15] = (1 + kept) / 2
        entries[3] = entries[12] = (1 - kept) / 2
        entries[5] = entries[10] = kept
    elif traces and size == 4 and abs(kept) >= LEAST_KEPT:
        _on_both_sides(out, MIX_PAIR, targets, column_bits, 1)[0] = kept
    elif not traces and len(targets) <= MOST_DEPHASE_TABLE_QUBITS:
        entries = _on_both_sides(out, DIAGONAL, targets, column_bits, size * size)
        for index in range(size * size):
            entries[index] = kept if index % (size + 1) else 1
    else:
        _write_in_pauli_basis(out, kept, targets, column_bits, traces)


@jit
def _write_all(out: Operators, operators: Operators, start: int, stop: int, column_bits: Integers) -> None:
    for index in range(start, stop):
        kind, targets, entries = operators.kinds[index], targets_of(operators, index), entries_of(operators, index)
        if kind == KRAUS:
            _write_kraus(out, entries[1:], targets, column_bits)
        elif kind in (DEPOLARIZE, DEPHASE):
            if entries[0].real:
                _write_pauli_mixture(out, kind == DEPOLARIZE, entries[0].real, targets, column_bits)
        else:
            append_copy(out, operators, index)
            mirror = append_copy(out, operators, index)
            out.control_masks[mirror] = move_bits(out.control_masks[mirror], column_bits)
            out.control_values[mirror] = move_bits(out.control_values[mirror], column_bits)
            for place in range(len(targets)):
                out.targets[out.target_starts[mirror] + place] = column_bits[targets[place]]
            for place in range(0 if kind >= TURN_DIAL else len(entries)):
                out.data[out.data_starts[mirror] + place] = entries[place].conjugate()
