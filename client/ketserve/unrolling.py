"""Turns a circuit into a flat program. The work follows the circuit as written: NumPy and `*` do the repeating."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ketserve.circuit import Circuit
from ketserve.conditions import Both, Equals
from ketserve.lowering import lower
from ketserve.operator_arrays import take
from ketserve.operators import Operators
from ketserve.program import Apply, Condition, Instruction, Latch, Measure, Program, Record, Reset
from ketserve.steps import Action, Repeat, Span, Step, written_clbits
from ketserve.values import Integers


@dataclass(eq=False, slots=True)
class _Rows:
    """An `Apply` to be, as rows of the circuit's operators."""

    rows: range | Integers
    left_only: bool
    when: Condition | None

    def array(self) -> Integers:
        return np.arange(self.rows.start, self.rows.stop) if isinstance(self.rows, range) else self.rows

    def finish(self, operators: Operators) -> Apply:
        rows = self.rows
        chosen = operators.part(rows.start, rows.stop) if isinstance(rows, range) else take(operators, rows)
        return Apply(chosen, self.left_only, when=self.when)


_Item = _Rows | Latch | Action


def unroll(circuit: Circuit) -> Program:
    operators, first_rows = lower(circuit)
    unroller = _Unroller(first_rows, circuit.num_clbits)
    items = unroller.flatten(circuit.steps, None, circuit.num_clbits)
    finished: dict[_Item, Instruction] = {
        item: item.finish(operators) if isinstance(item, _Rows) else item for item in dict.fromkeys(items)
    }
    return Program(list(map(finished.__getitem__, items)), unroller.num_clbits, unroller.measured)


class _Unroller:
    def __init__(self, first_rows: Integers, num_clbits: int) -> None:
        self.num_clbits = num_clbits
        self.measured: dict[int, int] = {}
        self._measured_changes = 0
        self._snapshot: Mapping[int, int] | None = None
        self._first_row = first_rows.item
        self._both: Callable[..., Condition] = cache(Both)

    def flatten(self, steps: Sequence[Step], guard: Condition | None, scratch: int) -> list[_Item]:
        """`guard` is the condition of the enclosing blocks, and `scratch` the first clbit that they leave free."""
        items = _Merger()
        for step in steps:
            when = self._both(guard, step.when) if guard and step.when else guard or step.when
            if isinstance(step, Span):
                if rows := range(self._first_row(step.start), self._first_row(step.stop)):
                    items.append(_Rows(rows, step.left_only, when))
            elif isinstance(step, Repeat):
                self._repeat(step, when, scratch, items)
            elif isinstance(step, Record):
                if self._snapshot is None:
                    self._snapshot = dict(self.measured)
                items.append(Record(step.outputs, self._snapshot, when=when))
            elif isinstance(step, Measure) and when is None:
                self._note(step)
                if not step.is_final:
                    items.append(step)
            else:
                items.append(replace(step, when=when) if guard else step)
        return items.finish()

    def _note(self, measure: Measure) -> None:
        if measure.is_final:
            self.measured.update(zip(measure.clbits, measure.qubits, strict=True))
        elif overwritten := self.measured.keys() & measure.clbits:
            for clbit in overwritten:
                del self.measured[clbit]
        else:
            return
        self._measured_changes += 1
        self._snapshot = None

    def _repeat(self, step: Repeat, guard: Condition | None, scratch: int, items: "_Merger") -> None:
        if not step.times:
            return
        if step.when and not written_clbits(step.body).isdisjoint(step.when.clbits):
            items.append(Latch(scratch, when=guard))
            guard, scratch = Equals((scratch,), 1), scratch + 1
            self.num_clbits = max(self.num_clbits, scratch)
        times, changes = step.times, self._measured_changes
        body = self.flatten(step.body, guard, scratch)
        if times > 1 and changes != self._measured_changes:
            # Only in the first turn can a record come before the body's own final measurements.
            items.extend(body)
            times, body = times - 1, self.flatten(step.body, guard, scratch)
        items.extend(_repeated(body, times))


def _repeated(body: list[_Item], times: int) -> list[_Item]:
    if times == 1 or not body:
        return body
    if len(body) > 1:
        seam = _Merger()
        seam.extend([body[-1], body[0]])
        return body[:1] + (body[1:-1] + seam.finish()) * (times - 1) + body[1:]
    if isinstance(only := body[0], _Rows):
        return [_Rows(np.tile(only.array(), times), only.left_only, only.when)]
    return body * times


class _Merger:
    """A list in which neighbours that can be one instruction become one."""

    def __init__(self) -> None:
        self._items: list[_Item] = []
        self._open: list[_Rows] = []

    def append(self, item: _Item) -> None:
        if isinstance(item, _Rows):
            if self._open and (self._open[0].when is not item.when or self._open[0].left_only != item.left_only):
                self._close()
            self._open.append(item)
            return
        self._close()
        if self._items and (merged := _merge_readings(self._items[-1], item)):
            self._items[-1] = merged
        else:
            self._items.append(item)

    def extend(self, merged: list[_Item]) -> None:
        """Adds items that are already merged with one another."""
        if merged:
            self.append(merged[0])
        if len(merged) > 2:
            self._close()
            self._items += merged[1:-1]
        if len(merged) > 1:
            self.append(merged[-1])

    def finish(self) -> list[_Item]:
        self._close()
        return self._items

    def _close(self) -> None:
        if self._open:
            self._items.append(self._open[0] if len(self._open) == 1 else _join_rows(self._open))
            self._open = []


def _join_rows(parts: list[_Rows]) -> _Rows:
    ranges = [part.rows for part in parts if isinstance(part.rows, range)]
    stops, starts = [rows.stop for rows in ranges], [rows.start for rows in ranges]
    if len(ranges) == len(parts) and stops[:-1] == starts[1:]:
        return replace(parts[0], rows=range(starts[0], stops[-1]))
    return replace(parts[0], rows=np.concatenate([part.array() for part in parts]))


def _merge_readings(first: _Item, second: _Item) -> Measure | Reset | None:
    if first.when or second.when:
        return None
    if isinstance(first, Reset) and isinstance(second, Reset):
        return Reset(tuple(dict.fromkeys(first.qubits + second.qubits)))
    if isinstance(first, Measure) and isinstance(second, Measure):
        qubits, clbits = first.qubits + second.qubits, first.clbits + second.clbits
        if len(set(qubits)) == len(set(clbits)) == len(qubits):
            return Measure(qubits, clbits)
    return None
