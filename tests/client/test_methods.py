import pytest

from tests.client.helpers import ops_job, refusal

VECTOR, MATRIX = "statevector", "density_matrix"
SHOTS, EXACT, PURITY = {"type": "counts"}, {"type": "probabilities", "qubits": [0]}, {"type": "purity"}
RESET, MEASURE = {"op": "reset", "qubits": [0]}, {"op": "measure", "qubits": [0]}
COLLAPSE, MANY_SHOTS = {"op": "collapse", "qubits": [0], "outcomes": [0]}, {"type": "counts", "shots": 1 << 20}
LEFT = {"op": "diagonal_operator", "qubits": [0], "values": [1, 2], "side": "left"}


def times(count, *ops):
    return {"op": "repeat", "count": count, "ops": list(ops)}


def flips(count, chance=0.1):
    return times(count, {"op": "bit_flip", "qubits": [0], "params": [chance]})


def request(num_qubits, ops, output, **fields):
    return {"circuit": {"num_qubits": num_qubits, "ops": ops}, "outputs": {"o": output}, **fields}


@pytest.mark.parametrize(
    ("num_qubits", "ops", "output", "method"),
    [
        (2, [LEFT], SHOTS, MATRIX),
        (2, [], {"type": "distance", "qureg": "matrix"}, MATRIX),
        (2, [{"op": "combine", "terms": [{"qureg": "matrix"}]}], SHOTS, MATRIX),
        (2, [MEASURE], PURITY, VECTOR),
        (2, [], {"type": "density_matrix"}, VECTOR),
        (2, [flips(1)], {"type": "amplitudes"}, VECTOR),
        (2, [flips(1)], {"type": "inner_product", "qureg": "vector"}, VECTOR),
        (2, [flips(1)], {"type": "fidelity", "qureg": "matrix"}, VECTOR),
        (2, [flips(1)], {"type": "fidelity", "qureg": "vector"}, MATRIX),
        (2, [flips(1), {"op": "set_amplitudes", "values": [1]}], EXACT, VECTOR),
        (2, [flips(0)], EXACT, VECTOR),
        (10, [flips(1)], EXACT, MATRIX),
        (13, [flips(13)], EXACT, VECTOR),
        (13, [flips(13), RESET], EXACT, MATRIX),
        (13, [times(9, RESET)], PURITY, VECTOR),
        (13, [times(10, RESET)], PURITY, MATRIX),
        (2, [MEASURE, RESET, MEASURE], EXACT, VECTOR),
        (2, [times(2, MEASURE), RESET], EXACT, MATRIX),
        (14, [times(99, RESET)], PURITY, VECTOR),
        (14, [flips(10)], EXACT, VECTOR),
        (14, [flips(11)], EXACT, MATRIX),
        (14, [flips(99, 0), flips(99, 1)], EXACT, VECTOR),
        (14, [{"op": "depolarize", "qubits": [0, 1, 2, 3, 4], "params": [0.1]}], EXACT, VECTOR),
        (14, [{"op": "depolarize", "qubits": [0, 1, 2, 3, 4, 5], "params": [0.1]}], EXACT, MATRIX),
        (17, [{"op": "phase_damp", "qubits": list(range(11)), "params": [0.1]}], EXACT, MATRIX),
        (18, [flips(10)], EXACT, VECTOR),
        (13, [flips(13), MEASURE], SHOTS, VECTOR),
        (13, [flips(14), MEASURE], SHOTS, MATRIX),
        (13, [MEASURE, flips(14)], SHOTS, VECTOR),
        (4, [times(16, MEASURE, flips(1))], SHOTS, VECTOR),
        (4, [times(16, MEASURE, flips(1))], MANY_SHOTS, MATRIX),
        (14, [flips(30), COLLAPSE], SHOTS, MATRIX),
        (14, [MEASURE, COLLAPSE, flips(30)], SHOTS, MATRIX),
        (14, [times(2, COLLAPSE, flips(30))], SHOTS, MATRIX),
        (14, [times(0, RESET), times(1, COLLAPSE, flips(30))], SHOTS, VECTOR),
        (4, [times(9, MEASURE), COLLAPSE], SHOTS, VECTOR),
        (30, [flips(1000)], SHOTS, VECTOR),
        (2, [times(99, RESET)], SHOTS, MATRIX),
        (11, [times(99, RESET)], SHOTS, VECTOR),
    ],
)
def test_the_automatic_choice(num_qubits, ops, output, method):
    assert ops_job(num_qubits, ops, outputs={"o": output}).shape == (num_qubits, method, "double")


@pytest.mark.parametrize(
    ("state", "ops", "method"),
    [
        ({"type": "qureg", "id": "matrix"}, [], MATRIX),
        ({"type": "qureg", "id": "vector"}, [], VECTOR),
        ({"type": "qureg", "id": "vector"}, [flips(1)], MATRIX),
        ({"type": "density_matrix", "matrix": [[0] * 4] * 4, "check": False}, [], MATRIX),
        ({"type": "debug"}, [flips(1)], VECTOR),
    ],
)
def test_the_initial_state_takes_part(state, ops, method):
    assert ops_job(2, ops, initial_state=state).shape.kind == method


def test_a_method_that_is_asked_for_is_used():
    assert ops_job(2, [flips(20)], outputs={"o": EXACT}, method=VECTOR).shape.kind == VECTOR
    last_entry = {"op": "set_amplitudes", "start": 4**17 - 1, "values": [1]}
    assert ops_job(17, [last_entry], method=MATRIX, precision="single").shape == (17, MATRIX, "single")


