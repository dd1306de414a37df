"""Reads a state vector. Any further qubits of its register are traced out, so it can stand for a mixture."""

from collections.abc import Iterator, Sequence

import numpy as np

from ketserve.operators import Observable
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.backend import PIECE
from ketserve_kernels.readouts import chances
from ketserve_kernels.readouts.paulis import as_hermitian_sum
from ketserve_kernels.register import Register

MOST_SORTED_QUBITS = 16


class VectorReadout:
    def __init__(self, register: Register, num_qubits: int) -> None:
        self._register, self._num_qubits = register, num_qubits

    def chances(self, qubits: Sequence[int]) -> Reals:
        return self._register.probabilities(qubits)

    def chances_at(self, indices: Integers) -> Reals:
        return np.concatenate([(piece.real**2 + piece.imag**2).sum(axis=0) for piece in self._in_every_row(indices)])

    def likeliest(self, count: int) -> tuple[Integers, Reals]:
        register = self._register
        if self._num_qubits <= MOST_SORTED_QUBITS or register.num_qubits > self._num_qubits:
            return chances.largest(self.chances(range(self._num_qubits)), count)
        register.materialise()
        addresses, found = chances.likeliest(register.state, register.layout.size_bits, count)
        return register.indices_at(addresses), found

    def expectations(
        self, observables: Sequence[Observable], row_qubits: Sequence[int] = (), rows: range = range(1)
    ) -> Complexes:
        return self._register.expectations(observables, row_qubits, rows)

    def second_moment(self, observable: Observable) -> float:
        operator = as_hermitian_sum(observable, self._register.materialise())
        return self._register.state.sum_image_squares(self._register.layout.size_bits, operator)

    def matrix(self, qubits: Sequence[int]) -> Complexes:
        columns = self._register.columns()
        return self._register.state.gram(columns[list(qubits)], np.delete(columns, list(qubits)))

    def entries(self, indices: Integers) -> Complexes:
        pieces = zip(self._in_every_row(indices[:, 0]), self._in_every_row(indices[:, 1]), strict=True)
        return np.concatenate([(rows * columns.conj()).sum(axis=0) for rows, columns in pieces])

    def purity(self) -> float:
        # Both sides of a pure state have the same purity, so the smaller is used.
        traced = range(self._num_qubits, self._register.num_qubits)
        if not traced:
            return float(self.chances([])[0] ** 2)
        matrix = self.matrix(min(traced, range(self._num_qubits), key=len))
        return float(np.vdot(matrix, matrix).real)

    def _in_every_row(self, indices: Integers) -> Iterator[Complexes]:
        origins = np.arange(0, 1 << self._register.num_qubits, 1 << self._num_qubits)[:, None]
        step = max(PIECE // len(origins), 1)
        for start in range(0, len(indices), step):
            wanted = origins + indices[start : start + step]
            yield self._register.amplitudes(wanted.ravel()).astype(complex).reshape(wanted.shape)
