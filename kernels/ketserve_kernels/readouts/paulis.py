"""Expectations of Pauli sums. All strings that flip the same qubits share one pass over the state."""

import numpy as np

from ketserve.operators import Observable
from ketserve.paulis import y_factors
from ketserve.values import Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.backend import STRIP_BITS, HermitianSum, PauliGroups, State

TERMS_A_PIECE = 1 << 16
"""Bounds the memory that the terms take on a device."""


def pauli_expectation(state: State, size_bits: int, address_bits: Integers, observable: Observable) -> complex:
    flips, signs = _as_addresses(observable, address_bits)

    def total(coefficients: Reals) -> float:
        used = np.flatnonzero(coefficients)
        used = used[np.argsort(flips[used], kind="stable")]
        pieces = (used[start : start + TERMS_A_PIECE] for start in range(0, len(used), TERMS_A_PIECE))
        return sum(state.sum_paulis(size_bits, _group(flips[at], signs[at], coefficients[at])) for at in pieces)

    return complex(total(observable.coefficients.real), total(observable.coefficients.imag))


def as_hermitian_sum(observable: Observable, address_bits: Integers) -> HermitianSum:
    flips, signs = _as_addresses(observable, address_bits)
    order = np.argsort(flips, kind="stable")
    distinct, starts = np.unique(flips[order], return_index=True)
    # The conjugate puts Z^signs last, where it reads the address written.
    weights = observable.coefficients * y_factors(flips, signs).conj()
    qubits = [qubit for term in observable.diagonals for qubit in term.qubits]
    return HermitianSum(
        distinct,
        np.append(starts, len(flips)),
        signs[order],
        weights[order],
        np.cumsum([0, *(len(term.qubits) for term in observable.diagonals)]),
        address_bits[qubits],
        np.concatenate([[], *(term.values.real for term in observable.diagonals)]),
    )


def _as_addresses(observable: Observable, address_bits: Integers) -> tuple[Integers, Integers]:
    addresses = address_map(1 << address_bits)
    return addresses_at(addresses, observable.x_masks), addresses_at(addresses, observable.z_masks)


def _group(flips: Integers, signs: Integers, coefficients: Reals) -> PauliGroups:
    # A string is i^y X^flips Z^signs. A pair of amplitudes adds p + (-1)^y conj(p), with p as in PauliGroups.
    num_y = np.bitwise_count(flips & signs).astype(np.int64)
    weights = coefficients * np.where(flips, 2.0, 1.0) * np.where((num_y + 1) & 2, -1.0, 1.0)
    top_bit = np.where(flips, np.frexp(flips)[1] - 1, 62).astype(np.int64)
    below = (1 << top_bit) - 1
    signs = signs & below | signs >> 1 & ~below

    distinct, group = np.unique(flips, return_inverse=True)
    run = 32 * group + 16 * (num_y & 1) + (signs >> STRIP_BITS & 15)
    order = np.argsort(run, kind="stable")
    starts = np.searchsorted(run[order], np.arange(32 * len(distinct) + 1))
    return PauliGroups(distinct, starts, signs[order], weights[order])
