"""Initial states, requests for quregs, and jobs that name them."""

import json
import pickle

import numpy as np
import pytest

from ketserve.errors import InvalidRequest, QuregsNeeded
from ketserve.jobs import CheckedJob, check_job
from ketserve.limits import Limits
from ketserve.output_types import Comparison, Probabilities, Shots
from ketserve.quregs import CheckedQureg, read_qureg_request
from ketserve.states import BlankState, CopiedState, DebugState, GivenState, ProductState
from tests.client.helpers import MATRIX, QUREGS, VECTOR, ops_job, qureg_job, refusal

NOISE = {"op": "bit_flip", "qubits": [0], "params": [1]}
MEASURING = {"ops": [{"op": "measure", "qubits": [0]}]}


def qureg(quregs=QUREGS, **request):
    return read_qureg_request(json.dumps(request).encode(), Limits(), quregs)


def copy_of(source):
    return {"type": "qureg", "id": source}


def matrix_state(corner, **fields):
    return {"type": "density_matrix", "matrix": np.pad(corner, (0, 2)).tolist(), **fields}


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"type": "zero"}, ProductState()),
        ({"type": "plus"}, ProductState(0b11)),
        ({"type": "basis", "index": 2}, ProductState(0, 0b10)),
        ({"type": "single_qubit", "qubit": 1, "value": 1}, ProductState(0b01, 0b10)),
        ({"type": "single_qubit", "qubit": 0, "value": 0}, ProductState(0b10)),
        ({"type": "blank"}, BlankState()),
        ({"type": "debug"}, DebugState()),
        ({"type": "amplitudes", "values": [0.6, 0, [0, 0.8000005], 0]}, GivenState([0.6, 0, 0.8000005j, 0])),
        ({"type": "amplitudes", "values": [1, 2, 3, 4], "check": False}, GivenState([1, 2, 3, 4])),
        (matrix_state([[0.5, 0.5], [0.5, 0.5]]), GivenState(np.pad(np.full((2, 2), 0.5), (0, 2)))),
        (matrix_state([[1, 2], [3, 4]], check=False), GivenState(np.pad([[1, 2], [3, 4]], (0, 2)))),
        (copy_of("single"), CopiedState("single")),
    ],
)
def test_initial_states(state, expected):
    of_job = CheckedJob.from_bytes(ops_job(2, [], initial_state=state).to_bytes()).initial_state
    for received in (of_job, qureg(num_qubits=2, kind="density_matrix", initial_state=state).initial_state):
        assert type(received) is type(expected)
        np.testing.assert_equal(vars(received), vars(expected))


@pytest.mark.parametrize(
    ("state", "place", "text"),
    [
        ({"type": "ghz"}, ".type", "unknown state type 'ghz'"),
        ({}, ".type", "required"),
        ({"type": "plus", "index": 1}, ".index", "unknown field"),
        ({"type": "basis"}, ".index", "required"),
        ({"type": "basis", "index": 4}, ".index", "0 to 3"),
        ({"type": "single_qubit", "qubit": 2, "value": 0}, ".qubit", "no qubit 2"),
        ({"type": "amplitudes", "values": [1, 0]}, ".values", "expected 4 values"),
        ({"type": "amplitudes", "values": [1.00001, 0, 0, 0]}, ".values", "the norm is 1.00001"),
        ({"type": "amplitudes", "values": [1e300, 0, 0, 0], "check": False}, ".values", "Scale"),
        ({"type": "density_matrix", "matrix": [[1, 0, 0, 0]] * 3 + [[0]]}, ".matrix[3]", "expected 4 values"),
        (matrix_state([[1, 0], [0, 1]]), ".matrix", "the trace is 2"),
        (matrix_state([[1, 0.1], [0, 0]]), ".matrix[0][1]", "Hermitian"),
        (matrix_state([[0.5, 0.501], [0.501, 0.5]]), ".matrix", "positive semidefinite"),
        (copy_of("large"), ".id", "has 3 qubits, but this state has 2"),
    ],
)
def test_invalid_initial_states(state, place, text):
    detail = refusal({"circuit": {"num_qubits": 2, "ops": []}, "initial_state": state}).detail
    assert detail.startswith(f"initial_state{place}: ") and text in detail


def test_a_quregs_defaults_are_its_sources():
    assert qureg(num_qubits=3) == CheckedQureg((3, "statevector", "double"), ProductState(), None, None)
    assert qureg(initial_state=copy_of(MATRIX), ttl_s=5, near=VECTOR) == (
        QUREGS[MATRIX],
        CopiedState(MATRIX),
        5,
        VECTOR,
    )
    assert qureg(initial_state=copy_of("single"), kind="density_matrix").shape == (2, "density_matrix", "single")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "num_qubits: this field is required"),
        ({"num_qubits": 10**30}, "num_qubits: .* the limit is 35"),
        ({"num_qubits": 18, "kind": "density_matrix"}, "num_qubits: .* density matrix is 17"),
        ({"num_qubits": 1, "ttl": 1}, "ttl: unknown field. Did you mean 'ttl_s'"),
        ({"num_qubits": 1, "ttl_s": 0}, "ttl_s: .* greater than 0"),
        ({"num_qubits": 2, "initial_state": matrix_state([[1, 0], [0, 0]])}, "initial_state: .* change kind"),
        ({"initial_state": copy_of(MATRIX), "kind": "statevector"}, "initial_state: .* needs a density matrix"),
        ({"initial_state": copy_of(VECTOR), "num_qubits": 3}, "initial_state.id: .* has 2 qubits"),
    ],
)
def test_invalid_qureg_requests(fields, message):
    with pytest.raises(InvalidRequest, match=message):
        qureg(**fields)


