"""Checks the values that a request gives to its parameters: fixed, or along the axes of a sweep."""

import math
from collections.abc import Mapping

import numpy as np

from ketserve.expressions import check_parameter_name
from ketserve.points import NO_PARAMETERS, Points
from ketserve.problems import Budget, Problem, at, plural, show
from ketserve.schema import JobRequest
from ketserve.values import Reals

MAX_AXES = 24
"""A result adds up to four more, and NumPy before version 2 reads arrays of 32."""


def read_points(request: JobRequest, budget: Budget) -> Points:
    """The points, with every parameter that is given and as yet no formulas."""
    key = "points", id(request.get("parameters")), id(request.get("sweep"))
    return budget.share(key, lambda: _read(request, budget), "sweep")


def _read(request: JobRequest, budget: Budget) -> Points:
    fixed, sweep = request.get("parameters", {}), request.get("sweep", [])
    if not fixed and "sweep" not in request:
        return NO_PARAMETERS
    axes = {"sweep": sweep} if isinstance(sweep, dict) else {f"sweep[{i}]": axis for i, axis in enumerate(sweep)}
    if len(axes) > MAX_AXES:
        message = f"{len(axes):,} axes, but the limit is {MAX_AXES}. Put lists that advance together in one object."
        raise Problem(message, "sweep", "limit_exceeded")
    places: dict[str, str] = {}
    for place, values in [("parameters", list(fixed)), *((place, list(axis)) for place, axis in axes.items())]:
        with at(place):
            for name in values:
                check_parameter_name(name)
                if places.setdefault(name, place) != place:
                    raise Problem(f"{show(name)} is also in {places[name]}. Give each parameter in one place.")
    lengths = [_length(axis, place) for place, axis in axes.items()]
    if axes:
        with at("sweep"):
            budget.spend("max_sweep_points", math.prod(lengths))
            budget.spend("max_sweep_values", sum(len(values) for axis in axes.values() for values in axis.values()))
    names = (*(name for axis in axes.values() for name in axis), *fixed)
    return Points(names, tuple(map(_as_array, axes.values())), np.array(list(fixed.values()), np.float64))


def swept_names(points: Points) -> tuple[str, ...]:
    return points.names[: points.first_columns[-1]]


def in_given_order(points: Points) -> tuple[str, ...]:
    """Those of `parameters`, and then those of `sweep`."""
    return points.names[points.first_columns[-1] :] + swept_names(points)


def _length(axis: Mapping[str, list[float]], place: str) -> int:
    if not axis:
        raise Problem('it names no parameter. Give each a list of values, as in {"theta": [0, 0.5]}.', place)
    first, *others = axis
    for name in others:
        if len(axis[name]) != len(axis[first]):
            finding = f"{show(first)} has {plural(len(axis[first]), 'value')}, but {show(name)} has {len(axis[name]):,}"
            remedy = (
                "Lists in one object advance together, so give them one length, or for a grid use a list of objects"
            )
            raise Problem(f"{finding}. {remedy}.", place)
    return len(axis[first])


def _as_array(axis: Mapping[str, list[float]]) -> Reals:
    return np.stack([np.fromiter(values, np.float64, len(values)) for values in axis.values()], axis=1)
