"""Turns a checked circuit into the operators that the simulator runs."""

from collections.abc import Iterable

import numpy as np

from ketserve.circuit import Circuit, OpGroup
from ketserve.dial_rules import with_dials
from ketserve.operator_arrays import starts_of
from ketserve.operators import Kind, Operators
from ketserve.ops import OPS_BY_NAME
from ketserve.rules import Batch
from ketserve.values import Complexes, Integers

_STEP_BITS = 32


def lower(circuit: Circuit) -> tuple[Operators, Integers]:
    """The operators of the ops as they are written, and the row at which each position's begin."""
    batches = [(group, batch) for group in circuit.groups for batch in _batches(group) if len(batch.uses)]
    count = sum(len(batch.uses) for _, batch in batches)
    kinds, widths, control_masks, control_values, data_starts = (np.empty(count, np.int64) for _ in range(5))
    data = np.empty(sum(batch.data.size for _, batch in batches), np.complex128)
    places = _places(batches)
    sizes = np.zeros(sum(len(group.positions) for group in circuit.groups), np.int64)
    data_start = 0
    for (group, batch), place in zip(batches, places, strict=True):
        sizes[group.positions] += np.bincount(batch.uses, minlength=len(group.positions))
        kinds[place] = batch.kind.value
        widths[place] = batch.targets.shape[1]
        for merged, added in ((control_masks, group.control_masks), (control_values, group.control_values)):
            merged[place] = added[batch.uses] | batch.own_controls if batch.controllable else batch.own_controls
        data_starts[place] = data_start + batch.data_rows * batch.data[0].size
        data[data_start : data_start + batch.data.size] = (_inverse(batch) if group.inverse else batch.data).ravel()
        data_start += batch.data.size

    target_starts = starts_of(widths)
    targets = np.empty(target_starts[-1], np.int64)
    for (_, batch), place in zip(batches, places, strict=True):
        starts = target_starts[place]
        for offset, column in enumerate(batch.targets.T):
            targets[starts + offset] = column
    return Operators(kinds, target_starts, targets, control_masks, control_values, data_starts, data), starts_of(sizes)


def _batches(group: OpGroup) -> Iterable[Batch]:
    op = OPS_BY_NAME[group.name]
    if group.formulas is None:
        return op.rule(group)
    assert op.factoring, "a channel's formulas must be bound first"
    return with_dials(group, op.factoring(group))


def _places(batches: list[tuple[OpGroup, Batch]]) -> list[Integers]:
    """Where each batch's operators go: by the position of their op, then by step, backwards for an inverse."""
    if not batches:
        return []
    keys = [
        (group.positions[batch.uses] << _STEP_BITS) + (-batch.steps if group.inverse else batch.steps)
        for group, batch in batches
    ]
    order = np.concatenate(keys).argsort(kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return np.split(places, np.cumsum([len(key) for key in keys[:-1]]))


def _inverse(batch: Batch) -> Complexes:
    # POWER_XOR is its own inverse, and its numbers are real. A dial's factor is imaginary.
    return batch.data.conj().mT if batch.kind is Kind.MATRIX else batch.data.conj()
