"""Makes, measures and joins lists of operators."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ketserve.operator_arrays import take, trim_data
from ketserve.operators import Kind, Operators
from ketserve.values import Complexes, Integers
from ketserve_kernels.jit import jit, jit_helper

MATRIX, DIAGONAL, PARITY, POWER_XOR, KRAUS, DEPOLARIZE, DEPHASE, PHASE_DIAL, TURN_DIAL, EXCHANGE_DIAL = map(int, Kind)
OPERATORS_A_BATCH = 8192
ENTRIES_A_BATCH = 1 << 20
"""With these two limits, the planner's memory does not grow with the circuit."""


def find_channels(operators: Operators) -> Integers:
    return np.flatnonzero((operators.kinds >= KRAUS) & (operators.kinds <= DEPHASE))


def find_dials(operators: Operators) -> Integers:
    return np.flatnonzero(operators.kinds >= PHASE_DIAL)


def one_operator(kind: Kind, targets: Sequence[int], entries: ArrayLike) -> Operators:
    kinds, control_masks, control_values, data_starts = np.zeros((4, 1), np.int64)
    kinds[0] = kind
    target_starts, data = np.array([0, len(targets)]), np.array(entries, np.complex128).ravel()
    return Operators(
        kinds, target_starts, np.array(targets, np.int64), control_masks, control_values, data_starts, data
    )


def on_each(qubits: Sequence[int], kind: Kind, entries: ArrayLike) -> Operators:
    """The same one-qubit operator on several qubits."""
    kinds, control_masks, control_values, data_starts = np.zeros((4, len(qubits)), np.int64)
    return one_operator(kind, qubits, entries)._replace(
        kinds=kinds + kind,
        target_starts=np.arange(len(qubits) + 1),
        control_masks=control_masks,
        control_values=control_values,
        data_starts=data_starts,
    )


@jit_helper
def targets_of(operators: Operators, index: int) -> Integers:
    return operators.targets[operators.target_starts[index] : operators.target_starts[index + 1]]


@jit_helper
def entries_of(operators: Operators, index: int) -> Complexes:
    kind, size = operators.kinds[index], 1 << len(targets_of(operators, index))
    data = operators.data[operators.data_starts[index] :]
    if kind == KRAUS:
        return data[: 1 + int(data[0].real) * size * size]
    if kind in (MATRIX, DIAGONAL):
        return data[: size * size if kind == MATRIX else size]
    return data[: 2 if kind == PARITY else 3 if kind == POWER_XOR else 1]


@jit_helper
def allocate(count: int, num_targets: int, num_entries: int) -> Operators:
    """Room for `append`. The last of the `data_starts` counts the operators so far."""
    return Operators(
        np.empty(count, np.int64),
        np.zeros(count + 1, np.int64),
        np.empty(num_targets, np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.zeros(count + 2, np.int64),
        np.empty(num_entries, np.complex128),
    )


@jit_helper
def append(out: Operators, kind: int, num_targets: int, num_entries: int, controls: int, values: int) -> int:
    """Adds an operator whose targets and entries the caller then fills in, and returns its index."""
    index: int = out.data_starts[-1]
    out.kinds[index], out.control_masks[index], out.control_values[index] = kind, controls, values
    out.target_starts[index + 1] = out.target_starts[index] + num_targets
    out.data_starts[index + 1] = out.data_starts[index] + num_entries
    out.data_starts[-1] += 1
    return index


@jit_helper
def append_copy(out: Operators, operators: Operators, index: int) -> int:
    targets, entries = targets_of(operators, index), entries_of(operators, index)
    controls, values = operators.control_masks[index], operators.control_values[index]
    added = append(out, operators.kinds[index], len(targets), len(entries), controls, values)
    for place in range(len(targets)):
        out.targets[out.target_starts[added] + place] = targets[place]
    for place in range(len(entries)):
        out.data[out.data_starts[added] + place] = entries[place]
    return added


@jit_helper
def append_matrix(out: Operators, targets: Integers, entries: Complexes, controls: int, values: int) -> None:
    added = append(out, MATRIX, len(targets), 4 ** len(targets), controls, values)
    for place in range(len(targets)):
        out.targets[out.target_starts[added] + place] = targets[place]
    for place in range(4 ** len(targets)):
        out.data[out.data_starts[added] + place] = entries[place]


def trimmed(out: Operators) -> Operators:
    count = out.data_starts[-1]
    used = out._replace(targets=out.targets[: out.target_starts[count]], data=out.data[: out.data_starts[count]])
    return used.part(0, count)


@jit_helper
def _weight(operators: Operators, index: int) -> int:
    """The most entries that an operator needs in any form. A channel's superoperator has 16^k."""
    width = len(targets_of(operators, index))
    return len(entries_of(operators, index)) + (1 << 4 * width if operators.kinds[index] == KRAUS else 0)


@jit
def measure_batch(operators: Operators, start: int, stop: int) -> tuple[int, int]:
    """Where a batch that begins at `start` ends, and at most how many entries it needs."""
    end, entries = start, 0
    while end < min(stop, start + OPERATORS_A_BATCH) and entries < ENTRIES_A_BATCH:
        entries += _weight(operators, end)
        end += 1
    return end, entries


@jit
def _append_all(out: Operators, operators: Operators) -> None:
    for index in range(len(operators.kinds)):
        append_copy(out, operators, index)


def inverted(operators: Operators) -> Operators:
    """For gates only."""
    backwards = trim_data(take(operators, np.arange(len(operators.kinds))[::-1]))
    data, widths = backwards.data.conj(), np.diff(backwards.target_starts)
    is_matrix = backwards.kinds == MATRIX
    for width in np.unique(widths[is_matrix]).tolist():
        starts = np.unique(backwards.data_starts[is_matrix & (widths == width)])
        places = starts[:, None, None] + np.arange(4**width).reshape(1 << width, -1)
        data[places] = data[places.mT]
    return backwards._replace(data=data)


def join(lists: Sequence[Operators], num_entries: int) -> Operators:
    if len(lists) == 1:
        return lists[0]
    count = sum(len(operators.kinds) for operators in lists)
    num_targets = sum(operators.target_starts[-1] - operators.target_starts[0] for operators in lists)
    out = allocate(count, num_targets, num_entries)
    for operators in lists:
        _append_all(out, operators)
    return trimmed(out)
