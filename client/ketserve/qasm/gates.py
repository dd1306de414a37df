"""The gates that an OpenQASM program can call."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from ketserve.expressions import Expression
from ketserve.ops import OPS, OPS_BY_NAME, Op
from ketserve.problems import Problem, plural, show


class Gate(NamedTuple):
    """An op of the table, a definition with a body, or, with neither, an opaque gate."""

    name: str
    params: tuple[str, ...]
    num_qubits: int
    op: Op | None = None
    body: "tuple[Call, ...] | None" = None
    # The cost of one call is known from the definition, so that limits apply before anything is expanded.
    size: int = 1
    expansion_steps: int = 0
    depth: int = 0
    length: int = 1
    """How many ops one call adds to the circuit."""
    used_slots: Collection[int] = ()
    """Which of its qubits those act on."""


class Call(NamedTuple):
    gate: Gate
    arguments: list[Expression]
    slots: tuple[int, ...]
    """Which of the enclosing gate's qubits it acts on."""


def _built_in(name: str, op: Op) -> Gate:
    return Gate(name, op.params, op.num_qubits or 0, op, size=op.size, used_slots=range(op.num_qubits or 0))


PRIMITIVES = {"U": _built_in("U", OPS_BY_NAME["u"]), "CX": _built_in("CX", OPS_BY_NAME["cx"])}
QELIB1 = {op.name: _built_in(op.name, op) for op in OPS if op.qelib}
_DELAY = _built_in("delay", OPS_BY_NAME["u0"])


def define(name: str, params: tuple[str, ...], num_qubits: int, body: list[Call]) -> Gate:
    return Gate(
        name,
        params,
        num_qubits,
        body=tuple(body),
        size=sum(call.gate.size for call in body),
        expansion_steps=sum(1 + call.gate.expansion_steps + sum(map(len, call.arguments)) for call in body),
        depth=1 + max((call.gate.depth for call in body), default=0),
        length=sum(call.gate.length for call in body),
        used_slots={call.slots[slot] for call in body for slot in call.gate.used_slots},
    )


def declare_opaque(name: str, params: tuple[str, ...], num_qubits: int) -> Gate:
    # Qiskit exports a delay as an opaque gate. Without noise, waiting changes nothing.
    if (name, len(params), num_qubits) == (_DELAY.name, 1, 1):
        return _DELAY
    return Gate(name, params, num_qubits)


def check_call(gate: Gate, num_params: int, num_qubits: int) -> None:
    if num_params != len(gate.params):
        raise Problem(f"{show(gate.name)} takes {plural(len(gate.params), 'parameter')}; received {num_params}.")
    if num_qubits != gate.num_qubits:
        raise Problem(f"{show(gate.name)} takes {plural(gate.num_qubits, 'qubit')}; received {num_qubits}.")


def rule_name(gate: Gate) -> str:
    """What noise rules call the gate."""
    return gate.name.lower() if gate.op else gate.name


def inner_names(gate: Gate, visited: set[int]) -> Iterator[str]:
    """The names of the calls in a definition, at any depth. Definitions whose ids are in `visited` are skipped."""
    if id(gate) not in visited:
        visited.add(id(gate))
        for call in gate.body or ():
            yield rule_name(call.gate)
            yield from inner_names(call.gate, visited)
