"""Whatever is sent is either refused with `InvalidRequest` or lowers to finite operators."""

import json
import re
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketserve import InvalidRequest
from ketserve.errors import QuregsNeeded
from ketserve.jobs import CheckedJob, read_job, read_qasm_job
from ketserve.limits import Limits
from ketserve.ops import OPS_BY_NAME
from ketserve.program import Apply
from tests.client.helpers import HEADER, QUREGS, final_state, ops_job, qasm_job
from tests.random_circuits import random_ops, random_state

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quick = settings(max_examples=200, derandomize=True, database=None, deadline=None)

REQUESTS = {path.stem: path.read_bytes() for path in sorted(Path(__file__).parent.glob("fixtures/*request.json"))}
REQUEST = REQUESTS["request"]
QSIM_WORDS = re.findall(r"\S+|\n", "3\n0 h 0\n1 c 0 fs 1 2 0.5 -1e-3\n2 m 1 0\n3 p 1 # note")
PROGRAM = (
    f"{HEADER}gate g(a,b) p,r {{ rx(-a^2/b) p; cx p,r; }} opaque o p; qreg q[2]; qreg w[2]; creg c[2];"
    "g(sin(1),2e3) q,w; rz(0.5) q[1]; rz(1.5) q[1]; barrier q; measure q -> c; if(c==1) reset w; if(c==1) x w;"
)
TOKENS = re.findall(r'"[^"]*"|->|==|[\w.]+|\S', PROGRAM)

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
    except QuregsNeeded as needed:
        assert QUREGS.keys().isdisjoint(needed.ids)
    else:
        for step in CheckedJob.from_bytes(job.to_bytes()).program(job.points.count - 1).instructions:
            if isinstance(step, Apply):
                assert np.isfinite(step.operators.data).all()
                assert set(step.operators.targets.tolist()) <= set(range(job.num_qubits))


def slots(value):
    """Every container in a JSON value, with each of its keys."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key])


def with_one_part_changed(body, data):
    request = json.loads(body)
    places = list(slots(request))
    container, key = places[data.draw(st.integers(0, len(places) - 1))]
    if data.draw(st.integers(0, 5)):
        container[key] = data.draw(numbers | values)
    else:
        del container[key]
    return json.dumps(request).encode()


@pytest.mark.parametrize("body", REQUESTS.values(), ids=REQUESTS)
@quick
@given(st.data())
def test_a_request_with_one_part_changed(body, data):
    assert_refused_or_runnable(partial(read_job, quregs=QUREGS), with_one_part_changed(body, data))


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
@given(st.lists(st.sampled_from([*"+-*/()0 2.e", "**", "pi", "ln(", "exp(", "1e308", *"a[]"]) | st.text(max_size=1)))
def test_any_expression(parts):
    op = {"op": "rx", "qubits": [0], "params": ["".join(parts)]}
    request = {"circuit": {"num_qubits": 1, "ops": [op]}, "sweep": {"a": [1, 0]}}
    assert_refused_or_runnable(read_job, json.dumps(request).encode())


@quick
@given(st.lists(st.sampled_from([*"^&|!~<>+-()1[] c", "==", "&&", "c[0]", "c[9]"]) | st.text(max_size=1)))
def test_any_condition(parts):
    op = {"op": "x", "qubits": [0], "when": {"expr": "".join(parts)}}
    assert_refused_or_runnable(read_job, json.dumps({"circuit": {"num_qubits": 1, "ops": [op]}}).encode())


@quick
@given(
    st.integers(0, len(QSIM_WORDS)),
    st.integers(0, 2),
    st.lists(st.sampled_from(QSIM_WORDS) | numbers.map(str) | st.text(max_size=3), max_size=2),
)
def test_qsim_text_with_damaged_words(start, length, inserted):
    text = " ".join(QSIM_WORDS[:start] + inserted + QSIM_WORDS[start + length :])
    assert_refused_or_runnable(read_job, json.dumps({"circuit": {"qsim": text}}).encode())


@settings(quick, max_examples=25)
@given(st.integers(0, 2**32), st.integers(1, 6))
def test_a_circuit_and_its_inverse_cancel(seed, num_qubits):
    rng = np.random.default_rng(seed)
    ops, start = random_ops(rng, num_qubits, 10), random_state(rng, num_qubits)
    undoing = [op | {"inverse": not op.get("inverse")} for op in reversed(ops)]
    np.testing.assert_allclose(final_state(ops_job(num_qubits, ops + undoing), start), start, atol=1e-12)
