"""Measures how many ways a circuit's channels can turn out."""

import numpy as np

from ketserve.circuit import Circuit
from ketserve.formula_table import STAND_IN
from ketserve.operators import Kind
from ketserve.ops import OPS_BY_NAME
from ketserve.rules import Batch
from ketserve.values import Integers, Reals


def has_channels(circuit: Circuit) -> bool:
    return any(OPS_BY_NAME[group.name].is_channel for group in circuit.groups)


def count_noise_bits(circuit: Circuit, runs: Integers) -> float | None:
    """`runs` is how often the op at each position runs. A chance that is a formula counts as neither 0 nor 1."""
    total = None
    for group in circuit.groups:
        op = OPS_BY_NAME[group.name]
        if op.is_channel and (times := runs[group.positions]).any():
            if group.formulas is not None:
                group = group._replace(params=np.where(group.formulas < 0, group.params, STAND_IN))
            for batch in op.rule(group):
                bits = np.log2(_outcomes(batch))[batch.data_rows]
                total = (total or 0) + float((bits * times[batch.uses]).sum())
    return total


def _outcomes(batch: Batch) -> Reals:
    """For each row of the data."""
    width = batch.targets.shape[1]
    if batch.kind is Kind.KRAUS:
        return np.asarray(batch.data[:, 1:].reshape(len(batch.data), -1, 4**width).any(axis=2).sum(axis=1), np.float64)
    chances, letters = batch.data[:, 0].real, 4.0 if batch.kind is Kind.DEPOLARIZE else 2.0
    return np.asarray((chances < 1) + (chances > 0) * (letters**width - 1))
