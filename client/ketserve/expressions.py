"""Arithmetic on gate parameters, for JSON and OpenQASM alike."""

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Generic, NamedTuple, TypeVar

from ketserve.limits import Limits
from ketserve.problems import Problem, check_limit, show
from ketserve.scanner import Scanner, SourceProblem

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
        elif scanner.take_kind("name", "a number, a name or '('") in self._names:
            terms.append(token)
        elif token in CONSTANTS:
            terms.append(CONSTANTS[token])
        elif token in FUNCTIONS:
            self._parenthesised(terms, depth)
            terms.append(Operation(token, FUNCTIONS[token], 1))
        else:
            remedy = f"Use numbers, pi and the functions {', '.join(FUNCTIONS)}"
            raise SourceProblem(f"unknown name {show(token)}. {remedy}.", offset)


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
        written = f" {operation.symbol} ".join(f"{operand:g}" for operand in operands)
        if operation.arity == 1:
            written = f"{operation.symbol}({written})"
        raise Problem(f"{written} has no finite real value, which a parameter needs.")
    return result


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


def evaluate_text(text: str, limits: Limits) -> float:
    """The value of a parameter that a JSON op gives as a string."""
    return evaluate(parse_text(text, lambda scanner: ExpressionParser(scanner, limits, INFIXES)), {})
