"""Operators with dials, planned once and run for any values of their formulas."""

import copy
import math
from collections.abc import Iterable
from functools import partial

import numpy as np

from ketserve.operators import Operators
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.jit import Records, jit, jit_inline
from ketserve_kernels.progress import Advance
from ketserve_kernels.register import Register
from ketserve_kernels.stage import NO_DIAL, Prepared, Shape, Stage, Work

SHARE = np.dtype([("dial", np.int64), ("formula", np.int64), ("factor", np.float64)])
"""A dial's angle is the sum of its shares. The formula -1 is the number 1."""
SERIES = 1 / np.array([math.factorial(order) for order in range(22)], float)


class Plan:
    """For a register that is all in memory, in its present layout, and whose top `row_bits` address bits count rows."""

    def __init__(self, register: Register, lists: Iterable[Operators], row_bits: int) -> None:
        self._register, self._num_dials = register, 0
        self._works: list[tuple[Work, float]] = []
        self._weights: list[Reals] = [np.empty(0)]
        shares, self._length = [np.empty(0, SHARE)], 0
        for operators in lists:
            numbers, origins = np.empty(len(operators.kinds), np.int64), np.full(len(operators.kinds), NO_DIAL)
            works = register.plan(
                operators, register.layout.size_bits, row_bits, partial(self._prepare, numbers), origins
            )
            self._works += [(work, self._length + done) for work, done in works]
            self._length += len(operators.kinds)
            shares.append(_shares(operators, numbers, origins))
        self._shares, self._layout = np.concatenate(shares), copy.copy(register.layout)

    def dials(self, values: Reals) -> Complexes:
        """For a row of the formulas' values for each row."""
        return _turn_dials(values, self._shares, self._num_dials)

    def run(self, dials: Complexes, advance: Advance, sums: bool = False) -> None:
        """The register must be in the layout that it was planned in."""
        self._register.state.load_dials(dials, sums)
        for work, done in self._works:
            work()
            advance(done / self._length)
        self._register.layout = copy.copy(self._layout)

    def slopes(self, sums: Reals, num_formulas: int) -> Reals:
        """From the derivatives by each dial's angle, as the stages summed them, to those by each formula."""
        return _share_out(sums * np.concatenate(self._weights), self._shares, num_formulas)[:, :-1]

    def _prepare(self, numbers: Integers, shape: Shape, stage: Stage) -> Prepared:
        """Numbers the dials in the order in which they run."""
        dials = stage.operands["dial"]
        places = np.flatnonzero(dials != NO_DIAL)
        numbers[dials[places]] = np.arange(len(places)) + self._num_dials
        dials[places] = numbers[dials[places]]
        self._num_dials += len(places)
        self._weights.append(stage.operands["weight"][places])
        return self._register.state.prepare(shape, stage)


def _shares(operators: Operators, numbers: Integers, origins: Integers) -> Records:
    places = np.flatnonzero(origins != NO_DIAL)
    entries, shares = operators.data[operators.data_starts[places]], np.empty(len(places), SHARE)
    shares["dial"], shares["formula"], shares["factor"] = numbers[origins[places]], entries.real, entries.imag
    return shares


@jit_inline
def _phase(angle: float) -> complex:
    """For an angle within π, as the square of a Taylor series. Unlike the library's functions, this vectorises."""
    square, cosine, sine = angle * angle / 4, 0.0, 0.0
    for term in range(len(SERIES) // 2 - 1, -1, -1):
        cosine, sine = SERIES[2 * term] - square * cosine, SERIES[2 * term + 1] - square * sine
    sine *= angle / 2
    return complex((cosine - sine) * (cosine + sine), 2 * sine * cosine)


@jit
def _turn_dials(values: Reals, shares: Records, num_dials: int) -> Complexes:
    dials, angles = np.empty((len(values), num_dials), np.complex128), np.empty(num_dials)
    for row in range(len(values)):
        angles[:] = 0
        for index in range(len(shares)):
            share = shares[index]
            angle = share.factor * (values[row, share.formula] if share.formula >= 0 else 1.0)
            if abs(angle) > 8 * math.pi:  # Only the library reduces a large angle exactly.
                angle = math.atan2(math.sin(angle), math.cos(angle))
            angle += angles[share.dial]
            angles[share.dial] = angle - 2 * math.pi * np.rint(angle * (0.5 / math.pi))
        for dial in range(num_dials):
            dials[row, dial] = _phase(angles[dial])
    return dials


@jit
def _share_out(by_dial: Reals, shares: Records, num_formulas: int) -> Reals:
    slopes = np.zeros((len(by_dial), num_formulas + 1))
    for row in range(len(by_dial)):
        for index in range(len(shares)):
            slopes[row, shares[index].formula] += shares[index].factor * by_dial[row, shares[index].dial]
    return slopes
