"""Turns a program into the steps of one pass over it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Kind, Operators
from ketserve.program import (
    Apply,
    Collapse,
    Combine,
    Condition,
    Instruction,
    Latch,
    Measure,
    Program,
    Record,
    Reset,
    SetAmplitudes,
)
from ketserve.states import StateShape
from ketserve.values import Integers, Reals, mask_of
from ketserve_kernels.backend import Stop
from ketserve_kernels.operator_lists import entries_of, find_channels, on_each, targets_of
from ketserve_kernels.runs.batch import most_rows
from ketserve_kernels.runs.channel_steps import KrausStep, PauliStep, pauli_steps
from ketserve_kernels.runs.kraus_maps import KrausMap
from ketserve_kernels.runs.rare_noise import Sampling, Sites
from ketserve_kernels.runs.steps import Edit, Measurement, PostSelection, Step
from ketserve_kernels.runs.stretches import Stretch
from ketserve_kernels.system import System

MOST_MEASURED_QUBITS = 10
"""A wider measurement takes several steps, since each has a table of its outcomes."""
MOST_KRAUS_CHANCES = 1 << 23
"""A channel has a chance for each of its matrices in each row of a batch."""
RESET_CHANNEL = (2, 1, 0, 0, 0, 0, 1, 0, 0)

Waypoint = Step | Latch | Record


class Route(NamedTuple):
    steps: list[Waypoint]
    live_clbits: list[int]
    """Before each step, a mask of the clbits whose values still matter."""
    num_clbits: int
    can_merge: bool
    """Whether a state's global phase can never come to matter."""
    most_rows: int

    @property
    def divides_once(self) -> bool:
        """Whether its runs part only at one stretch, which then goes through without reading their states."""
        others = [step for step in self.steps if not isinstance(step, Record)]
        return len(others) == 1 and isinstance(others[0], Stretch) and not others[0].noise.needs_state.any()


@dataclass(frozen=True)
class _IsSet:
    clbits: tuple[int]

    def holds(self, read_clbit: Callable[[int], Integers]) -> NDArray[np.bool_]:
        return np.equal(read_clbit(self.clbits[0]), 1)


