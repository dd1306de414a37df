"""Measurement, reset, conditions and loops."""

import numpy as np
import pytest

from ketserve.program import Collapse, Combine, SetAmplitudes
from tests.client import interpreter
from tests.client.helpers import VECTOR, ops_job, qureg_job, refusal
from tests.client.interpreter import outline, stored_program
from tests.random_circuits import random_ops, random_state
from tests.reference import simulate

SIZE = 3
RECORD = {"op": "record", "outputs": ["c"]}
COUNTS = {"c": {"type": "counts"}}


def gate(qubit, name="h"):
    return {"op": name, "qubits": [qubit]}


def measure(qubit, clbit):
    return {"op": "measure", "qubits": [qubit], "clbits": [clbit]}


def repeat(count, *ops):
    return {"op": "repeat", "count": count, "ops": list(ops)}


def when(clbit, op):
    return op | {"when": {"clbits": [clbit], "equals": 1}}


def job_of(*ops, **fields):
    return ops_job(SIZE, list(ops), outputs=COUNTS, **fields)


def random_block(rng, length, depth=0, may_record=True):
    ops = []
    for kind in rng.choice(["gate", "measure", "reset", "repeat", "record"], length, p=[0.25, 0.35, 0.05, 0.2, 0.15]):
        width, is_conditional = rng.integers(1, 3), rng.random() < 0.3
        qubits, clbits, read = (rng.permutation(SIZE)[:width].tolist() for _ in range(3))
        if kind == "record" and may_record:
            ops.append(RECORD)
            continue
        if kind == "measure":
            op = {"op": "measure", "qubits": qubits, "clbits": clbits}
        elif kind == "reset":
            op = {"op": "reset", "qubits": qubits}
        elif kind == "repeat" and depth < 3:
            body = random_block(rng, rng.integers(4), depth + 1, may_record and not is_conditional)
            op = repeat(int(rng.integers(5)), *body)
        else:
            (op,) = random_ops(rng, SIZE, 1, ["u", "rxx"], num_controls=0)
        ops.append(op | {"when": {"clbits": read, "equals": int(rng.integers(2))}} if is_conditional else op)
    return ops


def written_out(ops, depth=0):
    """Each op with its depth and whether a condition guards it. A loop's entry stays, to read its condition."""
    for op in ops:
        yield op, depth, "when" in op
        for _ in range(op.get("count", 0)):
            for inner, inner_depth, is_guarded in written_out(op["ops"], depth + 1):
                yield inner, inner_depth, is_guarded or "when" in op


def final_places(flat):
    touched, read, places = set(), set(), set()
    for place, (op, _, is_guarded) in reversed(list(enumerate(flat))):
        if op["op"] == "measure" and touched.isdisjoint(op["qubits"]) and read.isdisjoint(op["clbits"]):
            places.add(place)
        else:
            touched.update(op.get("qubits", ()))
        read.update(op.get("when", {}).get("clbits", ()), op.get("clbits", ()) if is_guarded else ())
    return places


def by_definition(ops, rho, for_shots):
    """After the clbits, a branch has a flag for each depth, which says whether the block there was entered."""
    flat = [*written_out(ops), (RECORD, 0, False)]
    skipped = set() if for_shots else final_places(flat)
    branches, seen = {(0,) * SIZE + (1,) * 5: rho}, []
    for place, (op, depth, _) in enumerate(flat):

        def successors(bits, rho, op=op, flag=SIZE + depth, is_skipped=place in skipped):
            clbits, value = op.get("when", {"clbits": [], "equals": 0}).values()
            holds = bits[flag] and sum(bits[clbit] << shift for shift, clbit in enumerate(clbits)) == value
            if op["op"] == "repeat":
                return [((*bits[: flag + 1], int(holds), *bits[flag + 2 :]), rho)]
            if not holds or is_skipped or op is RECORD:
                return [(bits, rho)]
            if op["op"] == "measure":
                return interpreter.measure(bits, rho, op["qubits"], op["clbits"])
            if op["op"] == "reset":
                return [(bits, interpreter.reset(rho, op["qubits"]))]
            unitary = np.array([simulate(SIZE, [op], column) for column in np.eye(len(rho), dtype=complex)]).T
            return [(bits, unitary @ rho @ unitary.conj().T)]

        if op is RECORD:
            seen.append(interpreter.clbit_chances(branches, SIZE) if for_shots else sum(branches.values()))
        branches = interpreter.advance(branches, successors)
    return seen


@pytest.mark.parametrize("seed", range(150))
def test_random_programs_do_what_their_ops_say(seed):
    rng = np.random.default_rng(seed)
    ops, state = random_block(rng, rng.integers(1, 7)), random_state(rng, SIZE)
    job, rho = job_of(*ops, num_clbits=SIZE), np.outer(state, state.conj())
    for for_shots in (True, False):
        np.testing.assert_allclose(interpreter.run(job, rho, for_shots), by_definition(ops, rho, for_shots), atol=1e-12)


