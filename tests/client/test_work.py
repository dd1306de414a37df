"""What a check costs, counted in calls, which do not depend on the machine or its load."""

import cProfile
import pstats

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import oversized
from ketserve import InvalidRequest
from ketserve.jobs import check_job, read_job, read_qasm_job
from ketserve.limits import LONG_TEXT, Limits
from ketserve_api import checks
from ketserve_api.settings import ServiceLimits
from tests.client.helpers import HEADER, final_state, qasm_job, refusal
from tests.reference import simulate
from tests.service.support import traced_peak_bytes


def check(case, body):
    if case.media_type == oversized.QASM:
        return checks.check_qasm_job(body, ServiceLimits(), {}, None, None)
    return (checks.check_batch if case.path == "/v1/batches" else checks.check_json_job)(body, ServiceLimits(), {})


def calls_made(profile):
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("case", oversized.REFUSED, ids=lambda case: case.name)
def test_a_refusal_takes_few_calls(case):
    body = case.make_body()
    with cProfile.Profile() as profile, pytest.raises(InvalidRequest) as refused:
        check(case, body)
    assert case.mention in refused.value.detail
    assert calls_made(profile) < 30_000


@pytest.mark.parametrize("case", oversized.SLOW[:3], ids=lambda case: case.name)
def test_the_calls_of_a_check_follow_the_text_and_not_what_it_stands_for(case):
    body = case.make_body()
    with cProfile.Profile() as profile:
        check(case, body)
    assert calls_made(profile) < 30_000 + 5 * len(body)


@pytest.mark.parametrize(
    ("read", "make_body"),
    [
        (read_job, oversized.many_ops),
        (read_job, lambda count: oversized.many_ops(count).replace(b":", b": ")),
        (read_qasm_job, lambda count: oversized.program("qreg q[1]; creg c[1];" + "h q[0]; // a; b;\n" * count)),
        (read_job, lambda count: oversized.encode({"circuit": {"qsim": "# a\n1\n" + "h 0 # b\n\n# c\n" * count}})),
    ],
    ids=["JSON", "JSON with spaces", "QASM", "qsim"],
)
def test_counting_a_long_text_admits_the_limit_and_no_more(read, make_body):
    count = LONG_TEXT // 8
    body = make_body(count)
    assert len(read(body, Limits(max_ops=count)).operators().kinds) == count
    with cProfile.Profile() as profile, pytest.raises(InvalidRequest, match=f"{count:,} ops"):
        read(body, Limits(max_ops=count - 1))
    assert calls_made(profile) < 1000


def test_noise_rules_and_names_are_not_counted_as_ops():
    rules = [{"after": ["x"], "op": "dephase", "params": ["op"]}] * 3
    body = oversized.job({"op": "h", "qubits": [0]}, noise=rules, parameters={"op": 0}, name='"op":"')
    assert read_job(body + b" " * LONG_TEXT, Limits(max_ops=1)).name == '"op":"'


def test_the_marks_of_json_are_limited():
    body = b'{"circuit":{"num_qubits":1,"ops":[]}}'
    read_job(body, Limits(max_json_marks=4))
    with pytest.raises(InvalidRequest, match="max_json_marks"):
        read_job(body, Limits(max_json_marks=3))


def test_wide_rotations_are_lowered_in_little_more_than_their_targets():
    term = {"pauli": " ".join(f"Z{qubit}" for qubit in range(35))}
    trotter = {"op": "trotter", "params": [1], "steps": 50_000, "observable": [term]}
    job = check_job({"circuit": {"num_qubits": 35, "ops": [trotter]}})
    assert traced_peak_bytes(job.program) < 1.6 * 50_000 * 35 * 8


ANGLES = {"s": lambda s, t: s, "-t": lambda s, t: -t, "0.25": lambda s, t: 0.25, "sin(s)*t": lambda s, t: np.sin(s) * t}
a_call = st.tuples(st.integers(0, 99), st.tuples(*[st.sampled_from(list(ANGLES))] * 2), st.permutations(range(3)))


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.lists(a_call, max_size=3), min_size=1, max_size=5), st.lists(a_call, min_size=1, max_size=4))
def test_nested_definitions_act_as_their_ops_written_out(bodies, calls):
    def written(call, known, s, t, names):
        choice, angles, order = call
        arguments = [text.replace("s)", f"{s})").replace("t", str(t)) if text != "s" else str(s) for text in angles]
        qubits = [names[slot] for slot in order]
        match choice % (known + 2) - 2:
            case -2:
                return f"ry({arguments[0]}) {qubits[0]};"
            case -1:
                return f"cu3({arguments[0]},{arguments[1]},1) {qubits[0]},{qubits[1]};"
            case gate:
                return f"g{gate}({','.join(arguments)}) {','.join(qubits)};"

    def ops(call, known, s, t, outer):
        choice, angles, order = call
        arguments, qubits = [float(ANGLES[text](s, t)) for text in angles], [outer[slot] for slot in order]
        match choice % (known + 2) - 2:
            case -2:
                yield {"op": "ry", "qubits": qubits[:1], "params": arguments[:1]}
            case -1:
                yield {"op": "cu3", "qubits": qubits[:2], "params": [*arguments, 1]}
            case gate:
                for inner in bodies[gate]:
                    yield from ops(inner, gate, *arguments, qubits)

    text = f"{HEADER}qreg q[3]; h q;"
    for gate, body in enumerate(bodies):
        text += f"gate g{gate}(s,t) a,b,c {{ {''.join(written(call, gate, 's', 't', 'abc') for call in body)} }}"
    text += "".join(written(call, len(bodies), 0.7, 1.9, ["q[0]", "q[1]", "q[2]"]) for call in calls)
    expected = [{"op": "h", "qubits": [qubit]} for qubit in range(3)]
    expected += (op for call in calls for op in ops(call, len(bodies), 0.7, 1.9, range(3)))
    np.testing.assert_allclose(final_state(qasm_job(text)), simulate(3, expected), atol=1e-12)


def test_a_fault_deep_in_definitions_names_the_statement_that_leads_to_it():
    text = "gate a(t) p { rx(1/t) p; }\ngate b(t) p { a(t) p; a(t-2) p; }\nqreg q[1];\nb(1) q;\nb(2) q;\nb(3) q;"
    detail = refusal({"circuit": {"qasm": 'include "qelib1.inc"; ' + text}}).detail
    assert "line 5, column 1: 1 / 0 has no finite real value" in detail


def test_a_measurement_stays_final_before_a_definition_that_leaves_its_qubit_alone():
    text = "gate g a, b { x b; } qreg q[2]; creg c[2]; measure q -> c; g q[0], q[1];"
    assert qasm_job(HEADER + text).program().measured == {0: 0}
