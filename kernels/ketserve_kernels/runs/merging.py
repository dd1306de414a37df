"""Joins runs whose futures are the same. Without this, each random outcome would double the work for good."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Precision
from ketserve.values import Complexes, Integers
from ketserve_kernels.register_pairs import Terms
from ketserve_kernels.runs.batch import Batch, most_rows
from ketserve_kernels.runs.histories import Histories

SAME_STATE_DISTANCES: dict[Precision, float] = {"single": 2e-6, "double": 1e-13}
FEWEST_TO_MERGE = 8
GRID = 1e-3
"""States are compared only if their fingerprints round to the same multiples of this."""


class Merger:
    """Tries to merge only when there are twice as many as after the last try, so that failing costs little."""

    def __init__(self, batch: Batch, can_merge: bool, mixes: bool) -> None:
        self._batch, self._can_merge, self._mixes = batch, can_merge, mixes
        self._fewest_rows = max(min(FEWEST_TO_MERGE, most_rows(batch.shape)), 2)
        self._rows_due, self._histories_due = self._fewest_rows, FEWEST_TO_MERGE

    def tidy(self, histories: Histories, live_clbits: int) -> Histories:
        batch = self._batch
        if self._mixes and batch.num_rows > 1:
            histories = _mix_density_matrices(batch, histories, live_clbits)
        if self._can_merge and self._rows_due <= batch.num_rows <= most_rows(batch.shape):
            histories = _merge_equal_states(batch, histories)
            self._rows_due = max(2 * batch.num_rows, self._fewest_rows)
        if len(histories.rows) >= self._histories_due and len(histories.rows) > batch.num_rows:
            histories = _merge_histories(histories, live_clbits)
            self._histories_due = max(2 * len(histories.rows), FEWEST_TO_MERGE)
        return histories


def _merge_equal_states(batch: Batch, histories: Histories) -> Histories:
    """Equal means to within rounding, and for vectors up to a phase."""
    system, size = batch.settled(), 1 << batch.shape.index_bits
    states = system.register.amplitudes(range(batch.num_rows * size)).reshape(-1, size)
    fingerprints = states @ _probes(size).astype(states.dtype, copy=False)
    if not system.is_density:
        turns = np.exp(-1j * np.angle(fingerprints[:, :1]))
        fingerprints *= turns
        states *= turns
    firsts, groups = _group(np.round(fingerprints.view(states.real.dtype) / GRID) + 0.0)
    originals = firsts[groups]
    suspects = np.flatnonzero(originals != np.arange(len(states)))
    distances = np.linalg.norm(states[suspects] - states[originals[suspects]], axis=1)
    allowed = SAME_STATE_DISTANCES[batch.shape.precision] * np.linalg.norm(states[suspects], axis=1)
    distinct = suspects[~(distances <= allowed)]
    originals[distinct] = distinct
    kept, rows = np.unique(originals, return_inverse=True)
    batch.select(kept)
    return histories._replace(rows=rows[histories.rows])


def _merge_histories(histories: Histories, live_clbits: int) -> Histories:
    """Joins those that share their state and the clbits that still matter."""
    firsts, groups = _group(np.column_stack([histories.rows.astype(np.uint32), histories.kept_clbits(live_clbits)]))
    amounts = np.bincount(groups, histories.amounts).astype(histories.amounts.dtype)
    return histories.take(firsts)._replace(amounts=amounts)


def _mix_density_matrices(batch: Batch, histories: Histories, live_clbits: int) -> Histories:
    """Where probabilities are exact, runs that agree in the clbits that matter can share the sum of their states."""
    firsts, groups = _group(histories.kept_clbits(live_clbits))
    if len(firsts) == len(groups) or len(firsts) > batch.num_rows:
        return histories
    order, amounts = groups.argsort(kind="stable"), np.bincount(groups, histories.amounts)
    starts, shares = np.append(0, np.bincount(groups).cumsum()), histories.amounts / amounts[groups]
    batch.regroup(Terms(starts, histories.rows[order] << batch.shape.index_bits, shares[order].astype(complex)))
    return histories.take(firsts)._replace(rows=np.arange(len(firsts)), amounts=amounts)


def _group(keys: NDArray[Any]) -> tuple[Integers, Integers]:
    """The first of each distinct row of `keys`, and which of them each row is."""
    row_bytes = keys.shape[1] * keys.itemsize
    flat = np.ascontiguousarray(keys).view(f"u{row_bytes}" if row_bytes in (4, 8) else f"V{row_bytes}").ravel()
    _, firsts, groups = np.unique(flat, return_index=True, return_inverse=True)
    return firsts, groups


@lru_cache(1)
def _probes(size: int) -> Complexes:
    return np.random.default_rng(0).normal(size=(size, 4)).view(complex)
