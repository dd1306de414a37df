"""Rare noise on a state vector: the errors of a whole stretch of gates are drawn before any of it runs.

Runs that drew the same errors share a row. Each error is then one more gate, controlled on the qubits that number
its row, so that the gates around the channels fuse as they would without noise.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.matrices import IDENTITY, X, Y, Z
from ketserve.operator_arrays import gather_ranges
from ketserve.operators import Operators
from ketserve.values import Complexes, Integers
from ketserve_kernels.jit import jit
from ketserve_kernels.operator_lists import (
    DEPOLARIZE,
    KRAUS,
    allocate,
    append_copy,
    append_matrix,
    measure_batch,
    targets_of,
    trimmed,
)
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.histories import Histories
from ketserve_kernels.runs.rare_noise import DRAW_BITS, Sites
from ketserve_kernels.runs.steps import Choice, Step, without_rounding

PAULIS = np.array([IDENTITY, Z, X, Y]).reshape(4, 4)


class Errors(NamedTuple):
    """Each is in one of several runs, patterns or rows."""

    owners: Integers
    sites: Integers
    draws: Integers

    def take(self, chosen: Integers) -> "Errors":
        return Errors(self.owners[chosen], self.sites[chosen], self.draws[chosen])


@dataclass(frozen=True, eq=False)
class Stretch(Step):
    """Only for shots, and without a condition. An outcome is a pattern of errors."""

    noise: Sites
    start: int
    stop: int
    """Its operators."""

    def choose(self, batch: Batch, histories: Histories, rng: np.random.Generator | None) -> Choice:
        assert rng
        ends = histories.amounts.cumsum()
        errors = self._draw(int(ends[-1]), rng)
        runs, firsts, counts = np.unique(errors.owners, return_index=True, return_counts=True)
        patterns, examples = _number_patterns(errors, firsts)
        clean, entries = len(examples), ends.searchsorted(runs, "right")
        keys, amounts = np.unique(entries * clean + patterns, return_counts=True)
        left = histories.amounts - np.bincount(entries, minlength=len(ends))
        origins, outcomes = np.divmod(keys, max(clean, 1))
        origins = np.append(origins, np.flatnonzero(left))
        divided = histories.take(origins)._replace(amounts=np.append(amounts, left[left > 0]))
        starts, lengths = np.append(firsts[examples], 0), np.append(counts[examples], 0)

        def realise(batch: Batch, parents: Integers, outcomes: Integers) -> None:
            rows = np.arange(len(outcomes)).repeat(lengths[outcomes])
            own = errors.take(gather_ranges(starts[outcomes], lengths[outcomes])[1])._replace(owners=rows)
            self._run(batch, parents, own.take(own.sites.argsort(kind="stable")))

        return Choice(divided, np.append(outcomes, np.full(len(origins) - len(keys), clean)), realise)

    def _draw(self, num_runs: int, rng: np.random.Generator) -> Errors:
        """In order of run and site. A site errs if a Poisson process hits it, which costs nothing where none does."""
        first, end = self.noise.places.searchsorted([self.start, self.stop])
        rates = np.cumsum(-np.log1p(-self.noise.chances[first:end]))
        count = rng.poisson(num_runs * rates[-1])
        sites = rates[:-1].searchsorted(rng.random(count) * rates[-1], "right")
        hits = np.sort(rng.integers(num_runs, size=count) * len(rates) + sites)  # `unique` hashes, far more slowly.
        runs, sites = np.divmod(hits[np.diff(hits, prepend=-1) > 0], len(rates))
        return Errors(runs, first + sites, self.noise.draw(first + sites, rng.random(len(runs))))

    def _run(self, batch: Batch, parents: Integers, errors: Errors) -> None:
        noise, places = self.noise, self.noise.places[errors.sites]
        # Patterns are numbered by their first error, so those of one batch have much in common.
        distinct, parents = np.unique(parents, return_inverse=True)
        batch.select(distinct)
        self._apply(batch, self.start, done := int(places.min(initial=self.stop)), errors)
        batch.select(parents)
        for site in np.unique(errors.sites[noise.needs_state[errors.sites]]).tolist():
            self._apply(batch, done, done := int(noise.places[site]), errors)
            self._decide(batch, site, errors)
        self._apply(batch, done, self.stop, errors)
        if noise.needs_state[slice(*noise.places.searchsorted([self.start, self.stop]))].any():
            batch.scale((), batch.chances(()) ** -0.5)

    def _decide(self, batch: Batch, site: int, errors: Errors) -> None:
        """Turns the site's draws into matrices, and scales each row so that its matrix leaves it with norm 1."""
        channel, qubits = self.noise.channel_at(site)
        chances, own = without_rounding(channel.chances(batch, qubits), batch), np.flatnonzero(errors.sites == site)
        rows, picked = errors.owners[own], np.zeros(len(chances), np.int64)
        open_chances = chances[rows] / chances[rows].sum(axis=1, keepdims=True)
        open_chances[:, 0] = np.maximum(open_chances[:, 0] - channel.sure_chance, np.finfo(float).tiny)
        sums = open_chances.cumsum(axis=1)
        targets = np.ldexp(errors.draws[own], -DRAW_BITS) * sums[:, -1]
        errors.draws[own] = picked[rows] = ((sums <= targets[:, None]) & (sums < sums[:, -1:])).sum(axis=1)
        batch.scale((), chances[np.arange(len(chances)), picked, None] ** -0.5)

    def _apply(self, batch: Batch, start: int, stop: int, errors: Errors) -> None:
        if start == stop:
            return
        noise, operators = self.noise, self.noise.operators
        sites = noise.places.searchsorted([start, stop])
        errors = errors.take(np.arange(*errors.sites.searchsorted(sites)))
        widths = noise.widths[errors.sites]
        added = int(widths.sum()), int(np.where(noise.offsets[errors.sites] < 0, 4 * widths, 4**widths).sum())
        num_targets = int(operators.target_starts[stop] - operators.target_starts[start])
        out = allocate(
            stop - start + added[0], num_targets + added[0], measure_batch(operators, start, stop)[1] + added[1]
        )
        placed = errors._replace(owners=errors.owners << batch.shape.index_bits)
        channels = noise.offsets, noise.is_idle, noise.matrices
        _interleave(out, operators, start, stop, int(sites[0]), *channels, placed, batch.row_mask)
        batch.apply(trimmed(out))


