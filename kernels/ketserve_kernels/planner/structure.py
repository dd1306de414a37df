"""Writes a one- or two-qubit matrix as the cheapest steps that equal it.

Costs are roughly multiply-adds for each amplitude.
"""

from typing import TypeAlias

import numpy as np

from ketserve.values import Complexes
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.planner.steps import NEGLIGIBLE, add_step, add_target
from ketserve_kernels.stage import EXCHANGE, FLIP, MATRIX_1, MATRIX_2, PHASE, ROTATE

Matrix2: TypeAlias = tuple[complex, complex, complex, complex]
"""A 2 x 2 matrix, row by row. A 4 x 4 matrix is an array of 16."""

PHASE_COST, ROTATE_COST, FLIP_COST, EXCHANGE_COST, MATRIX_1_COST, MATRIX_2_COST = 1, 5, 5, 5, 9, 17
ROTATION_TOLERANCE = 1e-14

# Forms of a 4 x 4 matrix. In the first two, one qubit selects a 2 x 2 matrix for the other.
LOW_SELECTS, HIGH_SELECTS, EXCHANGES, DENSE = range(4)
SWAPPED_ROWS = np.array([0, 2, 1, 3])


@jit_helper
def is_zero(number: complex) -> bool:
    return abs(number.real) + abs(number.imag) < NEGLIGIBLE


@jit_helper
def is_phase(number: complex) -> bool:
    """Whether it is near enough to the unit circle that dividing by it is safe."""
    return abs(number.real**2 + number.imag**2 - 1) < 1e-4


@jit_helper
def is_diagonal(matrix: Matrix2) -> bool:
    return is_zero(matrix[1]) and is_zero(matrix[2]) and is_phase(matrix[0]) and is_phase(matrix[3])


@jit_helper
def is_flip(matrix: Matrix2) -> bool:
    return is_diagonal((matrix[1], matrix[0], matrix[3], matrix[2]))


@jit_helper
def _direction(number: complex) -> complex:
    return number / abs(number) if abs(number) > 1e-100 else 1 + 0j


@jit_helper
def one_qubit_cost(matrix: Matrix2) -> int:
    return 0 if is_diagonal(matrix) else ROTATE_COST


@jit_helper
def write_phase(steps: Records, tape: Record, factor: complex, controls: int, values: int) -> None:
    if not controls:
        tape.scale *= factor
    elif not is_zero(factor - 1):
        add_step(steps, tape, PHASE, controls, values).numbers[0] = factor


@jit_helper
def _write_rotation(steps: Records, tape: Record, matrix: Matrix2, qubit: int) -> bool:
    """Writes a phase, a real rotation and a phase, unless the matrix is unitary only to a few typed digits."""
    a, b, c, d = matrix
    cosine, sine, overall = abs(a), abs(c), _direction(a)
    after = _direction(c) / overall
    # The direction of a tiny entry is mostly rounding error, so the larger entries decide.
    before = _direction(d) / _direction(c) if cosine >= sine else -_direction(b) / overall
    error = abs(b + overall * before * sine) + abs(d - overall * before * after * cosine)
    if error > ROTATION_TOLERANCE or cosine < NEGLIGIBLE / 2 or not is_phase(complex(cosine, sine)):
        return False
    step = add_step(steps, tape, ROTATE, 0, 0)
    add_target(step, tape.wires[qubit], True)
    step.numbers[0], step.numbers[1], step.numbers[2], step.numbers[3] = cosine, sine, before, after
    tape.scale *= overall
    return True


@jit_helper
def write_one_qubit(steps: Records, tape: Record, matrix: Matrix2, qubit: int, controls: int, values: int) -> None:
    flips = is_flip(matrix)
    if flips or is_diagonal(matrix):
        on_zero, on_one = (matrix[2], matrix[1]) if flips else (matrix[0], matrix[3])
        write_phase(steps, tape, on_zero, controls, values)
        write_phase(steps, tape, on_one / on_zero, controls | 1 << qubit, values | 1 << qubit)
        if flips:
            add_target(add_step(steps, tape, FLIP, controls, values), tape.wires[qubit], True)
    elif controls or not _write_rotation(steps, tape, matrix, qubit):
        step = add_step(steps, tape, MATRIX_1, controls, values)
        add_target(step, tape.wires[qubit], True)
        for index in range(4):
            step.numbers[index] = matrix[index]


@jit_helper
def write_dense(
    steps: Records, tape: Record, matrix: Complexes, low: int, high: int, controls: int, values: int
) -> Record:
    step = add_step(steps, tape, MATRIX_2, controls, values)
    add_target(step, tape.wires[low], True)
    add_target(step, tape.wires[high], True)
    for index in range(16):
        step.numbers[index] = matrix[index]
    return step


@jit_helper
def _entry(matrix: Complexes, swaps: int, row: int, column: int) -> complex:
    entry: complex = matrix[4 * (SWAPPED_ROWS[row] if swaps else row) + column]
    return entry


@jit_helper
def _selected(matrix: Complexes, swaps: int, selector: int, value: int) -> Matrix2:
    zero = value << selector
    one = zero | 2 >> selector
    return (
        _entry(matrix, swaps, zero, zero),
        _entry(matrix, swaps, zero, one),
        _entry(matrix, swaps, one, zero),
        _entry(matrix, swaps, one, one),
    )


@jit_helper
def two_qubit_form(matrix: Complexes) -> tuple[int, int, int]:
    """The cost and the form of the matrix, and 1 if that form is followed by a swap."""
    best = (MATRIX_2_COST, DENSE, 0)
    for swaps in range(2):
        changed, exchanges = 0, is_phase(matrix[0]) and is_phase(matrix[15])
        for row in range(4):
            for column in range(4):
                if row != column and not is_zero(_entry(matrix, swaps, row, column)):
                    changed |= row ^ column
                    exchanges = exchanges and row * column == 2
        if exchanges and best[0] > EXCHANGE_COST:
            best = (EXCHANGE_COST, EXCHANGES, 0)
        for selector in range(2):
            if changed >> selector & 1:
                continue
            other, plain = _selected(matrix, swaps, selector, 1), _selected(matrix, swaps, selector, 0)
            if not is_diagonal(plain):
                plain, other = other, plain
            cost = PHASE_COST if is_diagonal(other) else FLIP_COST if is_flip(other) else MATRIX_1_COST
            if is_diagonal(plain) and cost <= best[0]:
                best = (cost, selector, swaps)
    return best


@jit_helper
def write_two_qubit(steps: Records, tape: Record, matrix: Complexes, low: int, high: int) -> None:
    _, form, swaps = two_qubit_form(matrix)
    if form >= EXCHANGES:
        write_dense(steps, tape, matrix, low, high, 0, 0).kind = EXCHANGE if form == EXCHANGES else MATRIX_2
        return
    control, target = (low, high) if form == LOW_SELECTS else (high, low)
    value = 1 if is_diagonal(_selected(matrix, swaps, form, 0)) else 0
    plain, (a, b, c, d) = _selected(matrix, swaps, form, 1 - value), _selected(matrix, swaps, form, value)
    write_one_qubit(steps, tape, plain, target, 0, 0)
    rest = (a / plain[0], b / plain[3], c / plain[0], d / plain[3])
    write_one_qubit(steps, tape, rest, target, 1 << control, value << control)
    if swaps:
        tape.wires[low], tape.wires[high] = tape.wires[high], tape.wires[low]
