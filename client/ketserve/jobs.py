"""Reads job requests. Whatever can be known to fail is refused here, so a checked job always lowers."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from ketserve import stored
from ketserve.circuit import Circuit, CircuitBuilder
from ketserve.context import KIND_NAMES, Context, look_up
from ketserve.final_measurements import mark_final
from ketserve.initial_states import copied_qureg, read_initial_state
from ketserve.json_circuit import combined_quregs, read_ops
from ketserve.limits import Limits
from ketserve.lowering import lower
from ketserve.methods import check_shape, choose_shape
from ketserve.operators import Operators, Precision
from ketserve.output_types import Output
from ketserve.outputs import compared_qureg, read_outputs
from ketserve.problems import Budget, Problem, at, check_limit, not_supported, plural, refusing, show
from ketserve.program import Apply, Program
from ketserve.qasm.reader import read_qasm
from ketserve.qsim import read_qsim
from ketserve.schema import DEFAULT_SHOTS, CircuitRequest, JobRequest, OutputRequest
from ketserve.states import CopiedState, InitialState, StateShape
from ketserve.steps import count_actions
from ketserve.unrolling import unroll
from ketserve.validation import JOB, decode_body, validate_json, validate_python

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

    def program(self) -> Program:
        return unroll(self.circuit)

    def operators(self) -> Operators:
        """For a circuit of only gates, channels and final measurements."""
        match self.program().instructions:
            case []:
                return lower(self.circuit._replace(groups=[]))[0]
            case [Apply(operators, left_only=False, when=None)]:
                return operators
        raise ValueError("The circuit is more than a list of operators. Use program().")

    def to_bytes(self) -> bytes:
        return stored.encode_job(vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Opens what `to_bytes` wrote, in this release or an earlier one, without checking it again."""
        return cls(**stored.decode_job(data))


def read_job(body: bytes, limits: Limits, quregs: Mapping[str, StateShape] = {}) -> CheckedJob:
    """Checks a JSON request. Raises `QuregsNeeded` if it names quregs that `quregs` lacks."""
    with refusing():
        return _check(validate_json(decode_body(body, limits, "invalid_json"), JOB), limits, quregs)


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
        return _check(validate_python(request, JOB), limits, quregs)


def _named_quregs(request: JobRequest) -> Iterator[str | None]:
    yield request.get("qureg")
    yield copied_qureg(request.get("initial_state"))
    yield from combined_quregs(request.get("circuit", {}).get("ops", []))
    yield from map(compared_qureg, request.get("outputs", {}).values())


def _check(request: JobRequest, limits: Limits, quregs: Mapping[str, StateShape]) -> CheckedJob:
    quregs, qureg = look_up(_named_quregs(request), quregs, limits), request.get("qureg")
    own_shape = None if qureg is None else quregs[qureg]
    _check_settings(request, own_shape)
    output_requests = request.get("outputs", {} if own_shape else _DEFAULT_OUTPUTS)
    with at("outputs"):
        check_limit(limits, "max_outputs", len(output_requests))
    precision = own_shape.precision if own_shape else request.get("precision", "double")
    context = Context(Budget(limits), precision, quregs, qureg, output_requests.keys())
    with at("circuit"):
        circuit = _read_circuit(request.get("circuit"), context)
        if own_shape:
            _check_on_qureg(circuit, own_shape, "trajectories" in request)
        else:
            circuit = circuit._replace(steps=mark_final(circuit.steps))
        tally = count_actions(circuit.steps)
        # Each record carries its own copy of the final measurements before it.
        context.budget.spend("max_ops", tally.record_ops * len(tally.final_clbits))
    initial_state = None
    if "initial_state" in request:
        initial_state = read_initial_state(request["initial_state"], context.state_qubits(circuit.num_qubits), context)
    outputs = read_outputs(output_requests, circuit, tally, context)
    if own_shape:
        check_shape(own_shape, context, "qureg", f"the qureg is {KIND_NAMES[own_shape.kind]}", "use another qureg")
    method = request.get("method", "auto")
    return CheckedJob(
        circuit,
        own_shape or choose_shape(method, circuit, tally, initial_state, outputs.values(), context),
        None if isinstance(initial_state, CopiedState) and initial_state.qureg == qureg else initial_state,
        outputs,
        recorded=frozenset(tally.records),
        measures=bool(tally.written_clbits),
        qureg=qureg,
        if_version=request.get("if_version"),
        quregs_read=tuple(other for other in quregs if other != qureg),
        seed=request.get("seed"),
        name=request.get("name"),
        timeout_s=request.get("timeout_s"),
    )


def _check_settings(request: JobRequest, own_shape: StateShape | None) -> None:
    if "trajectories" in request and (request["trajectories"] != 1 or not own_shape):
        remedy = "Remove it to get exact values; only a job on a qureg takes it, as 1"
        raise not_supported("averaging over trajectories", remedy, "trajectories")
    if not own_shape:
        if request.get("if_version") is not None:
            raise Problem("only a qureg has a version. Give qureg too, or remove this field.", "if_version")
        return
    for field, value in (("precision", own_shape.precision), ("method", own_shape.kind)):
        if request.get(field, "auto") not in ("auto", value):
            raise Problem(f"the qureg's is {value!r}; received {request.get(field)!r}. Remove this field.", field)


def _read_circuit(request: CircuitRequest | None, context: Context) -> Circuit:
    shape = context.own_shape
    if request is None:
        if not shape:
            raise Problem("this field is required, unless the job is on a qureg.")
        return CircuitBuilder().finish(shape.num_qubits, 0)
    if request.keys() == {"qasm"}:
        with at("qasm"):
            return read_qasm(request["qasm"], context.budget)
    if request.keys() == {"qsim"}:
        with at("qsim"):
            return read_qsim(request["qsim"], context.budget)
    num_qubits = request.get("num_qubits", shape.num_qubits if shape else None)
    if num_qubits is None or request.keys() - {"num_qubits", "num_clbits"} != {"ops"}:
        raise Problem(
            f"give num_qubits and ops, or qasm alone, or qsim alone; received the fields {show(list(request))}."
        )
    return read_ops(request["ops"], num_qubits, request.get("num_clbits"), context)


def _check_on_qureg(circuit: Circuit, shape: StateShape, is_one_trajectory: bool) -> None:
    if circuit.num_qubits > shape.num_qubits:
        finding = f"it has {plural(circuit.num_qubits, 'qubit')}, but the qureg has only {shape.num_qubits}"
        raise Problem(f"{finding}. Use a larger qureg.")
    if circuit.noise_bits is not None and shape.kind == "statevector" and not is_one_trajectory:
        raise Problem(
            "noise would leave the qureg, a state vector, in one random outcome. "
            'Set "trajectories": 1 to accept that, or use a density matrix.'
        )
