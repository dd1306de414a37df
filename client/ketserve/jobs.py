"""Reads job requests. Whatever can be known to fail is refused here, so a checked job always lowers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from ketserve import stored
from ketserve.binding import bind, bind_fixed
from ketserve.circuit import Circuit
from ketserve.circuit_reading import read_circuit
from ketserve.context import FROM_A_COPY, KIND_NAMES, Context, look_up
from ketserve.formula_checks import check_formulas
from ketserve.gradients import differentiated_names
from ketserve.initial_states import copied_qureg, read_initial_state
from ketserve.json_circuit import combined_quregs
from ketserve.limits import Limits
from ketserve.lowering import lower
from ketserve.methods import Choice, Workload, check_shape, choose_method, way_to_vectors
from ketserve.noise_bits import count_noise_bits
from ketserve.operators import Operators, Precision
from ketserve.output_types import Gradient, Output
from ketserve.outputs import check_result_sizes, compared_qureg, read_outputs
from ketserve.parameters import in_given_order, read_points, swept_names
from ketserve.points import Points
from ketserve.problems import Budget, Problem, at, check_limit, plural, refusing, show
from ketserve.program import Apply, Program, Record
from ketserve.readout import read_readout_error
from ketserve.result_sizes import Setting
from ketserve.schema import DEFAULT_SHOTS, JobRequest, OutputRequest
from ketserve.states import CopiedState, InitialState, StateShape
from ketserve.steps import count_actions
from ketserve.unrolling import unroll
from ketserve.validation import JOB, decode_body, validate_json, validate_python
from ketserve.values import Reals

_DEFAULT_LIMITS = Limits()
_DEFAULT_OUTPUTS: dict[str, OutputRequest] = {"counts": {"type": "counts"}}


@dataclass(frozen=True, eq=False)
class CheckedJob:
    circuit: Circuit
    shape: StateShape
    """Its kind is the method chosen. On a qureg, it is the qureg's shape."""
    initial_state: InitialState | None
    """None leaves a qureg's state as it is, and otherwise means that every qubit is 0."""
    outputs: dict[str, Output]
    recorded: frozenset[str]
    """Outputs that are evaluated at each `record` instead of at the end, and so become lists."""
    measures: bool
    qureg: str | None
    if_version: int | None
    quregs_read: tuple[str, ...]
    """Every qureg that the job names, other than its own."""
    seed: int | None
    name: str | None
    timeout_s: float | None
    points: Points
    trajectories: int | None
    """How many runs the outputs other than shots are estimated from. None if they are exact."""
    readout_error: Reals | None
    """For each of the state's qubits, the chances of reading 1 for 0 and 0 for 1. None if all are 0."""
    warnings: tuple[str, ...]
    size_remedy: str = ""
    """How to ask for a smaller state, should this one fit no worker. Only admission needs it, so it is not stored."""
    result_bytes: int = 0
    """An upper estimate, also for admission alone."""

    @property
    def num_qubits(self) -> int:
        return self.shape.num_qubits

    @property
    def precision(self) -> Precision:
        return self.shape.precision

    @property
    def num_clbits(self) -> int:
        return self.circuit.num_clbits

    @property
    def registers(self) -> dict[str, list[int]] | None:
        """The clbits of each classical register of a QASM circuit."""
        return self.circuit.registers

    @property
    def num_states(self) -> int:
        """How many states it holds at once."""
        return 1 + any(isinstance(output, Gradient) for output in self.outputs.values())

    def value_shape(self, name: str) -> tuple[int, ...]:
        """The axes along which an output is evaluated: those of the sweep, and then its records."""
        return (*self.points.shape, self._records[name]) if name in self.recorded else self.points.shape

    @cached_property
    def _records(self) -> Mapping[str, int]:
        return count_actions(self.circuit.steps).records

    def program(self, point: int = 0) -> Program:
        """With the values that the formulas have at this point."""
        if not self.points.forms:
            return unroll(self.circuit)
        return unroll(bind(self.circuit, self.points.formula_values(point, point + 1)[0]))

    def ending(self, program: Program) -> Record:
        """Evaluates the outputs that no `record` names."""
        return Record(tuple(name for name in self.outputs if name not in self.recorded), program.measured)

    def operators(self) -> Operators:
        """For a circuit of only gates, channels and final measurements."""
        match self.program().instructions:
            case []:
                return lower(self.circuit._replace(groups=[]))[0]
            case [Apply(operators, left_only=False, when=None)]:
                return operators
        raise ValueError("The circuit is more than a list of operators. Use program().")

    def to_bytes(self) -> bytes:
        kept = [field.name for field in fields(self) if field.name not in ("size_remedy", "result_bytes")]
        return stored.encode_job({name: getattr(self, name) for name in kept})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Opens what `to_bytes` wrote, in this release or an earlier one, without checking it again."""
        return cls(**stored.decode_job(data))


def read_job(body: bytes, limits: Limits, quregs: Mapping[str, StateShape] = {}) -> CheckedJob:
    """Checks a JSON request. Raises `QuregsNeeded` if it names quregs that `quregs` lacks."""
    with refusing():
        return check_request(validate_json(body, limits, JOB), Budget(limits), quregs)


def read_qasm_job(body: bytes, limits: Limits, *, shots: int | None = None, seed: int | None = None) -> CheckedJob:
    """Checks an OpenQASM file, as a job whose one output is `counts`."""
    with refusing():
        circuit = {"qasm": decode_body(body, limits, "invalid_qasm")}
    counts = {"type": "counts", "shots": DEFAULT_SHOTS if shots is None else shots}
    return check_job({"circuit": circuit, "outputs": {"counts": counts}, "seed": seed}, limits)


def check_job(
    request: Mapping[str, Any], limits: Limits = _DEFAULT_LIMITS, quregs: Mapping[str, StateShape] = {}
) -> CheckedJob:
    """Checks a request that is already parsed. It must hold only what JSON can: lists, say, and not tuples."""
    with refusing():
        return check_request(validate_python(request, JOB), Budget(limits), quregs)


def named_quregs(request: JobRequest) -> Iterator[str | None]:
    yield request.get("qureg")
    yield copied_qureg(request.get("initial_state"))
    yield from combined_quregs(request.get("circuit", {}).get("ops", []))
    yield from map(compared_qureg, request.get("outputs", {}).values())


def check_request(request: JobRequest, budget: Budget, quregs: Mapping[str, StateShape]) -> CheckedJob:
    """Checks a request that fits the schema. Raises a `Problem`."""
    quregs, qureg = look_up(named_quregs(request), quregs, budget.limits), request.get("qureg")
    own_shape = None if qureg is None else quregs[qureg]
    _check_settings(request, own_shape, budget.limits)
    output_requests = request.get("outputs", {} if own_shape else _DEFAULT_OUTPUTS)
    with at("outputs"):
        check_limit(budget.limits, "max_outputs", len(output_requests))
    precision = own_shape.precision if own_shape else request.get("precision", "double")
    context = Context(budget, precision, quregs, qureg, output_requests.keys())

    given = read_points(request, budget)
    parameters = in_given_order(given)
    wrt = differentiated_names(output_requests, parameters)
    read = read_circuit(request, frozenset(wrt.union(swept_names(given))), context)
    circuit, points = bind_fixed(read.circuit, read.table, given, budget)
    if read.runs is not None:
        circuit = circuit._replace(noise_bits=count_noise_bits(circuit, read.runs))

    num_qubits, initial_state, readout_error = context.state_qubits(circuit.num_qubits), None, None
    if "initial_state" in request:
        initial_state = read_initial_state(request["initial_state"], num_qubits, context)
    if "readout_error" in request:
        readout_error = read_readout_error(request["readout_error"], num_qubits)
    outputs = read_outputs(output_requests, circuit, read.tally, parameters, context)
    if own_shape:
        _check_on_qureg(circuit, own_shape, "trajectories" in request, context)
        choice, size_remedy = Choice(own_shape), ""
    else:
        workload = Workload(circuit, read.tally, initial_state, outputs)
        choice = choose_method(request.get("method", "auto"), request.get("trajectories"), workload, context)
        size_remedy = way_to_vectors(workload, context) if choice.shape.kind == "density_matrix" else ""
    setting = Setting(choice.shape, read.tally, points.shape, bool(choice.trajectories), readout_error is not None)
    check_result_sizes(outputs, setting, budget)
    # Last, because it alone takes time for every point.
    check_formulas(points, read.table.varying.members, wrt, budget)
    unused = [name for name in parameters if name not in read.table.names]
    return CheckedJob(
        circuit,
        choice.shape,
        None if isinstance(initial_state, CopiedState) and initial_state.qureg == qureg else initial_state,
        outputs,
        recorded=frozenset(read.tally.records),
        measures=bool(read.tally.written_clbits),
        qureg=qureg,
        if_version=request.get("if_version"),
        quregs_read=tuple(other for other in quregs if other != qureg),
        seed=request.get("seed"),
        name=request.get("name"),
        timeout_s=request.get("timeout_s"),
        points=points,
        trajectories=choice.trajectories,
        readout_error=readout_error,
        warnings=(*_warn_of_unused(unused), *read.warnings, *choice.warnings),
        size_remedy=size_remedy,
        result_bytes=budget.spent_by_job("max_result_bytes"),
    )


def _warn_of_unused(names: list[str]) -> Iterator[str]:
    if names:
        yield f"No op uses {plural(len(names), 'parameter')} that the request gives: {show(names)}."


def _check_settings(request: JobRequest, own_shape: StateShape | None, limits: Limits) -> None:
    trajectories = request.get("trajectories", 1)
    if not own_shape:
        if request.get("if_version") is not None:
            raise Problem("only a qureg has a version. Give qureg too, or remove this field.", "if_version")
        with at("trajectories"):
            check_limit(limits, "max_trajectories", trajectories)
        return
    if "sweep" in request:
        raise Problem(f"a job on a qureg is one run, which cannot have several points. {FROM_A_COPY}.", "sweep")
    if trajectories != 1:
        finding = f"a job on a qureg is one run, so only 1 is allowed; received {show(trajectories)}"
        raise Problem(f"{finding}. {FROM_A_COPY}.", "trajectories")
    for field, value in (("precision", own_shape.precision), ("method", own_shape.kind)):
        if request.get(field, "auto") not in ("auto", value):
            raise Problem(f"the qureg's is {value!r}; received {request.get(field)!r}. Remove this field.", field)


def _check_on_qureg(circuit: Circuit, shape: StateShape, is_one_trajectory: bool, context: Context) -> None:
    if circuit.noise_bits is not None and shape.kind == "statevector" and not is_one_trajectory:
        raise Problem(
            "noise would leave the qureg, a state vector, in one random outcome. "
            'Set "trajectories": 1 to accept that, or use a density matrix.',
            "circuit",
        )
    check_shape(shape, context, "qureg", f"the qureg is {KIND_NAMES[shape.kind]}", "use another qureg")
