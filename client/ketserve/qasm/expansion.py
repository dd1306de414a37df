"""Expands the calls of gate definitions, with all the calls of one definition at once.

A few definitions can stand for millions of ops, so the work in Python follows the text, and NumPy does the rest.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.circuit import CircuitBuilder
from ketserve.expressions import Expression, evaluate
from ketserve.formulas import Form, find_no_value, outline
from ketserve.problems import Problem, show
from ketserve.qasm.gates import Call, Gate
from ketserve.scanner import SourceProblem
from ketserve.values import Integers, Reals, mask_of


class _Calls(NamedTuple):
    """Calls of one gate, with a row for each."""

    offsets: Integers
    """Of the statements that they come from, for errors."""
    positions: Integers
    """Of their first ops."""
    qubits: NDArray[np.int8]
    arguments: Reals


class _Pending:
    def __init__(self, gate: Gate) -> None:
        self.gate = gate
        self.written: list[tuple[int, int, Sequence[int], Sequence[float]]] = []
        """The program's own calls, each as a row of `_Calls`."""
        self.inner: list[_Calls] = []
        """Those that other definitions make."""

    def joined(self) -> _Calls:
        parts = self.inner
        if self.written:
            types = np.int64, np.int64, np.int8, np.float64
            parts = [*parts, _Calls(*map(np.array, zip(*self.written, strict=True), types))]
        return parts[0] if len(parts) == 1 else _Calls(*map(np.concatenate, zip(*parts, strict=True)))


class Expander:
    def __init__(self, builder: CircuitBuilder) -> None:
        self._builder = builder
        self._pending: dict[int, _Pending] = {}
        self._deepest_first: list[tuple[int, int, int]] = []
        self._count = 0

    def call(self, gate: Gate, arguments: Sequence[float], qubits: Sequence[int], offset: int) -> None:
        """Gives the ops their places in the circuit. Those of a definition arrive there at `finish`."""
        if gate.op:
            self._builder.add(gate.op.name, qubits, arguments, mask_of(qubits))
        elif gate.length or gate.body:
            position = self._builder.reserve(gate.length, mask_of(qubits[slot] for slot in gate.used_slots))
            self._pending_for(gate).written.append((offset, position, qubits, arguments))

    def finish(self) -> None:
        # A gate calls only shallower ones, so all of its own calls are known when its turn comes.
        while self._deepest_first:
            pending = self._pending.pop(heappop(self._deepest_first)[-1])
            gate, calls = pending.gate, pending.joined()
            del pending
            if gate.op:
                self._builder.fill(gate.op.name, calls.positions, calls.qubits, calls.arguments)
            elif gate.body is None:
                finding = f"{show(gate.name)} is opaque, so its matrix is unknown. Define it with 'gate' instead."
                raise SourceProblem(finding, int(calls.offsets.min()))
            else:
                for called, inner in _inner_calls(gate, calls):
                    self._pending_for(called).inner.append(inner)

    def _pending_for(self, gate: Gate) -> _Pending:
        # By identity, since a definition may take over the name of a gate that earlier ones call.
        if id(gate) not in self._pending:
            self._pending[id(gate)] = _Pending(gate)
            self._count += 1
            heappush(self._deepest_first, (-gate.depth, self._count, id(gate)))
        return self._pending[id(gate)]


def _inner_calls(gate: Gate, calls: _Calls) -> Iterator[tuple[Gate, _Calls]]:
    """For each gate that the body names, the calls that these calls of `gate` make of it."""
    alike: defaultdict[int, list[tuple[int, Call]]] = defaultdict(list)
    start = 0
    for call in gate.body or ():
        alike[id(call.gate)].append((start, call))
        start += call.gate.length
    for members in alike.values():
        called, count = members[0][1].gate, len(members) * len(calls.offsets)
        positions = calls.positions[:, None] + np.array([start for start, _ in members])
        qubits = calls.qubits[:, [slot for _, call in members for slot in call.slots]]
        arguments = _evaluate([argument for _, call in members for argument in call.arguments], gate.params, calls)
        yield (
            called,
            _Calls(
                calls.offsets.repeat(len(members)),
                positions.ravel(),
                qubits.reshape(count, called.num_qubits),
                arguments.reshape(count, len(called.params)),
            ),
        )


def _evaluate(expressions: list[Expression], params: Sequence[str], calls: _Calls) -> Reals:
    """A row for each call, and a column for each expression."""
    values = np.empty((len(calls.offsets), len(expressions)))
    columns = {name: column for column, name in enumerate(params)} if expressions else {}
    alike: defaultdict[tuple[str, ...], list[int]] = defaultdict(list)
    for index, expression in enumerate(expressions):
        if str in map(type, expression):
            alike[outline(expression)].append(index)
            continue
        try:
            values[:, index] = evaluate(expression, {})
        except Problem as problem:
            raise SourceProblem(problem.message, int(calls.offsets.min())) from None
    for terms, indices in alike.items():
        form = Form.of(terms, [expressions[index] for index in indices], columns)
        for rows in form.pieces(len(values)):
            nodes = form.trace(calls.arguments[rows])
            if fault := find_no_value(nodes):
                row, _, finding = fault
                raise SourceProblem(finding, int(calls.offsets[rows.start + row]))
            values[rows, indices] = nodes[-1].value
    return values
