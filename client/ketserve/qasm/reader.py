"""Reads the statements of an OpenQASM 2 program into a circuit."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from ketserve.circuit import Circuit, CircuitBuilder
from ketserve.conditions import Equals
from ketserve.expressions import INFIXES, Expression, ExpressionParser, evaluate
from ketserve.limits import LONG_TEXT, Limits
from ketserve.noise_rules import Match, NoiseRules, add_channels, add_noisy_action
from ketserve.problems import Budget, Problem, check_limit, not_supported, show, suggestion
from ketserve.program import Measure, Reset
from ketserve.qasm.expansion import Expander
from ketserve.qasm.gates import (
    PRIMITIVES,
    QELIB1,
    Call,
    Gate,
    check_call,
    declare_opaque,
    define,
    inner_names,
    rule_name,
)
from ketserve.qasm.registers import Operand, Registers, broadcast
from ketserve.scanner import NAME, NUMBER, Scanner, SourceProblem, plain_lines
from ketserve.steps import Action

_INFIXES = {**INFIXES, "^": INFIXES["**"]}
_KEYWORDS = {"OPENQASM", "include", "qreg", "creg", "gate", "opaque", "measure", "barrier", "reset", "if"}
_COMMENT = re.compile(r"//.*")
_IF = r"(if\s*+\([^;()]*+\))"
_CALL = re.compile(rf"\s*+(?:{_IF}\s*+)?+({NAME})\s*+(\([^;]*\)|)([^;(){{]*+);")
_MOST_VALUE_DIGITS = 4000
"""Python converts no more than 4,300."""
_PLAIN_NUMBERS = re.compile(rf"\((?: *+-?{NUMBER} *+(?:,(?!\))|(?=\))))++\)")
_BARRIER = Gate("barrier", (), 0, body=(), length=0)

_Item = TypeVar("_Item")
_Applications = list[tuple[int, ...]]
"""The bits that a statement acts on, once for each element of its whole registers."""


def read_qasm(text: str, budget: Budget, rules: NoiseRules | None) -> Circuit:
    # Comments run to the end of their line, so removing them moves no line or column.
    source = _COMMENT.sub("", plain_lines(text))
    if len(source) > LONG_TEXT:
        _check_statement_count(source, budget.limits)
    reader = _Reader(source, budget, rules)
    try:
        return reader.read()
    except Problem as problem:
        offset = problem.offset if isinstance(problem, SourceProblem) else reader.statement_offset
        line, column = source.count("\n", 0, offset) + 1, offset - source.rfind("\n", 0, offset)
        code = "invalid_qasm" if problem.code == "invalid_request" else problem.code
        raise Problem(f"line {line}, column {column}: {problem.message}", code=code) from None


def _check_statement_count(source: str, limits: Limits) -> None:
    """Refuses at once what would take many seconds to read."""
    if (count := source.count(";")) > limits.max_ops:
        # There is one version, one include that does anything, and a limited number of registers.
        declarations = 2 + min(source.count("reg"), limits.max_list_length)
        check_limit(limits, "max_ops", count - declarations)


class _Reader:
    """Reads and counts the whole program first, and only then expands it."""

    def __init__(self, source: str, budget: Budget, rules: NoiseRules | None) -> None:
        self.statement_offset = 0
        self._rules = rules
        self._searched_gates: set[int] = set()
        self._scanner = Scanner(source)
        self._limits = budget.limits
        self._budget = budget
        self._builder = CircuitBuilder()
        self._expander = Expander(self._builder)
        self._registers = Registers()
        self._gates = dict(PRIMITIVES)
        self._own_gates: set[str] = set()
        self._statements: list[tuple[int, Equals | None, Gate, Sequence[float], _Applications] | Action] = []
        """Each call has its offset and its condition first."""
        self._conditions: dict[tuple[range, int], Equals] = {}
        self._known_conditions: dict[str | None, Equals | None] = {None: None}
        self._known_actions: dict[tuple[str | None, str, str], list[Measure | Reset]] = {}
        self._known_arguments: dict[str, Sequence[float]] = {"": ()}
        self._known_operands: dict[str, tuple[int, _Applications]] = {}
        self._action_matches: dict[Action, Match | None] = {}

    def read(self) -> Circuit:
        self._version()
        while self._scanner.kind != "end":
            self._statement()
            self._familiar_calls()
        if not self._registers.sizes["qreg"]:
            raise Problem("the program has no qubits. Declare some, as in 'qreg q[2];'.")
        builder, expander = self._builder, self._expander
        for statement in self._statements:
            if not isinstance(statement, tuple):
                add_noisy_action(statement, self._action_matches.get(statement), builder)
                continue
            self.statement_offset, when, gate, arguments, applications = statement
            if when is not builder.when:
                builder.set_condition(when)
            for qubits in applications:
                if self._rules:
                    self._expand_with_noise(self._rules, gate, arguments, qubits)
                else:
                    expander.call(gate, arguments, qubits, self.statement_offset)
        expander.finish()
        return builder.finish(self._registers.sizes["qreg"], self._registers.sizes["creg"], self._registers.classical())

    def _expand_with_noise(
        self, rules: NoiseRules, gate: Gate, arguments: Sequence[float], qubits: Sequence[int]
    ) -> None:
        match = rules.match((rule_name(gate),), qubits)
        if match:
            add_channels(match.before, self._builder)
        self._expander.call(gate, arguments, qubits, self.statement_offset)
        if match:
            add_channels(match.after, self._builder)
        elif gate.body and not rules.names_any(gate.name):
            rules.note_hidden(inner_names(gate, self._searched_gates), gate.name)

    def _version(self) -> None:
        scanner = self._scanner
        self.statement_offset = scanner.offset
        if scanner.accept("OPENQASM"):
            version = scanner.take_kind("number", "a version, such as 2.0")
            if float(version) != 2:
                raise not_supported(f"OpenQASM version {show(version)}", "Export the circuit as OpenQASM 2.0")
            scanner.expect(";")

    def _familiar_calls(self) -> None:
        """Takes calls whose operands were seen before without splitting them into tokens, which is most of the time."""
        scanner = self._scanner
        offset = scanner.offset
        while found := _CALL.match(scanner.source, offset):
            if_text, name, argument_text, operand_text = found.groups()
            gate, operands = self._gates.get(name), self._known_operands.get(operand_text)
            if gate is None or operands is None or if_text not in self._known_conditions:
                actions = self._known_actions.get((if_text, name, operand_text))
                if actions is None or argument_text:
                    break
                self.statement_offset = found.start(2)
                self._record_actions(actions)
                offset = found.end()
                continue
            arguments = self._known_arguments.get(argument_text)
            self.statement_offset = found.start(2)
            if arguments is None and (arguments := self._new_arguments(argument_text, *found.span(3))) is None:
                break
            self._record_call(gate, arguments, *operands, self._known_conditions[if_text])
            offset = found.end()
        scanner.seek(offset)

    def _new_arguments(self, text: str, start: int, end: int) -> Sequence[float] | None:
        """None leaves the statement to the reading that words its fault."""
        if _PLAIN_NUMBERS.fullmatch(text):
            numbers = tuple(map(float, text[1:-1].split(",")))
            return numbers if all(map(math.isfinite, numbers)) else None
        self._scanner.seek(start)
        arguments = tuple(evaluate(expression, {}) for expression in self._arguments(()))
        return self._known_arguments.setdefault(text, arguments) if self._scanner.offset >= end else None

    def _statement(self) -> None:
        scanner = self._scanner
        self.statement_offset = scanner.offset
        if scanner.token not in _KEYWORDS or scanner.token in ("measure", "reset", "if"):
            if not scanner.accept(";"):
                self._operation()
            return
        match keyword := scanner.take():
            case "gate" | "opaque":
                self._definition(keyword)
                return
            case "include":
                self._include()
            case "qreg" | "creg":
                self._registers.declare(keyword, scanner, self._limits)
            case "barrier":
                self._barrier(self._list(lambda: self._registers.read_operand("qreg", scanner), ";"))
            case _:
                raise Problem("the version must be the first statement, and appear once.")
        scanner.expect(";")

    def _barrier(self, operands: list[Operand]) -> None:
        self._count(1)
        if self._rules:
            listed = [qubit for operand in operands for (qubit,) in broadcast([operand])]
            qubits = tuple(dict.fromkeys(listed)) if operands else tuple(range(self._registers.sizes["qreg"]))
            self._statements.append((self.statement_offset, None, _BARRIER, (), [qubits]))

    def _include(self) -> None:
        name = self._scanner.take_kind("string", "a file name in double quotes")[1:-1]
        if name == "stdgates.inc":
            raise not_supported("stdgates.inc belongs to OpenQASM 3, which", 'Use version 2.0 and "qelib1.inc"')
        if name != "qelib1.inc":
            raise Problem(f"{show(name)} cannot be included: only qelib1.inc can. Paste its definitions in instead.")
        for gate in QELIB1.values():
            self._gates.setdefault(gate.name, gate)

    def _operation(self) -> None:
        """Reads a call, measure or reset with any `if` before it, and remembers its parts for the next like it."""
        scanner = self._scanner
        found = _CALL.match(scanner.source, scanner.offset)
        when = self._condition() if scanner.accept("if") else None
        if scanner.token in ("measure", "reset"):
            actions = self._measure(when) if scanner.take() == "measure" else self._reset(when)
            scanner.expect(";")
            self._record_actions(actions)
            if found:
                self._known_actions[found[1], found[2], found[4]] = actions
            return
        if scanner.token in _KEYWORDS:
            raise scanner.expected("a gate call, 'measure' or 'reset'")
        gate = self._gate()
        arguments = tuple(evaluate(expression, {}) for expression in self._arguments(()))
        operands = self._list(lambda: self._registers.read_operand("qreg", scanner), ";")
        scanner.expect(";")
        check_call(gate, len(arguments), len(operands))
        applications = broadcast(operands)
        for qubits in applications:
            _check_distinct(qubits, "qubit")
        self._record_call(gate, arguments, len(operands), applications, when)
        if found:
            self._known_conditions[found[1]] = when
            self._known_arguments[found[3]] = arguments
            self._known_operands[found[4]] = (len(operands), applications)

    def _condition(self) -> Equals:
        scanner = self._scanner
        scanner.expect("(")
        operand = self._registers.read_operand("creg", scanner)
        clbits = operand if isinstance(operand, range) else range(operand, operand + 1)
        scanner.expect("==")
        value = scanner.take_whole_number(_MOST_VALUE_DIGITS)
        scanner.expect(")")
        if (clbits, value) not in self._conditions:
            self._budget.spend("max_expansion_steps", len(clbits))
            self._conditions[clbits, value] = Equals(tuple(clbits), value)
        return self._conditions[clbits, value]

    def _measure(self, when: Equals | None) -> list[Measure | Reset]:
        qubits = self._registers.read_operand("qreg", self._scanner)
        self._scanner.expect("->")
        clbits = self._registers.read_operand("creg", self._scanner)
        if isinstance(qubits, range) != isinstance(clbits, range):
            raise Problem("measure takes two whole registers or two single bits, not one of each.")
        pairs = broadcast([qubits, clbits])
        if when and pairs:
            # As one action, it reads the condition once, before it overwrites those clbits.
            return [Measure(tuple(pair[0] for pair in pairs), tuple(pair[1] for pair in pairs), when=when)]
        return [Measure((qubit,), (clbit,)) for qubit, clbit in pairs]

    def _reset(self, when: Equals | None) -> list[Measure | Reset]:
        return [Reset(qubits, when=when) for qubits in broadcast([self._registers.read_operand("qreg", self._scanner)])]

    def _record_actions(self, actions: list[Measure | Reset]) -> None:
        self._count(len(actions))
        if self._rules:
            for action in actions:
                name = "measure" if isinstance(action, Measure) else "reset"
                self._action_matches[action] = self._rules.match((name,), action.qubits)
        self._statements += actions

    def _record_call(
        self, gate: Gate, arguments: Sequence[float], width: int, applications: _Applications, when: Equals | None
    ) -> None:
        if len(arguments) != len(gate.params) or width != gate.num_qubits:
            check_call(gate, len(arguments), width)
        self._count((gate.size or 1) * len(applications))
        if gate.expansion_steps:
            self._budget.spend("max_expansion_steps", gate.expansion_steps * len(applications))
        self._statements.append((self.statement_offset, when, gate, arguments, applications))

    def _count(self, size: int) -> None:
        # A statement on an empty register still takes time and memory.
        self._budget.spend("max_ops", size or 1)

    def _definition(self, keyword: str) -> None:
        scanner = self._scanner
        name = scanner.take_kind("name", "a gate's name")
        if name in self._own_gates or name in PRIMITIVES or name in _KEYWORDS:
            raise Problem(f"{show(name)} is already defined. Give this gate another name.")
        params: dict[str, int] = {}
        if scanner.accept("("):
            params = self._declared_names("parameter", ")")
            scanner.expect(")")
        slots = self._declared_names("qubit", "{")
        if not slots:
            raise scanner.expected("a qubit's name")
        if keyword == "opaque":
            scanner.expect(";")
            gate = declare_opaque(name, tuple(params), len(slots))
        else:
            offset = self.statement_offset
            gate = define(name, tuple(params), len(slots), self._body(params, slots))
            self.statement_offset = offset
            check_limit(self._limits, "max_nesting", gate.depth)
        self._gates[name] = gate
        self._own_gates.add(name)

    def _declared_names(self, noun: str, closer: str) -> dict[str, int]:
        names = self._list(lambda: self._scanner.take_kind("name", f"a {noun}'s name"), closer)
        _check_distinct(names, noun)
        return {name: index for index, name in enumerate(names)}

    def _body(self, params: Collection[str], slots: dict[str, int]) -> list[Call]:
        scanner = self._scanner

        def qubit_name() -> str:
            if scanner.token not in slots:
                raise scanner.expected(f"one of the gate's own qubits, {show(list(slots))}")
            return scanner.take()

        body = []
        scanner.expect("{")
        while not scanner.accept("}"):
            self.statement_offset = scanner.offset
            if scanner.accept("barrier"):
                self._list(qubit_name, ";")
            elif scanner.token in _KEYWORDS or scanner.kind == "end":
                raise scanner.expected("a gate call, a barrier or '}'")
            elif scanner.token != ";":
                gate, arguments, names = self._gate(), self._arguments(params), self._list(qubit_name, ";")
                check_call(gate, len(arguments), len(names))
                _check_distinct(names, "qubit")
                body.append(Call(gate, arguments, tuple(slots[name] for name in names)))
            scanner.expect(";")
        return body

    def _gate(self) -> Gate:
        name = self._scanner.take_kind("name", "a statement")
        if gate := self._gates.get(name):
            return gate
        if name in QELIB1:
            raise Problem(f"unknown gate {show(name)}. Add 'include \"qelib1.inc\";' before it.")
        hint = suggestion(name, (*QELIB1, *PRIMITIVES, *_KEYWORDS))
        raise Problem(f"unknown gate {show(name)}.{hint} A gate must be defined before it is used.")

    def _arguments(self, names: Collection[str]) -> list[Expression]:
        if not self._scanner.accept("("):
            return []
        expressions = self._list(ExpressionParser(self._scanner, self._limits, _INFIXES, names).parse, ")")
        self._scanner.expect(")")
        return expressions

    def _list(self, read_item: Callable[[], _Item], closer: str) -> list[_Item]:
        """Items between commas, or none if `closer` comes first."""
        if self._scanner.token == closer:
            return []
        items = [read_item()]
        while self._scanner.accept(","):
            items.append(read_item())
            check_limit(self._limits, "max_list_length", len(items))
        return items


def _check_distinct(items: Sequence[int | str], noun: str) -> None:
    if len(set(items)) < len(items):
        repeated = next(item for index, item in enumerate(items) if item in items[:index])
        raise Problem(f"{noun} {show(repeated)} appears twice. List each {noun} once.")
