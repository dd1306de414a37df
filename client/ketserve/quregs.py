"""Reads requests to create a qureg."""

from collections.abc import Mapping
from typing import NamedTuple

from ketserve.context import Context, look_up
from ketserve.initial_states import copied_qureg, read_initial_state
from ketserve.limits import Limits
from ketserve.methods import check_shape
from ketserve.problems import Budget, Problem, at, refusing
from ketserve.sizing import check_qubit_count
from ketserve.states import InitialState, StateShape
from ketserve.validation import QUREG, validate_json


class CheckedQureg(NamedTuple):
    shape: StateShape
    initial_state: InitialState
    ttl_s: float | None
    near: str | None


def read_qureg_request(body: bytes, limits: Limits, quregs: Mapping[str, StateShape] = {}) -> CheckedQureg:
    """Raises `QuregsNeeded` if the request names quregs that `quregs` lacks."""
    with refusing():
        request = validate_json(body, limits, QUREG)
        state_request = request.get("initial_state")
        source_id, near = copied_qureg(state_request), request.get("near")
        quregs = look_up((source_id, near), quregs, limits)
        if source_id is None and "num_qubits" not in request:
            raise Problem("this field is required, unless the initial state is a copy of a qureg.", "num_qubits")
        defaults = StateShape(0, "statevector", "double") if source_id is None else quregs[source_id]
        shape = StateShape(
            request.get("num_qubits", defaults.num_qubits),
            request.get("kind", defaults.kind),
            request.get("precision", defaults.precision),
        )
        with at("num_qubits"):
            check_qubit_count(shape.num_qubits)
        context = Context(Budget(limits), shape.precision, quregs)
        initial_state = read_initial_state(state_request or {"type": "zero"}, shape.num_qubits, context)
        check_shape(shape, context, "num_qubits", f"kind is {shape.kind!r}", "change kind")
        return CheckedQureg(shape, initial_state, request.get("ttl_s"), near)
