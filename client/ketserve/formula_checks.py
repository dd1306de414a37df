"""Checks that formulas have a value that their ops accept, and a derivative if one is wanted, at every point."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.formula_table import Formula
from ketserve.formulas import Form, Node, derivatives, find_no_value, first_fault
from ketserve.points import Points
from ketserve.problems import Budget, Problem, at, show
from ketserve.values import Reals

LEAST_STEPS = 1000
"""A call of NumPy takes as long as about this many values do."""
_MOST_VALUES_SHOWN = 8


class _Part(NamedTuple):
    """Formulas of one form that read the same axes. Each other axis is cut to its first step."""

    points: Points
    form: Form
    members: Sequence[Formula]


def check_formulas(points: Points, members: Sequence[Formula], wrt: Collection[str], budget: Budget) -> None:
    """`members` are the sources of the points' formulas, and `wrt` the names by which a derivative is wanted."""
    if not members:
        return
    splits = list(_splits(points, members))
    with at("sweep" if points.axes else "parameters"):
        for form, _, count in splits:
            _spend(form, count, budget)
    for form, sources, _ in splits:
        narrowed = points.with_forms([form])
        axes = tuple(axis if axis.shape[1] else axis[:1] for axis in narrowed.axes)
        _check_part(_Part(replace(narrowed, axes=axes), narrowed.forms[0], sources), wrt)


def evaluate_fixed(point: Points, members: Sequence[Formula], budget: Budget) -> list[Reals]:
    """The checked values of each form at a single point. Each job of a batch may need its own, so this is brief."""
    parts = [_Part(point, form, members[numbers]) for form, numbers in point.numbered_forms()]
    with at("parameters"):
        for _, form, sources in parts:
            if _can_fail(form, sources):
                _spend(form, 1, budget)
    return [_check_part(part, ()) for part in parts]


def _can_fail(form: Form, sources: Sequence[Formula]) -> bool:
    return len(form.terms) > 1 or any(source.ranges for source in sources)


def _spend(form: Form, num_points: int, budget: Budget) -> None:
    budget.spend("max_formula_steps", max(form.num_operations, 1) * max(form.size * num_points, LEAST_STEPS))


def _splits(points: Points, members: Sequence[Formula]) -> Iterator[tuple[Form, list[Formula], int]]:
    """Each form's formulas by the axes that they read, with the number of points on those axes."""
    axis_bits = 1 << points.first_columns[1:].searchsorted(np.arange(len(points.names)), side="right")
    for form, numbers in points.numbered_forms():
        sources = members[numbers]
        if not _can_fail(form, sources):
            continue
        masks = np.bitwise_or.reduce(axis_bits[form.variables], axis=0) & ((1 << len(points.axes)) - 1)
        order = masks.argsort(kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(masks[order])) + 1):
            count = np.prod([length for axis, length in enumerate(points.shape) if masks[chosen[0]] >> axis & 1])
            part = Form(form.terms, form.numbers[:, chosen], form.variables[:, chosen])
            yield part, [sources[index] for index in chosen.tolist()], int(count)


def _check_part(part: _Part, wrt: Collection[str]) -> Reals:
    """Returns the values at the last point."""
    points, form, members = part
    is_wanted = np.array([name in wrt for name in points.names]) if wrt else None
    ranged = [(column, *entry) for column, member in enumerate(members) for entry in member.ranges]
    if ranged:
        ranged_columns = [column for column, _, _ in ranged]
        lows, highs = np.array([allowed[:2] for _, allowed, _ in ranged]).T
    for rows in form.pieces(points.count):
        nodes = form.trace(points.table(rows.start, rows.stop))
        if undefined := find_no_value(nodes):
            raise _problem(part, rows.start + undefined[0], *undefined[1:])
        if ranged:
            limited = nodes[-1].value.take(ranged_columns, axis=1)
            if fault := first_fault((lows <= limited) & (limited <= highs)):
                column, allowed, place = ranged[fault[1]]
                finding = f"the value is {float(limited[fault])!r}, but {allowed.rule}."
                raise _problem(part, rows.start + fault[0], column, finding, place)
        if is_wanted is not None and is_wanted.any():
            _check_derivatives(part, rows.start, nodes[-1], is_wanted)
    last: Reals = nodes[-1].value[-1]
    return last


def _check_derivatives(part: _Part, start: int, root: Node, is_wanted: NDArray[np.bool_]) -> None:
    for variables, slopes in derivatives(root, np.ones_like(root.value)):
        if fault := first_fault(np.isfinite(slopes) | ~is_wanted[variables]):
            name = show(part.points.names[variables[fault[1]]])
            finding = f"there is no finite derivative by {name}, so a gradient cannot be exact."
            raise _problem(part, start + fault[0], fault[1], f"{finding} Avoid this point, or leave {name} out of wrt.")


def _problem(part: _Part, point: int, column: int, finding: str, place: str = "") -> Problem:
    points, formula = part.points, part.members[column]
    row: Reals = points.table(point, point + 1)[0]
    names = list(dict.fromkeys(term for term in formula.expression if isinstance(term, str)))
    values = [f"{name} = {float(row[points.columns[name]])!r}" for name in names[:_MOST_VALUES_SHOWN]]
    where = ", ".join(values + ["…"] * (len(names) > len(values)))
    steps = [int(step) for step in np.unravel_index(point, points.shape)]
    at_point = f" at point {steps[0] if len(steps) == 1 else steps} of the sweep" if steps else ""
    return Problem(f"in {show(formula.text)}{at_point}, where {where}: {finding}", place or formula.place)
