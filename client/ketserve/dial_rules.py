"""How ops whose parameters are formulas become operators that serve every point of a sweep.

Each such op is a product of rotations about Pauli strings, and each of those is one dial between fixed gates.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ketserve import matrices
from ketserve.circuit import OpGroup
from ketserve.operators import Kind
from ketserve.pauli_rules import TO_Z_BASIS, set_bits, trotter_angles
from ketserve.rules import Batch
from ketserve.values import Complexes, Integers, Reals

FIXED = -1
"""In place of a parameter or a formula: the number 1."""
_STEPS = 8
"""For each rotation: three layers of gates, the dials, and the layers undone."""


class Rotations(NamedTuple):
    """Each is e^(-i factor parameter P / 2) where all the qubits of its `ones` are 1. Those of one use are in order."""

    uses: Integers
    x_masks: Integers
    z_masks: Integers
    ones: Integers
    params: Integers
    factors: Reals


Factoring = Callable[[OpGroup], Rotations]
Turn = tuple[str, int, float | Reals]
"""A letter for each qubit, where 1 is a control; the place of a parameter; and its factor."""


def turns(*sequence: Turn) -> Factoring:
    def factor(group: OpGroup) -> Rotations:
        count, bits = len(group.positions), 1 << group.qubits
        masks = np.zeros((4, count, len(sequence)), np.int64)
        factors = np.empty((count, len(sequence)))
        for place, (letters, param, multiple) in enumerate(sequence):
            for mask, chosen in zip(masks, ("XY", "YZ", "1"), strict=False):
                mask[:, place] = bits @ np.array([letter in chosen for letter in letters], np.int64)
            masks[3, :, place], factors[:, place] = param, multiple
        x_masks, z_masks, ones, params = masks.reshape(4, -1)
        return Rotations(np.arange(count).repeat(len(sequence)), x_masks, z_masks, ones, params, factors.ravel())

    return factor


def about(letters: str) -> Factoring:
    return turns((letters, 0, 1))


def phase_on(letters: str) -> Factoring:
    return turns((letters, 0, -2))


def euler(controls: str = "", *more: Turn) -> Factoring:
    return turns((controls + "1", 2, -2), (controls + "Y", 0, 1), (controls + "1", 1, -2), *more)


def exchange(sign: int) -> Factoring:
    return turns(("I1", 1, 2), ("XX", 0, 0.5), ("YY", 0, sign / 2), ("I1", 1, -2))


def rotate(group: OpGroup) -> Rotations:
    x, y, z = group.fields["axis"].T
    tilt, bearing = np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    to_z: list[Turn] = [("1", FIXED, 2 * bearing), ("Y", FIXED, -tilt)]
    return turns(*to_z, ("Z", 0, 1), ("Y", FIXED, tilt), ("1", FIXED, -2 * bearing))(group)


def pauli_rotation(group: OpGroup) -> Rotations:
    zeros = np.zeros_like(group.positions)
    masks = group.fields["x_masks"], group.fields["z_masks"]
    return Rotations(np.arange(len(zeros)), *masks, zeros, zeros, np.ones(len(zeros)))


def trotter(group: OpGroup) -> Rotations:
    uses, x_masks, z_masks, angles = trotter_angles(group, np.ones(len(group.positions)))
    return Rotations(uses, x_masks, z_masks, np.zeros_like(uses), np.zeros_like(uses), angles)


def with_dials(group: OpGroup, rotations: Rotations) -> Iterator[Batch]:
    assert group.formulas is not None
    uses, params = rotations.uses, rotations.params
    formulas = np.where(params == FIXED, FIXED, group.formulas[uses, params])
    factors = rotations.factors * np.where((formulas == FIXED) & (params != FIXED), group.params[uses, params], 1)
    return _Writer(rotations._replace(params=formulas, factors=factors), group.control_masks[uses]).batches()


class _Writer:
    """Here `params` number formulas."""

    def __init__(self, rotations: Rotations, other_controls: Integers) -> None:
        self._rotations = rotations
        self._is_controlled = (rotations.ones | other_controls) != 0

    def batches(self) -> Iterator[Batch]:
        rotations = self._rotations
        x_masks, z_masks = rotations.x_masks, rotations.z_masks
        is_used = (rotations.params != FIXED) | (rotations.factors != 0)
        is_narrow = (x_masks == 0) & (np.bitwise_count(z_masks) <= 2)
        if len(narrow := np.flatnonzero(is_used & is_narrow)):
            yield from self._about_z(narrow, z_masks[narrow])
        is_pair = (np.bitwise_count(x_masks) == 2) & (z_masks & ~x_masks == 0) & ~self._is_controlled
        if len(pairs := np.flatnonzero(is_used & is_pair)):
            yield from self._about_pairs(pairs, x_masks[pairs], z_masks[pairs])
        if len(others := np.flatnonzero(is_used & ~is_narrow & ~is_pair)):
            yield from self._about_pivots(others, x_masks[others], z_masks[others])

    def _about_z(self, chosen: Integers, z_masks: Integers) -> Iterator[Batch]:
        """On up to two qubits, as a phase for each subset of them."""
        first = z_masks & -z_masks
        second, is_pair = z_masks ^ first, z_masks != first
        yield self._dials(Kind.PHASE_DIAL, chosen, -0.5)
        for ones, exists, multiple in ((first, first != 0, 1), (second, is_pair, 1), (z_masks, is_pair, -2)):
            if exists.any():
                yield self._dials(Kind.PHASE_DIAL, chosen[exists], multiple, ones[exists])

    def _about_pairs(self, chosen: Integers, x_masks: Integers, z_masks: Integers) -> Iterator[Batch]:
        """XY and YX are real rotations in two planes. XX and YY become so under the same S, and can then merge."""
        first = x_masks & -x_masks
        yield from self._around(chosen, np.where(np.bitwise_count(z_masks) == 1, 0, first), matrices.S, 0)
        targets = set_bits(x_masks, 2)
        for kind, backwards in ((Kind.TURN_DIAL, x_masks), (Kind.EXCHANGE_DIAL, x_masks ^ first)):
            yield self._dials(kind, chosen, np.where(z_masks == backwards, -0.5, 0.5))._replace(targets=targets)

    def _about_pivots(self, chosen: Integers, x_masks: Integers, z_masks: Integers) -> Iterator[Batch]:
        """Fixed gates turn the string into Y on one of its qubits."""
        flipped: Integers = np.where(x_masks, x_masks, z_masks)
        pivots = flipped & -flipped
        yield from self._around(chosen, pivots & ~z_masks, matrices.S, 0)
        yield from self._around(chosen, pivots & ~x_masks, matrices.S @ matrices.H, 0)
        yield from self._around(chosen, x_masks & z_masks & ~pivots, matrices.S.conj(), 0)
        yield from self._around(chosen, x_masks & ~pivots, matrices.X, 1, pivots)
        yield from self._around(chosen, z_masks & ~x_masks & ~pivots, matrices.Z, 1, pivots)
        yield from self._around(chosen, pivots * self._is_controlled[chosen], TO_Z_BASIS[1], 2)
        if (is_controlled := self._is_controlled[chosen]).any():
            yield from self._about_z(chosen[is_controlled], pivots[is_controlled])
        targets = set_bits(pivots[~is_controlled], 1)
        yield self._dials(Kind.TURN_DIAL, chosen[~is_controlled], 0.5)._replace(targets=targets)

    def _around(
        self, chosen: Integers, masks: Integers, matrix: Complexes, layer: int, controls: Integers | None = None
    ) -> Iterator[Batch]:
        """A gate on each qubit of `masks` before the dials, and its inverse after them."""
        if masks.any():
            owners, qubits = np.nonzero(masks[:, None] >> np.arange(int(masks.max()).bit_length()) & 1)
            uses, steps = self._rotations.uses[chosen[owners]], _STEPS * chosen[owners]
            own_controls = 0 if controls is None else controls[owners]
            gates = Batch(Kind.MATRIX, uses, qubits[:, None], matrix[None], 0, steps + layer, own_controls, False)
            yield gates
            yield gates._replace(data=matrix.conj().T[None], steps=steps + 6 - layer)

    def _dials(self, kind: Kind, chosen: Integers, multiple: float | Reals, ones: Integers | int = 0) -> Batch:
        rotations, rows = self._rotations, np.arange(len(chosen))
        data = np.asarray(rotations.params[chosen] + 1j * multiple * rotations.factors[chosen], np.complex128)[:, None]
        no_targets = np.empty((len(chosen), 0), np.int64)
        steps = _STEPS * chosen + 3
        return Batch(kind, rotations.uses[chosen], no_targets, data, rows, steps, rotations.ones[chosen] | ones)
