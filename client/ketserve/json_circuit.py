"""Checks a circuit that is given as a list of ops."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, cast

from ketserve.actions import ActionReader, Site
from ketserve.circuit import Circuit, CircuitBuilder, Clbits
from ketserve.conditions import Equals, read_formula
from ketserve.context import Context, Need
from ketserve.formula_table import FormulaTable, Params
from ketserve.noise_rules import Match, NoiseRules, add_channels, add_noisy_action, controlled_name
from ketserve.op_fields import Use
from ketserve.op_requests import check_field_names, check_param_count, check_width
from ketserve.ops import OPS_BY_NAME, Op, find_op
from ketserve.problems import Problem, at, check_limit, plural, show
from ketserve.program import Condition, Record
from ketserve.schema import ConditionRequest, OpRequest
from ketserve.sizing import MAX_DENSITY_QUBITS, check_qubit_count
from ketserve.values import bit_mask, control_bits

OPERATORS_FOR_A_FORMULA = 8
"""What a gate may become, for each of its usual operators, when it is planned once for every value of a formula."""


def read_ops(
    requests: list[OpRequest],
    num_qubits: int,
    num_clbits: int | None,
    table: FormulaTable,
    rules: NoiseRules | None,
    context: Context,
) -> Circuit:
    with at("num_qubits"):
        check_qubit_count(num_qubits)
    with at("num_clbits"):
        clbits = Clbits(num_clbits, context.budget.limits)
    reader = _OpReader(num_qubits, clbits, table, rules, context)
    reader.read_all(requests)
    with at("ops"):
        # These exist only while the job runs, so the other jobs of a batch do not pay for them.
        check_limit(context.budget.limits, "max_ops", context.budget.spent_by_job("max_ops") + reader.planned_ops)
    return reader.builder.finish(num_qubits, clbits.count)


def combined_quregs(requests: list[OpRequest]) -> Iterator[str]:
    for request in [request for request in requests if "terms" in request or "ops" in request]:
        yield from (term["qureg"] for term in request.get("terms", ()))
        yield from combined_quregs(request.get("ops", []))


class _OpReader:
    def __init__(
        self, num_qubits: int, clbits: Clbits, table: FormulaTable, rules: NoiseRules | None, context: Context
    ) -> None:
        self.builder = CircuitBuilder()
        self.planned_ops = 0
        """What formulas add to the count of ops."""
        self._table = table
        self._rules = rules
        self._num_qubits = num_qubits
        self._clbits = clbits
        self._context = context
        self._budget = context.budget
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
            check_field_names(op, request)
        qubits: Sequence[int] = request.get("qubits", ())
        if len(qubits) != op.num_qubits:
            check_width(op, qubits)
        touched_mask = bit_mask(qubits, self._num_qubits, "qubits")
        params: Sequence[float] = ()
        named = None
        if op.params or "params" in request:
            written = request.get("params", [])
            if len(written) != len(op.params):
                check_param_count(op, written)
            if str in map(type, written):
                read = self._table.read(written, self._block_place, index)
                params, named = read.values, read if read.formulas else None
            else:
                params = cast("list[float]", written)
        if is_plain and self.builder.when is None and not named and not self._rules:
            self.builder.add(op.name, qubits, params, touched_mask)
            return
        when = self._condition(request["when"]) if "when" in request else None
        if op.read_action:
            self._action(op.name, op.read_action, request, when, index)
        elif op.name == "repeat":
            self._repeat(request, when, index)
        elif op.name != "barrier":
            self.builder.set_condition(when)
            self._operator(op, request, qubits, params, named, touched_mask, index)
        elif match := self._match(op.name, qubits or range(self._num_qubits)):
            self.builder.set_condition(when)
            add_channels(match.before + match.after, self.builder)

    def _match(self, name: str, qubits: Sequence[int]) -> Match | None:
        return self._rules.match((name,), qubits, self._block_times or 1) if self._rules else None

    def _operator(
        self,
        op: Op,
        request: OpRequest,
        qubits: Sequence[int],
        params: Sequence[float],
        named: Params | None,
        touched_mask: int,
        index: int,
    ) -> None:
        fields, size = None, op.size
        if op.read_fields:
            use = Use(request, params, self._num_qubits, self._context)
            fields, size, other_qubits, other_mask, param_range = op.read_fields(use)
            qubits, touched_mask = qubits or other_qubits, touched_mask | other_mask
            if named and param_range:
                self._table.restrict(named, param_range, self._place(index))
        if size > 1:
            self._spend_ops(size - 1)
        if named and named.varies and not op.is_channel:
            self.planned_ops += (OPERATORS_FOR_A_FORMULA - 1) * size * (self._block_times or 1)
        controls = (0, 0)
        if "controls" in request or "control_values" in request:
            listed = request.get("controls", [])
            controls = control_bits(listed, request.get("control_values"), touched_mask, self._num_qubits)
        match = None
        if self._rules:
            listed = request.get("controls", [])
            targets = qubits or [qubit for qubit in range(self._num_qubits) if touched_mask >> qubit & 1]
            if match := self._match(controlled_name(op.name, len(listed)), [*listed, *targets]):
                add_channels(match.before, self.builder)
        touched_mask, side = touched_mask | controls[0], request.get("side", "both")
        if side == "both" and op.name != "superoperator":
            inverse = request.get("inverse", False)
            self.builder.add(op.name, qubits, params, touched_mask, controls, inverse, fields, named)
        else:
            self._one_sided(op, side, qubits, touched_mask, controls, fields, index)
        if match:
            add_channels(match.after, self.builder)

    def _one_sided(
        self,
        op: Op,
        side: str,
        qubits: Sequence[int],
        touched_mask: int,
        controls: tuple[int, int],
        fields: Mapping[str, Sequence[Any]] | None,
        index: int,
    ) -> None:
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
        self.builder.add(op.name, qubits, (), touched_mask, controls, False, fields)
        self.builder.end_span(left_only=True)

    def _place(self, index: int) -> str:
        return f"{self._block_place}.ops[{index}]"

    def _action(self, name: str, read: ActionReader, request: OpRequest, when: Condition | None, index: int) -> None:
        state_qubits = self._context.state_qubits(self._num_qubits)
        action = read(Site(request, when, self._place(index), state_qubits, self._clbits, self._context))
        if isinstance(action, Record) and (when or any(self._block_conditions)) and self._context.own_qureg is None:
            raise Problem(
                "a record under a condition would see only some of the runs. "
                "Remove the condition, or use a qureg, where a job is one run."
            )
        add_noisy_action(action, self._match(name, request.get("qubits", ())), self.builder)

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