@pytest.mark.parametrize(
    ("refused", "place", "text"),
    [
        (request(2, [times(1, LEFT)], SHOTS, method=VECTOR), "circuit.ops[0].ops[0].side", "or change method"),
        (request(2, [], {"type": "amplitudes"}, method=MATRIX), "outputs.o", "density_matrix output, with indices"),
        (request(2, [LEFT], {"type": "amplitudes"}), "outputs.o", "circuit.ops[0].side needs a density matrix"),
        (request(2, [LEFT], {"type": "fidelity", "qureg": "matrix"}), "outputs.o", "inner_product or distance"),
        (request(2, [], {"type": "distance", "qureg": "vector"}, method=MATRIX), "outputs.o", "states of one kind"),
        (request(18, [], SHOTS, method=MATRIX), "circuit", "limit for a density matrix is 17"),
        (request(18, [LEFT], SHOTS), "circuit", "limit for a density matrix is 17"),
        (request(2, [flips(21)], EXACT, method=VECTOR), "outputs", "2^21.0 combinations"),
        (request(18, [flips(11), COLLAPSE], SHOTS), "outputs", "do without a collapse"),
        (request(18, [flips(11)], EXACT), "outputs", '2^10. Set "trajectories"'),
        (
            request(2, [{"op": "set_amplitudes", "start": 16, "values": [1]}], SHOTS, method=MATRIX),
            "circuit.ops[0]",
            "15",
        ),
    ],
)
def test_what_the_state_cannot_do_is_refused(refused, place, text):
    detail = refusal(refused).detail
    assert detail.startswith(f"{place}: ") and text in detail


FIDELITY = {"type": "fidelity", "qureg": "vector"}


@pytest.mark.parametrize(
    ("num_qubits", "ops", "output", "fields", "method", "reason"),
    [
        (2, [flips(1)], EXACT, {"method": VECTOR}, VECTOR, None),
        (2, [RESET], FIDELITY, {"method": VECTOR}, VECTOR, None),
        (2, [COLLAPSE, flips(1)], EXACT, {"method": VECTOR}, VECTOR, None),
        (2, [MEASURE], EXACT, {"method": VECTOR}, VECTOR, "no noise"),
        (2, [MEASURE], EXACT, {"trajectories": 1}, VECTOR, "no noise"),
        (20, [flips(99)], SHOTS, {}, VECTOR, "own run"),
        (15, [flips(99)], EXACT, {"method": MATRIX}, MATRIX, "density matrix"),
        (15, [flips(99), LEFT], EXACT, {}, MATRIX, "density matrix"),
        (10, [flips(99)], EXACT, {"trajectories": 2}, MATRIX, "so few qubits"),
        (10, [times(3, MEASURE), flips(99)], EXACT, {}, MATRIX, "so few qubits"),
        (10, [times(4, MEASURE), flips(99)], EXACT, {}, VECTOR, None),
        (11, [flips(99)], EXACT, {"trajectories": 2047}, VECTOR, None),
        (11, [flips(99)], EXACT, {"trajectories": 2048}, MATRIX, "so few qubits"),
        (14, [flips(99)], EXACT, {"trajectories": 10**6}, VECTOR, None),
        (2, [flips(99)], EXACT, {"initial_state": {"type": "debug"}}, VECTOR, None),
        (2, [flips(99)], FIDELITY | {"qureg": "matrix"}, {}, VECTOR, None),
        (25, [flips(8), RESET], EXACT, {}, VECTOR, "so few branches"),
        (25, [flips(9), RESET], EXACT, {}, VECTOR, None),
        (15, [flips(11)], EXACT, {"trajectories": 10**6}, VECTOR, None),
        (12, [flips(99)], PURITY, {}, MATRIX, "purity cannot be estimated"),
        (12, [flips(99), COLLAPSE], EXACT, {}, MATRIX, "after a random step cannot be estimated"),
    ],
)
def test_trajectories_are_used_or_the_job_says_why_not(num_qubits, ops, output, fields, method, reason):
    job = ops_job(num_qubits, ops, outputs={"o": output}, **{"trajectories": 1000} | fields)
    assert job.shape.kind == method
    if reason:
        assert job.trajectories is None and reason in job.warnings[0]
    else:
        assert (job.trajectories, job.warnings) == (fields.get("trajectories", 1000), ())


@pytest.mark.parametrize(
    ("ops", "output", "fields", "place", "text"),
    [
        *(
            ([], {"type": name}, {}, "outputs.o", f"{name} cannot be estimated")
            for name in ("purity", "most_likely", "amplitudes")
        ),
        ([], FIDELITY | {"type": "inner_product"}, {}, "outputs.o", "inner_product cannot"),
        ([], FIDELITY | {"type": "distance", "norm": "max"}, {}, "outputs.o", ": distance cannot"),
        ([COLLAPSE], EXACT, {}, "circuit", "after a random step cannot"),
        ([], EXACT, {"trajectories": 1}, "trajectories", "at least 2"),
        ([], EXACT, {"trajectories": 10**30}, "trajectories", "max_trajectories"),
        ([LEFT], EXACT, {"method": "auto", "trajectories": 0}, "trajectories", "greater than or equal to 1"),
    ],
)
def test_what_cannot_be_estimated_is_refused(ops, output, fields, place, text):
    detail = refusal(request(2, [flips(1), *ops], output, **{"method": VECTOR, "trajectories": 9} | fields)).detail
    assert detail.startswith(f"{place}: ") and text in detail


def test_an_output_that_neither_method_can_give():
    assert "do without purity" in refusal(request(20, [flips(99)], PURITY, trajectories=1000)).detail


def test_standard_errors_count_towards_the_size_of_results():
    fields = {"outputs": {"o": {"type": "probabilities"}}, "method": VECTOR}
    assert ops_job(26, [flips(1)], **fields).trajectories is None
    assert "max_result_bytes" in refusal(request(26, [flips(1)], None, trajectories=9) | fields).detail
