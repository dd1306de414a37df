"""Noise on a state vector: each run meets one of the channel's operators."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ketserve.operators import Kind
from ketserve.program import Condition
from ketserve.values import Integers, Reals
from ketserve_kernels.operator_lists import one_operator
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.histories import Histories
from ketserve_kernels.runs.kraus_maps import KrausMap
from ketserve_kernels.runs.steps import SKIPPED, Choice, Step, growth_to_keep_norm, spread, without_rounding

MOST_PAULI_QUBITS = 4
"""A wider channel draws its string in several steps."""


@dataclass(frozen=True, eq=False)
class KrausStep(Step):
    qubits: tuple[int, ...]
    channel: KrausMap

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        fixed, count = self.channel.fixed_chances, len(self.channel.matrices)
        chances = np.zeros((batch.num_rows if fixed is None else 1, 1 << (count - 1).bit_length()))
        chances[:, :count] = self.channel.chances(batch, self.qubits) if fixed is None else fixed
        if fixed is None:
            chances = without_rounding(chances, batch)

        def realise(batch: Batch, parents: Integers, outcomes: Integers) -> None:
            batch.select(parents)
            for outcome in np.unique(outcomes[outcomes != SKIPPED]).tolist():
                if fixed is None or not self.channel.does_nothing[outcome]:
                    matrix = self.channel.applied[outcome]
                    batch.apply(one_operator(Kind.MATRIX, self.qubits, matrix), np.flatnonzero(outcomes == outcome))
            if fixed is None:
                growth = growth_to_keep_norm(chances, parents, outcomes)
                batch.scale((), np.sqrt(np.where(outcomes == SKIPPED, 1, growth))[:, None])

        return Choice(*histories.split(chances, histories.rows * (fixed is None), rng), realise)


@dataclass(frozen=True, eq=False)
class PauliStep(Step):
    """An outcome has a Z bit for each qubit, then any X bits."""

    qubits: tuple[int, ...]
    chances: Reals
    """A row for runs whose string is the identity so far, and one for the others."""
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    """Between the steps of a wide channel, a scratch clbit tells which row."""

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        histories, outcomes = histories.split(self.chances, self._has_erred(histories), rng)
        histories.write(self.writes, self._has_erred(histories) | (outcomes > 0))
        return Choice(histories, outcomes, self._realise)

    def _has_erred(self, histories: Histories) -> Integers:
        return histories.read(*self.reads) if self.reads else np.zeros_like(histories.rows)

    def _realise(self, batch: Batch, parents: Integers, outcomes: Integers) -> None:
        flips, signs = np.divmod(outcomes.clip(0), 1 << len(self.qubits))
        batch.select(parents, spread(flips, self.qubits) if flips.any() else None)
        if signs.any():
            odd = np.bitwise_count(signs[:, None] & np.arange(1 << len(self.qubits)))
            quarter_turns = 2 * odd + 3 * np.bitwise_count(signs & flips)[:, None]  # Y is -iZX.
            batch.scale(self.qubits, np.array([1, 1j, -1, -1j])[quarter_turns % 4])


def pauli_steps(
    qubits: tuple[int, ...], has_x: bool, chance: float, scratch: int, when: Condition | None
) -> Iterator[PauliStep]:
    letters = 4 if has_x else 2
    each = chance / (letters ** len(qubits) - 1)
    for start in range(0, len(qubits), MOST_PAULI_QUBITS):
        own, later = qubits[start : start + MOST_PAULI_QUBITS], qubits[start + MOST_PAULI_QUBITS :]
        endings = float(letters ** len(later))
        chances = np.ones((2, letters ** len(own)))
        chances[0] = each * endings
        chances[0, 0] = 1 - chance + each * (endings - 1)
        yield PauliStep(own, chances, (scratch,) * bool(start), (scratch,) * bool(later), when=when)
