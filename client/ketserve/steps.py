"""The order of a circuit's ops, with its loops still rolled up."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ketserve.program import Collapse, Combine, Condition, Measure, Record, Reset, SetAmplitudes
from ketserve.values import Integers


class Span(NamedTuple):
    """The ops at neighbouring positions, all of which become operators."""

    start: int
    stop: int
    touched_mask: int
    left_only: bool = False
    when: Condition | None = None
    follows_measure: bool = False
    """Marks what noise rules add after the measurement before it. Only the search for final ones reads this."""


class Repeat(NamedTuple):
    times: int
    body: Sequence["Step"]
    when: Condition | None = None
    """Read once, on entry."""


Action = Measure | Reset | Collapse | SetAmplitudes | Combine | Record
Step = Span | Repeat | Action


def walk(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Action, int]]:
    """Each action as it is written, with how often it runs if every condition holds."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from walk(step.body, times * step.times)
        elif not isinstance(step, Span):
            yield step, times


def count_runs(steps: Sequence[Step], num_positions: int) -> Integers:
    """How often the op at each position runs if every condition holds."""
    starts, stops, times = np.array(list(_spans(steps, 1)), np.int64).reshape(-1, 3).T
    changes = np.zeros(num_positions + 1, np.int64)
    np.add.at(changes, starts, times)
    np.subtract.at(changes, stops, times)
    return changes.cumsum()[:-1]


def _spans(steps: Sequence[Step], times: int) -> Iterator[tuple[int, int, int]]:
    for step in steps:
        if isinstance(step, Span):
            yield step.start, step.stop, times
        elif isinstance(step, Repeat):
            yield from _spans(step.body, times * step.times)


def written_clbits(steps: Sequence[Step]) -> set[int]:
    return {clbit for action, _ in walk(steps) if isinstance(action, Measure) for clbit in action.clbits}


@dataclass
class Tally:
    """Totals over a run in which every condition holds. Those of qubits count each time that one is read."""

    written_clbits: set[int] = field(default_factory=set)
    final_clbits: set[int] = field(default_factory=set)
    mid_circuit_qubits: int = 0
    reset_qubits: int = 0
    collapses: int = 0
    record_ops: int = 0
    records: Counter[str] = field(default_factory=Counter)
    """How often each output is recorded. One that only a loop of no turns names is here too."""


def count_actions(steps: Sequence[Step]) -> Tally:
    tally = Tally()
    for action, times in walk(steps):
        if isinstance(action, Measure):
            tally.written_clbits.update(action.clbits)
            if action.is_final:
                tally.final_clbits.update(action.clbits)
            else:
                tally.mid_circuit_qubits += times * len(action.qubits)
        elif isinstance(action, Reset):
            tally.reset_qubits += times * len(action.qubits)
        elif isinstance(action, Collapse):
            tally.collapses += times
        elif isinstance(action, Record):
            tally.record_ops += times
            for name in action.outputs:
                tally.records[name] += times
    return tally
