import numpy as np
import pytest

from ketserve.operators import Kind
from ketserve.ops import OPS_BY_NAME
from tests.client.helpers import final_state, ops_job, refusal
from tests.random_circuits import SHAPES, UNITARY_OPS, random_op, random_ops, random_state
from tests.reference import simulate


def assert_matches_reference(rng, num_qubits, ops):
    start = random_state(rng, num_qubits)
    received = final_state(ops_job(num_qubits, ops), start)
    np.testing.assert_allclose(received, simulate(num_qubits, ops, start), atol=1e-12)


def lowered(*ops):
    return ops_job(6, list(ops)).operators()


@pytest.mark.parametrize("name", UNITARY_OPS)
def test_each_op_matches_the_reference(name):
    rng = np.random.default_rng(1)
    for count in (1, 1, 12):
        assert_matches_reference(rng, 6, random_ops(rng, 6, count, [name]))


@pytest.mark.parametrize("num_qubits", range(1, 8))
def test_mixed_circuits_match_the_reference(num_qubits):
    rng = np.random.default_rng(num_qubits)
    assert_matches_reference(rng, num_qubits, random_ops(rng, num_qubits, 150))


@pytest.mark.parametrize("order", [1, 2, 4, 6])
@pytest.mark.parametrize("inverse", [False, True])
def test_trotter_orders_match_the_reference(order, inverse):
    terms = [{"coeff": 0.7, "pauli": "X0 Y1 Z2"}, {"coeff": [-0.4, 0], "pauli": "y2 i1 z0"}, {"pauli": ""}]
    op = {"op": "trotter", "params": [0.8], "observable": terms, "order": order, "steps": 2}
    assert_matches_reference(np.random.default_rng(2), 4, [op | {"controls": [3], "inverse": inverse}])


@pytest.mark.parametrize("name", [name for name in UNITARY_OPS if OPS_BY_NAME[name].name not in ("id", "u0")])
def test_the_op_limit_counts_exactly_the_operators_made(name):
    ops = random_ops(np.random.default_rng(3), 6, 4, [name])
    count = len(lowered(*ops).kinds)
    error = refusal({"circuit": {"num_qubits": 6, "ops": ops}}, max_ops=count - 1)
    assert f"{count:,} ops after expansion" in error.detail


@pytest.mark.parametrize("count", [0, 200])
def test_arrays_suit_compiled_code(count):
    operators = lowered(*random_ops(np.random.default_rng(4), 6, count))
    for name, array in operators._asdict().items():
        assert array.dtype == (np.complex128 if name == "data" else np.int64)
        assert array.ndim == 1 and array.flags.c_contiguous and array.flags.writeable
    assert len(operators.target_starts) == len(operators.kinds) + 1


def test_changing_operators_does_not_change_the_job():
    job = ops_job(1, [{"op": "x", "qubits": [0]}])
    job.operators().data[:] = 0
    assert job.operators().data.tolist() == [0, 1, 1, 0]


def test_controls_become_masks():
    operators = lowered({"op": "ccx", "qubits": [4, 0, 2], "controls": [1, 5], "control_values": [0, 1]})
    assert operators.targets.tolist() == [2]
    assert (operators.control_masks[0], operators.control_values[0]) == (0b110011, 0b110001)
    assert operators.data.tolist() == [0, 1, 1, 0]


def test_masks_hold_more_than_32_qubits():
    ops = [{"op": "cx", "qubits": [33, 32]}, {"op": "pauli_rotation", "pauli": "Z33 Z31 Z0", "params": [1]}]
    operators = ops_job(34, ops).operators()
    assert operators.control_masks.tolist() == [1 << 33, 0]
    assert operators.targets.tolist() == [32, 0, 31, 33]


@pytest.mark.parametrize(
    ("name", "params", "entries"),
    [
        ("rx", ["pi"], [0, -1j, -1j, 0]),
        ("p", ["3*pi/2"], [1, 0, 0, -1j]),
        ("rz", ["2*pi"], [-1, 0, 0, -1]),
        ("u", ["pi", 0, "pi"], [0, 1, 1, 0]),
        ("ry", [2e-30], [1, -1e-30, 1e-30, 1]),
    ],
)
def test_quarter_turns_are_exact_and_tiny_angles_survive(name, params, entries):
    assert lowered({"op": name, "qubits": [0], "params": params}).data.tolist() == entries


def test_only_the_middle_of_a_wide_rotation_is_controlled():
    operators = lowered({"op": "pauli_rotation", "pauli": "X0 Z1 Y2", "params": [1], "controls": [3]})
    assert operators.kinds.tolist() == [Kind.MATRIX] * 2 + [Kind.PARITY] + [Kind.MATRIX] * 2
    assert operators.control_masks.tolist() == [0, 0, 8, 0, 0]


@pytest.mark.parametrize(("pauli", "kind"), [("", Kind.DIAGONAL), ("Z1", Kind.MATRIX), ("Y3 X1", Kind.MATRIX)])
def test_a_narrow_rotation_is_one_operator(pauli, kind):
    assert lowered({"op": "pauli_rotation", "pauli": pauli, "params": [1]}).kinds.tolist() == [kind]


def test_repeats_share_their_data():
    assert len(lowered(*[{"op": "h", "qubits": [0]}] * 50).data) == 4
    terms = [{"pauli": "X0 X1"}, {"pauli": "Z0"}]
    assert len(lowered({"op": "trotter", "observable": terms, "params": [1], "order": 2, "steps": 50}).data) == 20


def test_idle_ops_lower_to_nothing():
    names = ("id", "barrier", "measure", "barrier", "measure")
    assert len(lowered({"op": "barrier"}, *({"op": name, "qubits": [0]} for name in names)).kinds) == 0


def test_a_unitary_is_applied_as_typed():
    matrix = [[0.7071068, 0.7071068], [0.7071068, -0.7071068]]
    assert lowered({"op": "unitary", "qubits": [0], "matrix": matrix}).data.tolist() == [*matrix[0], *matrix[1]]


def test_pow_mod_reduces_its_base():
    op = {"op": "pow_mod", "base": 10**30, "modulus": 7, "inputs": [5, 1], "outputs": [0, 4, 2]}
    assert lowered(op).data.tolist() == [10**30 % 7, 7, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [name for name in UNITARY_OPS if SHAPES[name][1] and name != "trotter"])
def test_the_largest_angles_give_finite_entries(name):
    op = random_op(np.random.default_rng(5), name, 6) | {"params": [1.7e308] * SHAPES[name][1]}
    assert np.isfinite(lowered(op).data).all()


@pytest.mark.parametrize("length", [5e-324, 1.7e308])
def test_an_axis_of_any_length_is_normalised(length):
    op = {"op": "rotate", "qubits": [0], "params": [1]}
    np.testing.assert_allclose(lowered(op | {"axis": [length] * 3}).data, lowered(op | {"axis": [1, 1, 1]}).data)
