import json

import numpy as np
import pytest

from ketserve import InvalidRequest
from ketserve.batches import read_batch
from ketserve.errors import QuregsNeeded
from ketserve.jobs import check_job
from ketserve.limits import Limits
from tests.client.helpers import MATRIX, QUREGS, VECTOR

Z = [{"pauli": "Z0"}]
EMPTY = {"num_qubits": 2, "ops": []}
TURN = {"num_qubits": 2, "ops": [{"op": "rx", "qubits": [0], "params": ["1/a"]}, {"op": "h", "qubits": [1]}]}
ENERGY = {"e": {"type": "expectation", "observable": Z}}


def batch(jobs, defaults=None, quregs=QUREGS, **limits):
    body = {"jobs": jobs} | ({} if defaults is None else {"defaults": defaults})
    return read_batch(json.dumps(body).encode(), Limits(**limits), quregs)


def test_each_job_is_what_it_would_be_alone():
    noise = [{"after": ["h"], "op": "bit_flip", "params": ["a/4"]}]
    defaults = {"circuit": TURN, "outputs": ENERGY, "parameters": {"a": 1}, "noise": noise, "name": "shared"}
    jobs = [
        {},
        {"parameters": {"a": 4, "idle": 0}},
        {"parameters": {}, "sweep": {"a": [2, 3]}},
        {"noise": []},
        {"noise": [], "outputs": {"e": {"type": "gradient", "observable": Z}}},
        {"circuit": {"qasm": "qreg q[3];"}, "precision": "single", "name": None},
        {"qureg": MATRIX},
        {"circuit": EMPTY, "initial_state": {"type": "qureg", "id": MATRIX}},
        {"trajectories": 10, "method": "statevector"},
        {},
    ]
    alone = [check_job(json.loads(json.dumps(defaults | job)), quregs=QUREGS) for job in jobs]
    assert [job.to_bytes() for job in batch(jobs, defaults)] == [job.to_bytes() for job in alone]


def test_a_shared_circuit_still_tells_each_job_what_it_needs():
    left = {"num_qubits": 1, "ops": [{"op": "diagonal_operator", "qubits": [0], "values": [1, 1], "side": "left"}]}
    assert [job.shape.kind for job in batch([{}, {}], {"circuit": left})] == ["density_matrix"] * 2


def test_a_thousand_values_of_parameters_share_one_reading():
    circuit = {"num_qubits": 2, "ops": TURN["ops"] * 1500}
    jobs = batch([{"parameters": {"a": at + 1}} for at in range(1000)], {"circuit": circuit, "outputs": ENERGY})
    assert jobs[0].circuit.steps is jobs[-1].circuit.steps
    assert jobs[0].outputs["e"].observables is jobs[-1].outputs["e"].observables
    np.testing.assert_array_equal([job.circuit.groups[0].params[-1, 0] for job in jobs], 1 / np.arange(1, 1001))


def test_seeds():
    def seeds(seed):
        return [job.seed for job in batch([{}] * 50 + [{"seed": 5}, {"seed": None}], {"circuit": EMPTY, "seed": seed})]

    drawn = [seed for default in (0, 1, 2**63 - 1) for seed in seeds(default)[:50]]
    assert len(set(drawn)) == 150 and all(0 <= seed < 2**53 for seed in drawn)
    assert seeds(1) == [*drawn[50:100], 5, None] and seeds(None) == [None] * 50 + [5, None]


def test_all_quregs_are_asked_for_at_once():
    with pytest.raises(QuregsNeeded) as needed:
        batch([{"qureg": "b"}, {"qureg": VECTOR}, {"qureg": "c"}], {"qureg": "a"})
    assert needed.value.ids == ("a", "b", "c")


def refused(*arguments, **limits):
    with pytest.raises(InvalidRequest) as raised:
        batch(*arguments, **limits)
    return raised.value.detail


@pytest.mark.parametrize(
    ("jobs", "defaults", "start"),
    [
        ([], None, "jobs: list should have at least 1"),
        ([3], None, "jobs[0]: input should be an object"),
        ([{}], [], "defaults: input should be an object"),
        ([{"circuit": EMPTY}, {}], None, "jobs[1].circuit: this field is required"),
        ([{}, {"sed": 1}], {"circuit": EMPTY}, "jobs[1].sed: unknown field. Did you mean 'seed'?"),
        ([{}], {"outputs": {"o": {"type": "counts", "shot": 1}}}, "defaults.outputs.o.shot: unknown field"),
        ([{"outputs": {"o": {"type": "count"}}}], None, "jobs[0].outputs.o.type: unknown output type"),
        ([{"sweep": [{"a": [None]}]}], None, "jobs[0].sweep[0].a[0]: input should be a valid number"),
        ([{"circuit": {"ops": [{"op": "hh", "x": 1}]}}], None, "jobs[0].circuit.ops[0].op: unknown op"),
        (
            [{"parameters": {"a": 1}}, {"parameters": {"a": 0}}],
            {"circuit": TURN},
            "defaults.circuit.ops[0].params[0]: for jobs[1], in '1/a', where a = 0.0",
        ),
        ([{"circuit": TURN}], {"circuit": EMPTY}, "jobs[0].circuit.ops[0].params[0]: the parameter 'a' has no value"),
    ],
)
def test_errors_name_their_job(jobs, defaults, start):
    assert refused(jobs, defaults).startswith(start)


def test_an_unknown_field_of_the_batch():
    with pytest.raises(InvalidRequest, match=r"^default: unknown field. Did you mean 'defaults'\?"):
        read_batch(b'{"jobs": [{}], "default": {}}', Limits())


@pytest.mark.parametrize(
    ("defaults", "limit", "each"),
    [
        ({"circuit": TURN, "parameters": {"a": 1}}, "max_ops", 2),
        ({"circuit": TURN, "parameters": {"a": 1}}, "max_formula_steps", 1000),
        ({"outputs": ENERGY}, "max_terms", 1),
        ({"outputs": {"o": {"type": "samples", "shots": 1000}}}, "max_result_bytes", 7006),
        ({"sweep": [{"a": [1, 2]}, {"b": [1, 2, 3]}]}, "max_sweep_points", 6),
        ({"sweep": [{"a": [1, 2]}, {"b": [1, 2, 3]}]}, "max_sweep_values", 5),
        ({"noise": [{"after": ["h"], "op": "dephase", "params": [0]}]}, "max_noise_rules", 1),
        ({}, "max_batch_jobs", 1),
        ({}, "max_batch_bytes", len('{"num_qubits":2,"ops":[]}')),
    ],
)
def test_limits_bound_the_whole_batch(defaults, limit, each):
    defaults = {"circuit": EMPTY} | defaults
    assert len(batch([{}] * 3, defaults, **{limit: 3 * each})) == 3
    assert limit in refused([{}] * 4, defaults, **{limit: 3 * each})


def test_large_defaults_are_refused_before_they_are_multiplied():
    state = {"type": "amplitudes", "values": [2**-8] * 2**16}
    defaults = {"circuit": {"num_qubits": 16, "ops": []}, "initial_state": state}
    assert "max_batch_bytes" in refused([{}] * 10_000, defaults)
