"""Checks what a gradient is taken by, and that the circuit lets it be exact."""

from collections import Counter
from collections.abc import Container, Mapping, Sequence

from ketserve import schema
from ketserve.circuit import Circuit
from ketserve.context import FROM_A_COPY, Context, Need
from ketserve.ops import OPS_BY_NAME
from ketserve.problems import Problem, show, suggestion
from ketserve.program import Collapse, Measure, Record, Reset
from ketserve.sizing import MAX_QUBITS
from ketserve.steps import Repeat, Span, Step

_DIFFERENCES = "or take differences of an expectation over a sweep"


def differentiated_names(requests: Mapping[str, schema.OutputRequest], given: Sequence[str]) -> set[str]:
    names: set[str] = set()
    for request in requests.values():
        if request["type"] == "gradient":
            if "wrt" not in request:
                return set(given)
            names.update(request["wrt"])
    return names


def read_wrt(request: schema.GradientRequest, given: tuple[str, ...], known: Container[str]) -> tuple[str, ...]:
    """`known` has the given names too, for looking up. Outputs that take the default share it, however long it is."""
    if "wrt" not in request:
        if not given:
            raise Problem("a gradient needs parameters. Use names in the ops' params, and give them in parameters.")
        return given
    for index, name in enumerate(request["wrt"]):
        if name not in known:
            finding = f"no parameter is named {show(name)}.{suggestion(name, given)}"
            raise Problem(f"{finding} Give it in parameters or in sweep.", f"wrt[{index}]")
    name, count = Counter(request["wrt"]).most_common(1)[0]
    if count > 1:
        raise Problem(f"{show(name)} appears twice. List each parameter once.", "wrt")
    return tuple(request["wrt"])


def check_differentiable(circuit: Circuit, place: str, context: Context) -> None:
    if context.own_qureg is not None:
        raise Problem(f"a gradient runs the circuit backwards, which a job on a qureg cannot. {FROM_A_COPY}.")
    if obstacle := _obstacle_among_ops(circuit) or _obstacle_among_steps(circuit.steps):
        finding = f"an exact gradient needs a unitary circuit, but this one has {obstacle}"
        raise Problem(f"{finding}. Remove that, {_DIFFERENCES}.")
    if circuit.num_qubits >= MAX_QUBITS:
        finding = f"a gradient holds two states, so its limit is {MAX_QUBITS - 1} qubits; received {circuit.num_qubits}"
        raise Problem(f"{finding}. Use fewer qubits, {_DIFFERENCES}.", code="limit_exceeded")
    context.require(Need("statevector", place, "a gradient", "Take differences of an expectation over a sweep"))


def _obstacle_among_ops(circuit: Circuit) -> str | None:
    for group in circuit.groups:
        op = OPS_BY_NAME[group.name]
        if op.is_channel:
            return f"noise ({op.name})"
        if op.is_raw:
            return f"a raw state edit ({op.name})"
    return None


def _obstacle_among_steps(steps: Sequence[Step]) -> str | None:
    for step in steps:
        if step.when:
            return "a condition"
        match step:
            case Repeat():
                if obstacle := _obstacle_among_steps(step.body):
                    return obstacle
            case Span() | Record() | Measure(is_final=True):
                pass
            case Measure():
                return f"a mid-circuit measurement of {show(list(step.qubits))}"
            case Reset():
                return "a reset"
            case Collapse():
                return f"{'a collapse' if step.qubits else 'normalize'} ({step.place})"
            case _:
                return "a raw state edit (set_amplitudes or combine)"
    return None
