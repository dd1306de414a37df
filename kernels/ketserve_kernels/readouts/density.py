"""Reads a density matrix. Most readouts need only 2^n of its 4^n entries, which are fetched and summed here."""

from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from ketserve.operators import Observable
from ketserve.paulis import y_factors
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.backend import PIECE
from ketserve_kernels.jit import jit
from ketserve_kernels.readouts import chances
from ketserve_kernels.register import Register

MOST_CACHED_ENTRIES = 1 << 23


class DensityReadout:
    """Only `chances` and `expectations` allow for a register with further qubits, numbered from 2n."""

    def __init__(self, register: Register, num_qubits: int, rounding: float) -> None:
        self._register, self._num_qubits, self._rounding = register, num_qubits, rounding

    def chances(self, qubits: Sequence[int]) -> Reals:
        columns, count = self._register.columns(), self._num_qubits
        columns[:count] |= columns[count : 2 * count]
        summed = np.delete(columns, [*qubits, *range(count, 2 * count)])
        return self._without_rounding(self._sums(columns[list(qubits)], summed).real)

    def chances_at(self, indices: Integers) -> Reals:
        return self._without_rounding(self.entries(np.stack([indices, indices], axis=1)).real)

    def likeliest(self, count: int) -> tuple[Integers, Reals]:
        return chances.largest(self.chances(range(self._num_qubits)), count)

    def expectations(
        self, observables: Sequence[Observable], row_qubits: Sequence[int] = (), rows: range = range(1)
    ) -> Complexes:
        diagonal = lru_cache(MOST_CACHED_ENTRIES // len(rows) >> self._num_qubits)(self._shifted_diagonals)
        values = np.empty((len(rows), len(observables)), complex)
        for column, observable in zip(values.T, observables, strict=True):
            flip_masks, band = self._bands(observable)
            column[:] = sum(diagonal(flips, rows) @ band(flips) for flips in flip_masks)
        return values

    def second_moment(self, observable: Observable) -> float:
        flip_masks, band = self._bands(observable)
        rows, total = np.arange(1 << self._num_qubits), 0j
        for place, first in enumerate(flip_masks):
            for second in flip_masks[: place + 1]:
                both_orders = band(first) * band(second)[rows ^ first] + band(second) * band(first)[rows ^ second]
                total += (
                    both_orders @ self._shifted_diagonals(first ^ second, range(1))[0] / (2 if first == second else 1)
                )
        return total.real

    def matrix(self, qubits: Sequence[int]) -> Complexes:
        rows, columns = self._register.columns().reshape(2, -1)
        kept = np.append(columns[list(qubits)], rows[list(qubits)])
        return self._sums(kept, np.delete(rows | columns, list(qubits))).reshape(1 << len(qubits), -1)

    def entries(self, indices: Integers) -> Complexes:
        return self._register.amplitudes(indices[:, 0] | indices[:, 1] << self._num_qubits).astype(complex)

    def purity(self) -> float:
        return float(self._register.probabilities([])[0])

    def _without_rounding(self, values: Reals) -> Reals:
        """Rounding can take a chance of zero below it."""
        return np.where((-self._rounding < values) & (values <= 0), 0.0, values)

    def _sums(self, kept: Integers, summed: Integers) -> Complexes:
        addresses, numbers = address_map(np.append(summed, kept)), range(1 << len(summed) + len(kept))
        sums = np.empty(1 << len(kept), complex)
        step = max(PIECE, 1 << len(summed))
        for start in numbers[::step]:
            piece = self._register.state.gather(addresses, numbers[start : start + step])
            piece.reshape(-1, 1 << len(summed)).sum(
                1, complex, sums[start >> len(summed) : start + step >> len(summed)]
            )
        return sums

    def _shifted_diagonals(self, flips: int, states: range) -> Complexes:
        """The entries [r, r ^ flips] of some of the register's states."""
        count = self._num_qubits
        rows, columns, further = np.split(self._register.columns(), [count, 2 * count])
        addresses = address_map(np.append(rows | columns, further), columns[flips >> np.arange(count) & 1 == 1].sum())
        entries = self._register.state.gather(addresses, range(states.start << count, states.stop << count))
        return entries.astype(complex).reshape(len(states), -1)

    def _bands(self, observable: Observable) -> tuple[list[int], Callable[[int], Complexes]]:
        """The masks that the observable flips, and for each a function that gives its entries [r ^ flips, r]."""
        size = 1 << self._num_qubits
        weights = observable.coefficients * y_factors(observable.x_masks, observable.z_masks)

        @lru_cache(MOST_CACHED_ENTRIES // size)
        def band(flips: int) -> Complexes:
            entries, chosen = np.zeros(size, complex), observable.x_masks == flips
            np.add.at(entries, observable.z_masks[chosen], weights[chosen])
            _walsh_transform(entries)
            for qubits, values in () if flips else observable.diagonals:
                places = np.zeros(self._num_qubits, np.int64)
                places[list(qubits)] = 1 << np.arange(len(qubits))
                entries += values[addresses_at(address_map(places), np.arange(size))]
            return entries

        return np.union1d(observable.x_masks, [0]).tolist(), band


@jit
def _walsh_transform(values: Complexes) -> None:
    """In place and unscaled. The one in `ketserve.paulis`, which cannot use Numba, is ten times slower."""
    half = 1
    while half < len(values):
        for first in range(0, len(values), 2 * half):
            for low in range(first, first + half):
                x, y = values[low], values[low + half]
                values[low], values[low + half] = x + y, x - y
        half *= 2
