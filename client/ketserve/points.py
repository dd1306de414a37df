"""The points of a sweep, and the values of a job's formulas at them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from ketserve.formulas import Form, derivatives
from ketserve.values import Integers, Reals


@dataclass(frozen=True, eq=False)
class Points:
    """Points are numbered row by row, with the first axis outermost. A job without a sweep has one."""

    names: tuple[str, ...]
    """The parameters of each axis in turn, and then the fixed ones."""
    axes: tuple[Reals, ...]
    """Each has a row for every step along it, and a column for each of its parameters."""
    fixed: Reals
    forms: tuple[Form, ...] = ()
    """Formulas are numbered through these in turn."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def num_formulas(self) -> int:
        return sum(form.size for form in self.forms)

    @cached_property
    def columns(self) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.names)}

    @cached_property
    def first_columns(self) -> Integers:
        """Where the names of each axis begin, and then the fixed ones."""
        return np.cumsum([0, *(axis.shape[1] for axis in self.axes)])

    def table(self, start: int, stop: int) -> Reals:
        """A row for each point, and a column for each name."""
        if not self.axes:
            return self.fixed[None][start:stop]
        if len(self.axes) == 1 and not len(self.fixed):
            return self.axes[0][start:stop]
        table = np.empty((stop - start, len(self.names)))
        table[:, self.first_columns[-1] :] = self.fixed
        steps = np.unravel_index(np.arange(start, stop), self.shape)
        for axis, rows, (first, end) in zip(self.axes, steps, pairwise(self.first_columns), strict=True):
            table[:, first:end] = axis.take(rows, axis=0)
        return table

    def formula_values(self, start: int, stop: int) -> Reals:
        """A row for each point, and a column for each formula."""
        table, values = self.table(start, stop), np.empty((stop - start, self.num_formulas))
        with np.errstate(all="ignore"):
            for form, formulas in self.numbered_forms():
                for rows in form.pieces(len(table)):
                    values[rows, formulas] = form.trace(table[rows])[-1].value
        return values

    def chain(self, start: int, stop: int, slopes: Reals, names: Sequence[str]) -> Reals:
        """From derivatives by each formula to those by the named parameters, with a row for each point in both."""
        table = self.table(start, stop)
        # The last column stays 0, for the names that no formula has.
        width = len(self.names) + 1
        sums = np.zeros((len(table), width))
        with np.errstate(all="ignore"):
            for form, formulas in self.numbered_forms():
                for rows in form.pieces(len(table)):
                    row_starts = np.arange(rows.start, rows.stop)[:, None] * width
                    for variables, parts in derivatives(form.trace(table[rows])[-1], slopes[rows, formulas]):
                        np.add.at(sums.ravel(), (row_starts + variables).ravel(), parts.ravel())
        return sums.take([self.columns.get(name, width - 1) for name in names], axis=1, mode="clip")

    def numbered_forms(self) -> Iterator[tuple[Form, slice]]:
        first = 0
        for form in self.forms:
            yield form, slice(first, first := first + form.size)

    def with_forms(self, forms: Sequence[Form]) -> "Points":
        """The same points for these formulas, with only the parameters that they read."""
        if not forms and not self.axes:
            return NO_PARAMETERS
        used = np.unique(np.concatenate([np.empty(0, np.int64), *(form.variables.ravel() for form in forms)]))
        *swept, fixed = (
            columns - first
            for columns, first in zip(
                np.split(used, used.searchsorted(self.first_columns[1:])), self.first_columns, strict=True
            )
        )
        return Points(
            tuple(map(self.names.__getitem__, used.tolist())),
            tuple(
                axis[:, : len(columns)] if len(columns) in (0, axis.shape[1]) else axis.take(columns, axis=1)
                for axis, columns in zip(self.axes, swept, strict=True)
            ),
            self.fixed[fixed],
            tuple(form._replace(variables=used.searchsorted(form.variables)) for form in forms),
        )


NO_PARAMETERS = Points((), (), np.empty(0))
