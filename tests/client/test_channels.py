import cirq
import numpy as np
import pytest
from qiskit.quantum_info import DensityMatrix, Kraus, random_density_matrix, random_quantum_channel

from tests.client import interpreter
from tests.client.helpers import ops_job
from tests.random_circuits import as_pairs, random_unitary

RHO = random_density_matrix(8, seed=1).data


def evolved(*ops, **fields):
    return interpreter.run(ops_job(3, list(ops), **fields), RHO)[-1]


def dephasing(width, chance):
    words = [format(word, f"0{width}b").translate({48: "I", 49: "Z"}) for word in range(1 << width)]
    chances = {word: chance / (len(words) - 1) for word in words} | {words[0]: 1 - chance}
    return cirq.asymmetric_depolarize(error_probabilities=chances)


@pytest.mark.parametrize("qubits", [[1], [2, 0], [1, 2, 0]])
@pytest.mark.parametrize(
    ("name", "channel"),
    [
        ("depolarize", lambda width, p: cirq.depolarize(p, width)),
        ("dephase", dephasing),
        ("bit_flip", lambda _, p: cirq.bit_flip(p)),
        ("amplitude_damp", lambda _, p: cirq.amplitude_damp(p)),
        ("phase_damp", lambda _, p: cirq.phase_damp(p)),
        ("pauli_channel", lambda _, p: cirq.asymmetric_depolarize(p / 2, p / 8, p * 3 / 8)),
    ],
)
def test_channels_are_cirqs(name, channel, qubits):
    for chances in ([0.25], [0, 0.25, 1, 0.125, 0.25]):
        ops, expected = [], DensityMatrix(RHO)
        for p in chances:
            params = [p / 2, p / 8, p * 3 / 8] if name == "pauli_channel" else [p]
            ops.append({"op": name, "qubits": qubits, "params": params})
            kraus = Kraus(list(cirq.kraus(channel(len(qubits), p))))
            for targets in [qubits] if name in ("depolarize", "dephase") else [[qubit] for qubit in qubits]:
                expected = expected.evolve(kraus, targets)
        np.testing.assert_allclose(evolved(*ops), expected.data, atol=1e-12)


def test_kraus_sets_of_any_size_between_gates():
    ops, expected = [], DensityMatrix(RHO)
    for seed, (qubits, rank) in enumerate([([1], 3), ([2, 0], 2), ([0], 1), ([2], 3), ([1, 2, 0], 2), ([0, 1], 5)]):
        kraus = Kraus(random_quantum_channel(1 << len(qubits), rank=rank, seed=seed))
        unitary = random_unitary(np.random.default_rng(seed), 2)
        ops.append({"op": "kraus", "qubits": qubits, "matrices": as_pairs([0 * kraus.data[0], *kraus.data])})
        ops.append({"op": "unitary", "qubits": [0, 2], "matrix": as_pairs(unitary)})
        expected = expected.evolve(kraus, qubits).evolve(unitary, [0, 2])
    np.testing.assert_allclose(evolved(*ops), expected.data, atol=1e-10)
    assert interpreter.outline(ops_job(3, ops)) == ["Apply12"]


def test_chances_may_add_up_to_one_with_rounding():
    rho = evolved({"op": "pauli_channel", "qubits": [0], "params": [0.34, 0.56, 0.1]})
    assert rho.trace() == pytest.approx(1)


def test_equal_channels_share_their_data():
    ops = [{"op": "bit_flip", "qubits": [0, 1], "params": [p]} for p in (0.1, 0.2, 0.1)]
    starts = ops_job(2, ops).operators().data_starts.tolist()
    assert starts == [0, 0, 9, 9, 0, 0]


@pytest.mark.parametrize("side", ["both", "left"])
def test_raw_operators_are_applied_as_given(side):
    matrix = np.array([[1, 2j], [0, -3]])
    ops = [
        {"op": "matrix", "qubits": [0], "matrix": as_pairs(matrix), "controls": [2], "control_values": [0]},
        {"op": "diagonal_operator", "qubits": [2, 1], "values": [2, 0, [0, 1], 4]},
    ]
    ops = [{"op": "z", "qubits": [2]}, *(op | {"side": side} for op in ops), {"op": "z", "qubits": [2]}]
    raw = np.diag(np.repeat([2, 1j, 0, 4], 2)) @ (np.kron(np.diag([1, 1, 0, 0]), matrix) + np.diag([0] * 4 + [1] * 4))
    np.testing.assert_allclose(evolved(*ops), raw @ RHO @ (raw.conj().T if side == "both" else np.eye(8)), atol=1e-12)
    assert interpreter.outline(ops_job(3, ops)) == (["Apply4"] if side == "both" else ["Apply1", "Apply2", "Apply1"])
