"""Checks noise rules, and adds their channels around the ops that a reader finds."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.channels import MAX_KRAUS_QUBITS
from ketserve.circuit import CircuitBuilder
from ketserve.context import Context
from ketserve.formula_table import FormulaTable, Params
from ketserve.op_fields import Use
from ketserve.op_requests import check_field_names, check_param_count
from ketserve.ops import OPS, OPS_BY_NAME, Op
from ketserve.problems import Problem, at, plural, show, suggestion
from ketserve.program import Measure
from ketserve.schema import NoiseRuleRequest, OpRequest
from ketserve.sizing import MAX_QUBITS
from ketserve.steps import Action
from ketserve.values import Integers, bit_mask, mask_of

_CHANNELS = [op.name for op in OPS if op.is_channel]
_WITH_ONE_MORE_CONTROL = {name: f"c{name}" for name in OPS_BY_NAME if f"c{name}" in OPS_BY_NAME} | {
    "ccx": "c3x",
    "c3x": "c4x",
    "csx": "ccsx",
    "ccsx": "c3sqrtx",
}
_ON_EACH_QUBIT = ("measure", "reset", "barrier")
"""Listing several qubits in one of these is only short for writing it several times."""


def controlled_name(name: str, num_controls: int) -> str:
    """The op's name with so many further controls, if the table has one for that. Otherwise its own."""
    controlled = name
    for _ in range(num_controls):
        controlled = _WITH_ONE_MORE_CONTROL.get(controlled, "")
    return controlled if controlled in OPS_BY_NAME else name


@dataclass(eq=False)
class _Rule:
    place: str
    is_before: bool
    names: list[str]
    qubits: tuple[int, ...] | None
    op: Op
    params: Params
    fields: dict[str, list[object]]
    width: int | None
    """That of a `kraus` channel. The others fit any op."""
    is_joint: bool
    table_entries: int
    positions: list[int] = field(default_factory=list)
    """Of the channels that it has added."""


class _Candidates:
    """The rules that name one op, in order. Their qubits are arrays, since a device's model has thousands of rules."""

    def __init__(self, rules: list[_Rule]) -> None:
        self.rules = rules
        self._numbers: dict[tuple[int, ...] | None, int] = {}
        rows = [
            (self._numbers.setdefault(listed, len(self._numbers)), len(listed or ()), ~mask_of(listed) if listed else 0)
            for listed in (rule.qubits for rule in rules)
        ]
        self._lists, self._lengths, self._outside_masks = np.array(rows, np.int64).reshape(-1, 3).T.copy()

    def covering(self, qubits: tuple[int, ...]) -> list[int]:
        """The rules that list exactly these qubits, or more that include them, or none."""
        includes = (self._outside_masks & mask_of(qubits) == 0) & (self._lengths != len(qubits))
        covers: NDArray[np.bool_] = includes | (self._lists == self._numbers.get(qubits, -1))
        return covers.nonzero()[0].tolist()


class Match(NamedTuple):
    """The channels around one op, each with its qubits and their mask."""

    before: list[tuple[_Rule, tuple[int, ...], int]]
    after: list[tuple[_Rule, tuple[int, ...], int]]
    size: int
    """What they count towards `max_ops`."""
    table_entries: int


