"""Checks an observable, and reduces it to distinct Pauli strings and diagonal terms."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import DiagonalTerm, Observable
from ketserve.paulis import decompose_diagonal, decompose_matrix, read_pauli
from ketserve.problems import Budget, Problem, at, show
from ketserve.schema import TermRequest
from ketserve.values import Complexes, Integers, bit_mask, read_matrix, read_table, to_complex

MAX_MATRIX_QUBITS = 6
HERMITIAN_TOLERANCE = 1e-9
"""For imaginary weights, relative to the largest weight."""
LARGEST_WEIGHT = 1e100
"""Far enough from overflow that no sum of terms reaches it."""

_Strings = tuple[Integers, Integers, Complexes]


def read_observable(terms: list[TermRequest], num_qubits: int, refusal: str | None, budget: Budget) -> Observable:
    """With a `refusal`, which words the remedy, the observable must be Hermitian."""
    with at("observable"):
        budget.spend("max_terms", len(terms))
    total = _Sum(num_qubits, budget)
    for index, term in enumerate(terms):
        try:
            total.add(term)
        except Problem as problem:
            raise problem.under(f"observable[{index}]") from None
    observable = total.finish()
    return _hermitian_part(observable, refusal) if refusal else observable


class _Sum:
    def __init__(self, num_qubits: int, budget: Budget) -> None:
        self._num_qubits = num_qubits
        self._budget = budget
        self._masks: list[tuple[int, int]] = []
        self._coefficients: list[complex] = []
        self._decomposed: list[_Strings] = []
        self._diagonals: dict[tuple[int, ...], Complexes] = {}

    def add(self, term: TermRequest) -> None:
        fields = term.keys() - {"coeff"}
        coefficient = to_complex(term.get("coeff", 1))
        _check_size(max(abs(coefficient.real), abs(coefficient.imag)), "coeff")
        if fields == {"pauli"}:
            self._masks.append(read_pauli(term["pauli"], self._num_qubits))
            self._coefficients.append(coefficient)
            return
        if fields not in ({"matrix", "qubits"}, {"diagonal", "qubits"}):
            wanted = "pauli, or matrix and qubits, or diagonal and qubits"
            raise Problem(f"besides coeff, a term has {wanted}; received the fields {show(list(term))}.")
        bit_mask(term["qubits"], self._num_qubits, "qubits")
        qubits = tuple(term["qubits"])
        if "matrix" in term:
            matrix = read_matrix(term["matrix"], len(qubits), MAX_MATRIX_QUBITS)
            _check_size(np.abs(matrix).max(), "matrix")
            self._budget.spend("max_terms", matrix.size - 1)
            self._decomposed.append(decompose_matrix(coefficient * matrix, qubits))
        else:
            self._budget.spend("max_table_entries", len(term["diagonal"]))
            values = read_table(term["diagonal"], len(qubits), "diagonal")
            _check_size(np.abs(values).max(), "diagonal")
            self._diagonals[qubits] = self._diagonals.get(qubits, 0) + coefficient * values

    def finish(self) -> Observable:
        x_masks, z_masks = np.array(self._masks, np.int64).reshape(-1, 2).T
        strings = _merge([(x_masks, z_masks, np.array(self._coefficients, np.complex128)), *self._decomposed])
        return Observable(*strings, tuple(DiagonalTerm(*item) for item in self._diagonals.items()))


def _check_size(size: float, place: str) -> None:
    if size > LARGEST_WEIGHT:
        raise Problem(f"{size:.3g} is over the limit of {LARGEST_WEIGHT:g}. Scale the observable down.", place)


def _merge(parts: Sequence[_Strings]) -> _Strings:
    """Adds up equal strings, and drops those that come to zero."""
    x_masks, z_masks, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.lexsort((z_masks, x_masks))
    x_masks, z_masks = x_masks[order], z_masks[order]
    firsts = np.flatnonzero(np.diff(x_masks, prepend=-1) | np.diff(z_masks, prepend=-1))
    sums = np.add.reduceat(weights[order], firsts)
    kept = sums != 0
    return x_masks[firsts[kept]], z_masks[firsts[kept]], sums[kept]


def _hermitian_part(observable: Observable, remedy: str) -> Observable:
    """Drops imaginary parts that cancel or are mere rounding, and refuses any others."""
    x_masks, z_masks, coefficients, diagonals = observable
    # As Pauli strings, the imaginary parts of all kinds of term can cancel one another.
    parts = [decompose_diagonal(values, qubits) for qubits, values in diagonals if values.imag.any()]
    imaginary = np.abs(_merge([(x_masks, z_masks, coefficients), *parts])[2].imag).max(initial=0)
    largest = max(np.abs(weights).max(initial=0) for weights in (coefficients, *(term.values for term in diagonals)))
    if imaginary > HERMITIAN_TOLERANCE * largest:
        finding = f"it is not Hermitian: as a sum of Pauli strings, it has a weight with imaginary part {imaginary:.3g}"
        raise Problem(f"{finding}. {remedy}.", "observable")
    real_diagonals = tuple(DiagonalTerm(qubits, _real(values)) for qubits, values in diagonals)
    return Observable(*_merge([(x_masks, z_masks, _real(coefficients))]), real_diagonals)


def _real(values: NDArray[Any]) -> Complexes:
    return values.real.astype(np.complex128)
