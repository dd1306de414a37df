"""Checks a circuit that is given as a list of ops."""

from collections.abc import Sequence
from typing import cast

from ketserve.circuit import Circuit, CircuitBuilder, check_qubit_count
from ketserve.expressions import evaluate_text
from ketserve.op_fields import Use
from ketserve.ops import OPS_BY_NAME, Op, find_op
from ketserve.problems import Budget, Problem, at, check_limit, plural, show
from ketserve.schema import OpRequest
from ketserve.values import bit_mask


def read_ops(requests: list[OpRequest], num_qubits: int, num_clbits: int | None, budget: Budget) -> Circuit:
    with at("num_qubits"):
        check_qubit_count(num_qubits)
    with at("num_clbits"):
        check_limit(budget.limits, "max_clbits", num_clbits or 0)
    with at("ops"):
        budget.spend("max_ops", len(requests))
    reader = _OpReader(num_qubits, num_clbits, budget)
    for index, request in enumerate(requests):
        try:
            reader.read(request)
        except Problem as problem:
            raise problem.under(f"ops[{index}]") from None
    if num_clbits is None:
        num_clbits = max(reader.builder.measured, default=-1) + 1
    return reader.builder.finish(num_qubits, num_clbits)


class _OpReader:
    def __init__(self, num_qubits: int, num_clbits: int | None, budget: Budget) -> None:
        self.builder = CircuitBuilder()
        self._num_qubits = num_qubits
        self._num_clbits = num_clbits
        self._budget = budget
        self._known_values: dict[str, float] = {}

    def read(self, request: OpRequest) -> None:
        op = OPS_BY_NAME.get(request["op"]) or find_op(request["op"])
        if op.required or not op.accepted_fields.issuperset(request):
            _check_field_names(op, request)
        qubits: Sequence[int] = request.get("qubits", ())
        if len(qubits) != op.num_qubits:
            _check_width(op, qubits)
        touched_mask = bit_mask(qubits, self._num_qubits, "qubits")
        params = self._params(op, request.get("params", [])) if op.params or "params" in request else ()
        if not op.unitary:
            if op.name == "measure":
                self._measure(qubits, request.get("clbits", qubits))
            return
        fields, size = None, op.size
        if op.read_fields:
            fields, size, other_qubits, other_mask = op.read_fields(
                Use(request, params, self._num_qubits, self._budget)
            )
            qubits, touched_mask = qubits or other_qubits, touched_mask | other_mask
        if size > 1:
            self._budget.spend("max_ops", size - 1)
        controls = (0, 0)
        if "controls" in request or "control_values" in request:
            controls = self._controls(request, touched_mask)
        inverse = request.get("inverse", False)
        self.builder.add(op.name, qubits, params, touched_mask | controls[0], controls, inverse, fields)

    def _params(self, op: Op, written: list[float | str]) -> list[float]:
        if len(written) != len(op.params):
            wanted = plural(len(op.params), "parameter") + (f" ({', '.join(op.params)})" if op.params else "")
            raise Problem(f"{op.name} takes {wanted}; received {show(written)}.", "params")
        if str not in map(type, written):
            return cast(list[float], written)
        return [self._value(param, index) if isinstance(param, str) else param for index, param in enumerate(written)]

    def _value(self, text: str, index: int) -> float:
        if text not in self._known_values:
            with at(f"params[{index}]"):
                self._known_values[text] = evaluate_text(text, self._budget.limits)
        return self._known_values[text]

    def _controls(self, request: OpRequest, touched_mask: int) -> tuple[int, int]:
        controls = request.get("controls", [])
        mask = bit_mask(controls, self._num_qubits, "controls")
        if shared := mask & touched_mask:
            qubit = shared.bit_length() - 1
            raise Problem(f"qubit {qubit} is a control, but the op also acts on it. Use another qubit.", "controls")
        values = request.get("control_values")
        if values is None:
            return mask, mask
        if len(values) != len(controls):
            wanted = f"{plural(len(controls), 'value')}, one for each control"
            raise Problem(f"expected {wanted}; received {show(values)}.", "control_values")
        return mask, sum(value << control for control, value in zip(controls, values, strict=True))

    def _measure(self, qubits: Sequence[int], clbits: Sequence[int]) -> None:
        if len(clbits) != len(qubits):
            wanted = f"{plural(len(qubits), 'clbit')}, one for each qubit"
            raise Problem(f"expected {wanted}; received {show(clbits)}.", "clbits")
        with at("clbits"):
            check_limit(self._budget.limits, "max_clbits", max(clbits) + 1)
        bit_mask(clbits, max(clbits) + 1 if self._num_clbits is None else self._num_clbits, "clbits", "clbit")
        for qubit, clbit in zip(qubits, clbits, strict=True):
            self.builder.measure(qubit, clbit)


def _check_field_names(op: Op, request: OpRequest) -> None:
    for field in request:
        if field not in op.accepted_fields:
            raise Problem(f"{op.name} does not take this field. Remove it.", field)
    for field in op.required:
        if field not in request:
            raise Problem(f"{op.name} requires this field.", field)


def _check_width(op: Op, qubits: Sequence[int]) -> None:
    if op.num_qubits is None and (qubits or op.name == "barrier"):
        return
    wanted = "1 qubit or more" if op.num_qubits is None else plural(op.num_qubits, "qubit")
    raise Problem(f"{op.name} takes {wanted} in this field; received {show(list(qubits))}.", "qubits")
