"""From the values of formulas to the angles of dials, and back for derivatives."""

import math

import numpy as np

from ketserve.operators import Operators
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.jit import Records, jit, jit_inline
from ketserve_kernels.stage import NO_DIAL

SHARE = np.dtype([("dial", np.int64), ("formula", np.int64), ("factor", np.float64)])
"""A dial's angle is the sum of its shares. The formula -1 is the number 1."""
SERIES = 1 / np.array([math.factorial(order) for order in range(22)], float)


def find_shares(operators: Operators, numbers: Integers, origins: Integers) -> Records:
    """`origins` is as `Register.plan` fills it, and `numbers` has the dial that each origin became."""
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
def turn_dials(values: Reals, shares: Records, num_dials: int) -> Complexes:
    """The phase of each dial, for each row of the formulas' values."""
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
def add_slopes(slopes: Reals, by_dial: Reals, shares: Records) -> None:
    """Adds to the derivatives by each formula, from those by each dial's angle."""
    for row in range(len(by_dial)):
        for index in range(len(shares)):
            share = shares[index]
            if share.formula >= 0:
                slopes[row, share.formula] += share.factor * by_dial[row, share.dial]