def test_all_missing_quregs_are_asked_for_at_once():
    combine = {"op": "combine", "terms": [{"qureg": "c"}, {"qureg": VECTOR}, {"qureg": "a"}]}
    request = {"qureg": "a", "initial_state": copy_of("b"), "outputs": {"o": {"type": "fidelity", "qureg": "d"}}}
    request["circuit"] = {"ops": [{"op": "repeat", "count": 1, "ops": [combine]}]}
    with pytest.raises(QuregsNeeded) as raised:
        check_job(request, quregs=QUREGS)
    assert pickle.loads(pickle.dumps(raised.value)).ids == ("a", "b", "c", "d")
    with pytest.raises(QuregsNeeded) as raised:
        qureg({}, initial_state=copy_of("a"), near="b")
    assert raised.value.ids == ("a", "b")
    assert "max_named_quregs" in refusal(request, max_named_quregs=4).detail


def test_a_job_takes_its_quregs_shape():
    job = check_job({"qureg": "single", "if_version": 3, "method": "auto", "precision": "single"}, quregs=QUREGS)
    job = CheckedJob.from_bytes(job.to_bytes())
    assert (job.shape, job.qureg, job.if_version, job.outputs) == (QUREGS["single"], "single", 3, {})
    assert (job.initial_state, job.measures, job.quregs_read, job.program()) == (None, False, (), ([], 0, {}))


@pytest.mark.parametrize("circuit", [{"ops": []}, {"num_qubits": 1, "ops": []}, {"qasm": "qreg q[1];"}, {"qsim": "2"}])
def test_outputs_cover_the_qureg_whatever_the_circuit(circuit):
    outputs = {"p": {"type": "probabilities"}, "c": {"type": "counts"}}
    job = check_job({"qureg": "large", "circuit": circuit, "outputs": outputs}, quregs=QUREGS)
    assert job.outputs == {"p": Probabilities((0, 1, 2), None), "c": Shots("counts", 1024, (0, 1, 2), False)}


def test_a_job_may_name_its_own_qureg():
    outputs = {"own": {"type": "distance", "qureg": MATRIX, "norm": "max"}, "f": {"type": "fidelity", "qureg": VECTOR}}
    job = qureg_job(MATRIX, [], outputs=outputs, initial_state=copy_of(MATRIX))
    assert job.outputs == {"own": Comparison("max_distance", MATRIX), "f": Comparison("fidelity", VECTOR)}
    assert (job.initial_state, job.quregs_read) == (None, (VECTOR,))


def test_noise_on_a_qureg():
    assert qureg_job(MATRIX, [NOISE]).shape.kind == "density_matrix"
    many = {"op": "repeat", "count": 99, "ops": [NOISE | {"params": [0.5]}]}
    assert qureg_job(VECTOR, [many], trajectories=1, outputs={"o": {"type": "purity"}}).shape.kind == "statevector"


@pytest.mark.parametrize(
    ("fields", "place", "text"),
    [
        ({"circuit": {"num_qubits": 3, "ops": []}}, "circuit", "the qureg has only 2"),
        ({"circuit": {"qasm": "qreg q[3];"}}, "circuit", "the qureg has only 2"),
        ({"circuit": {"num_qubits": 1, "ops": [NOISE | {"qubits": [1]}]}}, "circuit.ops[0].qubits", "no qubit 1"),
        ({"circuit": {"ops": [NOISE]}}, "circuit", '"trajectories": 1'),
        ({"trajectories": 2}, "trajectories", "only 1 is allowed"),
        ({"precision": "single"}, "precision", "the qureg's is 'double'"),
        ({"method": "density_matrix"}, "method", "the qureg's is 'statevector'"),
        ({"qureg": None, "if_version": 0}, "if_version", "only a qureg"),
        ({"initial_state": copy_of(MATRIX)}, "initial_state", "the qureg is a state vector"),
        ({"circuit": MEASURING, "outputs": {"o": {"type": "counts"}}}, "outputs.o.qubits", "List the qubits"),
        ({"circuit": MEASURING, "outputs": {"o": {"type": "counts", "clbits": [0]}}}, "outputs.o.clbits", "one run"),
        ({"outputs": {"o": {"type": "fidelity", "qureg": "large"}}}, "outputs.o.qureg", "has 3 qubits"),
        ({"outputs": {"o": {"type": "distance", "qureg": "single"}}}, "outputs.o.qureg", "single precision"),
        ({"outputs": {"o": {"type": "inner_product", "qureg": MATRIX}}}, "outputs.o", "one kind"),
        ({"qureg": MATRIX, "outputs": {"o": {"type": "fidelity", "qureg": MATRIX}}}, "outputs.o", "two matrices"),
        ({"qureg": MATRIX, "outputs": {"o": {"type": "amplitudes"}}}, "outputs.o", "with indices"),
        *(
            (
                {"circuit": {"ops": [{"op": "combine", "terms": [{"qureg": other}]}]}},
                f"circuit.ops[0].terms[0]{at}",
                text,
            )
            for other, at, text in [
                (VECTOR, ".qureg", "weight"),
                ("single", ".qureg", "precision"),
                (MATRIX, "", "kind"),
            ]
        ),
    ],
)
def test_invalid_jobs_on_a_qureg(fields, place, text):
    detail = refusal({"qureg": VECTOR, **fields}).detail
    assert detail.startswith(f"{place}: ") and text in detail
