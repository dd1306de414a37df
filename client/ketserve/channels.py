"""Noise channels: the checks of their arguments, and the rules that lower them."""

from collections.abc import Callable, Iterator

import numpy as np

from ketserve import matrices
from ketserve.circuit import OpGroup
from ketserve.formula_table import ROUNDING, Range
from ketserve.op_fields import Details, Use, check_deviation
from ketserve.operators import Kind
from ketserve.problems import Problem
from ketserve.rules import Batch, Rule
from ketserve.values import Complexes, Integers, Reals, read_matrix

MAX_KRAUS_QUBITS = 5
_CHANCE = Range(0, 1, "a probability must be from 0 to 1")
_PAULIS = np.array([matrices.IDENTITY, matrices.X, matrices.Y, matrices.Z])


def read_chances(use: Use) -> Details:
    for index, chance in enumerate(use.params):
        if not _CHANCE.low <= chance <= _CHANCE.high:
            raise Problem(f"{_CHANCE.rule}; received {chance!r}.", f"params[{index}]")
    if (total := sum(use.params)) > 1 + ROUNDING:
        raise Problem(f"the probabilities add up to {total:.12g}, but the limit is 1. Lower them.", "params")
    return Details({}, param_range=_CHANCE)


def read_chances_for_each_qubit(use: Use) -> Details:
    return read_chances(use)._replace(size=len(use.request["qubits"]))


def read_kraus(use: Use) -> Details:
    width, written = len(use.request["qubits"]), use.request["matrices"]
    kraus = np.array(
        [read_matrix(rows, width, MAX_KRAUS_QUBITS, f"matrices[{index}]") for index, rows in enumerate(written)]
    )
    if width > 1:
        use.context.budget.spend("max_table_entries", max(16**width, kraus.size))
    stacked = kraus.reshape(-1, 1 << width)
    deviation = np.abs(stacked.conj().T @ stacked - np.eye(1 << width)).max()
    check_deviation(deviation, "the channel changes the total probability: ΣK†K differs from the identity", "matrices")
    kept = list(kraus[kraus.any(axis=(1, 2))])
    return Details({"matrices": kept, "matrix_count": [len(kept)]})


def _distinct(params: Reals) -> tuple[Reals, Integers]:
    """The distinct rows, and which of them each row is. `np.unique` is many times slower along an axis."""
    order = np.lexsort(params.T)
    is_new = np.diff(params[order], axis=0, prepend=-1).any(axis=1)
    rows = np.empty_like(order)
    rows[order] = is_new.cumsum() - 1
    return params[order[is_new]], rows


def _kraus_data(sets: Complexes) -> Complexes:
    return np.hstack([np.full((len(sets), 1), sets.shape[1]), sets.reshape(len(sets), -1)])


def jointly(kind: Kind) -> Rule:
    def rule(group: OpGroup) -> Iterator[Batch]:
        chances, rows = _distinct(group.params)
        yield Batch(kind, np.arange(len(rows)), group.qubits, chances.astype(np.complex128), rows)

    return rule


def on_each_qubit(kraus_sets: Callable[..., Complexes]) -> Rule:
    """The rule for a function that gives a set of one-qubit Kraus matrices for each value of the parameters."""

    def rule(group: OpGroup) -> Iterator[Batch]:
        count, width = group.qubits.shape
        params, rows = _distinct(group.params)
        data = _kraus_data(kraus_sets(*params.T))
        yield Batch(Kind.KRAUS, np.arange(count).repeat(width), group.qubits.reshape(-1, 1), data, rows.repeat(width))

    return rule


def kraus(group: OpGroup) -> Iterator[Batch]:
    counts = group.fields["matrix_count"]
    firsts = counts.cumsum() - counts
    for count in np.unique(counts).tolist():
        uses = np.flatnonzero(counts == count)
        sets = group.fields["matrices"][firsts[uses, None] + np.arange(count)]
        yield Batch(Kind.KRAUS, uses, group.qubits[uses], _kraus_data(sets), np.arange(len(uses)))


def pauli_mixture(*chances: Reals) -> Complexes:
    """X, Y and Z with these chances, as far as they are given, and otherwise the identity."""
    weights = np.stack([np.maximum(1 - np.sum(chances, axis=0), 0), *chances], axis=1)
    return np.asarray(np.sqrt(weights)[:, :, None, None] * _PAULIS[: len(chances) + 1], np.complex128)


def damping(final_value: int) -> Callable[[Reals], Complexes]:
    """A jump from 1 to 0 damps the amplitude, and one from 1 to 1 only the phase."""

    def kraus_sets(gamma: Reals) -> Complexes:
        sets = np.zeros((len(gamma), 2, 2, 2), np.complex128)
        sets[:, 0, 0, 0] = 1
        sets[:, 0, 1, 1] = np.sqrt(1 - gamma)
        sets[:, 1, final_value, 1] = np.sqrt(gamma)
        return sets

    return kraus_sets
