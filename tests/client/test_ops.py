"""The op table and the reference simulator, against Qiskit, Cirq and each other."""

import cirq
import numpy as np
import pytest
from qiskit import QuantumCircuit, qasm2
from qiskit.circuit import library
from qiskit.quantum_info import Operator, SparsePauliOp, Statevector
from qiskit.synthesis import LieTrotter, SuzukiTrotter

from ketserve.ops import OPS, OPS_BY_NAME
from tests.client.helpers import final_state, ops_job
from tests.random_circuits import SHAPES, UNITARY_OPS, random_op, random_ops, random_state
from tests.reference import simulate

STANDARD_GATES = library.get_standard_gate_name_mapping()
QELIB1_GATES = {gate.name: gate.constructor for gate in qasm2.LEGACY_CUSTOM_INSTRUCTIONS}


def complex_array(pairs):
    return np.array(pairs) @ [1, 1j]


def sparse_pauli(terms, num_qubits):
    factors = [term["pauli"].split() for term in terms]
    triples = [
        ("".join(factor[0] for factor in string), [int(factor[1:]) for factor in string], term.get("coeff", 1))
        for string, term in zip(factors, terms, strict=True)
    ]
    return SparsePauliOp.from_sparse_list(triples, num_qubits)


def peer_matrix(op, num_qubits):
    """The op's matrix, before controls and inverse, and the qubits it is on."""
    name, params, qubits = op["op"], op.get("params", []), op.get("qubits", [])
    match name:
        case "unitary":
            return complex_array(op["matrix"]), qubits
        case "diagonal":
            gate = library.DiagonalGate(complex_array(op["values"]).tolist())
        case "qft":
            gate = library.QFTGate(len(qubits))
        case "rotate":
            gate = library.RVGate(*params[0] * np.array(op["axis"]) / np.linalg.norm(op["axis"]))
        case "u0":
            gate = library.IGate()
        case "fsim":
            return cirq.unitary(cirq.FSimGate(*params)), qubits
        case "sqrt_swap":
            return cirq.unitary(cirq.SWAP**0.5), qubits
        case "pauli_rotation" | "trotter":
            terms, time = (op["observable"], params[0]) if name == "trotter" else ([op], params[0] / 2)
            order, steps = op.get("order", 1), op.get("steps", 1)
            formula = LieTrotter(reps=steps) if order == 1 else SuzukiTrotter(order, steps)
            gate = formula.synthesize(library.PauliEvolutionGate(sparse_pauli(terms, num_qubits), time))
            qubits = list(range(num_qubits))
        case _:
            gate = (STANDARD_GATES[name].base_class if name in STANDARD_GATES else QELIB1_GATES[name])(*params)
    return Operator(gate).data, qubits


def peer_state(op, start):
    num_qubits = len(start).bit_length() - 1
    matrix, qubits = peer_matrix(op, num_qubits)
    matrix = matrix.conj().T if op.get("inverse") else matrix
    changed = Statevector(start).evolve(matrix, qubits).data if qubits else matrix[0, 0] * start
    holds = np.full(len(start), True)
    for control, value in zip(op.get("controls", []), op.get("control_values", []), strict=True):
        holds &= np.arange(len(start)) >> control & 1 == value
    return np.where(holds, changed, start)


def assert_both_give(expected, ops, start):
    num_qubits = len(start).bit_length() - 1
    np.testing.assert_allclose(simulate(num_qubits, ops, start), expected, atol=1e-10)
    np.testing.assert_allclose(final_state(ops_job(num_qubits, ops), start), expected, atol=1e-10)


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
@pytest.mark.parametrize("name", sorted(set(UNITARY_OPS) - {"compact_unitary", "pow_mod"}))
def test_the_table_and_the_reference_agree_with_qiskit_or_cirq(name):
    rng = np.random.default_rng(6)
    for op in random_ops(rng, 6, 4, [name]):
        start = random_state(rng, 6)
        assert_both_give(peer_state(op, start), [op], start)


def test_control_values_mean_what_qiskit_means():
    circuit = QuantumCircuit(3)
    circuit.append(library.RZGate(0.4).control(2, ctrl_state=0b01, annotated=True), [2, 0, 1])
    op = {"op": "rz", "qubits": [1], "params": [0.4], "controls": [2, 0], "control_values": [1, 0]}
    start = random_state(np.random.default_rng(7), 3)
    assert_both_give(Operator(circuit).data @ start, [op], start)


def test_compact_unitary_follows_its_formula():
    op = {"op": "compact_unitary", "qubits": [0], "alpha": [0.36, 0.48], "beta": [0.64, -0.48]}
    assert_both_give([0.36 + 0.48j, 0.64 - 0.48j], [op], np.array([1, 0j]))
    assert_both_give([-0.64 - 0.48j, 0.36 - 0.48j], [op], np.array([0j, 1]))


@pytest.mark.parametrize(("exponent", "power"), [(0, 1), (1, 7), (2, 4), (3, 13)])
def test_pow_mod_xors_the_power_into_its_outputs(exponent, power):
    op = {"op": "pow_mod", "base": 7, "modulus": 15, "inputs": [0, 1], "outputs": [2, 3, 4, 5]}
    basis = np.eye(64, dtype=complex)
    assert_both_give(basis[exponent | (9 ^ power) << 2], [op], basis[exponent | 9 << 2])


@pytest.mark.parametrize(("alias", "name"), [("CNOT", "cx"), ("toffoli", "ccx"), ("Fredkin", "cswap"), ("RY", "ry")])
def test_aliases_and_capitals_name_the_same_op(alias, name):
    rng = np.random.default_rng(8)
    op, start = random_op(rng, name, 3), random_state(rng, 3)
    assert_both_give(simulate(3, [op], start), [op | {"op": alias}], start)


def test_random_circuits_cover_the_table():
    assert set(UNITARY_OPS) == {op.name for op in OPS if op.unitary}
    ops = random_ops(np.random.default_rng(9), 6, 1000)
    assert {op["op"] for op in ops} == set(UNITARY_OPS)
    assert {value for op in ops for value in op.get("control_values", [])} == {0, 1}
    assert {op.get("inverse", False) for op in ops} == {False, True}
    assert all(len(OPS_BY_NAME[name].params) == shape[1] for name, shape in SHAPES.items())


def test_qelib1_is_what_qiskit_offers():
    assert {op.name for op in OPS if op.qelib} == QELIB1_GATES.keys() - {"delay"}
