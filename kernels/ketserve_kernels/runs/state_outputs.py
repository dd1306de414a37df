"""The outputs that describe a state, and their exact averages over the runs of a circuit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.output_types import (
    Amplitudes,
    Comparison,
    DensityMatrix,
    Expectation,
    MostLikely,
    Output,
    Probabilities,
    Purity,
    TotalProbability,
    Variance,
)
from ketserve.states import StateShape
from ketserve.validation import output_place
from ketserve_kernels.readouts import comparisons
from ketserve_kernels.readouts.chances import largest
from ketserve_kernels.runs.failures import NORM_TOLERANCES, SimulationFailure, too_many_branches
from ketserve_kernels.runs.histories import TotalWeight
from ketserve_kernels.runs.tree import Visit
from ketserve_kernels.runs.values import Likeliest, Value
from ketserve_kernels.system import System

MOST_SUMMED_BITS = 26
"""An output that is not linear in the state is computed from an average that is, of up to 2^26 numbers."""


class Averages:
    def __init__(self, outputs: Mapping[str, Output], quregs: Mapping[str, System]) -> None:
        self._outputs, self._quregs = outputs, quregs
        self._weights: defaultdict[int, TotalWeight] = defaultdict(TotalWeight)
        self._means: dict[tuple[int, str], NDArray[Any]] = {}
        self._shape: StateShape

    def add(self, visit: Visit) -> Iterator[tuple[str, Value]]:
        """Yields the values that this visit settles alone. Such visits come before all others."""
        names = [name for name in visit.record.outputs if name in self._outputs]
        if not names:
            return
        weights = np.bincount(visit.histories.rows, visit.histories.amounts, visit.batch.num_rows)
        self._shape, share = visit.batch.shape, self._weights[visit.position].add(visit.histories)
        with visit.batch.blended(weights / weights.sum()) as system:
            for name in names:
                output = self._outputs[name]
                if visit.has_branched and not system.is_density and _needs_a_vector(output):
                    raise _mixed_state(name)
                if visit.has_all_runs:
                    yield name, self._read(output, system)
                    continue
                part = share * self._linear_part(self._stand_in(name, output), system)
                self._means[visit.position, name] = part + (1 - share) * self._means.get((visit.position, name), 0)

    def values(self) -> Iterator[tuple[str, Value]]:
        for position, name in sorted(self._means):
            yield name, self._from_linear(self._outputs[name], self._means.pop((position, name)))

    def _read(self, output: Output, system: System) -> Value:
        match output:
            case Amplitudes(indices):
                return system.register.amplitudes(indices)
            case MostLikely(k):
                return Likeliest(*system.readout.likeliest(k), system.shape.num_qubits)
            case Purity():
                return system.readout.purity()
            case Comparison("distance" | "max_distance" as kind, qureg):
                return comparisons.distances(system, self._quregs[qureg])[kind == "max_distance"]
        return self._from_linear(output, self._linear_part(output, system))

    def _stand_in(self, name: str, output: Output) -> Output:
        qubits = tuple(range(self._shape.num_qubits))
        stand_in: Output
        match output:
            case MostLikely():
                stand_in, bits = Probabilities(qubits, None), len(qubits)
            case Purity() | Comparison("distance" | "max_distance"):
                stand_in, bits = DensityMatrix(qubits, None), 2 * len(qubits)
            case _:
                return output
        if bits > MOST_SUMMED_BITS:
            raise too_many_branches(f"{output_place(name)}: it needs all the runs at once, and they are too large")
        return stand_in

    def _linear_part(self, output: Output, system: System) -> NDArray[Any]:
        readout = system.readout
        match output:
            case Probabilities(tuple(qubits)):
                return readout.chances(qubits)
            case Probabilities(indices=np.ndarray() as indices):
                return readout.chances_at(indices)
            case DensityMatrix(tuple(qubits)):
                return readout.matrix(qubits)
            case DensityMatrix(indices=np.ndarray() as indices):
                return readout.entries(indices)
            case Expectation((observable,)):
                return np.array(readout.expectation(observable))
            case Variance((observable,)):
                moments = readout.expectation(observable).real, readout.second_moment(observable)
                return np.append(readout.chances(()), moments)
            case TotalProbability():
                return readout.chances(()).reshape(())
            case Comparison("fidelity", qureg):
                return np.array(comparisons.fidelity(system, self._quregs[qureg]))
            case Comparison(_, qureg):
                return np.array(comparisons.inner_product(system, self._quregs[qureg]))
        raise TypeError(f"{output} is not linear in the state")

    def _from_linear(self, output: Output, mean: NDArray[Any]) -> Value:
        match output:
            case Expectation(complex=False):
                return float(mean.real)
            case Variance():
                total, first, second = mean.tolist()
                if abs(total - 1) > NORM_TOLERANCES[self._shape.precision]:
                    return float(second - first * first)
                # Rounding in the norm would otherwise count times the square of the mean.
                return float(max(second / total - (first / total) ** 2, 0.0))
            case MostLikely(k):
                return Likeliest(*largest(mean, k), self._shape.num_qubits)
            case Purity():
                return float(np.vdot(mean, mean).real)
            case Comparison("distance" | "max_distance" as kind, qureg):
                parts = (mean.ravel() - self._quregs[qureg].read(0, mean.size, row_major=True)).view(float)
                return float(np.linalg.norm(parts) if kind == "distance" else np.abs(parts).max())
        value: Value = mean if mean.ndim else mean.item()
        return value


def _needs_a_vector(output: Output) -> bool:
    return isinstance(output, Amplitudes) or (isinstance(output, Comparison) and output.kind != "fidelity")


def _mixed_state(name: str) -> SimulationFailure:
    return SimulationFailure(
        "mixed_state",
        f"{output_place(name)}: this needs one state vector, but the runs of this circuit end in several. "
        "Ask for density_matrix or probabilities, or use a qureg, where a job is one run.",
    )
