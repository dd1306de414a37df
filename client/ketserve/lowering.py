"""Turns a checked circuit into the operators that the simulator runs."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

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
    places, first_rows = _places(batches, sum(len(group.positions) for group in circuit.groups))
    count = int(first_rows[-1])
    kinds, widths, control_masks, control_values, data_starts = (np.zeros(count, np.int64) for _ in range(5))
    data = np.empty(sum(batch.data.size for _, batch in batches), np.complex128)
    data_start = 0
    for (group, batch), place in zip(batches, places, strict=True):
        kinds[place] = batch.kind.value
        widths[place] = batch.targets.shape[1]
        if batch.controllable and np.count_nonzero(group.control_masks):
            control_masks[place] = group.control_masks[batch.uses] | batch.own_controls
            control_values[place] = group.control_values[batch.uses] | batch.own_controls
        else:
            control_masks[place] = control_values[place] = batch.own_controls
        data_starts[place] = data_start + batch.data_rows * (batch.data.size // len(batch.data))
        data[data_start : data_start + batch.data.size] = (_inverse(batch) if group.inverse else batch.data).ravel()
        data_start += batch.data.size

    target_starts = starts_of(widths)
    targets = np.empty(target_starts[-1], np.int64)
    for (_, batch), place in zip(batches, places, strict=True):
        _put_rows(targets, target_starts[place], batch.targets)
    return Operators(kinds, target_starts, targets, control_masks, control_values, data_starts, data), first_rows


def _put_rows(pool: Integers, starts: Integers, rows: NDArray[np.integer]) -> None:
    """Without an index for every entry, which for wide operators would be as large as the pool."""
    if (width := rows.shape[1]) == 1:
        pool[starts] = rows[:, 0]
    elif width:
        windows = np.ndarray((len(pool) - width + 1, width), pool.dtype, pool.data, strides=2 * pool.strides)
        windows[starts] = rows


def _batches(group: OpGroup) -> Iterable[Batch]:
    op = OPS_BY_NAME[group.name]
    if group.formulas is None:
        return op.rule(group)
    assert op.factoring, "a channel's formulas must be bound first"
    return with_dials(group, op.factoring(group))


def _places(batches: list[tuple[OpGroup, Batch]], num_positions: int) -> tuple[list[Integers], Integers]:
    """Where each batch's operators go, and where each position's begin.

    They go by the position of their op, then by step, backwards for an inverse.
    """
    owners = [group.positions[batch.uses] for group, batch in batches]
    sizes = np.bincount(np.concatenate([np.empty(0, np.int64), *owners]), minlength=num_positions)
    first_rows = starts_of(sizes)
    if first_rows[-1] == np.count_nonzero(sizes):  # No op has several operators, so there is nothing to sort.
        return [first_rows[positions] for positions in owners], first_rows
    keys = [
        (positions << _STEP_BITS) + (-batch.steps if group.inverse else batch.steps)
        for positions, (group, batch) in zip(owners, batches, strict=True)
    ]
    order = np.concatenate(keys).argsort(kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    return np.split(places, np.cumsum([len(key) for key in keys[:-1]])), first_rows


def _inverse(batch: Batch) -> Complexes:
    # POWER_XOR is its own inverse, and its numbers are real. A dial's factor is imaginary.
    return batch.data.conj().mT if batch.kind is Kind.MATRIX else batch.data.conj()
