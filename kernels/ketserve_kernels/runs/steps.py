"""What can happen to the runs of a batch between two gates: edits, measurements and post-selection."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketserve.program import Condition
from ketserve.values import Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.failures import SimulationFailure, check_finite, check_normalised
from ketserve_kernels.runs.histories import Histories

SKIPPED = -1
"""The outcome of runs for which a step's condition does not hold."""

Realise = Callable[[Batch, Integers, Integers], None]
"""Gives a batch one row for each of some parent rows and outcomes."""


class Choice(NamedTuple):
    histories: Histories
    outcomes: Integers
    realise: Realise


@dataclass(frozen=True, eq=False)
class Step:
    when: Condition | None = field(default=None, kw_only=True)

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        """Gives each run its outcome, and leaves the states as they are. See `Histories.split` for `rng`."""
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Edit(Step):
    """Leaves nothing to chance."""

    act: Callable[[Batch, Integers], None]
    """Changes some rows."""

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        return Choice(histories, np.zeros_like(histories.rows), self._realise)

    def _realise(self, batch: Batch, parents: Integers, outcomes: Integers) -> None:
        batch.select(parents)
        if len(rows := np.flatnonzero(outcomes != SKIPPED)):
            self.act(batch, rows)


@dataclass(frozen=True, eq=False)
class Measurement(Step):
    qubits: tuple[int, ...]
    clbits: tuple[int, ...] = ()
    resets: bool = False
    """Only for a state vector."""
    checks_norm: bool = False
    misreads: tuple[tuple[int, float, float], ...] = ()
    """Clbits, each with its chances of holding 1 for a 0 and 0 for a 1."""

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        measured = batch.chances(self.qubits)
        if self.checks_norm:
            check_normalised(measured.sum(axis=1)[histories.rows], batch.shape.precision)
        chances = without_rounding(measured, batch)
        histories, outcomes = histories.split(chances, histories.rows, rng)
        histories.write(self.clbits, outcomes)
        for clbit, on_zero, on_one in self.misreads:
            histories, outcomes = _misread(histories, outcomes, clbit, on_zero, on_one, rng)
        # A density matrix may have coherences even where a chance has rounded to zero.
        is_settled = not batch.settled().is_density and np.count_nonzero(measured, axis=1).max() <= 1

        def realise(batch: Batch, parents: Integers, outcomes: Integers) -> None:
            growth = growth_to_keep_norm(chances, parents, outcomes)
            flips = spread(outcomes.clip(0), self.qubits) if self.resets else None
            batch.select(parents, flips)
            if not is_settled:
                _project(batch, self.qubits, outcomes.clip(max=0) if self.resets else outcomes, growth)

        return Choice(histories, outcomes, realise)


@dataclass(frozen=True, eq=False)
class PostSelection(Step):
    """Drops the runs that cannot give the outcome. Shots reach it only while they are all in one state."""

    qubits: tuple[int, ...]
    outcome: int
    place: str

    def failure(self) -> SimulationFailure:
        """For when no run is left."""
        finding = "the outcomes have probability 0, so the state cannot collapse onto them. Choose some that can occur"
        if not self.qubits:
            finding = "the total probability is not above 0, so it cannot be scaled to 1. Check the edits before this"
        return SimulationFailure("impossible_outcome", f"{self.place}: {finding}.")

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        measured = batch.chances(self.qubits)
        chances = without_rounding(measured, batch)[:, self.outcome] * (measured[:, self.outcome] > 0)
        histories = histories.take(np.flatnonzero(chances[histories.rows]))
        if rng is None:
            histories = histories._replace(amounts=histories.amounts * chances[histories.rows])

        def realise(batch: Batch, parents: Integers, outcomes: Integers) -> None:
            batch.select(parents)
            _project(batch, self.qubits, outcomes, 1 / _positive(chances[parents]))

        return Choice(histories, np.full_like(histories.rows, self.outcome), realise)


def without_rounding(chances: Reals, batch: Batch) -> Reals:
    """Zeroes the chances that are only rounding error. A state that is all zero gets its first outcome."""
    check_finite(chances)
    least = batch.negligible_chance * np.abs(chances).sum(axis=1, keepdims=True)
    kept = np.where(chances > least, chances, 0.0)
    kept[~kept.any(axis=1), 0] = 1
    return kept


def growth_to_keep_norm(chances: Reals, parents: Integers, outcomes: Integers) -> Reals:
    """For each new row, the factor on its probability that gives it its parent's total again."""
    growth: Reals = chances.sum(axis=1)[parents] / _positive(chances[parents, outcomes])
    return growth


def _misread(
    histories: Histories, outcomes: Integers, clbit: int, on_zero: float, on_one: float, rng: np.random.Generator | None
) -> tuple[Histories, Integers]:
    """Runs keep their outcomes, and so their states, whatever their clbit then holds."""
    chances = np.array([[1 - on_zero, on_zero], [on_one, 1 - on_one]])
    parts, held = histories._replace(rows=np.arange(len(outcomes))).split(chances, histories.read(clbit), rng)
    parts.write([clbit], held)
    return parts._replace(rows=histories.rows[parts.rows]), outcomes[parts.rows]


def _positive(chances: Reals) -> Reals:
    """Safe to divide by. Only skipped runs have a chance of zero here."""
    return np.where(chances > 0, chances, 1.0)


def spread(values: Integers, qubits: tuple[int, ...]) -> Integers:
    """Moves bit i of each value to the i-th of `qubits`."""
    return addresses_at(address_map(1 << np.array(qubits)), values)


def _project(batch: Batch, qubits: tuple[int, ...], outcomes: Integers, growth: Reals) -> None:
    factors = np.zeros((len(outcomes), 1 << len(qubits)))
    factors[np.arange(len(outcomes)), outcomes] = np.sqrt(growth)
    factors[outcomes == SKIPPED] = 1
    batch.scale(qubits, factors)
