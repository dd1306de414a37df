"""Evaluates and differentiates many expressions of one form, at many points at once."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.expressions import Expression, no_value
from ketserve.values import Integers, Reals

NUMBER, NAME, MINUS = "#", "$", "neg"
_CACHED_ENTRIES = 1 << 16
_TRACED_ENTRIES = 1 << 22


class _Function(NamedTuple):
    value: Callable[..., Reals]
    slopes: tuple[Callable[..., Reals | float], ...]
    """For each operand, the derivative from the result and the operands. It is NaN where there is none."""


def _function(value: Callable[..., Reals], *slopes: Callable[..., Reals | float]) -> _Function:
    return _Function(value, slopes)


_FUNCTIONS = {
    "+": _function(np.add, lambda y, a, b: 1.0, lambda y, a, b: 1.0),
    "-": _function(np.subtract, lambda y, a, b: 1.0, lambda y, a, b: -1.0),
    "*": _function(np.multiply, lambda y, a, b: b, lambda y, a, b: a),
    "/": _function(np.divide, lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "**": _function(
        np.power,
        lambda y, a, b: np.where(b == 0, 0.0, b * a ** (b - 1)),
        lambda y, a, b: np.where((a == 0) & (b > 0), 0.0, y * np.log(a)),
    ),
    MINUS: _function(np.negative, lambda y, x: -1.0),
    "sin": _function(np.sin, lambda y, x: np.cos(x)),
    "cos": _function(np.cos, lambda y, x: -np.sin(x)),
    "tan": _function(np.tan, lambda y, x: 1 + y * y),
    "asin": _function(np.arcsin, lambda y, x: ((1 - x) * (1 + x)) ** -0.5),
    "acos": _function(np.arccos, lambda y, x: -(((1 - x) * (1 + x)) ** -0.5)),
    "atan": _function(np.arctan, lambda y, x: 1 / (1 + x * x)),
    "sinh": _function(np.sinh, lambda y, x: np.cosh(x)),
    "cosh": _function(np.cosh, lambda y, x: np.sinh(x)),
    "tanh": _function(np.tanh, lambda y, x: np.cosh(x) ** -2),
    "exp": _function(np.exp, lambda y, x: y),
    "log": _function(np.log, lambda y, x: 1 / x),
    "sqrt": _function(np.sqrt, lambda y, x: 0.5 / y),
    "abs": _function(np.abs, lambda y, x: x / y),
}
_FUNCTIONS |= {"ln": _FUNCTIONS["log"], **{f"arc{name}": _FUNCTIONS[f"a{name}"] for name in ("sin", "cos", "tan")}}


def outline(expression: Expression) -> tuple[str, ...]:
    """The terms of the expression's form."""
    return tuple(
        NUMBER
        if isinstance(term, float)
        else NAME
        if isinstance(term, str)
        else MINUS
        if (term.symbol, term.arity) == ("-", 1)
        else term.symbol
        for term in expression
    )


class Node(NamedTuple):
    """One term, evaluated. Its value has a column for each formula, and unless it is constant a row for each point."""

    term: str
    value: Reals
    operands: "list[Node]"
    variables: Integers | None = None
    """For a name: which parameter it is in each formula."""


class Form(NamedTuple):
    """Formulas that differ only in their numbers and names, such as `2*a` and `0.5*b`."""

    terms: tuple[str, ...]
    """In postfix order."""
    numbers: Reals
    """A row for each `NUMBER` among the terms, and a column for each formula."""
    variables: Integers
    """Likewise for each `NAME`: the parameter's column in a table of points."""

    @staticmethod
    def of(terms: tuple[str, ...], expressions: Sequence[Expression], columns: Mapping[str, int]) -> "Form":
        """The expressions all have this outline."""
        written = [term for expression in expressions for term in expression]
        numbers = np.array([term for term in written if isinstance(term, float)], np.float64)
        variables = np.array([columns[term] for term in written if isinstance(term, str)], np.int64)
        return Form(terms, numbers.reshape(len(expressions), -1).T.copy(), variables.reshape(len(expressions), -1).T)

    @property
    def size(self) -> int:
        return int(self.variables.shape[1])

    @property
    def num_operations(self) -> int:
        return len(self.terms) - len(self.numbers) - len(self.variables)

    def pieces(self, num_points: int) -> Iterator[slice]:
        """Runs of points that are short enough to trace at once."""
        length = max(1, min(_CACHED_ENTRIES, _TRACED_ENTRIES // len(self.terms)) // self.size)
        return (slice(start, min(start + length, num_points)) for start in range(0, num_points, length))

    def trace(self, table: Reals) -> list[Node]:
        """Every term at the points in the table's rows. The last is the formulas' value."""
        numbers, variables = iter(self.numbers), iter(self.variables)
        nodes: list[Node] = []
        stack: list[Node] = []
        for term in self.terms:
            if term == NUMBER:
                node = Node(term, next(numbers), [])
            elif term == NAME:
                columns = next(variables)
                node = Node(term, table.take(columns, axis=1, mode="clip"), [], columns)
            else:
                function = _FUNCTIONS[term]
                operands = stack[-len(function.slopes) :]
                del stack[-len(operands) :]
                node = Node(term, function.value(*(operand.value for operand in operands)), operands)
            nodes.append(node)
            stack.append(node)
        return nodes


def find_no_value(nodes: Sequence[Node]) -> tuple[int, int, str] | None:
    """The point and the formula at which an operation first has no finite value, and the words for that."""
    for node in nodes:
        if node.operands and (fault := first_fault(np.isfinite(node.value))):
            operands = [float(operand.value[fault[-operand.value.ndim :]]) for operand in node.operands]
            return *fault, no_value(node.term.replace(MINUS, "-"), operands)
    return None


def first_fault(is_fine: NDArray[np.bool_]) -> tuple[int, int] | None:
    return None if np.count_nonzero(is_fine) == is_fine.size else divmod(int(is_fine.argmin()), is_fine.shape[-1])


def derivatives(root: Node, slopes: Reals) -> Iterator[tuple[Integers, Reals]]:
    """For each place where the form has a name: its variables, and `slopes` times the derivative by that place.

    Places do not affect one another, so one that has no derivative does no harm if its parameter is not wanted.
    """
    pending = [(root, slopes)]
    while pending:
        node, outer = pending.pop()
        if node.variables is not None:
            yield node.variables, outer
            continue
        values = [operand.value for operand in node.operands]
        for operand, slope in zip(node.operands, _FUNCTIONS[node.term].slopes, strict=True):
            if operand.value.ndim > 1:
                pending.append((operand, outer * slope(node.value, *values)))
