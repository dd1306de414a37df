"""Chooses between a state vector and a density matrix. The choice depends on the request alone, never on free memory.

A density matrix takes any amount of noise in one run, but has the square of a vector's size. A vector is run once
for each branch, which is a combination of the outcomes of channels, resets and mid-circuit measurements.
"""

import math
from collections.abc import Collection
from typing import Literal

from ketserve.circuit import Circuit
from ketserve.context import KIND_NAMES, Context
from ketserve.operators import Method
from ketserve.output_types import Output, Purity, Shots
from ketserve.problems import Problem, plural
from ketserve.reweighing import reweighs_runs
from ketserve.sizing import MAX_DENSITY_QUBITS
from ketserve.states import DebugState, InitialState, StateShape
from ketserve.steps import Tally

TINY_DENSITY_QUBITS = 10
SMALL_DENSITY_QUBITS = 13
"""Such a matrix takes 1 GiB in double precision."""
PURITY_BRANCH_BITS = 9
"""So many small vectors fit one batch, beyond which their purity is slow."""
FEW_BRANCH_BITS = 10
MOST_BRANCH_BITS = 20


def choose_shape(
    method: Method | Literal["auto"],
    circuit: Circuit,
    tally: Tally,
    initial_state: InitialState | None,
    outputs: Collection[Output],
    context: Context,
) -> StateShape:
    """The shape of the state of a job that is not on a qureg."""
    averages = _has_exact_outputs(outputs) or (tally.collapses and reweighs_runs(circuit))
    if method != "auto":
        kind, cause, alternative = method, f"method is {method!r}", "change method"
    elif context.needs:
        need = min(context.needs, key=lambda need: need.kind != "density_matrix")
        kind, cause, alternative = need.kind, f"{need.place} needs {KIND_NAMES[need.kind]}", "change that"
    else:
        # These two address the entries of the state, so their meaning must not hang on an estimate of cost.
        is_indexed = isinstance(initial_state, DebugState) or context.furthest_write[0] > 0
        favours_matrix = _favours_matrix_for_average if averages else _favours_matrix_for_shots
        kind = "density_matrix" if not is_indexed and favours_matrix(circuit, tally, outputs) else "statevector"
        cause = alternative = ""
    shape = StateShape(circuit.num_qubits, kind, context.precision)
    check_shape(shape, context, "circuit", cause, alternative)
    if kind == "statevector" and averages:
        _check_branches(circuit)
    return shape


def check_shape(shape: StateShape, context: Context, place: str, cause: str, alternative: str) -> None:
    """Refuses what the state cannot do. `cause` says why it is of its kind, and `alternative` how to change that."""
    for need in context.needs:
        if need.kind != shape.kind:
            finding = f"{need.subject} needs {KIND_NAMES[need.kind]}, but {cause}"
            raise Problem(f"{finding}. {need.remedy}, or {alternative}.", need.place)
    if shape.kind == "density_matrix" and shape.num_qubits > MAX_DENSITY_QUBITS:
        finding = f"{shape.num_qubits} qubits, but the limit for a density matrix is {MAX_DENSITY_QUBITS}, and {cause}"
        raise Problem(f"{finding}. Use fewer qubits, or {alternative}.", place, "limit_exceeded")
    end, write_place = context.furthest_write
    if end > 1 << shape.index_bits:
        state = f"{KIND_NAMES[shape.kind]} of {plural(shape.num_qubits, 'qubit')}"
        finding = f"the values end at index {end - 1:,}, but the last in {state} is {(1 << shape.index_bits) - 1:,}"
        raise Problem(f"{finding}. Lower start, or give fewer values.", write_place)


def _has_exact_outputs(outputs: Collection[Output]) -> bool:
    return not all(isinstance(output, Shots) for output in outputs)


def _favours_matrix_for_shots(circuit: Circuit, tally: Tally, outputs: Collection[Output]) -> bool:
    size, shots = circuit.num_qubits, max((output.shots for output in outputs if isinstance(output, Shots)), default=1)
    # A density matrix branches too, at each mid-circuit measurement, while vectors never outnumber the shots.
    if size > SMALL_DENSITY_QUBITS or size + tally.mid_circuit_qubits > max(SMALL_DENSITY_QUBITS, math.log2(shots)):
        return False
    if size > TINY_DENSITY_QUBITS:
        return (circuit.noise_bits or 0) > size
    return circuit.noise_bits is not None or tally.reset_qubits > size


def _favours_matrix_for_average(circuit: Circuit, tally: Tally, outputs: Collection[Output]) -> bool:
    size, noise_bits = circuit.num_qubits, circuit.noise_bits
    if size > SMALL_DENSITY_QUBITS:
        return size <= MAX_DENSITY_QUBITS and (noise_bits or 0) > FEW_BRANCH_BITS
    if size <= TINY_DENSITY_QUBITS and noise_bits is not None:
        return True
    # A matrix absorbs no measurement that shots have to report.
    branch_bits = (noise_bits or 0) + tally.reset_qubits + tally.mid_circuit_qubits * _has_exact_outputs(outputs)
    return branch_bits > (min(size, PURITY_BRANCH_BITS) if Purity() in outputs else size)


def _check_branches(circuit: Circuit) -> None:
    could_be_matrix = circuit.num_qubits <= MAX_DENSITY_QUBITS
    most_bits = MOST_BRANCH_BITS if could_be_matrix else FEW_BRANCH_BITS
    if circuit.noise_bits is not None and circuit.noise_bits > most_bits:
        finding = (
            f"an exact average on a state vector would need all 2^{circuit.noise_bits:.1f} combinations of the "
            f"channels' outcomes, but the limit for {plural(circuit.num_qubits, 'qubit')} is 2^{most_bits}"
        )
        matrix = "the method 'density_matrix'" + ("" if could_be_matrix else f" on up to {MAX_DENSITY_QUBITS} qubits")
        remedy = f"Ask only for counts or samples, with no collapse after a random step, or use {matrix}"
        raise Problem(f"{finding}. {remedy}.", "outputs", "limit_exceeded")
