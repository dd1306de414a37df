"""Collects the expressions over parameters that a circuit has.

Their values play no part here, so the jobs of a batch can share one reading of a circuit.
"""

import sys
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ketserve.expressions import INFIXES, Expression, evaluate, parse_parameter
from ketserve.formulas import Form, outline
from ketserve.limits import Limits
from ketserve.problems import at
from ketserve.values import Integers

STAND_IN = sys.float_info.min
"""For a value that is not known yet. Every op accepts it, and as a chance it leaves every outcome possible."""
ROUNDING = 1e-12
"""Chances such as 0.34, 0.56 and 0.1 add up to a little more than 1."""


class Range(NamedTuple):
    """Where an op's parameters must lie, and their sum too."""

    low: float
    high: float
    rule: str


class Formula:
    """An expression with at least one name, and the place where the request first has it."""

    __slots__ = ("expression", "number", "place", "ranges", "text", "varies")

    def __init__(self, number: int, expression: Expression, text: str, place: str, varies: bool) -> None:
        self.number, self.expression, self.text, self.place, self.varies = number, expression, text, place, varies
        self.ranges: tuple[tuple[Range, str], ...] = ()
        """Each with the place that demands it."""

    def restrict(self, allowed: Range, place: str) -> None:
        if not any(allowed.low <= known.low and known.high <= allowed.high for known, _ in self.ranges):
            others = [entry for entry in self.ranges if entry[0].low > allowed.low or entry[0].high < allowed.high]
            self.ranges = (*others, (allowed, place))


class Params(NamedTuple):
    """The parameters of one op."""

    values: list[float]
    formulas: list[Formula | None] | None = None
    """None if all are plain numbers."""

    @property
    def varies(self) -> bool:
        return any(formula and formula.varies for formula in self.formulas or ())


class Formulas(NamedTuple):
    """Sorted by form. The variables of the forms count through the table's names."""

    forms: list[Form]
    members: list[Formula]


class FinishedTable(NamedTuple):
    names: dict[str, str]
    """Each with the place where it is first used."""
    varying: Formulas
    fixed: Formulas
    new_numbers: Integers
    """Each formula's place among the varying and then the fixed ones. A last entry takes -1 to itself."""


_EMPTY = FinishedTable({}, Formulas([], []), Formulas([], []), np.array([-1]))


class FormulaTable:
    def __init__(self, varying_names: Collection[str], limits: Limits) -> None:
        """A name varies if it is swept, or if a gradient is taken by it."""
        self._varying_names = varying_names
        self._limits = limits
        self._by_text: dict[str, float | Formula] = {}
        self._by_texts: dict[tuple[float | str, ...], Params] = {}
        self._by_terms: dict[tuple[object, ...], Formula] = {}
        self._names: dict[str, str] = {}

    def read(self, written: Sequence[float | str], holder: str, op_index: int | None = None) -> Params:
        """The parameters are those of `holder`, or of the op with this index in its ops."""
        if known := self._by_texts.get(key := tuple(written)):
            return known
        values, formulas = [], None
        for index, param in enumerate(written):
            entry = self._by_text.get(param) if isinstance(param, str) else param
            if entry is None:
                place = holder if op_index is None else f"{holder}.ops[{op_index}]"
                entry = self._parse(str(param), place, f"params[{index}]")
            if isinstance(entry, Formula):
                formulas = formulas or list[Formula | None]([None] * len(written))
                formulas[index], entry = entry, STAND_IN
            values.append(entry)
        params = Params(values, formulas)
        # Numbers seldom recur, and texts often do.
        if float not in map(type, written):
            self._by_texts[key] = params
        return params

    def restrict(self, params: Params, allowed: Range, op_place: str) -> None:
        pairs = list(zip(params.values, params.formulas or (), strict=True))
        for index, (_, formula) in enumerate(pairs):
            if formula:
                formula.restrict(allowed, f"{op_place}.params[{index}]")
        if len(pairs) > 1:
            total: Expression = [0.0]
            for value, formula in pairs:
                total += [*(formula.expression if formula else [value]), INFIXES["+"][1]]
            text = " + ".join(formula.text if formula else repr(value) for value, formula in pairs)
            summed = Range(allowed.low, allowed.high + ROUNDING, f"{allowed.rule}, and so must their sum")
            self._formula(total, text, f"{op_place}.params").restrict(summed, f"{op_place}.params")

    def finish(self) -> FinishedTable:
        if not self._names:
            return _EMPTY
        columns = {name: column for column, name in enumerate(self._names)}
        varying, fixed = (
            _by_form([formula for formula in self._by_terms.values() if formula.varies == varies], columns)
            for varies in (True, False)
        )
        order = np.array([formula.number for formula in varying.members + fixed.members], np.int64)
        return FinishedTable(self._names, varying, fixed, np.append(order.argsort(), -1))

    def _parse(self, text: str, op_place: str, field: str) -> float | Formula:
        with at(field):
            expression = parse_parameter(text, self._limits)
            has_names = str in map(type, expression)
            entry = self._formula(expression, text, f"{op_place}.{field}") if has_names else evaluate(expression, {})
        self._by_text[text] = entry
        return entry

    def _formula(self, expression: Expression, text: str, place: str) -> Formula:
        key = tuple(expression)
        if key not in self._by_terms:
            names = [term for term in expression if isinstance(term, str)]
            for name in names:
                self._names.setdefault(name, place)
            varies = any(name in self._varying_names for name in names)
            self._by_terms[key] = Formula(len(self._by_terms), expression, text, place, varies)
        return self._by_terms[key]


def _by_form(formulas: list[Formula], columns: dict[str, int]) -> Formulas:
    alike: defaultdict[tuple[str, ...], list[Formula]] = defaultdict(list)
    for formula in formulas:
        alike[outline(formula.expression)].append(formula)
    forms = [Form.of(terms, [formula.expression for formula in members], columns) for terms, members in alike.items()]
    return Formulas(forms, [formula for members in alike.values() for formula in members])
