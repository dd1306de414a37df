"""Circuits with rules against the same circuits with the channels written out."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ketserve.jobs import check_job
from tests.client import interpreter
from tests.client.helpers import HEADER, MATRIX, ops_job, qasm_job, qureg_job, refusal
from tests.random_circuits import as_pairs, random_state, random_unitary

DAMP = {"op": "amplitude_damp", "params": [0.3]}
DEPOLARIZE = {"op": "depolarize", "params": [0.2]}
FLIP = {"op": "bit_flip", "params": [0.25]}
PAIR = {"op": "kraus", "matrices": [as_pairs(random_unitary(np.random.default_rng(1), 2))]}
C0 = {"clbits": [0], "equals": 1}


def op(name, *qubits, **fields):
    return {"op": name, "qubits": list(qubits), **fields}


def on(channel, *qubits, **fields):
    return channel | {"qubits": list(qubits), **fields}


def assert_same(job, written_out):
    expected = ops_job(job.num_qubits, written_out, job.num_clbits)
    state = random_state(np.random.default_rng(0), job.num_qubits)
    for for_shots in (False, True):
        seen, wanted = (interpreter.run(one, np.outer(state, state.conj()), for_shots) for one in (job, expected))
        np.testing.assert_allclose(seen, wanted, atol=1e-13)
    assert job.circuit.noise_bits == pytest.approx(expected.circuit.noise_bits)


@pytest.mark.parametrize(
    ("written", "name", "qubits"),
    [
        (op("CNOT", 2, 0), "cx", [2, 0]),
        (op("cx", 2, 0), "Cnot", [2, 0]),
        (op("x", 0, controls=[2]), "cx", [2, 0]),
        (op("x", 0, controls=[2], control_values=[0]), "cx", [2, 0]),
        (op("cx", 1, 0, controls=[2]), "toffoli", [2, 1, 0]),
        (op("ry", 0, controls=[1], params=[1]), "cry", [1, 0]),
        (op("ry", 0, controls=[1, 2], params=[1]), "ry", [1, 2, 0]),
        (op("s", 1, inverse=True), "s", [1]),
        (op("id", 1), "id", [1]),
        (op("qft", 2, 0, 1), "qft", [2, 0, 1]),
        (op("pauli_rotation", pauli="X2 Y0", params=[1]), "pauli_rotation", [0, 2]),
        (op("global_phase", params=[1], controls=[1]), "global_phase", [1]),
        (op("pow_mod", base=1, modulus=2, inputs=[2], outputs=[1]), "pow_mod", [2, 1]),
        (on(DAMP, 1), "amplitude_damp", [1]),
    ],
)
@pytest.mark.parametrize("side", ["before", "after"])
def test_an_op_is_matched_by_its_resolved_name(written, name, qubits, side):
    channel = {"op": "kraus", "matrices": [as_pairs(random_unitary(np.random.default_rng(2), len(qubits)))]}
    job = ops_job(3, [written, op("y", 0)], noise=[channel | {side: [name]}, FLIP | {side: ["x", "h", "kraus"]}])
    assert_same(job, [*[on(channel, *qubits), written][:: 1 if side == "before" else -1], op("y", 0)])
    assert job.warnings == ("noise[1] matches no op that runs, so it adds no noise.",)


@pytest.mark.parametrize(
    ("listed", "matched"), [([1], [1]), ([0, 1], [0, 1, 2]), ([1, 0], [0, 1, 3]), ([2, 1, 0], [0, 1, 2, 3, 4])]
)
def test_a_rule_for_some_qubits(listed, matched):
    ops = [op("h", 0), op("h", 1), op("cx", 0, 1), op("cx", 1, 0), op("cx", 1, 2)]
    job = ops_job(3, ops, noise=[DEPOLARIZE | {"after": ["h", "cx"], "qubits": listed}])
    noisy = [[one, on(DEPOLARIZE, *one["qubits"])][: 1 + (at in matched)] for at, one in enumerate(ops)]
    assert_same(job, [one for part in noisy for one in part])


RULES = [DAMP | {"after": ["h", "cx", "reset"]}, DEPOLARIZE | {"before": ["cx", "measure"]}, PAIR | {"after": ["cx"]}]
plain_ops = st.builds(
    lambda name, qubits, when: op(name, *qubits[: 1 + (name == "cx")], **when),
    st.sampled_from(["h", "cx", "sx", "measure", "reset"]),
    st.permutations([0, 1]),
    st.sampled_from([{}, {}, {"when": C0}]),
)
loops = st.builds(
    lambda count, ops: {"op": "repeat", "count": count, "ops": ops}, st.integers(0, 2), st.lists(plain_ops, max_size=3)
)


def write_out(ops):
    for one in ops:
        if one["op"] == "repeat":
            yield one | {"ops": list(write_out(one["ops"]))}
            continue
        site = {key: value for key, value in one.items() if key != "op"}
        before, after = (
            [
                {key: rule[key] for key in rule if key != side} | site
                for rule in RULES
                if one["op"] in rule.get(side, ())
            ]
            for side in ("before", "after")
        )
        yield from (*before, one, *after)


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(plain_ops | loops, max_size=6))
def test_rules_follow_loops_and_conditions(ops):
    assert_same(ops_job(2, ops, 2, noise=RULES), list(write_out(ops)))


def test_measurements_resets_and_barriers_count_each_qubit_alone():
    ops = [op("reset", 0, 1), op("barrier"), op("measure", 1, 0)]
    job = ops_job(
        2, ops, noise=[DEPOLARIZE | {"before": ["measure", "barrier"]}, FLIP | {"after": ["reset"], "qubits": [1]}]
    )
    assert_same(job, [ops[0], on(FLIP, 1), *[on(DEPOLARIZE, 0), on(DEPOLARIZE, 1)] * 2, ops[2]])
    assert job.program().measured == {0: 0, 1: 1}


M0, AGAIN = op("measure", 0), op("measure", 0, clbits=[1])


@pytest.mark.parametrize(
    ("ops", "written_out"),
    [
        ([M0, op("h", 0), M0], [M0, on(FLIP, 0), op("h", 0), M0]),
        ([M0, AGAIN], [M0, on(FLIP, 0), AGAIN]),
        ([{"op": "repeat", "count": 3, "ops": [M0]}], [M0, on(FLIP, 0), M0, on(FLIP, 0), M0]),
        ([M0, op("x", 1, when=C0)], [M0, on(FLIP, 0), op("x", 1, when=C0)]),
        (
            [M0, M0 | {"when": C0}, AGAIN],
            [M0, on(FLIP, 0), {"op": "repeat", "count": 1, "when": C0, "ops": [M0, on(FLIP, 0)]}, AGAIN],
        ),
    ],
)
def test_noise_after_a_measurement_is_kept_where_something_follows(ops, written_out):
    job = ops_job(2, ops, noise=[FLIP | {"after": ["measure"]}])
    assert_same(job, written_out)
    assert job.warnings == ()


def test_noise_after_a_final_measurement_is_left_out_except_on_a_qureg():
    rules = [FLIP | {"after": ["measure"]}]
    job = ops_job(1, [M0], noise=rules)
    assert (interpreter.outline(job), job.program().measured, job.circuit.noise_bits) == ([], {0: 0}, None)
    assert "Use before, or readout_error" in job.warnings[0]
    assert interpreter.outline(qureg_job(MATRIX, [M0], noise=rules)) == ["Measure", "Apply1"]


def test_qasm():
    program = """gate Pair a, b { h a; cx a, b; } opaque delay(t) a; qreg q[2]; creg c[2];
        Pair q[1], q[0]; h q; CX q[0], q[1]; delay(5) q[0]; barrier q[1]; reset q[0];
        measure q[1] -> c[0]; if (c[0] == 1) h q[0]; measure q -> c;"""
    rules = [PAIR | {"after": ["Pair"]}, DAMP | {"after": ["h", "cnot", "delay", "barrier", "reset"]}]
    job = qasm_job(HEADER + program, noise=[*rules, FLIP | {"before": ["measure"]}])
    written_out = [op("h", 1), op("cx", 1, 0), on(PAIR, 1, 0), op("h", 0), op("h", 1), on(DAMP, 0, 1), op("cx", 0, 1)]
    written_out += [on(DAMP, 0, 1), on(DAMP, 0, 1), op("reset", 0), on(DAMP, 0), on(FLIP, 1)]
    written_out += [op("measure", 1, clbits=[0]), op("h", 0, when=C0), on(DAMP, 0, when=C0)]
    assert_same(job, [*written_out, on(FLIP, 0, 1), op("measure", 0, 1)])
    assert job.warnings == ()


def test_rules_say_that_they_do_not_look_inside_a_definition():
    program = "gate inner a { h a; } gate outer a { inner a; } qreg q[1]; outer q;"
    job = qasm_job(HEADER + program, noise=[DAMP | {"after": ["h"]}])
    assert job.circuit.noise_bits is None and "inside the gate 'outer', so its calls of 'h'" in job.warnings[1]


def test_qsim():
    text = "2\n0 x_1_2 0\n0 x_1_2 1\n1 c 1 x 0\n2 is 0 1\n3 c 0 p 1\n4 m 1"
    rules = [DAMP | {"after": ["sx", "x_1_2", "is", "p"]}, PAIR | {"before": ["cx"]}, FLIP | {"before": ["m"]}]
    job = check_job({"circuit": {"qsim": text}, "noise": rules})
    written_out = [op("sx", 0), op("sx", 1), on(DAMP, 0, 1), on(PAIR, 1, 0), op("cx", 1, 0), op("iswap", 0, 1)]
    written_out += [on(DAMP, 0, 1), op("p", 0, params=[1]), on(FLIP, 1), op("measure", 1, clbits=[0])]
    assert_same(job, written_out)
    assert job.warnings == ()


def test_the_strength_of_a_rule_can_be_swept():
    rules = [FLIP | {"after": ["h"], "params": ["p/2"]}]
    job = qasm_job(HEADER + "qreg q[1]; h q;", noise=rules, sweep={"p": [0, 0.5]})
    expected = ops_job(1, [op("h", 0), on(FLIP, 0)]).operators()
    np.testing.assert_array_equal(job.program(1).instructions[0].operators.data, expected.data)
    assert job.circuit.noise_bits == 1


def test_warnings():
    ops = [op("h", 0), {"op": "repeat", "count": 0, "ops": [op("x", 0)]}]
    warnings = ops_job(1, ops, noise=[FLIP | {"after": ["h", "cnto"]}, *[FLIP | {"after": ["x"]}] * 100]).warnings
    assert warnings[0] == "noise[0]: No op is named 'cnto'. Did you mean 'cnot'?"
    assert warnings[1].startswith("noise[1] matches no op") and len(warnings) == 21 and "first 20" in warnings[-1]


def request(*rules, **fields):
    loop = {"op": "repeat", "count": 10, "ops": [op("cx", 0, 1)]}
    return {"circuit": {"num_qubits": 2, "ops": [op("h", 0), loop]}, "noise": list(rules), **fields}


AFTER = {"after": ["cx"]}


@pytest.mark.parametrize(
    ("refused", "place", "text"),
    [
        (request(FLIP), "noise[0]", "either before or after"),
        (request(FLIP | AFTER | {"before": ["h"]}), "noise[0]", "either before or after"),
        (request(FLIP | {"after": []}), "noise[0].after", "at least 1"),
        (request(FLIP | {"after": "cx"}), "noise[0].after", "valid array"),
        (request(FLIP | {"afer": ["cx"]}), "noise[0].afer", "Did you mean 'after'?"),
        (request(AFTER | {"op": "x"}), "noise[0].op", "'x' is not a channel"),
        (request(AFTER | {"op": "depolarise"}), "noise[0].op", "Did you mean 'depolarize'?"),
        (request(AFTER | {"op": "depolarize"}), "noise[0].params", "takes 1 parameter"),
        (request(AFTER | FLIP | {"params": [2]}), "noise[0].params[0]", "from 0 to 1"),
        (request(AFTER | FLIP | {"params": ["p"]}), "noise[0].params[0]", "'p' has no value"),
        (request(AFTER | FLIP | {"params": ["p"]}, sweep={"p": [0, 2]}), "noise[0].params[0]", "point 1"),
        (request(AFTER | FLIP | {"qubits": [2]}), "noise[0].qubits", "no qubit 2 in a circuit of 2"),
        (request(AFTER | FLIP | {"qubits": [10**30]}), "noise[0].qubits", "no qubit"),
        (request(AFTER | FLIP | {"qubits": [0, 0]}), "noise[0].qubits", "twice"),
        (request(AFTER | PAIR | FLIP), "noise[0].matrices", "does not take"),
        (request(AFTER | {"op": "kraus"}), "noise[0].matrices", "requires"),
        (request(AFTER | {"op": "kraus", "matrices": [[[1, 0], [0, 2]]]}), "noise[0].matrices", "total probability"),
        (request(AFTER | {"op": "kraus", "matrices": [[[1]] * 3]}), "noise[0].matrices[0]", "4 rows"),
        (request(AFTER | {"op": "kraus", "matrices": [[[1]] * 64]}), "noise[0].matrices", "at most 5"),
        (request(PAIR | {"after": ["h"]}), "circuit.ops[0]", "noise[0] has matrices for 2 qubits, but it meets 'h'"),
        (request(AFTER | FLIP, qureg="vector"), "circuit", '"trajectories": 1'),
        (request(readout_error=[0.1, 1.5]), "readout_error[1]", "from 0 to 1; received 1.5"),
        (request(readout_error=[[0, 0], [-1, 0]]), "readout_error[1][0]", "from 0 to 1"),
        (request(readout_error=[[0, 0]]), "readout_error", "1 pair for a state of 2 qubits"),
        (request(readout_error=[[0, 0]] * 2, qureg="large"), "readout_error", "state of 3 qubits"),
        *((request(readout_error=value), "readout_error", "a pair") for value in (0.1, [], [0.1], [0, [0, 0]])),
    ],
)
def test_refusals(refused, place, text):
    detail = refusal(refused).detail
    assert detail.startswith(f"{place}: ") and text in detail


@pytest.mark.parametrize(
    ("rule", "limit", "amount"),
    [
        (FLIP | AFTER, "max_ops", 32),
        (DEPOLARIZE | AFTER, "max_ops", 22),
        (PAIR | AFTER, "max_table_entries", 512),
        (FLIP | {"after": ["h", "cx"]}, "max_noise_rules", 2),
    ],
)
def test_what_rules_add_counts_towards_the_limits(rule, limit, amount):
    assert refusal(request(rule), **{limit: amount - 1}).detail.split(": ")[1].startswith(f"{amount} ")


def test_readout_error_has_a_row_for_each_qubit():
    assert ops_job(2, [], readout_error=[0.1, 0]).readout_error.tolist() == [[0.1, 0]] * 2
    assert qureg_job(MATRIX, [], readout_error=[[0, 1], [0.5, 0]]).readout_error.tolist() == [[0, 1], [0.5, 0]]
    assert ops_job(2, [], readout_error=[0, 0]).readout_error is None


def test_readout_error_makes_room_for_more_bitstrings():
    ops = [op("measure", 0, clbits=[clbit]) for clbit in range(60)]
    fields = {"outputs": {"c": {"type": "counts", "shots": 10**7}}}
    assert ops_job(1, ops, **fields).measures
    refused = {"circuit": {"num_qubits": 1, "ops": ops}, "readout_error": [0.5, 0.5], **fields}
    assert "max_result_bytes" in refusal(refused).detail
