"""Multiplies neighbouring gates on one qubit or one pair together, where the product is cheaper to run."""

import numpy as np

from ketserve.sizing import MAX_QUBITS
from ketserve.values import Complexes
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.planner.structure import (
    MATRIX_2_COST,
    Matrix2,
    one_qubit_cost,
    two_qubit_form,
    write_one_qubit,
    write_two_qubit,
)

IDENTITY = (1 + 0j, 0j, 0j, 1 + 0j)

# A block is a run of gates on one pair, kept in the slot of its lower qubit. Each member is a two-qubit gate
# and the one-qubit gates that lead into it. Members cost at least 1, so a longer run has become one dense gate.
MOST_MEMBERS = MATRIX_2_COST + 1
SLOT = np.dtype(
    [
        ("waiting", np.complex128, (4,)),  # One-qubit gates since this qubit's last wider gate.
        ("partner", np.int64),  # The other qubit of its open block, or -1.
        ("leads", np.complex128, (MOST_MEMBERS, 4)),
        ("num_members", np.int64),
        ("members", np.complex128, (MOST_MEMBERS, 16)),
        ("core", np.complex128, (16,)),  # The block's product without the first member's leads.
        ("core_cost", np.int64),
        ("whole", np.complex128, (16,)),  # Room for the product with them.
    ]
)


def empty_slots() -> Records:
    slots = np.empty(MAX_QUBITS, SLOT)
    slots["waiting"], slots["partner"] = IDENTITY, -1
    return slots


@jit_helper
def as_matrix2(entries: Complexes) -> Matrix2:
    return entries[0], entries[1], entries[2], entries[3]


@jit_helper
def _put(entries: Complexes, matrix: Matrix2) -> None:
    entries[0], entries[1], entries[2], entries[3] = matrix


@jit_helper
def _copy(target: Complexes, source: Complexes) -> None:
    for index in range(16):
        target[index] = source[index]


@jit_helper
def _mix(entries: Complexes, matrix: Matrix2, bit: int) -> None:
    """Applies `matrix` along one bit of the flat index: bits 2 and 3 multiply from the left."""
    for zero in range(16):
        if not zero >> bit & 1:
            x, y = entries[zero], entries[zero | 1 << bit]
            entries[zero], entries[zero | 1 << bit] = matrix[0] * x + matrix[1] * y, matrix[2] * x + matrix[3] * y


@jit_helper
def _take_waiting(slot: Record) -> Matrix2:
    waiting = as_matrix2(slot.waiting)
    _put(slot.waiting, IDENTITY)
    return waiting


@jit_helper
def add_one_qubit(slot: Record, gate: Matrix2) -> None:
    (a, b, c, d), (e, f, g, h) = gate, as_matrix2(slot.waiting)
    _put(slot.waiting, (a * e + b * g, a * f + b * h, c * e + d * g, c * f + d * h))


@jit_helper
def _close_block(steps: Records, tape: Record, slots: Records, qubit: int) -> None:
    if slots[qubit].partner < 0:
        return
    pair = min(qubit, slots[qubit].partner), max(qubit, slots[qubit].partner)
    block = slots[pair[0]]
    for side in range(2):
        slots[pair[side]].partner = -1
        if block.core_cost == MATRIX_2_COST and block.num_members == 1:
            _mix(block.members[0], _take_waiting(slots[pair[side]]), 2 + side)
    for member in range(block.num_members):
        for side in range(2):
            write_one_qubit(steps, tape, as_matrix2(slots[pair[side]].leads[member]), pair[side], 0, 0)
        write_two_qubit(steps, tape, block.members[member], pair[0], pair[1])


@jit_helper
def settle(steps: Records, tape: Record, slots: Records, qubit: int) -> None:
    """Writes out every gate that is being held back on `qubit`."""
    _close_block(steps, tape, slots, qubit)
    write_one_qubit(steps, tape, _take_waiting(slots[qubit]), qubit, 0, 0)


@jit_helper
def _shrink(low: Record, high: Record) -> None:
    """Replaces the members by their product, with or without the first leads, if that costs no more."""
    cost = two_qubit_form(low.core)[0]
    if cost <= low.core_cost:
        _copy(low.members[0], low.core)
        low.num_members, low.core_cost = 1, cost
    _copy(low.whole, low.core)
    cost_now = low.core_cost
    for side in range(2):
        lead = as_matrix2((high if side else low).leads[0])
        _mix(low.whole, (lead[0], lead[2], lead[1], lead[3]), side)
        cost_now += one_qubit_cost(lead)
    cost = two_qubit_form(low.whole)[0]
    if cost < cost_now:
        _copy(low.core, low.whole)
        _copy(low.members[0], low.whole)
        _put(low.leads[0], IDENTITY)
        _put(high.leads[0], IDENTITY)
        low.num_members, low.core_cost = 1, cost


@jit_helper
def add_two_qubit(steps: Records, tape: Record, slots: Records, gate: Complexes, low: int, high: int) -> None:
    """`low` is the lower qubit, and the low bit of the gate's index."""
    block = slots[low]
    if block.partner != high:
        _close_block(steps, tape, slots, low)
        _close_block(steps, tape, slots, high)
        block.partner, slots[high].partner = high, low
        block.num_members = block.core_cost = 0
        for index in range(16):
            block.core[index] = index % 5 == 0
    for side in range(2):
        slot = slots[high if side else low]
        lead = _take_waiting(slot)
        _put(slot.leads[block.num_members], lead)
        if block.num_members:
            _mix(block.core, lead, 2 + side)
            block.core_cost += one_qubit_cost(lead)
    core = block.core
    for column in range(4):
        a, b, c, d = core[column], core[4 + column], core[8 + column], core[12 + column]
        for row in range(0, 16, 4):
            core[row + column] = gate[row] * a + gate[row + 1] * b + gate[row + 2] * c + gate[row + 3] * d
    _copy(block.members[block.num_members], gate)
    block.num_members += 1
    block.core_cost += two_qubit_form(gate)[0]
    _shrink(block, slots[high])
