"""Whatever is sent is either refused with `InvalidRequest` or lowers to finite operators."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketserve import InvalidRequest
from ketserve.jobs import CheckedJob, read_job, read_qasm_job
from ketserve.limits import Limits
from ketserve.ops import OPS_BY_NAME
from tests.client.helpers import HEADER, final_state, ops_job, qasm_job
from tests.random_circuits import random_ops, random_state

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quick = settings(max_examples=200, derandomize=True, database=None, deadline=None)

REQUEST = (Path(__file__).parent / "fixtures" / "request.json").read_bytes()
PROGRAM = (
    f"{HEADER}gate g(a,b) p,r {{ rx(-a^2/b) p; cx p,r; }} opaque o p; qreg q[2]; qreg w[2]; creg c[2];"
    "g(sin(1),2e3) q,w; rz(0.5) q[1]; rz(1.5) q[1]; barrier q; measure q -> c;"
)
TOKENS = re.findall(r'"[^"]*"|->|[\w.]+|\S', PROGRAM)

numbers = st.integers(-1, 5) | st.floats() | st.sampled_from([2**63, 10**400, 1.7e308, 5e-324])
words = st.sampled_from([*OPS_BY_NAME, "qubits", "params", "controls", "type", "counts", "X0 Y1", "pi/0"])
values = st.recursive(
    st.none() | st.booleans() | numbers | words | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(words, inner, max_size=2),
    max_leaves=4,
)


def assert_refused_or_runnable(read, body):
    try:
        job = read(body, Limits(max_ops=10_000))
    except InvalidRequest as error:
        assert error.detail.isprintable() and len(error.detail) < 2000
    else:
        operators = CheckedJob.from_bytes(job.to_bytes()).operators()
        assert np.isfinite(operators.data).all()
        assert set(operators.targets.tolist()) <= set(range(job.num_qubits))


def slots(value):
    """Every container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


@quick
@given(st.data())
def test_a_request_with_one_part_changed(data):
    request = json.loads(REQUEST)
    places = list(slots(request))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    if data.draw(st.integers(0, 5)):
        container[key] = data.draw(numbers | values)
    else:
        del container[key]
    assert_refused_or_runnable(read_job, json.dumps(request).encode())


@quick
@given(st.integers(0, len(REQUEST)), st.integers(0, 5), st.binary(max_size=4))
def test_a_request_with_damaged_bytes(start, length, inserted):
    assert_refused_or_runnable(read_job, REQUEST[:start] + inserted + REQUEST[start + length :])


def test_the_program_to_be_damaged_is_valid():
    assert qasm_job(" ".join(TOKENS)).num_qubits == 4


@quick
@given(
    st.integers(0, len(TOKENS)),
    st.integers(0, 2),
    st.lists(st.sampled_from(TOKENS) | numbers.map(str) | st.text(max_size=3), max_size=2),
)
def test_a_program_with_damaged_tokens(start, length, inserted):
    assert_refused_or_runnable(read_qasm_job, " ".join(TOKENS[:start] + inserted + TOKENS[start + length :]).encode())


@quick
@given(st.lists(st.sampled_from([*"+-*/()0 2.e", "**", "pi", "ln(", "exp(", "1e308"]) | st.text(max_size=1)))
def test_any_expression(parts):
    op = {"op": "rx", "qubits": [0], "params": ["".join(parts)]}
    assert_refused_or_runnable(read_job, json.dumps({"circuit": {"num_qubits": 1, "ops": [op]}}).encode())


@settings(quick, max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 6))
def test_a_circuit_and_its_inverse_cancel(seed, num_qubits):
    rng = np.random.default_rng(seed)
    ops, start = random_ops(rng, num_qubits, 10), random_state(rng, num_qubits)
    undoing = [op | {"inverse": not op.get("inverse")} for op in reversed(ops)]
    np.testing.assert_allclose(final_state(ops_job(num_qubits, ops + undoing), start), start, atol=1e-12)
