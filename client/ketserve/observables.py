"""Checks observables, and reduces each to distinct Pauli strings and diagonal terms.

The observables of one output are reduced together, so that a long list of short ones costs no more than one long one.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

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

_Diagonals = Mapping[int, dict[tuple[int, ...], Complexes]]


class _Strings(NamedTuple):
    owners: Integers
    """The observable that each belongs to."""
    x_masks: Integers
    z_masks: Integers
    weights: Complexes


def read_observables(
    written: Sequence[list[TermRequest]], is_list: bool, num_qubits: int, refusal: str | None, budget: Budget
) -> tuple[Observable, ...]:
    """With a `refusal`, which words the remedy, each observable must be Hermitian."""

    def place(owner: int) -> str:
        return f"observables[{owner}]" if is_list else "observable"

    with at("observables" if is_list else "observable"):
        budget.spend("max_terms", sum(len(terms) or 1 for terms in written))
    sums = _Sums(num_qubits, budget)
    for owner, terms in enumerate(written):
        for index, term in enumerate(terms):
            try:
                sums.add(term, owner)
            except Problem as problem:
                raise problem.under(f"{place(owner)}[{index}]") from None
    strings, diagonals = sums.strings(), sums.diagonals
    if refusal:
        if fault := _first_not_hermitian(strings, diagonals, len(written)):
            finding = (
                f"it is not Hermitian: as a sum of Pauli strings, it has a weight with imaginary part {fault[1]:.3g}"
            )
            raise Problem(f"{finding}. {refusal}.", place(fault[0]))
        strings = _merge([strings._replace(weights=_real(strings.weights))])
    tables = {
        owner: tuple(DiagonalTerm(qubits, _real(values) if refusal else values) for qubits, values in terms.items())
        for owner, terms in diagonals.items()
    }
    return split_observables(strings.owners.searchsorted(np.arange(len(written) + 1)), *strings[1:], tables)


def split_observables(
    starts: Integers,
    x_masks: Integers,
    z_masks: Integers,
    weights: Complexes,
    diagonals: Mapping[int, tuple[DiagonalTerm, ...]],
) -> tuple[Observable, ...]:
    """From strings that lie end to end, and the diagonal terms of those observables that have any."""
    return tuple(
        Observable(x_masks[start:stop], z_masks[start:stop], weights[start:stop], diagonals.get(owner, ()))
        for owner, (start, stop) in enumerate(pairwise(starts.tolist()))
    )


class _Sums:
    def __init__(self, num_qubits: int, budget: Budget) -> None:
        self.diagonals: defaultdict[int, dict[tuple[int, ...], Complexes]] = defaultdict(dict)
        self._num_qubits = num_qubits
        self._budget = budget
        self._owners: list[int] = []
        self._masks: list[int] = []
        self._coefficients: list[complex] = []
        self._decomposed: list[_Strings] = []

    def add(self, term: TermRequest, owner: int) -> None:
        coefficient = term.get("coeff", 1.0)
        if isinstance(coefficient, list) or abs(coefficient) > LARGEST_WEIGHT:
            weight = to_complex(coefficient)
            _check_size(max(abs(weight.real), abs(weight.imag)), "coeff")
        else:
            weight = coefficient
        if "pauli" in term and len(term) == 1 + ("coeff" in term):
            self._masks += read_pauli(term["pauli"], self._num_qubits)
            self._owners.append(owner)
            self._coefficients.append(weight)
            return
        if term.keys() - {"coeff"} not in ({"matrix", "qubits"}, {"diagonal", "qubits"}):
            wanted = "pauli, or matrix and qubits, or diagonal and qubits"
            raise Problem(f"besides coeff, a term has {wanted}; received the fields {show(list(term))}.")
        bit_mask(term["qubits"], self._num_qubits, "qubits")
        qubits = tuple(term["qubits"])
        if "matrix" in term:
            matrix = read_matrix(term["matrix"], len(qubits), MAX_MATRIX_QUBITS)
            _check_size(np.abs(matrix).max(), "matrix")
            self._budget.spend("max_terms", matrix.size - 1)
            self._decomposed.append(_owned(owner, *decompose_matrix(weight * matrix, qubits)))
        else:
            self._budget.spend("max_table_entries", len(term["diagonal"]))
            values = read_table(term["diagonal"], len(qubits), "diagonal")
            _check_size(np.abs(values).max(), "diagonal")
            self.diagonals[owner][qubits] = self.diagonals[owner].get(qubits, 0) + weight * values

    def strings(self) -> _Strings:
        x_masks, z_masks = np.array(self._masks, np.int64).reshape(-1, 2).T
        owners, weights = np.array(self._owners, np.int64), np.array(self._coefficients, np.complex128)
        return _merge([_Strings(owners, x_masks, z_masks, weights), *self._decomposed])


def _owned(owner: int, x_masks: Integers, z_masks: Integers, weights: Complexes) -> _Strings:
    return _Strings(np.full_like(x_masks, owner), x_masks, z_masks, weights)


def _check_size(size: float, place: str) -> None:
    if size > LARGEST_WEIGHT:
        raise Problem(f"{size:.3g} is over the limit of {LARGEST_WEIGHT:g}. Scale the observable down.", place)


def _merge(parts: Sequence[_Strings]) -> _Strings:
    """Adds up the equal strings of each observable, and drops those that come to zero."""
    owners, x_masks, z_masks, weights = (np.concatenate(column) for column in zip(*parts, strict=True))
    keys = np.stack([z_masks, x_masks, owners])
    order = np.lexsort(keys)
    firsts = np.flatnonzero(np.diff(keys[:, order], prepend=-1).any(axis=0))
    sums = np.add.reduceat(weights[order], firsts)
    kept = order[firsts[sums != 0]]
    return _Strings(owners[kept], x_masks[kept], z_masks[kept], sums[sums != 0])


def _first_not_hermitian(strings: _Strings, diagonals: _Diagonals, count: int) -> tuple[int, float] | None:
    """An observable with an imaginary part that neither cancels nor is mere rounding, and the size of that part."""
    tables = [(owner, qubits, values) for owner, terms in diagonals.items() for qubits, values in terms.items()]
    # As Pauli strings, the imaginary parts of all kinds of term can cancel one another.
    parts = [
        _owned(owner, *decompose_diagonal(values, qubits)) for owner, qubits, values in tables if values.imag.any()
    ]
    whole = _merge([strings, *parts]) if parts else strings
    imaginary, largest = np.zeros(count), np.zeros(count)
    np.maximum.at(imaginary, whole.owners, np.abs(whole.weights.imag))
    np.maximum.at(largest, strings.owners, np.abs(strings.weights))
    for owner, _, values in tables:
        largest[owner] = max(largest[owner], np.abs(values).max())
    faults = np.flatnonzero(imaginary > HERMITIAN_TOLERANCE * largest)
    return (int(faults[0]), float(imaginary[faults[0]])) if len(faults) else None


def _real(values: Complexes) -> Complexes:
    return values.real.astype(np.complex128)
