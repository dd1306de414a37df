import math

import pytest

from ketserve.expressions import evaluate, parse_parameter
from ketserve.limits import Limits
from tests.client.helpers import refusal


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" pi / 2 ", math.pi / 2),
        ("-π", -math.pi),
        ("1/2", 0.5),
        ("1-2-3", -4),
        ("8/4/2", 1),
        ("1+2*3", 7),
        ("(1+2)*3", 9),
        ("-2**2", -4),
        ("2**3**2", 512),
        ("2**-1*4", 2),
        ("2*3**2*2", 36),
        ("2*-+-3", 6),
        ("1.5e1+.5+2.", 17.5),
        ("sqrt(abs(-4))+ln(exp(1))+arccos(1)", 3),
        ("+".join(["1"] * 4000), 4000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_values(text, value):
    assert evaluate(parse_parameter(text, Limits()), {}) == value


@pytest.mark.parametrize(
    ("text", "finding"),
    [
        ("", "column 1: expected a number"),
        ("pi/", "column 4: expected a number"),
        ("2pi", "column 2: expected one of"),
        ("2^3", "**"),
        ("0,5", "found ','"),
        ("(1).real", "found '.'"),
        ("sin 1", "expected '('"),
        ("theta", "the parameter 'theta' has no value"),
        ("inf", "the parameter 'inf' has no value"),
        ("Pi", "Did you mean 'pi'?"),
        ("erf(1)", "unknown function 'erf'"),
        ("a[1.5]", "column 3: expected a whole number"),
        ("a[1", "expected ']'"),
        ("a×b", "'a×b' is not a name"),
        ("1e999", "too large"),
        ("1/0", "1 / 0 has no finite"),
        ("1/(1e308*10)", "1e+308 * 10 has no finite"),
        ("9**9**9**9", "no finite"),
        ("(-8)**0.5", "no finite real"),
        ("sqrt(-1)", "sqrt(-1) has no finite real"),
    ],
)
def test_refusals(text, finding):
    error = refusal({"circuit": {"num_qubits": 1, "ops": [{"op": "u2", "qubits": [0], "params": [0, text]}]}})
    assert error.detail.startswith("circuit.ops[0].params[1]: ") and finding in error.detail
