"""Tells whether a `collapse` can meet runs that differ. If so, even shots need the exact list of branches."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

from ketserve.circuit import Circuit
from ketserve.ops import OPS_BY_NAME
from ketserve.program import Collapse, Measure, Reset
from ketserve.steps import Repeat, Span, Step


class _Effects(NamedTuple):
    branches: bool = False
    collapses: bool = False
    reweighs: bool = False

    def then(self, later: "_Effects") -> "_Effects":
        return _Effects(
            self.branches or later.branches,
            self.collapses or later.collapses,
            self.reweighs or later.reweighs or (self.branches and later.collapses),
        )


def reweighs_runs(circuit: Circuit) -> bool:
    groups = [group for group in circuit.groups if OPS_BY_NAME[group.name].is_channel]
    return _effects(circuit.steps, sorted(place for group in groups for place in group.positions.tolist())).reweighs


def _effects(steps: Sequence[Step], channels: list[int]) -> _Effects:
    effects = _Effects()
    for step in steps:
        if isinstance(step, Repeat):
            body = _effects(step.body, channels)
            for _ in range(min(step.times, 2)):
                effects = effects.then(body)
        elif isinstance(step, Collapse):
            effects = effects.then(_Effects(collapses=True))
        elif not effects.branches and _can_branch(step, channels):
            effects = effects._replace(branches=True)
    return effects


def _can_branch(step: Step, channels: list[int]) -> bool:
    if isinstance(step, Span):
        return bisect_left(channels, step.start) < bisect_left(channels, step.stop)
    return isinstance(step, Reset) or (isinstance(step, Measure) and not (step.is_final and step.when is None))
