"""Chooses a state vector or a density matrix, and exact or estimated outputs, from the request alone.

A density matrix takes any amount of noise in one run, but has the square of a vector's size. A vector is run once
for each branch, which is a combination of the outcomes of channels, resets and mid-circuit measurements. An
estimate runs it only for the branches that its trajectories draw.
"""

import math
from collections.abc import Collection, Mapping
from typing import Literal, NamedTuple

from ketserve.circuit import Circuit
from ketserve.context import KIND_NAMES, Context
from ketserve.operators import Method
from ketserve.output_types import Amplitudes, Comparison, MostLikely, Output, Purity, Shots
from ketserve.problems import Problem, plural
from ketserve.reweighing import reweighs_runs
from ketserve.sizing import MAX_DENSITY_QUBITS
from ketserve.states import DebugState, InitialState, StateShape
from ketserve.steps import Tally
from ketserve.validation import output_place

TINY_DENSITY_QUBITS = 10
SMALL_DENSITY_QUBITS = 13
"""Such a matrix takes 1 GiB in double precision."""
PURITY_BRANCH_BITS = 9
"""So many small vectors fit one batch, beyond which their purity is slow."""
FEW_BRANCH_BITS = 10
MOST_BRANCH_BITS = 20
_SOME_RUNS = "to a number of runs, such as 1000, for an estimate"


class Workload(NamedTuple):
    circuit: Circuit
    tally: Tally
    initial_state: InitialState | None
    outputs: Mapping[str, Output]

    @property
    def reweighs(self) -> bool:
        return bool(self.tally.collapses) and reweighs_runs(self.circuit)

    @property
    def readings(self) -> int:
        return self.tally.reset_qubits + self.tally.mid_circuit_qubits

    @property
    def is_random(self) -> bool:
        return self.circuit.noise_bits is not None or self.readings > 0

    @property
    def averages(self) -> bool:
        return _has_exact_outputs(self.outputs.values()) or self.reweighs


class Choice(NamedTuple):
    shape: StateShape
    trajectories: int | None = None
    """None where the outputs are exact."""
    warnings: tuple[str, ...] = ()


def choose_method(
    method: Method | Literal["auto"], trajectories: int | None, workload: Workload, context: Context
) -> Choice:
    """For a job that is not on a qureg."""
    if trajectories is None:
        return Choice(_exact_shape(method, workload, context))
    if not _has_exact_outputs(workload.outputs.values()):
        reason = "each shot of counts and samples is its own run"
    elif not workload.is_random:
        reason = "the circuit has no noise, reset or mid-circuit measurement, so the results are exact"
    elif method == "density_matrix" or _needs_matrix(context):
        reason = "a density matrix gives exact results"
    elif method == "statevector":
        return _estimate(trajectories, workload, context)
    elif obstacle := _obstacle_to_estimates(workload):
        reason = f"{obstacle[1]} cannot be estimated, so the results are exact"
    elif _matrix_is_cheaper(trajectories, workload, context):
        reason = "exact results cost less on so few qubits"
    elif (workload.circuit.noise_bits or 0) + workload.readings <= min(math.log2(trajectories), FEW_BRANCH_BITS):
        method, reason = "statevector", "exact results cost less with so few branches"
    else:
        return _estimate(trajectories, workload, context)
    return Choice(_exact_shape(method, workload, context), None, (f"trajectories is not used: {reason}.",))


def way_to_vectors(workload: Workload, context: Context) -> str:
    """The remedy for a density matrix that fits no worker. Empty if the job cannot do without one."""
    if _needs_matrix(context):
        return ""
    remedy = 'A state vector is far smaller: set "method": "statevector"'
    if not workload.is_random or not workload.averages:
        return remedy
    remedy += f', and "trajectories" {_SOME_RUNS}'
    obstacle = _obstacle_to_estimates(workload)
    return f"{remedy}, and do without {obstacle[1]}, which cannot be estimated" if obstacle else remedy


def _needs_matrix(context: Context) -> bool:
    return any(need.kind == "density_matrix" for need in context.needs)


