"""Operators with dials, planned once and run for any values of their formulas."""

import copy
from functools import partial

import numpy as np

from ketserve.operators import Operators
from ketserve.program import Apply
from ketserve.values import Integers, Reals
from ketserve_kernels.operator_lists import measure_batch
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.register import Register
from ketserve_kernels.stage import NO_DIAL, Prepared, Shape, Stage
from ketserve_kernels.sweeps.angles import add_slopes, find_shares, turn_dials
from ketserve_kernels.system import System

MOST_KEPT_BYTES = 64 << 20
"""The rest of a longer circuit is planned again each time that it runs."""
STAGE_BYTES, INSTRUCTION_BYTES, OPERAND_BYTES = 1 << 14, 1 << 9, 1 << 7
"""About what a back end keeps of a stage."""


class Plans:
    """Runs gates on a system that is all in memory, and whose top `row_bits` address bits count rows."""

    def __init__(self, system: System, row_bits: int) -> None:
        self._system, self._row_bits = system, row_bits
        self._kept: dict[tuple[Apply, int, bytes], tuple[_Plan, int]] = {}
        self._kept_bytes = 0

    def run(self, gates: list[Apply], values: Reals, advance: Advance, slopes: Reals | None = None) -> None:
        """`values` has those of the formulas in each row. `slopes` gains each formula's sums of generators."""
        done, total = 0, sum(len(gate.operators.kinds) for gate in gates)
        for gate in gates:
            start, count = 0, len(gate.operators.kinds)
            while start < count:
                plan, end = self._plan_from(gate, start)
                plan.run(values, part_of(advance, done + start, done + end, total), slopes)
                start = end
            done += count

    def _plan_from(self, gate: Apply, start: int) -> tuple["_Plan", int]:
        """For one batch of operators, whose end it also returns."""
        system, layout = self._system, self._system.register.layout
        key = gate, start, layout.wires.tobytes() + layout.positions.tobytes()
        if key in self._kept:
            return self._kept[key]
        end, _ = measure_batch(gate.operators, start, len(gate.operators.kinds))
        ((operators, _),) = system.on_index_bits(gate.operators.part(start, end), gate.left_only)
        plan = _Plan(system.register, operators, self._row_bits)
        if self._kept_bytes + plan.num_bytes <= MOST_KEPT_BYTES:
            self._kept[key], self._kept_bytes = (plan, end), self._kept_bytes + plan.num_bytes
        return plan, end


class _Plan:
    """It runs only in the layout that it was made in."""

    def __init__(self, register: Register, operators: Operators, row_bits: int) -> None:
        self._register, self._length = register, len(operators.kinds)
        self._weights: Reals = np.empty(0)
        self.num_bytes = STAGE_BYTES + operators.data.itemsize * _count_entries(operators)
        numbers, origins = np.empty(self._length, np.int64), np.full(self._length, NO_DIAL)
        prepare = partial(self._prepare, numbers)
        self._works = list(register.plan(operators, register.layout.size_bits, row_bits, prepare, origins))
        self._shares, self._layout = find_shares(operators, numbers, origins), copy.copy(register.layout)

    def run(self, values: Reals, advance: Advance, slopes: Reals | None) -> None:
        state, num_dials = self._register.state, len(self._weights)
        slopes = slopes if num_dials else None
        state.load_dials(turn_dials(values, self._shares, num_dials), sums=slopes is not None)
        for work, done in self._works:
            work()
            advance(done / self._length)
        self._register.layout = copy.copy(self._layout)
        if slopes is not None:
            add_slopes(slopes, np.multiply(state.dial_sums(), self._weights, order="C"), self._shares)

    def _prepare(self, numbers: Integers, shape: Shape, stage: Stage) -> Prepared:
        """Numbers the dials in the order in which they run."""
        dials = stage.operands["dial"]
        places = np.flatnonzero(dials != NO_DIAL)
        numbers[dials[places]] = np.arange(len(places)) + len(self._weights)
        dials[places] = numbers[dials[places]]
        self._weights = np.append(self._weights, stage.operands["weight"][places])
        self.num_bytes += STAGE_BYTES + INSTRUCTION_BYTES * len(stage.instructions) + OPERAND_BYTES * len(dials)
        return self._register.state.prepare(shape, stage)


def _count_entries(operators: Operators) -> int:
    start = total = 0
    while start < len(operators.kinds):
        start, num_entries = measure_batch(operators, start, len(operators.kinds))
        total += num_entries
    return total
