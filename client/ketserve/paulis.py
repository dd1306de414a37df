"""Pauli strings as pairs of bit masks: X where only the first has a bit, Z where only the second does, Y for both."""

import re

import numpy as np

from ketserve.problems import Problem, show
from ketserve.sizing import MAX_QUBITS
from ketserve.values import Complexes, Integers, bit_mask

_FACTOR = re.compile(r"[IXYZixyz][0-9]{1,9}")
_USUAL_FACTORS = {
    f"{letter}{qubit}": (1 << qubit, (letter in "XYxy") << qubit, (letter in "YZyz") << qubit)
    for letter in "IXYZixyz"
    for qubit in range(MAX_QUBITS)
}
"""The bit of the qubit, and what the factor adds to each mask."""


def read_pauli(text: str, num_qubits: int) -> tuple[int, int]:
    # One factor more than there are qubits is enough to find the fault in a string of any length.
    factors = text.split(maxsplit=num_qubits + 1)[: num_qubits + 1]
    seen = x_mask = z_mask = 0
    for factor in factors:
        bit, x_bit, z_bit = _USUAL_FACTORS.get(factor) or _unusual_factor(factor, num_qubits)
        seen, x_mask, z_mask = seen | bit, x_mask | x_bit, z_mask | z_bit
    if seen >> num_qubits or seen.bit_count() < len(factors):
        bit_mask([int(factor[1:]) for factor in factors], num_qubits, "pauli")
    return x_mask, z_mask


def _unusual_factor(factor: str, num_qubits: int) -> tuple[int, int, int]:
    if not _FACTOR.fullmatch(factor):
        remedy = "Write I, X, Y or Z and a qubit, with spaces between factors, as in 'X0 Z3'"
        raise Problem(f"{show(factor)} is not a Pauli factor. {remedy}.", "pauli")
    bit_mask([qubit := int(factor[1:])], num_qubits, "pauli")
    return _USUAL_FACTORS[f"{factor[0]}{qubit}"]


def y_factors(x_masks: Integers, z_masks: Integers) -> Complexes:
    """A string is its factor times X^x_mask Z^z_mask."""
    factors: Complexes = np.array([1, 1j, -1, -1j])[np.bitwise_count(x_masks & z_masks) % 4]
    return factors


def decompose_diagonal(values: Complexes, qubits: tuple[int, ...]) -> tuple[Integers, Integers, Complexes]:
    """The masks and weights of the Z strings that sum to a diagonal operator."""
    z_masks = _subsets(qubits)
    return np.zeros_like(z_masks), z_masks, _walsh_transform(values)


def decompose_matrix(matrix: Complexes, qubits: tuple[int, ...]) -> tuple[Integers, Integers, Complexes]:
    """The masks and weights of the 4^k Pauli strings that sum to a matrix."""
    flips, columns = np.divmod(np.arange(matrix.size).reshape(matrix.shape), len(matrix))
    # The strings that share an X mask have their entries on one XOR-shifted diagonal, and each Y brings a factor i.
    weights = _walsh_transform(matrix[flips ^ columns, columns]) * y_factors(flips, columns).conj()
    masks = _subsets(qubits)
    return masks[flips].ravel(), masks[columns].ravel(), weights.ravel()


def _subsets(qubits: tuple[int, ...]) -> Integers:
    masks = np.zeros(1, np.int64)
    for qubit in qubits:
        masks = np.concatenate([masks, masks | 1 << qubit])
    return masks


def _walsh_transform(values: Complexes) -> Complexes:
    """Along the last axis, divided by its length."""
    for _ in range(values.shape[-1].bit_length() - 1):
        even, odd = values[..., ::2] / 2, values[..., 1::2] / 2
        values = np.concatenate([even + odd, even - odd], axis=-1)
    return values
