"""Gives the formulas of a circuit their values."""

import numpy as np

from ketserve.circuit import Circuit, OpGroup
from ketserve.formula_checks import evaluate_fixed
from ketserve.formula_table import FinishedTable
from ketserve.points import Points
from ketserve.problems import Budget, Problem, show, suggestion
from ketserve.values import Reals


def bind(circuit: Circuit, values: Reals) -> Circuit:
    """The circuit with these values of its formulas as plain numbers."""
    groups = [_with_values(group, values)._replace(formulas=None) for group in circuit.groups]
    return circuit._replace(groups=groups)


def bind_fixed(circuit: Circuit, table: FinishedTable, given: Points, budget: Budget) -> tuple[Circuit, Points]:
    """Turns the formulas that do not vary into numbers. The others get their values at the first point, unchecked."""
    if not table.names:
        return circuit, given.with_forms([]) if given.names else given
    for name, place in table.names.items():
        if name not in given.columns:
            unused = [other for other in given.names if other not in table.names]
            hint = suggestion(name, ["pi"] if name.lower() == "pi" else unused)
            raise Problem(f"the parameter {show(name)} has no value.{hint} Give it in parameters or in sweep.", place)
    columns = np.array([given.columns[name] for name in table.names])
    varying = given.with_forms([form._replace(variables=columns[form.variables]) for form in table.varying.forms])
    point = Points(tuple(table.names), (), given.table(0, 1)[0, columns], tuple(table.fixed.forms))
    values = np.concatenate([varying.formula_values(0, 1)[0], *evaluate_fixed(point, table.fixed.members, budget)])
    groups = []
    for group in circuit.groups:
        if group.formulas is not None:
            numbers = table.new_numbers[group.formulas]
            group = _with_values(group._replace(formulas=numbers), values)
            left = np.where(numbers < varying.num_formulas, numbers, -1)
            group = group._replace(formulas=left if left.max() >= 0 else None)
        groups.append(group)
    return circuit._replace(groups=groups), varying


def _with_values(group: OpGroup, values: Reals) -> OpGroup:
    if group.formulas is None:
        return group
    return group._replace(params=np.where(group.formulas < 0, group.params, values[group.formulas]))