@pytest.mark.parametrize(
    ("ops", "instructions", "measured"),
    [
        ([gate(0), measure(0, 0), gate(1), gate(0, "barrier"), measure(0, 1)], ["Apply2"], {0: 0, 1: 0}),
        ([measure(0, 0), gate(1) | {"controls": [0]}], ["Measure", "Apply1"], {}),
        ([measure(0, 0), {"op": "pauli_rotation", "params": [1], "pauli": "Z0"}], ["Measure", "Apply1"], {}),
        ([measure(0, 0), measure(0, 1), when(1, gate(1))], ["Measure", "Measure", "Apply1?"], {}),
        ([measure(0, 0), measure(1, 0), gate(1)], ["Measure", "Apply1"], {}),
        ([measure(0, 0), when(1, measure(1, 0))], ["Measure", "Measure?"], {}),
        ([measure(0, 0), measure(1, 1), gate(0, "reset"), gate(1, "reset")], ["Measure", "Reset"], {}),
        ([measure(0, 0), {"op": "set_amplitudes", "values": [1]}], ["Measure", "SetAmplitudes"], {}),
        ([measure(0, 0), {"op": "combine", "weight": 2}], ["Measure", "Combine"], {}),
        ([measure(0, 0), gate(0, "collapse") | {"outcomes": [0]}], ["Measure", "Collapse"], {}),
        ([measure(0, 0), RECORD, repeat(0, gate(0))], ["Record"], {0: 0}),
        ([gate(0), repeat(5, gate(1), repeat(2, gate(2)), gate(0, "barrier")), gate(0)], ["Apply17"], {}),
        ([repeat(2, gate(0), measure(0, 0))], ["Apply1", "Measure", "Apply1"], {0: 0}),
        ([repeat(2, gate(0), gate(0, "reset"), gate(1))], ["Apply1", "Reset", "Apply2", "Reset", "Apply1"], {}),
        ([when(0, gate(0)), when(0, repeat(3, gate(1))), when(1, gate(0))], ["Apply4?", "Apply1?"], {}),
        ([when(0, repeat(1, measure(0, 1), gate(0)))], ["Measure?", "Apply1?"], {}),
        ([when(0, repeat(1, measure(0, 0), gate(0)))], ["Latch?", "Measure?", "Apply1?"], {}),
    ],
)
def test_programs_are_as_short_as_they_can_be(ops, instructions, measured):
    job = job_of(*ops)
    assert (outline(job), job.program().measured) == (instructions, measured)


def test_a_final_measurement_under_a_condition_is_marked():
    first, second = stored_program(job_of(measure(0, 0), when(0, measure(1, 1)))).instructions
    assert (first.is_final, second.is_final) == (False, True)


def test_nothing_is_final_on_a_qureg():
    job = qureg_job(VECTOR, [measure(0, 1), measure(1, 0)])
    (step,) = stored_program(job).instructions
    assert (step.qubits, step.clbits, step.is_final, job.program().measured) == ((0, 1), (1, 0), False, {})


def test_long_loops_are_stored_rolled_up_and_share_their_objects():
    gates = job_of(repeat(1000, repeat(1000, gate(0), gate(1, "rx") | {"params": [1]})))
    operators = gates.operators()
    assert len(gates.to_bytes()) < 2000 and len(operators.data) == 8
    assert operators.targets.tolist() == [0, 1] * 1_000_000
    rounds = job_of(repeat(1_000_000, gate(0), measure(0, 0), when(0, gate(1))))
    instructions = stored_program(rounds).instructions
    assert len(rounds.to_bytes()) < 2000 and len(instructions) == 3_000_000 and len(set(instructions)) < 10


def test_clbits_default_to_the_highest_written_or_read():
    assert job_of(measure(0, 2)).num_clbits == 3
    assert job_of(gate(0) | {"when": {"expr": "c[6]"}}).num_clbits == 7
    latched = job_of(when(0, repeat(1, when(1, repeat(1, measure(0, 0), measure(1, 1))))))
    assert (latched.num_clbits, latched.program().num_clbits) == (2, 4)


def test_actions_keep_their_arguments():
    ops = [
        repeat(1, gate(0), {"op": "collapse", "qubits": [1, 0], "outcomes": [1, 0]}),
        {"op": "set_amplitudes", "start": 2, "values": [1, [0, 2]]},
        {"op": "combine", "weight": [0, 2], "terms": [{"qureg": "vector"}, {"qureg": "vector", "weight": [1, -3]}]},
    ]
    _, collapse, setting, combine = stored_program(ops_job(2, ops)).instructions
    assert vars(collapse) == vars(Collapse((1, 0), (1, 0), "circuit.ops[0].ops[1]"))
    np.testing.assert_equal(vars(setting), vars(SetAmplitudes(2, np.array([1, 2j]))))
    assert vars(combine) == vars(Combine(2j, (("vector", 2 - 3j),)))


def test_outputs_are_recorded_even_if_no_record_runs():
    assert job_of(repeat(0, RECORD)).recorded == {"c"} and job_of().recorded == set()


@pytest.mark.parametrize("op", [when(0, RECORD), when(0, repeat(2, repeat(1, RECORD)))])
def test_only_a_qureg_records_under_a_condition(op):
    assert "only some of the runs" in refusal({"circuit": {"num_qubits": 1, "ops": [op]}, "outputs": COUNTS}).detail
    assert set(outline(qureg_job(VECTOR, [op], outputs=COUNTS))) == {"Record?"}


def test_operators_are_only_for_plain_circuits():
    with pytest.raises(ValueError, match="program"):
        job_of(when(0, gate(0))).operators()
