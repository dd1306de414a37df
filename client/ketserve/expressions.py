"""Arithmetic on gate parameters, for JSON and OpenQASM alike."""

import math
import operator
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Generic, NamedTuple, TypeVar

from ketserve.limits import Limits
from ketserve.problems import Problem, check_limit, show
from ketserve.scanner import NAME, Scanner, SourceProblem

CONSTANTS = {"pi": math.pi, "π": math.pi}
FUNCTIONS: dict[str, Callable[[float], float]] = {
    **{name: getattr(math, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    "arcsin": math.asin,
    "arccos": math.acos,
    "arctan": math.atan,
    "exp": math.exp,
    "ln": math.log,
    "log": math.log,
    "sqrt": math.sqrt,
    "abs": math.fabs,
}
MAX_NAME_LENGTH = 128
_MOST_INDEX_DIGITS = 18
_WORD = r"(?:\w|[^\x00-\x7f\s])++"
"""Covers every identifier. `\\w` alone leaves out combining marks."""
_NEXT_WORD = re.compile(_WORD)
_PLAIN_NAME = re.compile(NAME)
_PARAMETER_NAME = re.compile(rf"({_WORD})(?:\[(?:0|[1-9][0-9]{{0,{_MOST_INDEX_DIGITS - 1}}})\])?")


class Operation(NamedTuple):
    symbol: str
    function: Callable[..., float]
    arity: int


Expression = list[float | str | Operation]
"""Numbers, names and operations in postfix order, so that evaluating a long sum needs no recursion."""

_SUM, _PRODUCT, _POWER = range(3)
Infixes = Mapping[str, tuple[int, Operation]]
INFIXES: Infixes = {
    "+": (_SUM, Operation("+", operator.add, 2)),
    "-": (_SUM, Operation("-", operator.sub, 2)),
    "*": (_PRODUCT, Operation("*", operator.mul, 2)),
    "/": (_PRODUCT, Operation("/", operator.truediv, 2)),
    "**": (_POWER, Operation("**", math.pow, 2)),
}
_NEGATION = Operation("-", operator.neg, 1)


_Term = TypeVar("_Term")


class InfixParser(ABC, Generic[_Term]):
    """Reads operands and the operators between them into postfix order. `infixes` gives each one's strength."""

    def __init__(self, scanner: Scanner, limits: Limits, infixes: Mapping[str, tuple[int, _Term]]) -> None:
        self.infixes = infixes
        self._scanner = scanner
        self._limits = limits

    def parse(self) -> list[_Term]:
        terms: list[_Term] = []
        self._chain(terms, 0, 0)
        return terms

    def _chain(self, terms: list[_Term], weakest: int, depth: int) -> None:
        """Reads operands joined by operations that bind at least as tightly as `weakest`."""
        check_limit(self._limits, "max_nesting", depth)
        self._operand(terms, depth)
        while (infix := self.infixes.get(self._scanner.token)) and infix[0] >= weakest:
            strength, operation = infix
            self._scanner.take()
            # Only powers group from the right.
            self._chain(terms, strength if infix is INFIXES["**"] else strength + 1, depth + 1)
            terms.append(operation)
            check_limit(self._limits, "max_expression_terms", len(terms))

    @abstractmethod
    def _operand(self, terms: list[_Term], depth: int) -> None: ...

    def _parenthesised(self, terms: list[_Term], depth: int) -> None:
        self._scanner.expect("(")
        self._chain(terms, 0, depth + 1)
        self._scanner.expect(")")


class ExpressionParser(InfixParser[float | str | Operation]):
    """Reads arithmetic over `names`."""

    def __init__(self, scanner: Scanner, limits: Limits, infixes: Infixes, names: Collection[str] = ()) -> None:
        super().__init__(scanner, limits, infixes)
        self._names = names

    def _operand(self, terms: Expression, depth: int) -> None:
        scanner = self._scanner
        token, offset = scanner.token, scanner.offset
        if scanner.kind == "number":
            if not math.isfinite(number := float(scanner.take())):
                raise SourceProblem(f"{show(token)} is too large. Numbers must be below 1.8e308.", offset)
            terms.append(number)
        elif token in ("-", "+"):
            scanner.take()
            self._chain(terms, _POWER, depth + 1)
            if token == "-":
                terms.append(_NEGATION)
        elif token == "(":
            self._parenthesised(terms, depth)
        else:
            self._named(terms, depth)

    def _named(self, terms: Expression, depth: int) -> None:
        offset = self._scanner.offset
        name = self._scanner.take_kind("name", "a number, a name or '('")
        if name in self._names:
            terms.append(name)
        elif not self._built_in(name, terms, depth):
            remedy = f"Use numbers, pi and the functions {', '.join(FUNCTIONS)}"
            raise SourceProblem(f"unknown name {show(name)}. {remedy}.", offset)

    def _built_in(self, name: str, terms: Expression, depth: int) -> bool:
        if name in CONSTANTS:
            terms.append(CONSTANTS[name])
        elif name in FUNCTIONS:
            self._parenthesised(terms, depth)
            terms.append(Operation(name, FUNCTIONS[name], 1))
        return name in CONSTANTS or name in FUNCTIONS


class _ParameterParser(ExpressionParser):
    """Takes any name that is not built in as a parameter's."""

    def _named(self, terms: Expression, depth: int) -> None:
        scanner, offset = self._scanner, self._scanner.offset
        found = _NEXT_WORD.match(scanner.source, offset)
        if not found:
            raise scanner.expected("a number, a name or '('")
        if not _is_identifier(name := found[0]):
            raise SourceProblem(f"{show(name)} is not a name. Use letters, digits and '_'.", offset)
        scanner.seek(found.end())
        if scanner.accept("["):
            terms.append(f"{name}[{scanner.take_whole_number(_MOST_INDEX_DIGITS)}]")
            scanner.expect("]")
        elif not self._built_in(name, terms, depth):
            if scanner.token == "(":
                raise SourceProblem(f"unknown function {show(name)}. Use one of {', '.join(FUNCTIONS)}.", offset)
            terms.append(name)


def _is_identifier(word: str) -> bool:
    # The pattern adds names such as θ₁.
    return word.isidentifier() or bool(_PLAIN_NAME.fullmatch(word))


@lru_cache(maxsize=1 << 14)  # The jobs of a batch give the same names again and again.
def check_parameter_name(name: str) -> None:
    found = _PARAMETER_NAME.fullmatch(name)
    if not found or not _is_identifier(found[1]) or len(name) > MAX_NAME_LENGTH:
        rule = f"an identifier with an optional index, such as theta or θ[0], in up to {MAX_NAME_LENGTH} characters"
        raise Problem(f"{show(name)} is not a parameter's name, which is {rule}. Rename it.")
    if name in CONSTANTS or name in FUNCTIONS:
        raise Problem(f"{show(name)} is built into expressions, so it cannot be a parameter. Rename it.")


def evaluate(expression: Expression, values: Mapping[str, float]) -> float:
    stack: list[float] = []
    for term in expression:
        if isinstance(term, float):
            stack.append(term)
        elif isinstance(term, str):
            stack.append(values[term])
        else:
            stack[-term.arity :] = [_apply(term, stack[-term.arity :])]
    return stack[0]


def _apply(operation: Operation, operands: list[float]) -> float:
    try:
        result = operation.function(*operands)
    except (ArithmeticError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise Problem(no_value(operation.symbol, operands))
    return result


def no_value(symbol: str, operands: Sequence[float]) -> str:
    written = f" {symbol} ".join(f"{operand:g}" for operand in operands)
    return (
        f"{written if len(operands) > 1 else f'{symbol}({written})'} has no finite real value, which a parameter needs."
    )


def parse_text(text: str, make_parser: Callable[[Scanner], InfixParser[_Term]]) -> list[_Term]:
    """Reads a string of a JSON request, which must be one whole expression."""
    scanner = Scanner(text)
    parser = make_parser(scanner)
    try:
        terms = parser.parse()
        if scanner.kind != "end":
            raise scanner.expected(f"one of {' '.join(parser.infixes)}")
    except SourceProblem as problem:
        raise Problem(f"in {show(text)}, column {problem.offset + 1}: {problem.message}") from None
    return terms


def parse_parameter(text: str, limits: Limits) -> Expression:
    """Reads a parameter that a JSON op gives as a string."""
    return parse_text(text, lambda scanner: _ParameterParser(scanner, limits, INFIXES))
