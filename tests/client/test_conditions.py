import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.client.helpers import ops_job
from tests.client.interpreter import stored_program

RUNS = np.arange(8)
ROWS = [[run >> clbit & 1 for clbit in range(3)] for run in range(8)]


def condition(**when):
    return stored_program(ops_job(1, [{"op": "x", "qubits": [0], "when": when}])).instructions[0].when


def truth_table(**when):
    return np.broadcast_to(condition(**when).holds(lambda clbit: RUNS >> clbit & 1), 8).tolist()


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("c[0] ^ c[1] ^ c[2]", lambda a, b, c: (a + b + c) % 2),
        ("c[0]+c[1]+c[2]>=2", lambda a, b, c: a + b + c >= 2),
        ("c[0] || c[1] && c[2]", lambda a, b, c: a or (b and c)),
        ("c[0] && c[1] | c[2]", lambda a, b, c: a and (b | c)),
        ("c[0] | c[1] ^ c[2]", lambda a, b, c: a | (b ^ c)),
        ("c[0] ^ c[1] & c[2]", lambda a, b, c: a ^ (b & c)),
        ("c[0] & c[1] == c[2]", lambda a, b, c: a & (b == c)),
        ("c[0] == c[1] < c[2]", lambda a, b, c: a == (b < c)),
        ("c[0] - c[1] - c[2]", lambda a, b, c: (a - b) - c),
        ("!c[0] + c[1]", lambda a, b, c: (not a) + b),
        ("~c[0]", lambda a, b, c: not a),
        ("~(c[0] ^ 1) != ~~c[1]", lambda a, b, c: a != b),
        ("~(c[0] + c[1]) & 2", lambda a, b, c: ~(a + b) & 2),
        ("~-c[0] == 0", lambda a, b, c: a),
        ("1 > 2", lambda a, b, c: False),
    ],
)
def test_precedence_and_meaning(text, meaning):
    assert truth_table(expr=text) == [bool(meaning(*row)) for row in ROWS]


def joined(left, symbol, right):
    python = {"&&": "(bool({}) and bool({}))", "||": "(bool({}) or bool({}))"}.get(symbol, f"({{}} {symbol} {{}})")
    return f"({left[0]} {symbol} {right[0]})", python.format(left[1], right[1])


INFIXES = ["^", "&", "|", "==", "!=", "<", "<=", ">", ">=", "+", "-", "&&", "||"]
formulas = st.recursive(
    st.sampled_from(["c[0]", "c[1]", "c[2]", "0", "1", "5"]).map(lambda leaf: (leaf, leaf)),
    lambda inner: (
        st.builds(
            joined,
            inner,
            st.sampled_from(INFIXES),
            inner,
        )
        | inner.map(lambda pair: (f"!{pair[0]}", f"(not {pair[1]})"))
    ),
    max_leaves=8,
)


@settings(derandomize=True, database=None, deadline=None)
@given(formulas)
def test_formulas_agree_with_python(formula):
    text, python = formula
    assert truth_table(expr=text) == [bool(eval(python, {"c": row})) for row in ROWS]
    assert condition(expr=text).clbits == tuple(clbit for clbit in range(3) if f"c[{clbit}]" in text)


def test_the_first_clbit_is_least_significant():
    assert truth_table(clbits=[2, 0], equals=2) == [row[0] == 1 and row[2] == 0 for row in ROWS]


def test_a_number_may_be_as_wide_as_the_clbits():
    wide = condition(clbits=list(range(4096)), equals=1 << 4095 | 1)
    runs = {0: np.array([1, 1, 0]), 4095: np.array([1, 0, 1])}
    assert wide.holds(lambda clbit: runs.get(clbit, np.zeros(3, int))).tolist() == [True, False, False]
