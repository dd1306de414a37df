"""Exact averages of outputs over the runs of a circuit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.output_types import (
    Amplitudes,
    Comparison,
    DensityMatrix,
    MostLikely,
    Output,
    Probabilities,
    Purity,
)
from ketserve.states import StateShape
from ketserve.validation import output_place
from ketserve_kernels.runs.failures import SimulationFailure, too_many_branches
from ketserve_kernels.runs.histories import TotalWeight
from ketserve_kernels.runs.readings import Reader
from ketserve_kernels.runs.tree import Visit
from ketserve_kernels.runs.values import Value

MOST_SUMMED_BITS = 26
"""An output that is not linear in the state is computed from an average that is, of up to 2^26 numbers."""


class Averages:
    def __init__(self, outputs: Mapping[str, Output], reader: Reader, shape: StateShape) -> None:
        self._outputs, self._reader, self._shape = outputs, reader, shape
        self._weights: defaultdict[int, TotalWeight] = defaultdict(TotalWeight)
        self._means: dict[tuple[int, str], NDArray[Any]] = {}

    def add(self, visit: Visit) -> Iterator[tuple[str, Value]]:
        """Yields the values that this visit settles alone. Such visits come before all others."""
        names = [name for name in visit.record.outputs if name in self._outputs]
        if not names:
            return
        weights = np.bincount(visit.histories.rows, visit.histories.amounts, visit.batch.num_rows)
        share = self._weights[visit.position].add(visit.histories)
        with visit.batch.blended(weights / weights.sum()) as system:
            for name in names:
                output = self._outputs[name]
                if visit.has_branched and not system.is_density and _needs_a_vector(output):
                    raise _mixed_state(name)
                if visit.has_all_runs:
                    yield name, self._reader.read(output, system)
                    continue
                part = share * self._reader.linear_part(self._stand_in(name, output), system)
                self._means[visit.position, name] = part + (1 - share) * self._means.get((visit.position, name), 0)

    def values(self) -> Iterator[tuple[str, Value]]:
        for position, name in sorted(self._means):
            yield name, self._reader.from_linear(self._outputs[name], self._means.pop((position, name)), self._shape)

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


def _needs_a_vector(output: Output) -> bool:
    return isinstance(output, Amplitudes) or (isinstance(output, Comparison) and output.kind != "fidelity")


def _mixed_state(name: str) -> SimulationFailure:
    return SimulationFailure(
        "mixed_state",
        f"{output_place(name)}: this needs one state vector, but the runs of this circuit end in several. "
        "Ask for density_matrix or probabilities, or use a qureg, where a job is one run.",
    )
