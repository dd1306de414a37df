"""Sums of Pauli strings: their expectations, and their products with a state."""

from collections.abc import Sequence

import numpy as np

from ketserve.operators import Observable
from ketserve.paulis import y_factors
from ketserve.values import Complexes, Integers, mask_of
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.backend import HermitianSum, State
from ketserve_kernels.planner.pauli_passes import Strings, Walk, plan_passes


def pauli_expectations(
    state: State,
    address_bits: Integers,
    size_bits: int,
    observables: Sequence[Observable],
    row_qubits: Sequence[int],
    rows: range,
) -> Complexes:
    """For each row and observable. All the observables share their passes."""
    strings = _as_strings(observables, address_bits)
    walk = _walk(state, size_bits, address_bits[list(row_qubits)].tolist(), rows)
    parts = np.zeros((len(rows), 2 * len(observables)))
    if len(strings.flips):
        for one, owners in plan_passes(strings, walk):
            np.add.at(parts.T, owners, state.sum_paulis(one).T)
    parts /= 1 << max(walk.tile_bits - walk.within.bit_count(), 0)
    return parts.view(np.complex128)


def mix_with_image(
    state: State, address_bits: Integers, size_bits: int, row_bits: int, observable: Observable, is_started: bool
) -> None:
    """As `State.add_image` over all passes, with the image right after the state. The observable is Hermitian."""
    walk = _walk(state, size_bits, range(size_bits - row_bits, size_bits), range(1 << row_bits))
    passes = [one for one, _ in plan_passes(_as_strings([observable], address_bits), walk)]
    for place, one in enumerate(passes):
        state.add_image(one, 1 << size_bits, not (place or is_started), place == len(passes) - 1)


def _walk(state: State, size_bits: int, row_bits: Sequence[int], rows: range) -> Walk:
    within = (1 << size_bits) - 1 - mask_of(row_bits)
    return Walk(within, 1 << np.array(row_bits, np.int64), rows, *state.pauli_tile(within.bit_count()))


def _as_strings(observables: Sequence[Observable], address_bits: Integers) -> Strings:
    """The real part of observable i has the owner 2i, and its imaginary part the next."""
    x_masks, z_masks, coefficients = (np.concatenate([one[field] for one in observables]) for field in range(3))
    flips, signs = _as_addresses(Observable(x_masks, z_masks, coefficients), address_bits)
    owners = 2 * np.arange(len(observables)).repeat([len(one.x_masks) for one in observables])
    parts = coefficients.view(float).reshape(-1, 2)
    terms, is_imaginary = np.nonzero(parts)
    return Strings(flips[terms], signs[terms], parts[terms, is_imaginary], owners[terms] + is_imaginary)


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
