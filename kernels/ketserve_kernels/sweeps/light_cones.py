"""Orders the way back so that qubits can be dropped early, which mirrors their sleep on the way forward.

Once every gate on a qubit is undone, ψ is |0> there, and the half of λ where it is 1 no longer matters.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.operator_arrays import take
from ketserve.operators import Operators
from ketserve.program import Apply
from ketserve.values import Integers
from ketserve_kernels.jit import jit
from ketserve_kernels.operator_lists import DIAGONAL, MATRIX, PARITY, POWER_XOR, entries_of, find_dials, targets_of
from ketserve_kernels.planner.fusion import is_diagonal_matrix

DROP_COST = 60
"""Closing up the state and starting a new plan, in operators."""


class Piece(NamedTuple):
    gates: list[Apply]
    dropped: int | None
    """The qubit that is done with afterwards."""


def split_way_back(operators: Operators, num_qubits: int, most_dropped: int) -> list[Piece]:
    """`operators` undo a whole circuit. Drops as many qubits as pays, and stops at the last dial."""
    best, least, cost = [_until_last_dial(operators)], float(_cost(operators)), 0.0
    pieces: list[Piece] = []
    awake = list(range(num_qubits))
    # A permutation of the whole state would wake the dropped qubits.
    for count in range(0 if POWER_XOR in operators.kinds else most_dropped):
        masks = _masks(operators)
        qubit = min(awake, key=lambda qubit: _cone(masks, 1 << qubit).sum())
        awake.remove(qubit)
        cone = _cone(masks, 1 << qubit)
        pieces.append(Piece([Apply(take(operators, np.flatnonzero(cone)))], qubit))
        operators = take(operators, np.flatnonzero(~cone & (operators.control_values >> qubit & 1 == 0)))
        operators.control_masks[:] &= ~(1 << qubit)
        cost += (cone.sum() + DROP_COST) / 2**count
        if (total := cost + _cost(operators) / 2 ** (count + 1)) < least:
            best, least = [*pieces, _until_last_dial(operators)], total
    return best


def _cost(operators: Operators) -> int:
    return int(find_dials(operators).max(initial=-1)) + 1


def _until_last_dial(operators: Operators) -> Piece:
    return Piece([Apply(operators.part(0, _cost(operators)))], None)


@jit
def _masks(operators: Operators) -> Integers:
    """For each operator: its targets, the qubits that it moves, and those that it only reads."""
    masks = np.zeros((len(operators.kinds), 3), np.int64)
    for index in range(len(masks)):
        kind, targets, mask = operators.kinds[index], targets_of(operators, index), 0
        for target in targets:
            mask |= 1 << target
        stays = kind in (DIAGONAL, PARITY) or (
            kind == MATRIX and is_diagonal_matrix(entries_of(operators, index), 1 << len(targets))
        )
        masks[index, 0], masks[index, 1] = mask, 0 if stays else mask
        masks[index, 2] = operators.control_masks[index] | (mask if stays else 0)
    return masks


@jit
def _cone(masks: Integers, qubit_mask: int) -> NDArray[np.bool_]:
    """The operators with this target, and all that must run before them."""
    cone, moved, read = np.zeros(len(masks), np.bool_), 0, 0
    for index in range(len(masks) - 1, -1, -1):
        if masks[index, 0] & qubit_mask or masks[index, 1] & (moved | read) or masks[index, 2] & moved:
            cone[index] = True
            moved, read = moved | masks[index, 1], read | masks[index, 2]
    return cone
