"""The mean of some runs' values, and its standard error."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.values import Reals
from ketserve_kernels.runs.values import Estimate

RUNS_TO_TRUST = 16
NUMBERS_A_PIECE = 1 << 17
"""Working in pieces keeps a large output's intermediate results small."""


class Moments:
    """Sums of the first four powers of values, about a point near their mean."""

    def __init__(self) -> None:
        self._count = self.largest = 0.0
        self._origin: NDArray[Any]
        self._sums: Reals

    def add(self, values: NDArray[Any], counts: Reals) -> None:
        """Each value along the first axis was found in so many runs."""
        if not self._count:
            self._origin = np.asarray(np.tensordot(counts / counts.sum(), values, 1))
            self._sums = np.zeros((4, self._origin.size, self._origin.itemsize // 8))
        self._count += counts.sum()
        values, origin = values.reshape(len(values), -1), self._origin.ravel()
        for piece in _pieces(len(origin), len(values)):
            self.largest = max(self.largest, np.abs(values[:, piece]).max())
            powers = deviations = np.ascontiguousarray(values[:, piece] - origin[piece]).view(float)
            for order, sums in enumerate(self._sums[:, piece]):
                powers = powers * deviations if order else powers
                sums += (counts @ powers).reshape(sums.shape)

    def estimate(self, reach: Reals, step: Reals, rounding: float, least_size: float) -> Estimate:
        """`reach` is how far apart two runs' values can be, and `step` how far one error may well move a value.

        Rounding is relative to the mean plus `least_size`.
        """
        count, shape = self._count, self._origin.shape
        mean, stderr = self._origin.flatten(), np.empty(self._origin.size)
        reach, step = (np.broadcast_to(one.ravel(), len(mean)) for one in (reach, step))
        for piece in _pieces(len(mean), 1):
            first, second, third, fourth = self._sums[:, piece]
            shift = first / count
            squares = np.maximum(second - first * shift, 0).sum(axis=1)
            fourths = np.maximum(fourth - shift * (4 * third - shift * (6 * second - 3 * first * shift)), 0).sum(axis=1)
            mean[piece] += shift.view(mean.dtype).ravel()
            rounded = count * rounding**2 * (np.abs(mean[piece]) + least_size) ** 2
            # For k equal outliers among equal runs, this is about k.
            differing = squares**2 / (fourths + rounded**2 + np.finfo(float).tiny)
            # The fewer runs differ, the more the error allows for runs that are too rare to have been drawn.
            missed = reach[piece] ** 2 * np.exp(-differing / RUNS_TO_TRUST)
            # Many runs that differ slightly say nothing about a rare one that differs more.
            padded = squares + np.maximum(missed, step[piece] ** 2)
            stderr[piece] = np.sqrt(padded / (count * (count - 1)))
        return Estimate(mean.reshape(shape), stderr.reshape(shape))


def _pieces(size: int, num_rows: int) -> list[slice]:
    step = max(NUMBERS_A_PIECE // num_rows, 1)
    return [slice(start, start + step) for start in range(0, size, step)]
