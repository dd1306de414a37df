"""What a state vector needs to know about a channel's matrices."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Kind
from ketserve.values import Complexes, Reals
from ketserve_kernels.operator_lists import one_operator
from ketserve_kernels.runs.batch import Batch

ROUNDING = 1e-14
SMALLEST_ENTRY = 1e-150
"""The chance of a smaller matrix would underflow."""


class KrausMap:
    """The first of its matrices is the usual one: that which has the largest chance whatever the state."""

    def __init__(self, matrices: Complexes) -> None:
        matrices = matrices[np.abs(matrices).max(axis=(1, 2)) > SMALLEST_ENTRY]
        effects = matrices.conj().mT @ matrices
        least = np.linalg.eigvalsh(effects)[:, 0]
        order = np.roll(np.arange(len(least)), -least.argmax())
        self.matrices: Complexes = matrices[order]
        self.effects: Complexes = effects[order]
        """An operator's chance is the expectation of its effect."""
        total = np.linalg.eigvalsh(effects.sum(axis=0))[-1]
        self.sure_chance = min(float(least.max() / total), 1.0) if len(least) > 1 else 1.0

    @cached_property
    def fixed_chances(self) -> Reals | None:
        """Set if every operator is a multiple of a unitary, so that the state plays no part."""
        chances: Reals = self.effects[:, 0, 0].real
        return chances if _is_multiple_of_identity(self.effects).all() else None

    @cached_property
    def does_nothing(self) -> list[bool]:
        is_positive = np.abs(np.angle(self.matrices[:, 0, 0])) < ROUNDING
        return list(_is_multiple_of_identity(self.matrices) & is_positive)

    @cached_property
    def applied(self) -> Complexes:
        """The matrices, as unitaries if their chances are fixed."""
        return (
            self.matrices if self.fixed_chances is None else self.matrices / np.sqrt(self.fixed_chances)[:, None, None]
        )

    @cached_property
    def usual_and_errors(self) -> Complexes:
        """The usual matrix, and then what turns it into each of the others. Only for a large `sure_chance`."""
        return np.concatenate([self.applied[:1], self.applied[1:] @ np.linalg.pinv(self.applied[0])])

    def chances(self, batch: Batch, qubits: tuple[int, ...]) -> Reals:
        """For each row and matrix."""
        diagonals: Reals = self.effects.diagonal(axis1=1, axis2=2).real
        if np.abs(self.effects - diagonals[:, None] * np.eye(diagonals.shape[1])).max() < ROUNDING:
            return batch.chances(qubits) @ diagonals.T
        columns = []
        for weights, basis in zip(*np.linalg.eigh(self.effects), strict=True):
            batch.apply(one_operator(Kind.MATRIX, qubits, basis.conj().T))
            columns.append(batch.chances(qubits) @ np.where(weights > ROUNDING * weights[-1], weights, 0))
            batch.apply(one_operator(Kind.MATRIX, qubits, basis))
        return np.stack(columns, axis=1)


def _is_multiple_of_identity(matrices: Complexes) -> NDArray[np.bool_]:
    corners = matrices[:, :1, :1]
    errors = np.abs(matrices - corners * np.eye(matrices.shape[1])).max(axis=(1, 2))
    is_close: NDArray[np.bool_] = errors <= ROUNDING * np.abs(corners).ravel()
    return is_close
