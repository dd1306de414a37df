"""Checks a circuit that is given as a list of ops."""

from collections.abc import Iterator, Sequence
from typing import cast

from ketserve.actions import ActionReader, Site
from ketserve.circuit import Circuit, CircuitBuilder, Clbits
from ketserve.conditions import Equals, read_formula
from ketserve.context import Context, Need
from ketserve.expressions import evaluate_text
from ketserve.op_fields import Use
from ketserve.ops import OPS_BY_NAME, Op, find_op
from ketserve.problems import Problem, at, check_limit, plural, show
from ketserve.program import Condition, Record
from ketserve.schema import ConditionRequest, OpRequest
from ketserve.sizing import MAX_DENSITY_QUBITS, check_qubit_count
from ketserve.values import bit_mask, control_bits


def read_ops(requests: list[OpRequest], num_qubits: int, num_clbits: int | None, context: Context) -> Circuit:
    with at("num_qubits"):
        check_qubit_count(num_qubits)
    with at("num_clbits"):
        clbits = Clbits(num_clbits, context.budget.limits)
    reader = _OpReader(num_qubits, clbits, context)
    reader.read_all(requests)
    return reader.builder.finish(num_qubits, clbits.count)


def combined_quregs(requests: list[OpRequest]) -> Iterator[str]:
    for request in [request for request in requests if "terms" in request or "ops" in request]:
        yield from (term["qureg"] for term in request.get("terms", ()))
        yield from combined_quregs(request.get("ops", []))


class _OpReader:
    def __init__(self, num_qubits: int, clbits: Clbits, context: Context) -> None:
        self.builder = CircuitBuilder()
        self._num_qubits = num_qubits
        self._clbits = clbits
        self._context = context
        self._budget = context.budget
        self._known_values: dict[str, float] = {}
        self._known_conditions: dict[str | tuple[int, ...], Condition] = {}
        self._block_place = "circuit"
        self._block_times = 1
        self._block_conditions: tuple[Condition | None, ...] = ()

    def read_all(self, requests: list[OpRequest]) -> None:
        with at("ops"):
            self._spend_ops(len(requests))
        for index, request in enumerate(requests):
            try:
                self._read(request, index)
            except Problem as problem:
                raise problem.under(f"ops[{index}]") from None

    def _spend_ops(self, count: int) -> None:
        # A loop of no turns is still lowered.
        self._budget.spend("max_ops", count * (self._block_times or 1))

    def _read(self, request: OpRequest, index: int) -> None:
        op = OPS_BY_NAME.get(request["op"]) or find_op(request["op"])
        is_plain = op.plain_fields.issuperset(request)
        if not is_plain:
            _check_field_names(op, request)
        qubits: Sequence[int] = request.get("qubits", ())
        if len(qubits) != op.num_qubits:
            _check_width(op, qubits)
        touched_mask = bit_mask(qubits, self._num_qubits, "qubits")
        params = self._params(op, request.get("params", [])) if op.params or "params" in request else ()
        if is_plain and self.builder.when is None:
            self.builder.add(op.name, qubits, params, touched_mask)
            return
        when = self._condition(request["when"]) if "when" in request else None
        if op.read_action:
            self._action(op.read_action, request, when, index)
        elif op.name == "repeat":
            self._repeat(request, when, index)
        elif op.name != "barrier":
            self.builder.set_condition(when)
            self._operator(op, request, qubits, params, touched_mask, index)

    def _operator(
        self, op: Op, request: OpRequest, qubits: Sequence[int], params: Sequence[float], touched_mask: int, index: int
    ) -> None:
        fields, size = None, op.size
        if op.read_fields:
            use = Use(request, params, self._num_qubits, self._context)
            fields, size, other_qubits, other_mask, noise_bits = op.read_fields(use)
            qubits, touched_mask = qubits or other_qubits, touched_mask | other_mask
            if noise_bits is not None and self._block_times:
                self.builder.add_noise(noise_bits * self._block_times)
        if size > 1:
            self._spend_ops(size - 1)
        controls = (0, 0)
        if "controls" in request or "control_values" in request:
            listed = request.get("controls", [])
            controls = control_bits(listed, request.get("control_values"), touched_mask, self._num_qubits)
        touched_mask, side = touched_mask | controls[0], request.get("side", "both")
        if side == "both" and op.name != "superoperator":
            self.builder.add(op.name, qubits, params, touched_mask, controls, request.get("inverse", False), fields)
            return
        # These act on the bits of a density matrix's flat index. A state with more qubits is refused later.
        shift = min(self._context.state_qubits(self._num_qubits), MAX_DENSITY_QUBITS)
        column_bits = [qubit + shift for qubit in qubits]
        if side == "both":
            self._context.require(Need("density_matrix", self._place(index), op.name, "Use matrix or kraus"))
            qubits = [*qubits, *column_bits]
        else:
            self._context.require(Need("density_matrix", f"{self._place(index)}.side", repr(side), "Remove side"))
            if side == "right":
                qubits, controls = column_bits, (controls[0] << shift, controls[1] << shift)
        self.builder.end_span()
        self.builder.add(op.name, qubits, params, touched_mask, controls, False, fields)
        self.builder.end_span(left_only=True)

    def _place(self, index: int) -> str:
        return f"{self._block_place}.ops[{index}]"

    def _action(self, read: ActionReader, request: OpRequest, when: Condition | None, index: int) -> None:
        state_qubits = self._context.state_qubits(self._num_qubits)
        action = read(Site(request, when, self._place(index), state_qubits, self._clbits, self._context))
        if isinstance(action, Record) and (when or any(self._block_conditions)) and self._context.own_qureg is None:
            raise Problem(
                "a record under a condition would see only some of the runs. "
                "Remove the condition, or use a qureg, where a job is one run."
            )
        self.builder.add_action(action)

    def _repeat(self, request: OpRequest, when: Condition | None, index: int) -> None:
        check_limit(self._budget.limits, "max_nesting", len(self._block_conditions) + 1)
        outer = self._block_place, self._block_times, self._block_conditions
        with at("count"):
            check_limit(self._budget.limits, "max_ops", request["count"] * (self._block_times or 1))
        self._block_place = self._place(index)
        self._block_times *= request["count"]
        self._block_conditions += (when,)
        with self.builder.repeating(request["count"], when):
            self.read_all(request["ops"])
        self._block_place, self._block_times, self._block_conditions = outer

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

    def _condition(self, request: ConditionRequest) -> Condition:
        if request.keys() not in ({"clbits", "equals"}, {"expr"}):
            wanted = "either clbits and equals, or expr alone"
            raise Problem(f"give {wanted}; received the fields {show(list(request))}.", "when")
        key = request["expr"] if "expr" in request else (request["equals"], *request["clbits"])
        if key not in self._known_conditions:
            with at("when"):
                self._known_conditions[key] = self._new_condition(request)
        return self._known_conditions[key]

    def _new_condition(self, request: ConditionRequest) -> Condition:
        if "expr" in request:
            with at("expr"):
                formula = read_formula(request["expr"], self._budget.limits)
            self._clbits.use(formula.clbits, "expr")
            return formula
        clbits, value = request["clbits"], request["equals"]
        self._clbits.use(clbits, "clbits")
        if value.bit_length() > len(clbits):
            finding = f"{show(value)} needs {plural(value.bit_length(), 'bit')}, so it never equals {show(clbits)}"
            raise Problem(f"{finding}. List more clbits, least significant first.", "equals")
        return Equals(tuple(clbits), value)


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
