"""The states of some points of a sweep, and how a circuit's gates reach them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol

import numpy as np

from ketserve.jobs import CheckedJob
from ketserve.operators import Kind
from ketserve.program import Apply, Program, Record
from ketserve.values import Reals
from ketserve_kernels.backend import Backend, Stop
from ketserve_kernels.operator_lists import OPERATORS_A_BATCH, find_dials
from ketserve_kernels.progress import Advance
from ketserve_kernels.register import LEAST_READ_BITS
from ketserve_kernels.register_pairs import broadcast
from ketserve_kernels.sweeps.plans import Plans
from ketserve_kernels.system import System

MOST_TABLE_BITS = 21
"""Bounds the dials, the parameters and the shots of one batch of rows."""


class Leg(NamedTuple):
    """The gates up to a record."""

    gates: list[Apply]
    record: Record


def split_at_records(program: Program, ending: Record) -> list[Leg]:
    legs: list[Leg] = []
    gates: list[Apply] = []
    for instruction in (*program.instructions, ending):
        if isinstance(instruction, Record):
            legs.append(Leg(gates, instruction))
            gates = []
        else:
            assert isinstance(instruction, Apply)
            gates.append(instruction)
    return legs


class Rows(Protocol):
    """Its system has room for `num_states` states in each row."""

    system: System
    values: Reals
    """The formulas' values in each row."""

    def choose(self, points: range) -> None: ...

    def restart(self) -> None: ...

    def follow(self, leg: int, advance: Advance) -> None:
        """Runs the next leg."""


class SmallRows:
    """Many points at once, on plans that are made when they are first needed."""

    def __init__(
        self,
        backend: Backend,
        job: CheckedJob,
        legs: Sequence[Leg],
        numbers_a_row: int,
        quregs: Mapping[str, System],
        stop: Stop,
        resources: ExitStack,
    ) -> None:
        shape, self._points, self._legs = job.shape, job.points, list(legs)
        self._source = resources.enter_context(System(backend, shape, stop))
        if job.initial_state:
            self._source.prepare(job.initial_state, quregs)
        self._share_opening()

        gates = [gate for leg in self._legs for gate in leg.gates]
        limits = backend.row_limits(shape.precision, _widest(gates, self._source.is_density))
        width, copy_bits = max(shape.index_bits, limits.least_width), job.num_states - 1
        most_dials = min(max((len(gate.operators.kinds) for gate in gates), default=0), OPERATORS_A_BATCH)
        numbers = max(numbers_a_row, len(job.points.names), job.points.num_formulas, most_dials)
        row_bits = min(
            (job.points.count - 1).bit_length(),
            limits.most_size - width - copy_bits,
            max(MOST_TABLE_BITS - (numbers - 1).bit_length(), 0),
        )
        self._width = max(width, LEAST_READ_BITS - row_bits)
        padding = self._width - shape.index_bits + copy_bits
        self.system = resources.enter_context(System(backend, shape, stop, row_bits, padding=padding))
        self._plans = Plans(self.system, row_bits)
        self.values: Reals

    def choose(self, points: range) -> None:
        """Spare rows repeat the last point."""
        values = self._points.formula_values(points.start, points.stop)
        self.values = values.take(np.arange(1 << self.system.row_bits), axis=0, mode="clip")

    def restart(self) -> None:
        broadcast(self.system.register, self._source.register, self._width)

    def follow(self, leg: int, advance: Advance) -> None:
        self._plans.run(self._legs[leg].gates, self.values, advance)

    def _share_opening(self) -> None:
        """The gates before the first dial run only once."""
        if gates := self._legs[0].gates:
            operators, left_only = gates[0].operators, gates[0].left_only
            count = len(operators.kinds)
            first_dial = int(find_dials(operators).min(initial=count))
            self._source.apply(operators.part(0, first_dial), left_only)
            rest = Apply(operators.part(first_dial, count), left_only)
            self._legs[0] = self._legs[0]._replace(gates=[rest, *gates[1:]])


class LargeRow:
    """One point at a time, with its numbers bound, so that its gates fuse and its qubits sleep."""

    def __init__(
        self, backend: Backend, job: CheckedJob, quregs: Mapping[str, System], stop: Stop, resources: ExitStack
    ) -> None:
        self._job, self._quregs = job, quregs
        self.system = resources.enter_context(
            System(backend, job.shape, stop, is_alone=True, padding=job.num_states - 1)
        )
        self.values: Reals
        self._legs: list[Leg]

    def choose(self, points: range) -> None:
        self.values = self._job.points.formula_values(points.start, points.stop)
        self._legs = split_at_records(self._job.program(points.start), Record((), {}))

    def restart(self) -> None:
        if self._job.initial_state:
            self.system.prepare(self._job.initial_state, self._quregs)
        else:
            self.system.register.restart()

    def follow(self, leg: int, advance: Advance) -> None:
        for gate in self._legs[leg].gates:
            self.system.apply(gate.operators, gate.left_only, advance)


def _widest(gates: Sequence[Apply], is_density: bool) -> int:
    """The most wires that a step of these gates moves."""

    def widths() -> Iterator[int]:
        for operators in (gate.operators for gate in dict.fromkeys(gates)):
            counts = np.diff(operators.target_starts)
            yield counts[operators.kinds == Kind.MATRIX].max(initial=0)
            yield 2 * counts[operators.kinds == Kind.KRAUS].max(initial=0)

    return int(max(4 if is_density else 2, *widths(), 0))
