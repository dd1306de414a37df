"""Follows a route through every branch that some run takes.

Branches stay together as the rows of a batch while they fit one. Beyond that the tree forks, and is searched depth
first. A fork keeps a copy of its state if memory allows, and otherwise replays from the nearest one that does. Either
way gives the same bits.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.program import Latch, Record
from ketserve.sizing import state_bytes
from ketserve.values import Integers
from ketserve_kernels.backend import Stop
from ketserve_kernels.progress import Advance
from ketserve_kernels.runs.batch import Batch, Room
from ketserve_kernels.runs.failures import too_many_branches
from ketserve_kernels.runs.histories import Histories
from ketserve_kernels.runs.merging import Merger
from ketserve_kernels.runs.route import Route
from ketserve_kernels.runs.steps import SKIPPED, Choice, Edit, PostSelection, Realise, Step
from ketserve_kernels.runs.stretches import Stretch

MOST_EXACT_LEAVES = 4096
LEAVES_TO_JUDGE_BY = 64
"""After this many, the share of the tree that they are tells whether an exact average would take too long."""


class Visit(NamedTuple):
    position: int
    record: Record
    batch: Batch
    histories: Histories
    has_all_runs: bool
    has_branched: bool


class _Part(NamedTuple):
    histories: Histories
    parents: Integers
    outcomes: Integers


@dataclass
class _Fork:
    position: int
    realise: Realise
    parts: list[_Part]
    share: float
    """How much of the tree each part would be, if it were balanced."""
    taken: int = 0
    stream: int = 0
    saved: Batch | None = None
    saved_bytes: int = 0

    @property
    def is_on_last(self) -> bool:
        return self.taken == len(self.parts) - 1


class Tree:
    """With a `seed`, `first` holds shots, which are divided at random. Without, it holds the probability 1."""

    def __init__(
        self,
        route: Route,
        start: Callable[[], Batch],
        first: Histories,
        seed: np.random.SeedSequence | None,
        stop: Stop,
        room: Room,
        advance: Advance = lambda _: None,
    ) -> None:
        self._route, self._start, self._first, self._seed, self._stop = route, start, first, seed, stop
        self._most_rows, self._spare_bytes = room
        self._advance, self._done = advance, 0.0
        self._forks: list[_Fork] = []
        self._streams = count(1)
        self._has_branched = False
        self._last_selection: PostSelection
        self._batch: Batch

    def explore(self, visit: Callable[[Visit], None]) -> None:
        """Calls `visit` at each record, for each batch that reaches it. Closing the last batch is left to `close`."""
        self._batch = self._start()
        shares: list[float] = []
        has_survivors = False
        while True:
            ending = self._follow(self._last_fork, visit)
            if isinstance(ending, _Fork):
                self._begin(ending)
                continue
            has_survivors |= ending
            self._done += self._weight(self._last_fork)
            if not self._seed:
                shares.append(self._weight(self._last_fork))
            while self._forks and self._forks[-1].is_on_last:
                self._forks.pop()
            if not self._forks:
                break
            if _has_too_many_leaves(shares):
                raise too_many_branches()
            self._return_to_last_fork()
        if not has_survivors:
            raise self._last_selection.failure()

    def close(self) -> None:
        for batch in (getattr(self, "_batch", None), *(fork.saved for fork in self._forks)):
            if batch:
                batch.close()

    @property
    def _last_fork(self) -> _Fork | None:
        return self._forks[-1] if self._forks else None

    def _begin(self, fork: _Fork) -> None:
        size = state_bytes(self._batch.prepare_for_copies(), self._batch.shape.precision)
        fork.stream = next(self._streams)
        self._forks.append(fork)
        if size + sum(other.saved_bytes for other in self._forks) <= self._spare_bytes:
            with suppress(MemoryError):
                fork.saved, fork.saved_bytes = self._batch.copy(), size

    def _return_to_last_fork(self) -> None:
        last = self._forks[-1]
        last.taken, last.stream = last.taken + 1, next(self._streams)
        self._batch.close()
        if last.saved and last.is_on_last:
            self._batch, last.saved, last.saved_bytes = last.saved, None, 0
            return
        path: list[_Fork | None] = [None, *self._forks]
        nearest = max((depth for depth, fork in enumerate(path) if fork and fork.saved), default=0)
        origin = path[nearest]
        self._batch = origin.saved.copy() if origin and origin.saved else self._start()
        for fork in path[nearest:-1]:
            self._follow(fork, lambda _: None)
            self._batch.prepare_for_copies()

    def _follow(self, fork: _Fork | None, visit: Callable[[Visit], None]) -> _Fork | bool:
        """Runs from a fork, or the start, to the next fork or the end. At the end, says if any runs survived."""
        batch, route, histories = self._batch, self._route, self._first
        if fork:
            histories, parents, outcomes = fork.parts[fork.taken]
            fork.realise(batch, parents, outcomes)
        histories = histories._replace(clbits=histories.clbits.copy())
        rng = None
        weight = self._weight(fork) if fork is self._last_fork else 0
        merger = Merger(batch, route.can_merge, mixes=batch.shape.kind == "density_matrix" and not self._seed)

        for position in range(fork.position + 1 if fork else 0, len(route.steps)):
            self._stop()
            self._advance(self._done + weight * position / len(route.steps))
            step = route.steps[position]
            if isinstance(step, Step) and not isinstance(step, Edit | Stretch):
                histories = merger.tidy(histories, route.live_clbits[position])
            holds = np.broadcast_to(step.when.holds(histories.read), len(histories.rows)) if step.when else None
            if isinstance(step, Latch):
                histories.write([step.clbit], np.ones_like(histories.rows) if holds is None else holds)
            elif holds is not None and not holds.any():
                pass
            elif isinstance(step, Record):
                register = batch.settled().register
                if position + 1 < len(route.steps):
                    register.materialise()  # As its readouts may, so that a replay matches.
                visit(Visit(position, step, batch, histories, not self._forks, self._has_branched))
            elif isinstance(step, Edit) and (holds is None or holds.all()):
                step.act(batch, np.arange(batch.num_rows))
            else:
                rng = rng or self._generator(fork.stream if fork else 0)
                choice = self._choose(step, histories, holds, rng)
                if not len(choice.outcomes):
                    return False
                parts = _divide(choice, batch.num_rows, min(self._most_rows, route.most_rows))
                if len(parts) > 1:
                    return _Fork(position, choice.realise, parts, (fork.share if fork else 1) / len(parts))
                histories, parents, outcomes = parts[0]
                choice.realise(batch, parents, outcomes)
        return True

    def _weight(self, fork: _Fork | None) -> float:
        """How much of the work lies beyond the part now taken."""
        if fork and self._seed:
            return float(fork.parts[fork.taken].histories.amounts.sum() / self._first.amounts.sum())
        return fork.share if fork else 1.0

    def _choose(
        self, step: Step, histories: Histories, holds: NDArray[np.bool_] | None, rng: np.random.Generator | None
    ) -> Choice:
        if holds is None or holds.all():
            choice = step.choose(self._batch, histories, rng)
        else:
            choice = step.choose(self._batch, histories.take(np.flatnonzero(holds)), rng)
            others = histories.take(np.flatnonzero(~holds))
            outcomes = np.append(choice.outcomes, np.full_like(others.rows, SKIPPED))
            choice = Choice(choice.histories.followed_by(others), outcomes, choice.realise)
        self._has_branched |= len(choice.outcomes) > len(histories.rows)
        if isinstance(step, PostSelection) and len(choice.outcomes) < len(histories.rows):
            self._last_selection = step
        return choice if rng else _without_underflow(choice)

    def _generator(self, stream: int) -> np.random.Generator | None:
        if not self._seed:
            return None
        return np.random.default_rng(
            np.random.SeedSequence(self._seed.entropy, spawn_key=(*self._seed.spawn_key, stream))
        )


def _has_too_many_leaves(shares: list[float]) -> bool:
    """From the shares of the leaves so far. Very unequal ones, as in a loop that ends on success, predict nothing."""
    leaves, done = len(shares), sum(shares)
    can_judge = leaves >= LEAVES_TO_JUDGE_BY and done <= leaves**2 * shares[0]
    return leaves > MOST_EXACT_LEAVES * (done if can_judge else 1)


def _without_underflow(choice: Choice) -> Choice:
    histories = choice.histories.rescaled()
    kept = np.flatnonzero(histories.amounts)
    return Choice(histories.take(kept), choice.outcomes[kept], choice.realise)


def _divide(choice: Choice, num_parents: int, most_branches: int) -> list[_Part]:
    """Gives each pair of a parent and an outcome a row. The heaviest part comes last, when its fork needs no copy."""
    histories, span = choice.histories, int(choice.outcomes.max()) + 2
    keys = histories.rows * span + (choice.outcomes + 1)
    if num_parents * span <= 4 * len(keys) + 1024:  # Marking is several times faster than sorting.
        is_used = np.zeros(num_parents * span, bool)
        is_used[keys] = True
        branches, rows = np.flatnonzero(is_used), (is_used.cumsum() - 1)[keys]
    else:
        branches, rows = np.unique(keys, return_inverse=True)
    histories, parents, outcomes = histories._replace(rows=rows), branches // span, branches % span - 1
    if len(branches) <= most_branches:
        return [_Part(histories, parents, outcomes)]
    num_parts, order = -(-len(branches) // most_branches), rows.argsort(kind="stable")
    edges = np.arange(num_parts + 1) * len(branches) // num_parts
    parts = []
    for chosen, (start, stop) in zip(
        np.split(order, rows[order].searchsorted(edges[1:-1])), pairwise(edges), strict=True
    ):
        own = histories.take(chosen)
        parts.append(_Part(own._replace(rows=own.rows - start), parents[start:stop], outcomes[start:stop]))
    return sorted(parts, key=lambda part: part.histories.amounts.sum())