class RoutePlanner:
    def __init__(
        self,
        program: Program,
        shape: StateShape,
        most_rows_alone: int,
        checks_norm: bool,
        readout_error: Reals | None,
        quregs: Mapping[str, System],
        stop: Stop,
    ) -> None:
        self._program, self._checks_norm, self._quregs = program, checks_norm, quregs
        self._is_density, self._most_rows = shape.kind == "density_matrix", most_rows(shape)
        self._most_rows_alone, self._readout_error = most_rows_alone, readout_error
        self._scratch, self._stop = program.num_clbits, stop
        self._random = set(filter(self._is_random, set(program.instructions)))

    def first_random(self) -> int | None:
        """The first instruction at which runs can differ."""
        instructions = self._program.instructions if self._random else ()
        return next((place for place, one in enumerate(instructions) if one in self._random), None)

    def route(self, ending: Record, read_clbits: int | None, runs: int | None) -> Route:
        """`read_clbits` is a mask of those that shots read, or None for a pass that only averages the state.

        `runs` is how many are drawn, or None if every branch is followed.
        """
        steps: list[Waypoint] = []
        live_clbits: list[int] = []
        live, steps_of = 0, cache(lambda *arguments: list(self._steps(*arguments)))
        masks: dict[int, int] = {}  # Equal ones are shared, since each may have thousands of bits.
        for instruction in reversed([*self._program.instructions, ending]):
            self._stop()
            if isinstance(instruction, Record):
                live |= (read_clbits or 0) & ~mask_of(instruction.measured)
            elif isinstance(instruction, Measure) and instruction.is_final and read_clbits is None:
                continue
            read = live & mask_of(instruction.clbits) if isinstance(instruction, Measure) else 0
            for step in reversed(steps_of(instruction, read, read_clbits is not None, runs)):
                live = _live_before(step, live)
                steps.append(step)
                live_clbits.append(masks.setdefault(live, live))
        can_merge = not any(isinstance(one, SetAmplitudes | Combine) for one in self._program.instructions)
        matrices = max((len(step.channel.matrices) for step in steps if isinstance(step, KrausStep)), default=1)
        rows = max(MOST_KRAUS_CHANCES // matrices, 1)
        return Route(steps[::-1], live_clbits[::-1], self._scratch + 1, can_merge or self._is_density, rows)

    @cached_property
    def _kraus_map(self) -> Callable[[bytes, int], KrausMap]:
        return cache(_kraus_map)

    @cached_property
    def _channel_steps(self) -> Callable[..., list[Step]]:
        return cache(self._new_channel_steps)

    @cached_property
    def _lets_state_decide(self) -> bool:
        """Measurements and resets bring runs to equal states, which needless rows would crowd out of one batch."""
        return not self._checks_norm and not any(isinstance(one, Measure | Reset) for one in self._program.instructions)

    def _is_random(self, instruction: Instruction) -> bool:
        if self._is_density:
            return isinstance(instruction, Measure)
        if isinstance(instruction, Apply):
            return len(find_channels(instruction.operators)) > 0
        return isinstance(instruction, Measure | Reset)

    def _steps(self, instruction: Instruction, read: int, has_shots: bool, runs: int | None) -> Iterator[Waypoint]:
        """`read` is a mask of the clbits that it writes and that something reads."""
        when = instruction.when
        match instruction:
            case Apply(operators) if instruction in self._random:
                yield from self._with_channels(operators, when, runs)
            case Apply(operators, left_only):
                yield _applying(operators, when, left_only)
            case Measure(qubits) if self._is_density and not read and not has_shots:
                yield _applying(on_each(qubits, Kind.DEPHASE, [0.5]), when)
            case Measure(qubits, clbits):
                if when and len(qubits) > MOST_MEASURED_QUBITS:
                    yield Latch(self._scratch, when=when)
                    when = _IsSet((self._scratch,))
                for part in _parts(qubits):
                    misreads = tuple(self._misreads(qubits[part], clbits[part], read))
                    checks_norm = self._checks_norm and has_shots
                    yield Measurement(qubits[part], clbits[part], checks_norm=checks_norm, misreads=misreads, when=when)
            case Reset(qubits) if self._is_density:
                yield _applying(on_each(qubits, Kind.KRAUS, RESET_CHANNEL), when)
            case Reset(qubits):
                yield from (Measurement(qubits[part], resets=True, when=when) for part in _parts(qubits))
            case Collapse(qubits, outcomes, place):
                for part in _parts(qubits):
                    outcome = sum(bit << shift for shift, bit in enumerate(outcomes[part]))
                    yield PostSelection(qubits[part], outcome, place, when=when)
            case SetAmplitudes():
                yield Edit(lambda batch, rows: batch.set_amplitudes(instruction, rows), when=when)
            case Combine(weight, named_terms):
                terms = [(self._quregs[qureg], factor) for qureg, factor in named_terms]
                yield Edit(lambda batch, rows: batch.combine(weight, terms, rows), when=when)
            case Latch() | Record():
                yield instruction
            case _:
                assert_never(instruction)

    def _misreads(
        self, qubits: tuple[int, ...], clbits: tuple[int, ...], read: int
    ) -> Iterator[tuple[int, float, float]]:
        for qubit, clbit in zip(qubits, clbits, strict=True):
            if self._readout_error is not None and read >> clbit & 1 and self._readout_error[qubit].any():
                yield clbit, self._readout_error[qubit, 0], self._readout_error[qubit, 1]

    def _with_channels(self, operators: Operators, when: Condition | None, runs: int | None) -> Iterator[Step]:
        """Each channel is a step, except those that are rare enough for a stretch."""
        sampling = Sampling(runs or 0, self._most_rows, self._most_rows_alone, self._lets_state_decide)
        sites = Sites(operators, self._kraus_map) if runs and not when else None
        start, count = 0, len(operators.kinds)
        for index in (*(sites.frequent(sampling) if sites else find_channels(operators)).tolist(), count):
            self._stop()
            for first, end, is_noisy in sites.cut(start, index, sampling) if sites else [(start, index, False)]:
                if sites and is_noisy:
                    yield Stretch(sites, first, end)
                elif first < end:
                    yield _applying_part(operators, first, end, when)
            if index < count:
                start, qubits = index + 1, tuple(targets_of(operators, index).tolist())
                data = entries_of(operators, index).tobytes()
                yield from self._channel_steps(operators.kinds[index], qubits, data, when)

    def _new_channel_steps(self, kind: int, qubits: tuple[int, ...], data: bytes, when: Condition | None) -> list[Step]:
        if kind == Kind.KRAUS:
            return [KrausStep(qubits, self._kraus_map(data, len(qubits)), when=when)]
        return list(pauli_steps(qubits, kind == Kind.DEPOLARIZE, np.frombuffer(data)[0], self._scratch, when))


def _kraus_map(data: bytes, width: int) -> KrausMap:
    return KrausMap(np.frombuffer(data, complex)[1:].reshape(-1, 1 << width, 1 << width))


def _applying_part(operators: Operators, start: int, stop: int, when: Condition | None) -> Edit:
    """The part is cut only when it runs, since its views take more memory than the step."""
    return Edit(lambda batch, rows: batch.apply(operators.part(start, stop), rows), when=when)


def _applying(operators: Operators, when: Condition | None, left_only: bool = False) -> Edit:
    return Edit(lambda batch, rows: batch.apply(operators, rows, left_only), when=when)


def _parts(qubits: tuple[int, ...]) -> list[slice]:
    starts = range(0, len(qubits) or 1, MOST_MEASURED_QUBITS)  # Collapsing no qubits normalises the state.
    return [slice(start, start + MOST_MEASURED_QUBITS) for start in starts]


def _live_before(step: Waypoint, live: int) -> int:
    if isinstance(step, Latch):
        live &= ~(1 << step.clbit)
    elif isinstance(step, Measurement) and not step.when:
        live &= ~mask_of(step.clbits)
    elif isinstance(step, PauliStep):
        live = live & ~mask_of(step.writes) | mask_of(step.reads)
    return live | mask_of(set(step.when.clbits)) if step.when else live