def _number_patterns(errors: Errors, firsts: Integers) -> tuple[Integers, Integers]:
    """Each erring run's pattern, and a run that has each. Patterns are told apart by a hash of 64 bits."""
    hashes = np.add.reduceat(_scramble(_scramble(errors.sites.view(np.uint64)) + errors.draws.view(np.uint64)), firsts)
    _, examples, patterns = np.unique(hashes, return_index=True, return_inverse=True)
    order = errors.sites[firsts[examples]].argsort(kind="stable")
    return order.argsort()[patterns], examples[order]


def _scramble(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    for _ in range(3):
        numbers = (numbers + 1 ^ numbers >> 31) * 0x9E3779B97F4A7C15
    return numbers


@jit
def _interleave(
    out: Operators,
    operators: Operators,
    start: int,
    stop: int,
    site: int,
    offsets: Integers,
    is_idle: NDArray[np.bool_],
    matrices: Complexes,
    errors: Errors,
    row_mask: int,
) -> None:
    """Puts each channel's usual matrix in its place, and then its errors. `site` is the first channel's."""
    error = 0
    for index in range(start, stop):
        kind, targets = operators.kinds[index], targets_of(operators, index)
        if kind < KRAUS:
            append_copy(out, operators, index)
            continue
        if not is_idle[site]:
            append_matrix(out, targets, matrices[offsets[site] :], 0, 0)
        while error < len(errors.sites) and errors.sites[error] == site:
            draw, row, letter_bits = errors.draws[error], errors.owners[error], 2 if kind == DEPOLARIZE else 1
            if kind == KRAUS and draw:
                append_matrix(out, targets, matrices[offsets[site] + draw * 4 ** len(targets) :], row_mask, row)
            for place in range(0 if kind == KRAUS else len(targets)):
                letter = draw >> letter_bits * place & (1 << letter_bits) - 1
                if letter:
                    append_matrix(out, targets[place : place + 1], PAULIS[letter], row_mask, row)
            error += 1
        site += 1
