"""Formulas against Python's own arithmetic, and their derivatives against a complex step."""

import cmath
import math
import re
from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ketserve import InvalidRequest
from ketserve.expressions import FUNCTIONS
from ketserve.jobs import CheckedJob
from tests.client.helpers import ops_job

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)

NAMES = ("a", "b", "c", "d")
GRADIENT = {"g": {"type": "gradient", "observable": [{"pauli": "Z0"}]}}
STEP = 1e-40
ANALYTIC = {name: getattr(cmath, name.replace("arc", "a").replace("ln", "log"), None) for name in FUNCTIONS}
ANALYTIC["abs"] = lambda z: z if z.real > 0 else -z

expressions = st.recursive(
    st.sampled_from([*NAMES, *NAMES, "2", "0.5", "3", "pi"]),
    lambda inner: (
        st.builds("({}{}{})".format, inner, st.sampled_from(["+", "-", "*", "/", "**"]), inner)
        | st.builds("{}({})".format, st.sampled_from([*FUNCTIONS, "-"]), inner)
    ),
    max_leaves=5,
)


def job_of(texts, **fields):
    job = ops_job(1, [{"op": "rx", "qubits": [0], "params": [text]} for text in texts], **fields)
    return CheckedJob.from_bytes(job.to_bytes())


def angles(job, start, stop):
    """The parameter of each op at each point."""
    values, table = job.points.formula_values(start, stop), {}
    for group in job.circuit.groups:
        for use, position in enumerate(group.positions):
            is_plain = group.formulas is None
            table[position] = [group.params[use, 0]] * len(values) if is_plain else values[:, group.formulas[use, 0]]
    return np.array([table[position] for position in sorted(table)]).T


def slope(text, point, name):
    return eval(text, ANALYTIC | {"pi": math.pi} | point | {name: complex(point[name], STEP)}).imag / STEP


def check_against_python(texts, rng, low, high):
    a, b, c, d = (rng.uniform(low, high, count).tolist() for count in (2, 2, 3, 1))
    fields = {"sweep": [{"a": a, "b": b}, {"c": c}], "parameters": {"d": d[0]}}
    points = [dict(zip(NAMES, (*pair, *rest), strict=True)) for pair, *rest in product(zip(a, b, strict=True), c, d)]
    job = job_of(texts, outputs=GRADIENT, **fields)
    expected = [[eval(text, FUNCTIONS | {"pi": math.pi} | point) for text in texts] for point in points]
    np.testing.assert_allclose(angles(job, 0, 6), expected, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(angles(job_of(texts, **fields), 1, 5), expected[1:5], rtol=1e-9, atol=1e-12)

    weights, slopes = rng.normal(size=(6, len(texts))), np.zeros((6, job.points.num_formulas))
    for group in job.circuit.groups:
        if group.formulas is not None:
            np.add.at(slopes.T, group.formulas[:, 0], weights.T[group.positions])
    jacobians = [[[slope(text, point, name) for name in "dcab"] for text in texts] for point in points]
    chained = np.einsum("pt,ptn->pn", weights, jacobians)
    np.testing.assert_allclose(job.points.chain(2, 6, slopes[2:], tuple("dcab")), chained[2:], rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_function(name):
    texts = [f"{name}(a)", f"{name}(c)", f"d*{name}(b*c)", "a**c", "2**b", "(-a)**3", "a/c-d", "abs(-a)"]
    check_against_python(texts, np.random.default_rng(0), 0.1, 0.9)


@quick
@given(st.lists(expressions, min_size=1, max_size=3), st.integers(0, 2**32))
def test_any_expressions(texts, seed):
    try:
        check_against_python(texts, np.random.default_rng(seed), 0.1, 0.9)
    except (InvalidRequest, ZeroDivisionError):  # The reference cannot raise 0 to a complex power.
        assume(False)


@quick
@given(expressions, st.lists(st.sampled_from([-2.0, -1.0, 0.0, 0.5, 1.0, 800.0]), min_size=4, max_size=4))
def test_a_name_is_refused_just_where_its_number_would_be(text, values):
    def outcome(text, **fields):
        try:
            return angles(job_of([text], **fields), 0, 1).item()
        except InvalidRequest as error:
            assert "has no finite real value" in error.detail
            return math.nan

    written = text
    for name, value in zip(NAMES, values, strict=True):
        written = re.sub(rf"\b{name}\b", f"({value})", written)
    fixed = dict(zip(NAMES, values, strict=True))
    swept = {name: [value] for name, value in fixed.items()}
    np.testing.assert_allclose([outcome(text, parameters=fixed), outcome(text, sweep=swept)], outcome(written), 1e-9)


@pytest.mark.parametrize(
    ("text", "value"), [("sqrt(a)", 0), ("abs(a)", 0), ("asin(a)", 1), ("acos(a)", -1), ("a**0.5", 0), ("(-2)**a", 2)]
)
def test_a_missing_derivative_is_refused(text, value):
    with pytest.raises(InvalidRequest, match=r"at point 0 of the sweep, where a = .*no finite derivative by 'a'"):
        job_of([text], sweep={"a": [value]}, outputs=GRADIENT)


@pytest.mark.parametrize(
    ("text", "value", "expected"),
    [("a**2", -3, -6), ("a**2", 0, 0), ("a**1", 0, 1), ("a**0", 0, 0), ("b**a", 2, 0), ("a*(1+sqrt(b))", 2, 1)],
)
def test_derivatives_at_the_edges(text, value, expected):
    job = job_of([text], parameters={"a": value, "b": 0}, outputs={"g": GRADIENT["g"] | {"wrt": ["a"]}})
    assert job.points.chain(0, 1, np.ones((1, 1)), ("a", "idle")).tolist() == [[expected, 0]]


def test_long_runs_of_points_and_long_formulas():
    a, b = np.linspace(0, 1, 400), np.linspace(1, 2, 300)
    job = job_of(["a*b", "+".join(["a"] * 3000)], sweep=[{"a": a.tolist()}, {"b": b.tolist()}], outputs=GRADIENT)
    a, b = (column.ravel()[7:5000] for column in np.meshgrid(a, b, indexing="ij"))
    np.testing.assert_allclose(angles(job, 7, 5000), np.c_[a * b, 3000 * a])
    np.testing.assert_allclose(job.points.chain(7, 5000, np.ones((len(a), 2)), ("a", "b")), np.c_[b + 3000, a])
