"""Estimates outputs, with their standard errors, from a sample of the runs of a circuit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

import numpy as np

from ketserve.operators import Observable, Precision
from ketserve.output_types import DensityMatrix, Expectation, Output, Probabilities, TotalProbability, Variance
from ketserve.states import StateShape
from ketserve.values import Reals
from ketserve_kernels.runs.moments import Moments
from ketserve_kernels.runs.readings import Reader, variances_from
from ketserve_kernels.runs.tree import Visit
from ketserve_kernels.runs.values import Estimate

ROUNDING: dict[Precision, float] = {"single": 1e-5, "double": 1e-12}
"""Runs whose values agree to this do not differ."""


class Estimates:
    """Each output must reach a record in every run."""

    def __init__(self, outputs: Mapping[str, Output], reader: Reader, shape: StateShape) -> None:
        self._outputs, self._reader, self._shape = outputs, reader, shape
        self._moments: defaultdict[tuple[int, str], Moments] = defaultdict(Moments)
        self._units = {name: _unit(output) for name, output in outputs.items()}
        self._kept: defaultdict[tuple[int, str], list[tuple[Reals, Reals]]] = defaultdict(list)
        """A variance's error is about the final mean, so its rows wait for that."""

    def add(self, visit: Visit) -> None:
        num_rows = visit.batch.num_rows
        counts = np.bincount(visit.histories.rows, visit.histories.amounts, num_rows).astype(float)
        for name in filter(self._outputs.__contains__, visit.record.outputs):
            output, key, start = self._outputs[name], (visit.position, name), 0
            pieces = self._reader.linear_parts(output, visit.batch.settled(), num_rows)
            if isinstance(output, Variance):
                self._kept[key].append((np.concatenate([*pieces]), counts))
                continue
            for values in pieces:
                own_counts, start = counts[start : start + len(values)], start + len(values)
                if own_counts.any():
                    self._moments[key].add(values / self._units[name], own_counts)

    def values(self) -> Iterator[tuple[str, Estimate]]:
        rounding = ROUNDING[self._shape.precision]
        for key in sorted([*self._moments, *self._kept]):
            output = self._outputs[name := key[1]]
            if isinstance(output, Variance):
                yield name, self._variance(output, *map(np.concatenate, zip(*self._kept.pop(key), strict=True)))
                continue
            unit, reach, moments = self._units[name], _reach(output), self._moments.pop(key)
            if isinstance(output, Probabilities | DensityMatrix) and output.indices is None:
                reach = np.array(moments.largest)  # With many outcomes, 1 would dwarf them all.
            step = _step(output) if isinstance(output, Expectation) else np.minimum(reach, moments.largest)
            # A small expectation is a difference of large sums, and a small probability is not.
            least_size = 1 if isinstance(output, Expectation) else rounding
            mean, stderr = moments.estimate(reach / unit, step / unit, rounding, least_size)
            yield name, Estimate(mean * unit, stderr * unit)

    def _variance(self, output: Variance, moments: Reals, counts: Reals) -> Estimate:
        """The error is that of the mean of each run's squared distance from the mean."""
        mean, spread, unit = np.tensordot(counts / counts.sum(), moments, 1), Moments(), _unit(output) ** 2
        totals, firsts, seconds = moments.swapaxes(0, 1)
        spread.add((seconds - mean[1] * (2 * firsts - mean[1] * totals)) / unit, counts)
        reach, step = _reach(output) ** 2 / unit, _step(output) ** 2 / unit
        stderr = unit * spread.estimate(reach, step, ROUNDING[self._shape.precision], 1).stderr
        # The square of an estimated mean is too large by that mean's own variance.
        bias = counts @ (firsts - mean[1]) ** 2 / (counts.sum() * (counts.sum() - 1))
        value = variances_from(mean, self._shape) + bias
        return Estimate(value if output.is_list else value[0, ...], stderr.reshape(-1 if output.is_list else ()))


def _reach(output: Output) -> Reals:
    if isinstance(output, Expectation | Variance):
        return np.array([_spans(one).sum() for one in output.observables]).reshape(-1 if output.is_list else ())
    return np.array(0.0 if isinstance(output, TotalProbability) else 1.0)


def _unit(output: Output) -> Reals:
    """Keeps fourth powers in range."""
    reach = _reach(output)
    return np.where(reach, reach, 1.0)


def _step(output: Expectation | Variance) -> Reals:
    return np.array([_spans(one).max(initial=0) for one in output.observables]).reshape(-1 if output.is_list else ())


def _spans(observable: Observable) -> Reals:
    """How far apart the values of each term can be."""
    strings = np.abs(observable.coefficients[observable.x_masks | observable.z_masks != 0])
    return np.append(
        2 * strings, [np.hypot(np.ptp(table.real), np.ptp(table.imag)) for _, table in observable.diagonals]
    )
