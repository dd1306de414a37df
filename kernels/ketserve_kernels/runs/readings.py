"""Reads the outputs that describe a state: from one system, or from each of its rows."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Observable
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
from ketserve_kernels.backend import MOST_SUMS, PIECE
from ketserve_kernels.readouts import comparisons
from ketserve_kernels.readouts.chances import largest
from ketserve_kernels.register_pairs import Terms, fill_rows
from ketserve_kernels.runs.failures import NORM_TOLERANCES
from ketserve_kernels.runs.values import Likeliest, Stack, Value
from ketserve_kernels.system import System


class Reader:
    def __init__(self, quregs: Mapping[str, System]) -> None:
        self._quregs = quregs

    def read(self, output: Output, system: System) -> Value:
        match output:
            case Amplitudes(indices):
                return system.register.amplitudes(indices)
            case MostLikely(k):
                return Likeliest(*system.readout.likeliest(k), system.shape.num_qubits)
            case Purity():
                return system.readout.purity()
            case Comparison("distance" | "max_distance" as kind, qureg):
                return comparisons.distances(system, self._quregs[qureg])[kind == "max_distance"]
        return self.from_linear(output, self.linear_part(output, system), system.shape)

    def read_rows(self, output: Output, system: System, num_rows: int) -> Stack | list[Value]:
        if pieces := list(_read_together(output, system, num_rows)):
            return Stack(pieces[0] if len(pieces) == 1 else np.concatenate(pieces))
        return [self.read(output, row) for row in _each_row(system, num_rows)]

    def linear_parts(self, output: Output, system: System, num_rows: int) -> Iterator[NDArray[Any]]:
        """Those of all the rows in turn, a few at a time along a first axis."""
        together = _read_together(output, system, num_rows)
        if (first := next(together, None)) is None:
            yield from (self.linear_part(output, row)[np.newaxis] for row in _each_row(system, num_rows))
        else:
            yield first
            yield from together

    def linear_part(self, output: Output, system: System) -> NDArray[Any]:
        """Numbers that are linear in the density matrix, and from which the output follows."""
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
            case Expectation(observables):
                return _as_asked(output, readout.expectations(observables))[0, ...]
            case Variance(observables):
                total, firsts = readout.chances(()).item(), readout.expectations(observables)[0].real
                # Squaring about the mean keeps its rounding out of the variance.
                means = firsts / total if total else 0 * firsts
                spreads = [readout.second_moment(_less(*pair)) for pair in zip(observables, means, strict=True)]
                return np.array([np.full_like(firsts, total), firsts, spreads + means * firsts])
            case TotalProbability():
                return readout.chances(()).reshape(())
            case Comparison("fidelity", qureg):
                return np.array(comparisons.fidelity(system, self._quregs[qureg]))
            case Comparison(_, qureg):
                return np.array(comparisons.inner_product(system, self._quregs[qureg]))
        raise TypeError(f"{output} is not linear in the state")

    def from_linear(self, output: Output, mean: NDArray[Any], shape: StateShape) -> Value:
        match output:
            case Variance(is_list=is_list):
                variances = variances_from(mean, shape)
                return variances if is_list else variances.item()
            case MostLikely(k):
                return Likeliest(*largest(mean, k), shape.num_qubits)
            case Purity():
                return float(np.vdot(mean, mean).real)
            case Comparison("distance" | "max_distance" as kind, qureg):
                parts = (mean.ravel() - self._quregs[qureg].read(0, mean.size, row_major=True)).view(float)
                return float(np.linalg.norm(parts) if kind == "distance" else np.abs(parts).max())
        value: Value = mean if mean.ndim else mean.item()
        return value


def variances_from(moments: NDArray[Any], shape: StateShape) -> NDArray[Any]:
    totals, firsts, seconds = moments
    if abs(totals[0] - 1) > NORM_TOLERANCES[shape.precision]:
        return np.asarray(seconds - firsts * firsts)
    # Rounding in the norm would otherwise count times the square of the mean.
    return np.asarray(np.maximum(seconds / totals - (firsts / totals) ** 2, 0.0))


def _less(observable: Observable, constant: float) -> Observable:
    x_masks, z_masks, coefficients, diagonals = observable
    return Observable(np.append(x_masks, 0), np.append(z_masks, 0), np.append(coefficients, -constant), diagonals)


def _as_asked(output: Expectation, by_row: NDArray[Any]) -> NDArray[Any]:
    values = by_row if output.complex else by_row.real
    return values if output.is_list else values[:, 0]


def _read_together(output: Output, system: System, num_rows: int) -> Iterator[NDArray[Any]]:
    """Yields nothing for an output that is read from one row at a time."""
    shape, readout, row_qubits = system.shape, system.readout, system.row_qubits

    def pieces(row_size: int) -> list[range]:
        step = max(PIECE // max(row_size, 1), 1)
        return [range(start, min(start + step, num_rows)) for start in range(0, num_rows, step)]

    match output if row_qubits else None:
        case Probabilities(tuple(qubits)):
            yield system.chances_by_row(qubits)[:num_rows]
        case TotalProbability():
            yield system.chances_by_row(())[:num_rows, 0]
        case Expectation(observables) as expectation:
            for rows in pieces(max(len(observables), MOST_SUMS)):
                yield _as_asked(expectation, readout.expectations(observables, row_qubits, rows))
        case Amplitudes(None):
            yield system.register.amplitudes(range(num_rows << shape.index_bits)).reshape(num_rows, -1)
        case Amplitudes(np.ndarray() as indices) | Probabilities(indices=np.ndarray() as indices) if (
            not system.is_density
        ):
            for rows in pieces(len(indices)):
                wanted = np.array(rows)[:, None] << shape.index_bits | indices
                found = system.register.amplitudes(wanted.ravel()).reshape(wanted.shape)
                yield (
                    found
                    if isinstance(output, Amplitudes)
                    else found.real.astype(float) ** 2 + found.imag.astype(float) ** 2
                )


def _each_row(system: System, num_rows: int) -> Iterator[System]:
    if not system.row_bits:
        yield system
        return
    width = system.shape.index_bits
    with System(system.backend, system.shape, system.stop) as alone:
        for row in range(num_rows):
            fill_rows(alone.register, system.register, width, Terms.one_each(np.array([row << width])))
            yield alone
