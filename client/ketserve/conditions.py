"""Conditions on clbits. Readers make one object for equal conditions, so identity tells when two ops share one."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.expressions import InfixParser, parse_text
from ketserve.limits import Limits
from ketserve.program import Condition
from ketserve.values import Integers

ClbitReader = Callable[[int], Integers]
Term = int | str

_MOST_DIGITS = 12
"""No sum of such numbers that fits in a request overflows 64 bits."""
_CLBIT, _MINUS = "c", "neg"
_PREFIXES: dict[str, Callable[[Any], Any]] = {"!": np.logical_not, "~": np.invert, _MINUS: np.negative}
_WEAKEST_FIRST: tuple[dict[str, Callable[[Any, Any], Any]], ...] = (
    {"||": np.logical_or},
    {"&&": np.logical_and},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    {"+": operator.add, "-": operator.sub},
)
_INFIXES = {symbol: function for level in _WEAKEST_FIRST for symbol, function in level.items()}
_STRENGTHS = {symbol: (strength, symbol) for strength, level in enumerate(_WEAKEST_FIRST) for symbol in level}


@dataclass(frozen=True, eq=False)
class Equals:
    clbits: tuple[int, ...]
    """Least significant first."""
    value: int

    def holds(self, read_clbit: ClbitReader) -> NDArray[np.bool_]:
        matches = np.asarray(self.value.bit_length() <= len(self.clbits))
        for place, clbit in enumerate(self.clbits):
            matches = matches & (read_clbit(clbit) == (self.value >> place & 1))
        return matches


@dataclass(frozen=True, eq=False)
class Formula:
    """Holds where its value is not 0."""

    terms: tuple[Term, ...]
    """Numbers and operators in postfix order. The operator `c` reads the clbit whose number comes before it."""

    @cached_property
    def clbits(self) -> tuple[int, ...]:
        return tuple(sorted({int(self.terms[place - 1]) for place, term in enumerate(self.terms) if term == _CLBIT}))

    def holds(self, read_clbit: ClbitReader) -> NDArray[np.bool_]:
        stack: list[Any] = []
        for term in self.terms:
            if isinstance(term, int):
                value: Any = term
            elif term == _CLBIT:
                value = read_clbit(int(stack.pop()))
            elif term in _PREFIXES:
                value = _PREFIXES[term](stack.pop())
            else:
                value = _INFIXES[term](stack.pop(-2), stack.pop())
            stack.append(np.asarray(value, np.int64))
        return np.asarray(stack[0] != 0)


@dataclass(frozen=True, eq=False)
class Both:
    """The condition of a block, and that of an op inside it."""

    outer: Condition
    inner: Condition

    @cached_property
    def clbits(self) -> tuple[int, ...]:
        return tuple(sorted({*self.outer.clbits, *self.inner.clbits}))

    def holds(self, read_clbit: ClbitReader) -> NDArray[np.bool_]:
        return np.asarray(self.outer.holds(read_clbit) & self.inner.holds(read_clbit))


def read_formula(text: str, limits: Limits) -> Formula:
    return Formula(_flip_bits(parse_text(text, lambda scanner: _FormulaParser(scanner, limits, _STRENGTHS))))


class _FormulaParser(InfixParser[Term]):
    def _operand(self, terms: list[Term], depth: int) -> None:
        scanner = self._scanner
        if scanner.token in ("!", "~", "-"):
            symbol = scanner.take()
            self._chain(terms, len(_WEAKEST_FIRST), depth + 1)
            terms.append(_MINUS if symbol == "-" else symbol)
        elif scanner.token == "(":
            self._parenthesised(terms, depth)
        elif scanner.accept(_CLBIT):
            scanner.expect("[")
            terms += (scanner.take_whole_number(_MOST_DIGITS), _CLBIT)
            scanner.expect("]")
        elif scanner.kind == "number":
            terms.append(scanner.take_whole_number(_MOST_DIGITS))
        else:
            raise scanner.expected("a clbit such as c[0], a whole number or '('")


def _flip_bits(terms: list[Term]) -> tuple[Term, ...]:
    """Makes `~` flip a bit. As integers, ~0 and ~1 are both true, which nobody who writes ~c[0] means."""
    are_bits: list[bool] = []
    for place, term in enumerate(terms):
        if isinstance(term, int):
            are_bits.append(term <= 1)
        elif term == "~":
            terms[place] = "!" if are_bits[-1] else "~"
        elif term in _INFIXES:
            are_both = are_bits.pop() & are_bits.pop()
            are_bits.append(are_both if term in ("&", "|", "^") else term not in ("+", "-"))
        else:
            are_bits[-1] = term != _MINUS
    return tuple(terms)