def _estimate(trajectories: int, workload: Workload, context: Context) -> Choice:
    if obstacle := _obstacle_to_estimates(workload):
        remedy = "Remove that, or remove trajectories for an exact answer"
        raise Problem(f"{obstacle[1]} cannot be estimated from trajectories. {remedy}.", obstacle[0])
    if trajectories < 2:
        finding = "one random run is no estimate: a standard error takes at least 2"
        raise Problem(f"{finding}. Ask for more, or use a qureg, where a job is one run.", "trajectories")
    shape = StateShape(workload.circuit.num_qubits, "statevector", context.precision)
    check_shape(shape, context, "circuit", "trajectories are state vectors", "remove trajectories")
    return Choice(shape, trajectories)


def _obstacle_to_estimates(workload: Workload) -> tuple[str, str] | None:
    """The place and the name of something that is not an average over runs of equal weight."""
    for name, output in workload.outputs.items():
        if isinstance(output, Comparison) and output.kind != "fidelity":
            return output_place(name), output.kind.removeprefix("max_")
        if noun := {Purity: "purity", MostLikely: "most_likely", Amplitudes: "amplitudes"}.get(type(output)):
            return output_place(name), noun
    return ("circuit", "a collapse or normalize after a random step") if workload.reweighs else None


def _is_indexed(workload: Workload, context: Context) -> bool:
    """These two address the entries of the state, so their meaning must not hang on an estimate of cost."""
    return isinstance(workload.initial_state, DebugState) or context.furthest_write[0] > 0


def _matrix_is_cheaper(trajectories: int, workload: Workload, context: Context) -> bool:
    size = workload.circuit.num_qubits
    if context.needs or _is_indexed(workload, context) or not _matrix_branches_less(size, workload.tally, trajectories):
        return False
    return size <= TINY_DENSITY_QUBITS or 1 << size <= trajectories


def _matrix_branches_less(size: int, tally: Tally, runs: int) -> bool:
    """A density matrix branches too, at each mid-circuit measurement, while vectors never outnumber the runs."""
    return size <= SMALL_DENSITY_QUBITS and size + tally.mid_circuit_qubits <= max(
        SMALL_DENSITY_QUBITS, math.log2(runs)
    )


def _exact_shape(method: Method | Literal["auto"], workload: Workload, context: Context) -> StateShape:
    circuit, tally, outputs = workload.circuit, workload.tally, workload.outputs.values()
    averages = workload.averages
    if method != "auto":
        kind, cause, alternative = method, f"method is {method!r}", "change method"
    elif context.needs:
        need = min(context.needs, key=lambda need: need.kind != "density_matrix")
        kind, cause, alternative = need.kind, f"{need.place} needs {KIND_NAMES[need.kind]}", "change that"
    else:
        favours_matrix = _favours_matrix_for_average if averages else _favours_matrix_for_shots
        is_matrix = not _is_indexed(workload, context) and favours_matrix(circuit, tally, outputs)
        kind, cause, alternative = "density_matrix" if is_matrix else "statevector", "", ""
    shape = StateShape(circuit.num_qubits, kind, context.precision)
    check_shape(shape, context, "circuit", cause, alternative)
    if kind == "statevector" and averages:
        _check_branches(workload)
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
    if not _matrix_branches_less(size, tally, shots):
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


def _check_branches(workload: Workload) -> None:
    circuit = workload.circuit
    could_be_matrix = circuit.num_qubits <= MAX_DENSITY_QUBITS
    most_bits = MOST_BRANCH_BITS if could_be_matrix else FEW_BRANCH_BITS
    if circuit.noise_bits is not None and circuit.noise_bits > most_bits:
        finding = (
            f"an exact average on a state vector would need all 2^{circuit.noise_bits:.1f} combinations of the "
            f"channels' outcomes, but the limit for {plural(circuit.num_qubits, 'qubit')} is 2^{most_bits}"
        )
        matrix = "the method 'density_matrix'" + ("" if could_be_matrix else f" on up to {MAX_DENSITY_QUBITS} qubits")
        remedy = f'Set "trajectories" {_SOME_RUNS}, or use {matrix}'
        if obstacle := _obstacle_to_estimates(workload):
            remedy = f"Use {matrix}, or set trajectories and do without {obstacle[1]}, which cannot be estimated"
        raise Problem(f"{finding}. {remedy}.", "outputs", "limit_exceeded")
