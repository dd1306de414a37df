"""A checked circuit, held as arrays with all the uses of one op together."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.formula_table import Params
from ketserve.limits import Limits
from ketserve.problems import at, check_limit
from ketserve.program import Condition
from ketserve.steps import Action, Repeat, Span, Step
from ketserve.values import Integers, Reals, bit_mask


class OpGroup(NamedTuple):
    """The uses of one op that agree in their number of qubits and in `inverse`. Arrays have a row for each use."""

    name: str
    inverse: bool
    positions: Integers
    """Where each use stands among the ops that become operators, as the circuit is written."""
    qubits: Integers
    params: Reals
    control_masks: Integers
    control_values: Integers
    fields: dict[str, NDArray[Any]]
    """Whatever else the op needs, with the entries of its uses end to end."""
    formulas: Integers | None = None
    """Like `params`: the number of the formula that stands for each, or -1. None if all are plain numbers."""


class Circuit(NamedTuple):
    num_qubits: int
    num_clbits: int
    groups: list[OpGroup]
    steps: list[Step]
    noise_bits: float | None
    """The base-2 logarithm of the number of combinations of the channels' outcomes, at worst. None without noise."""
    registers: dict[str, list[int]] | None


class Clbits:
    """The clbits of a circuit: as many as it declares, or else up to the highest that it uses."""

    def __init__(self, declared: int | None, limits: Limits) -> None:
        check_limit(limits, "max_clbits", declared or 0)
        self.count = declared or 0
        self._is_declared = declared is not None
        self._limits = limits

    def use(self, clbits: Sequence[int], place: str) -> None:
        if (needed := max(clbits, default=-1) + 1) > self.count:
            with at(place):
                check_limit(self._limits, "max_clbits", needed)
            if not self._is_declared:
                self.count = needed
        bit_mask(clbits, self.count, place, "clbit")


class _Columns:
    """An `OpGroup` while it grows."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self.qubits: list[int] = []
        self.params: list[float] = []
        self.formulas: list[int] = []
        self.controls: list[int] = []
        self.fields: defaultdict[str, list[Any]] = defaultdict(list)

    def finish(self, name: str, inverse: bool) -> OpGroup:
        count = len(self.positions)
        return OpGroup(
            name,
            inverse,
            np.array(self.positions, np.int64),
            np.array(self.qubits, np.int64).reshape(count, -1),
            np.array(self.params, np.float64).reshape(count, -1),
            np.array(self.controls[0::2], np.int64),
            np.array(self.controls[1::2], np.int64),
            {field: np.array(entries) for field, entries in self.fields.items()},
            np.array(self.formulas, np.int64).reshape(count, -1) if self.formulas else None,
        )


class CircuitBuilder:
    """Collects ops that a reader has checked."""

    def __init__(self) -> None:
        self.when: Condition | None = None
        self.length = 0
        """How many ops have been appended, which is the position of the next."""
        self._groups: defaultdict[tuple[str, int, bool, bool | None], _Columns] = defaultdict(_Columns)
        self._filled: list[OpGroup] = []
        self._steps: list[Step] = []
        self._span_start = 0
        self._span_mask = 0

    def set_condition(self, when: Condition | None) -> None:
        """For the ops that `add` appends from now on."""
        if when is not self.when:
            self.end_span()
            self.when = when

    def add(
        self,
        name: str,
        qubits: Sequence[int],
        params: Sequence[float],
        touched_mask: int,
        controls: tuple[int, int] = (0, 0),
        inverse: bool = False,
        fields: Mapping[str, Sequence[Any]] | None = None,
        named: Params | None = None,
    ) -> None:
        """Appends an op that becomes operators. `controls` is a mask and the values wanted under it.

        `named` is given if any parameter is a formula.
        """
        self._span_mask |= touched_mask
        columns = self._groups[name, len(qubits), inverse, named and named.varies]
        if named:
            columns.formulas += [formula.number if formula else -1 for formula in named.formulas or ()]
        columns.positions.append(self.length)
        columns.qubits += qubits
        columns.params += params
        columns.controls += controls
        if fields:
            for field, entries in fields.items():
                columns.fields[field] += entries
        self.length += 1

    def reserve(self, count: int, touched_mask: int) -> int:
        """Makes room for ops that `fill` brings later, and returns the position of the first."""
        self._span_mask |= touched_mask
        self.length += count
        return self.length - count

    def fill(self, name: str, positions: Integers, qubits: NDArray[np.integer], params: Reals) -> None:
        """Puts plain uses of one op at reserved positions."""
        no_controls = np.zeros(len(positions), np.int64)
        self._filled.append(
            OpGroup(name, False, positions, qubits.astype(np.int64), params, no_controls, no_controls, {})
        )

    def add_action(self, action: Action) -> None:
        self.end_span()
        self._steps.append(action)

    def end_span(self, left_only: bool = False, follows_measure: bool = False) -> None:
        if self.length > self._span_start:
            self._steps.append(
                Span(self._span_start, self.length, self._span_mask, left_only, self.when, follows_measure)
            )
            self._span_start, self._span_mask = self.length, 0

    @contextmanager
    def repeating(self, times: int, when: Condition | None) -> Iterator[None]:
        self.end_span()
        outer, self._steps = self._steps, []
        yield
        self.end_span()
        outer.append(Repeat(times, self._steps, when))
        self._steps = outer

    def finish(self, num_qubits: int, num_clbits: int, registers: dict[str, list[int]] | None = None) -> Circuit:
        self.end_span()
        groups = [columns.finish(name, inverse) for (name, _, inverse, _), columns in self._groups.items()]
        return Circuit(num_qubits, num_clbits, groups + self._filled, self._steps, None, registers)
