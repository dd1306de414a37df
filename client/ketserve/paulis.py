"""Pauli strings as pairs of bit masks: X where only the first has a bit, Z where only the second does, Y for both."""

import re

import numpy as np

from ketserve.problems import Problem, show
from ketserve.values import Complexes, Integers, bit_mask

_FACTOR = re.compile(r"[IXYZixyz][0-9]{1,9}")


def read_pauli(text: str, num_qubits: int) -> tuple[int, int]:
    # One factor more than there are qubits is enough to find the fault in a string of any length.
    factors = text.split(maxsplit=num_qubits + 1)[: num_qubits + 1]
    for factor in factors:
        if not _FACTOR.fullmatch(factor):
            remedy = "Write I, X, Y or Z and a qubit, with spaces between factors, as in 'X0 Z3'"
            raise Problem(f"{show(factor)} is not a Pauli factor. {remedy}.", "pauli")
    qubits = [int(factor[1:]) for factor in factors]
    bit_mask(qubits, num_qubits, "pauli")
    x_mask = z_mask = 0
    for factor, qubit in zip(factors, qubits, strict=True):
        x_mask |= (factor[0] in "XYxy") << qubit
        z_mask |= (factor[0] in "YZyz") << qubit
    return x_mask, z_mask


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