class NoiseRules:
    def __init__(self, requests: list[NoiseRuleRequest], table: FormulaTable, context: Context) -> None:
        self._budget = context.budget
        self._rules: list[_Rule] = []
        self._by_name: defaultdict[str, dict[int, _Rule]] = defaultdict(dict)
        self._matches: dict[tuple[tuple[str, ...], tuple[int, ...]], Match | None] = {}
        self._candidates: dict[tuple[str, ...], _Candidates] = {}
        self._seen_names: set[str] = set()
        self._hidden_names: dict[str, str] = {}
        for index, request in enumerate(requests):
            with at(place := f"noise[{index}]"):
                self._rules.append(rule := _read_rule(request, place, table, context))
            for name in rule.names:
                self._by_name[name][index] = self._by_name[_table_name(name)][index] = rule

    def names_any(self, name: str) -> bool:
        return name in self._by_name

    def match(self, names: tuple[str, ...], qubits: Sequence[int], times: int = 1) -> Match | None:
        """The channels for an op that goes by these names and runs so often. They count towards the limits here."""
        key = names, tuple(qubits)
        if key not in self._matches:
            self._matches[key] = self._new_match(*key)
        if match := self._matches[key]:
            self._budget.spend("max_ops", match.size * times)
            if match.table_entries:
                self._budget.spend("max_table_entries", match.table_entries)
        return match

    def note_hidden(self, names: Iterable[str], gate: str) -> None:
        """Takes the names of the calls inside a gate's definition, where rules do not look."""
        self._hidden_names |= {name: gate for name in names if name in self._by_name}

    def check_qubits(self, num_qubits: int) -> None:
        for rule in self._rules:
            bit_mask(rule.qubits or (), num_qubits, f"{rule.place}.qubits")

    def warnings(self, runs: Integers) -> Iterator[str]:
        """`runs` is how often the op at each position runs."""
        for rule in self._rules:
            unknown = [name for name in rule.names if name.lower() not in OPS_BY_NAME and name not in self._seen_names]
            hint = unknown and f"No op is named {show(unknown[0])}.{suggestion(unknown[0], OPS_BY_NAME)}"
            if not runs[np.array(rule.positions, np.int64)].any():
                if rule.positions and not rule.is_before and "measure" in map(_table_name, rule.names):
                    hint = "Noise after a final measurement is left out. Use before, or readout_error."
                yield f"{rule.place} matches no op that runs, so it adds no noise. {hint or ''}".rstrip()
            elif hint:
                yield f"{rule.place}: {hint}"
        for name, gate in self._hidden_names.items():
            yield (
                f"noise: rules do not look inside the gate {show(gate)}, so its calls of {show(name)} get no noise. "
                "Name the gate in a rule, or write its body out."
            )

    def _new_match(self, names: tuple[str, ...], qubits: tuple[int, ...]) -> Match | None:
        self._seen_names.update(names)
        if names not in self._candidates:
            named = {index: rule for name in names for index, rule in self._by_name.get(name, {}).items()}
            self._candidates[names] = _Candidates([named[index] for index in sorted(named)])
        candidates = self._candidates[names]
        if not candidates.rules:
            return None
        parts = [(qubit,) for qubit in qubits] if names[0] in _ON_EACH_QUBIT else [qubits] * bool(qubits)
        self._budget.spend("max_expansion_steps", len(candidates.rules) * len(parts))
        pairs = sorted((index, slot) for slot, part in enumerate(parts) for index in candidates.covering(part))
        masks = list(map(mask_of, parts))
        channels = [(candidates.rules[index], parts[slot], masks[slot]) for index, slot in pairs]
        for rule, part, _ in channels:
            if rule.width not in (None, len(part)):
                finding = f"{rule.place} has matrices for {plural(rule.width or 0, 'qubit')}"
                remedy = "Give ops of each width a rule of their own"
                raise Problem(f"{finding}, but it meets {show(names[0])} on {show(list(part))}. {remedy}.")
        if not channels:
            return None
        return Match(
            [channel for channel in channels if channel[0].is_before],
            [channel for channel in channels if not channel[0].is_before],
            sum(1 if rule.is_joint else len(part) for rule, part, _ in channels),
            sum(rule.table_entries for rule, _, _ in channels),
        )


def add_channels(channels: Collection[tuple[_Rule, tuple[int, ...], int]], builder: CircuitBuilder) -> None:
    """Under the builder's present condition."""
    for rule, qubits, mask in channels:
        rule.positions.append(builder.length)
        named = rule.params if rule.params.formulas else None
        builder.add(rule.op.name, qubits, rule.params.values, mask, fields=rule.fields, named=named)


def add_noisy_action(action: Action, match: Match | None, builder: CircuitBuilder) -> None:
    if not match:
        builder.add_action(action)
        return
    if isinstance(action, Measure) and action.when and match.after:
        # A block reads its condition on entry, before the measurement can overwrite those clbits.
        with builder.repeating(1, action.when):
            add_noisy_action(Measure(action.qubits, action.clbits), match, builder)
        return
    builder.set_condition(action.when)
    add_channels(match.before, builder)
    builder.add_action(action)
    add_channels(match.after, builder)
    builder.end_span(follows_measure=isinstance(action, Measure))


def _table_name(name: str) -> str:
    return op.name if (op := OPS_BY_NAME.get(name.lower())) else name


def _read_rule(request: NoiseRuleRequest, place: str, table: FormulaTable, context: Context) -> _Rule:
    if ("before" in request) == ("after" in request):
        raise Problem('a rule has either before or after, with the names of ops, as in "after": ["cx"].')
    names = request.get("before") or request["after"]
    context.budget.spend("max_noise_rules", len(names))
    op = OPS_BY_NAME.get(request["op"].lower())
    if not op or not op.is_channel or not op.read_fields:
        hint = suggestion(request["op"], _CHANNELS)
        raise Problem(f"{show(request['op'])} is not a channel.{hint} Use one of {', '.join(_CHANNELS)}.", "op")
    bit_mask(request.get("qubits", ()), MAX_QUBITS, "qubits")
    written = request.get("params", [])
    check_param_count(op, written)
    params, width = table.read(written, place), None
    # Two qubits tell a channel that acts jointly from one that acts on each.
    channel: OpRequest = {"op": op.name, "qubits": [0, 1]}
    if "matrices" in request:
        width = max(1, (len(request["matrices"][0]) - 1).bit_length())
        if width > MAX_KRAUS_QUBITS:
            finding = f"a matrix here acts on at most {MAX_KRAUS_QUBITS} qubits, but the first has rows for {width}"
            raise Problem(f"{finding}. Use smaller ones.", "matrices")
        channel |= {"matrices": request["matrices"], "qubits": list(range(width))}
    check_field_names(op, channel)
    details = op.read_fields(Use(channel, params.values, MAX_QUBITS, context))
    if params.formulas and details.param_range:
        table.restrict(params, details.param_range, place)
    fields = {name: list(entries) for name, entries in details.fields.items()}
    # Every use is stored with its own copy of the matrices.
    entries = max(16**width * (width > 1), len(fields["matrices"]) * 4**width) if width else 0
    qubits = tuple(request["qubits"]) if "qubits" in request else None
    return _Rule(place, "before" in request, names, qubits, op, params, fields, width, details.size == 1, entries)
