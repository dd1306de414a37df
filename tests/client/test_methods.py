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
