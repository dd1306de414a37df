"""How rotations about Pauli strings, and Trotter products of them, become operators."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from ketserve import matrices
from ketserve.circuit import OpGroup
from ketserve.operators import Kind
from ketserve.rules import Batch
from ketserve.values import Integers, Reals

# A letter's number is its X bit plus twice its Z bit, and a pair's is the first letter's plus four times the second's.
_LETTERS = np.array([matrices.IDENTITY, matrices.X, matrices.Z, matrices.Y])
_GENERATORS = {1: _LETTERS, 2: np.array([matrices.pair(first, second) for second in _LETTERS for first in _LETTERS])}
TO_Z_BASIS = np.array([matrices.H, matrices.H @ matrices.S.conj()])
"""For X, then for Y."""


def rotation_size(x_mask: int, z_mask: int) -> int:
    """How many operators one rotation becomes."""
    return 1 if (x_mask | z_mask).bit_count() in _GENERATORS else 1 + 2 * x_mask.bit_count()


def sweep_count(order: int) -> int:
    """How often one Trotter step passes through the terms."""
    return 1 if order == 1 else 2 * int(5 ** (order // 2 - 1))


def pauli_rotation(group: OpGroup) -> Iterator[Batch]:
    uses = np.arange(len(group.positions))
    return _rotations(uses, group.fields["x_masks"], group.fields["z_masks"], group.params[:, 0])


def trotter(group: OpGroup) -> Iterator[Batch]:
    return _rotations(*trotter_angles(group, group.params[:, 0]))


def trotter_angles(group: OpGroup, durations: Reals) -> tuple[Integers, Integers, Integers, Reals]:
    """Each rotation's use, the two masks of its string, and its angle."""
    fields = group.fields
    terms, times = [], []
    start = 0
    columns = (fields["term_count"], fields["order"], fields["steps"], durations)
    for count, order, steps, time in zip(*(column.tolist() for column in columns), strict=True):
        sweeps = np.tile(np.arange(start, start + count), (sweep_count(order), 1))
        sweeps[1::2] = sweeps[1::2, ::-1]
        terms.append(np.tile(sweeps.ravel(), steps))
        times.append(np.tile(_sweep_fractions(order).repeat(count) * (time / steps), steps))
        start += count
    uses = np.arange(len(terms)).repeat([len(sequence) for sequence in terms])
    sequence = np.concatenate(terms)
    angles = 2 * (fields["coefficients"][sequence] * np.concatenate(times))
    return uses, fields["x_masks"][sequence], fields["z_masks"][sequence], angles


@cache
def _sweep_fractions(order: int) -> Reals:
    """The share of a step's time that each sweep takes, by Suzuki's recursion."""
    if order <= 2:
        return np.full(order, 1 / order)
    outer = 1 / (4 - 4 ** (1 / (order - 1)))
    return np.outer([outer, outer, 1 - 4 * outer, outer, outer], _sweep_fractions(order - 2)).ravel()


def _rotations(uses: Integers, x_masks: Integers, z_masks: Integers, angles: Reals) -> Iterator[Batch]:
    """e^(-i angle P / 2) for each string, in the order given. Equal rotations share their data."""
    supports = x_masks | z_masks
    weights = np.bitwise_count(supports)
    for weight in np.unique(weights).tolist():
        chosen = np.flatnonzero(weights == weight)
        distinct_supports, support_rows = np.unique(supports[chosen], return_inverse=True)
        # As bytes, since millions of strings may have dozens of qubits each.
        targets = set_bits(distinct_supports, weight).astype(np.int8)[support_rows]
        distinct_angles, rows = np.unique(angles[chosen], return_inverse=True)
        steps = 3 * chosen
        if weight in _GENERATORS:
            has_x, has_z = (masks[chosen, None] >> targets & 1 for masks in (x_masks, z_masks))
            letters = (has_x + 2 * has_z) @ 4 ** np.arange(weight)
            distinct, rows = np.unique(16 * rows + letters, return_inverse=True)
            data = matrices.rotation(_GENERATORS[weight][distinct % 16], distinct_angles[distinct // 16])
            yield Batch(Kind.MATRIX, uses[chosen], targets, data, rows, steps)
            continue
        even = matrices.phase(distinct_angles[:, None] / -2)
        if weight == 0:
            yield Batch(Kind.DIAGONAL, uses[chosen], targets, even, rows, steps)
            continue
        owners, turned = _each_bit(x_masks[chosen])
        is_y = z_masks[chosen][owners] >> turned & 1
        change = Batch(Kind.MATRIX, uses[chosen][owners], turned[:, None], TO_Z_BASIS, is_y, controllable=False)
        yield change._replace(steps=steps[owners])
        yield Batch(Kind.PARITY, uses[chosen], targets, np.hstack([even, even.conj()]), rows, steps + 1)
        yield change._replace(data=TO_Z_BASIS.conj().mT, steps=steps[owners] + 2)


def _each_bit(masks: Integers) -> tuple[Integers, Integers]:
    """For every one in the masks, lowest first: the index of its mask, and its place."""
    having = np.flatnonzero(masks)
    rows, places = np.nonzero(np.unpackbits(masks[having, None].astype("<i8").view(np.uint8), 1, bitorder="little"))
    return having[rows], places


def set_bits(masks: Integers, weight: int) -> Integers:
    """The places of the ones in masks that have `weight` of them, lowest first."""
    places = np.empty((len(masks), weight), np.int64)
    for column in range(weight):
        lowest = masks & -masks
        places[:, column] = np.bitwise_count(lowest - 1)
        masks = masks ^ lowest
    return places
