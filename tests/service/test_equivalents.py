"""The conversions and recipes of `docs/equivalents.md`, against NumPy, Cirq and closed formulas."""

from itertools import combinations, product

import cirq
import numpy as np
import pytest
import sympy
from scipy.linalg import expm

from tests.mixed_reference import reduced
from tests.random_circuits import as_pairs, random_density_matrix, random_state, random_unitary
from tests.reference import PAULIS, word
from tests.service.qureg_support import assert_close, copy_of, create, gate, state_of, upload
from tests.service.support import complete, download

PI = np.pi
RNG = np.random.default_rng(1)
PSI, RHO = random_state(RNG, 3), random_density_matrix(RNG, 3)
OTHER_PSI, OTHER_RHO = random_state(RNG, 3), random_density_matrix(RNG, 3)
A, B = RNG.normal(size=(2, 4, 4, 2)) @ [1, 1j]
U = random_unitary(RNG, 2)
TERMS = {"XYI": 0.5, "ZIY": -1.2, "III": 0.3, "IXX": 0.8}
"""Pauli strings with qubit 0 first, and their weights."""
PAULI_SUM = sum(weight * word(letters) for letters, weight in TERMS.items())


@pytest.fixture
def api(tidy_api):
    return tidy_api


def hold(api, state):
    qureg = create(api, len(state).bit_length() - 1, kind="statevector" if state.ndim == 1 else "density_matrix")
    upload(api, qureg, state)
    return qureg


def run(api, qureg, ops=(), **fields):
    return complete(api, {"qureg": qureg, "circuit": {"ops": list(ops)}, **fields})


def after(api, state, ops):
    run(api, qureg := hold(api, state), ops)
    return state_of(api, qureg)


def output(api, subject, kind, **fields):
    return run(api, subject, outputs={"it": {"type": kind, **fields}})["results"]["it"]["value"]


def unitary_of(api, size, ops):
    """The recipe for a circuit's unitary."""
    pairs = [op for low in range(size) for op in (gate("h", low + size), gate("cx", low + size, low))]
    job = {"circuit": {"num_qubits": 2 * size, "ops": pairs + ops}, "outputs": {"a": {"type": "amplitudes"}}}
    return download(api, complete(api, job)["results"]["a"]).reshape(2**size, 2**size).T * 2 ** (size / 2)


def turn(name, qubits, *angles, **fields):
    return gate(name, *qubits, params=angles, **fields)


def phase(angle, **fields):
    return turn("global_phase", [], angle, **fields)


def matrix(entries, *qubits, **fields):
    return gate("matrix", *qubits, matrix=as_pairs(entries), **fields)


def projector(qubit, outcome, **fields):
    return gate("diagonal_operator", qubit, values=[1 - outcome, outcome], **fields)


def add(qureg, weight, own_weight=1):
    return {"op": "combine", "weight": own_weight, "terms": [{"qureg": qureg, "weight": as_pairs(weight)}]}


def pauli_text(letters):
    return " ".join(f"{letter}{qubit}" for qubit, letter in enumerate(letters))


def trotter(time, **fields):
    observable = [{"coeff": weight, "pauli": pauli_text(letters)} for letters, weight in TERMS.items()]
    return {"op": "trotter", "observable": observable, "params": [time], **fields}


def on_2_and_0(entries):
    """A two-qubit matrix on three qubits, with qubit 2 as its least significant."""
    return np.einsum("abcd,ef->beadfc", entries.reshape(2, 2, 2, 2), np.eye(2)).reshape(8, 8)


def mixture(strings, chance):
    return (1 - chance) * RHO + chance * np.mean([word(letters) @ RHO @ word(letters) for letters in strings], axis=0)


def from_cirq(cirq_gate):
    qubits = cirq.LineQubit.range(cirq_gate.num_qubits())
    return cirq.Circuit(cirq_gate(*qubits)).unitary(qubit_order=qubits[::-1])


def qcgpu_u(theta, phi, lam):
    return expm(-0.5j * phi * PAULIS["Z"]) @ expm(-0.5j * theta * PAULIS["Y"]) @ expm(-0.5j * lam * PAULIS["Z"])


def controlled_by_top(entries):
    return np.kron(np.diag([1, 0]), np.eye(len(entries))) + np.kron(np.diag([0, 1]), entries)


def first_order(time, letters_in_order):
    return np.linalg.multi_dot(
        [expm(-1j * time * TERMS[letters] * word(letters)) for letters in letters_in_order[::-1]]
    )


T, P, SHIFT = 0.37, 0.21, -0.3
SIGNED_PHASES = np.array([x**3 + y / 2 for y in (0, -1) for x in (0, 1, -2, -1)])
ANGLES = [0.1, 0.7, 1.9, -2.3]
REGISTER = np.arange(8)
GATES = {
    "sqrtSwapGate": (
        [gate("sqrt_swap", 0, 1)],
        np.array([[2, 0, 0, 0], [0, 1 + 1j, 1 - 1j, 0], [0, 1 - 1j, 1 + 1j, 0], [0, 0, 0, 2]]) / 2,
    ),
    "applyControlledPauliGadget": (
        [{"op": "pauli_rotation", "pauli": "X0 Y1 Z2", "params": [T], "controls": [3]}],
        controlled_by_top(expm(-0.5j * T * word("XYZ"))),
    ),
    "applyNonUnitaryPauliGadget": (
        [matrix(np.cos(0.2 + 0.3j) * np.eye(4) - 1j * np.sin(0.2 + 0.3j) * word("XY"), 0, 1)],
        expm(-0.5j * (0.4 + 0.6j) * word("XY")),
    ),
    "applyTrotterizedImaginaryTimeEvolution": (
        [{"op": "repeat", "count": 3, "ops": [matrix(np.cosh(T) * np.eye(4) - np.sinh(T) * word("ZY"), 0, 1)]}],
        expm(-3 * T * word("ZY")),
    ),
    "applyFullQFT": ([gate("qft", 0, 1, 2)], np.exp(2j * PI * np.outer(REGISTER, REGISTER) / 8) / 8**0.5),
    "applyTrotterCircuit": ([trotter(T)], first_order(T, list(TERMS))),
    "applyTrotterCircuit of order 2": ([trotter(T, order=2)], first_order(T / 2, [*TERMS, *reversed(TERMS)])),
    "applyTrotterizedPauliStrSumGadget": ([trotter(-T, order=6, steps=20)], expm(1j * T * PAULI_SUM)),
    "applyMultiVarPhaseFunc": (
        [gate("diagonal", 1, 2, 0, values=as_pairs(np.exp(1j * SIGNED_PHASES)))],
        np.diag(np.exp(1j * (((REGISTER >> 1 & 1) - 2 * (REGISTER >> 2)) ** 3 - (REGISTER & 1) / 2))),
    ),
    "applyPhaseFunc": (
        [turn("p", [j], T * 4**j) for j in range(3)]
        + [turn("cp", [j, k], 2 * T * 2 ** (j + k)) for j, k in combinations(range(3), 2)],
        np.diag(np.exp(1j * T * REGISTER**2)),
    ),
    "GateY2": ([turn("ry", [0], PI / 2), phase(PI / 4)], cirq.Y**0.5),
    "GateHZ2": (
        [turn("r", [0], PI / 2, PI / 4), phase(PI / 4)],
        cirq.PhasedXPowGate(phase_exponent=0.25, exponent=0.5),
    ),
    "XPowGate": (
        [turn("rx", [0], PI * T), phase(PI * T / 2), phase(PI * T * SHIFT)],
        cirq.XPowGate(exponent=T, global_shift=SHIFT),
    ),
    "YYPowGate": ([turn("ryy", [0, 1], PI * T), phase(PI * T / 2)], cirq.YY**T),
    "ZZPowGate": ([turn("rzz", [0, 1], PI * T), phase(PI * T / 2)], cirq.ZZ**T),
    "HPowGate": ([turn("rotate", [0], PI * T, axis=[1, 0, 1]), phase(PI * T / 2)], cirq.H**T),
    "CCZPowGate": ([turn("p", [2], PI * T, controls=[0, 1])], cirq.CCZ**T),
    "CCXPowGate": ([turn("rx", [2], PI * T, controls=[0, 1]), phase(PI * T / 2, controls=[0, 1])], cirq.CCX**T),
    "PhasedXPowGate": (
        [turn("r", [0], PI * T, PI * P), phase(PI * T / 2)],
        cirq.PhasedXPowGate(phase_exponent=P, exponent=T),
    ),
    "PhasedXZGate": (
        [turn("r", [0], PI * T, PI * P), turn("p", [0], PI * SHIFT), phase(PI * T / 2)],
        cirq.PhasedXZGate(x_exponent=T, z_exponent=SHIFT, axis_phase_exponent=P),
    ),
    "SwapPowGate": (
        [*(turn(name, [0, 1], PI * T / 2) for name in ("rxx", "ryy", "rzz")), phase(PI * T / 4)],
        cirq.SWAP**T,
    ),
    "ISwapPowGate": ([turn("fsim", [0, 1], -PI * T / 2, 0)], cirq.ISWAP**T),
    "riswap": ([turn("fsim", [0, 1], -T, 0)], cirq.riswap(T)),
    "PhasedISwapPowGate": (
        [turn("xx_plus_yy", [0, 1], -PI * T, 2 * PI * P)],
        cirq.PhasedISwapPowGate(phase_exponent=P, exponent=T),
    ),
    "givens": ([turn("xx_plus_yy", [0, 1], -2 * T, PI / 2)], cirq.givens(T)),
    "TwoQubitDiagonalGate": (
        [gate("diagonal", 1, 0, values=as_pairs(np.exp(1j * np.array(ANGLES))))],
        cirq.TwoQubitDiagonalGate(ANGLES),
    ),
    "MatrixGate2": ([gate("unitary", 1, 0, matrix=as_pairs(U))], cirq.MatrixGate(U)),
    "qcgpu's u": ([turn("u", [0], T, P, 1.1), phase(-(P + 1.1) / 2)], qcgpu_u(T, P, 1.1)),
    "qcgpu's cu": ([turn("cu", [1, 0], T, P, 1.1, -(P + 1.1) / 2)], controlled_by_top(qcgpu_u(T, P, 1.1))),
    "qcgpu's cu1": ([turn("crz", [1, 0], T)], controlled_by_top(qcgpu_u(0, 0, T))),
}
KEPT = np.diag((REGISTER & 0b101) == 0b001)
ON_DENSITY_MATRICES = {
    "applyMatrix4": ([matrix(A, 2, 0, side="left")], on_2_and_0(A) @ RHO),
    "applyGateMatrixN": ([matrix(A, 2, 0)], on_2_and_0(A) @ RHO @ on_2_and_0(A).conj().T),
    "applyDiagonalOp": (
        [gate("diagonal_operator", 0, 1, 2, values=as_pairs(PSI), side="left")],
        np.diag(PSI) @ RHO,
    ),
    "rightapplyCompMatr2": ([matrix(A, 2, 0, side="right")], RHO @ on_2_and_0(A)),
    "mixNonTPTwoQubitKrausMap": (
        [gate("superoperator", 2, 0, matrix=as_pairs(np.kron(A.conj(), A) + np.kron(B.conj(), B)))],
        sum(on_2_and_0(one) @ RHO @ on_2_and_0(one).conj().T for one in (A, B)),
    ),
    "applyMultiQubitProjector": ([projector(0, 1), projector(2, 0)], KEPT @ RHO @ KEPT),
    "mixTwoQubitDephasing": ([turn("dephase", [0, 2], T)], mixture(["ZII", "IIZ", "ZIZ"], T)),
    "mixTwoQubitDepolarising": (
        [turn("depolarize", [0, 2], T)],
        mixture([f"{low}I{high}" for low, high in product("IXYZ", repeat=2)][1:], T),
    ),
    "setDensityQuregAmps": (
        [{"op": "set_amplitudes", "start": 1 + 8 * column, "values": [9, 9]} for column in (4, 5, 6)],
        np.where(np.outer(np.isin(REGISTER, [1, 2]), np.isin(REGISTER, [4, 5, 6])), 9, RHO),
    ),
}


@pytest.mark.parametrize("name", GATES)
def test_gates(api, name):
    ops, theirs = GATES[name]
    expected = from_cirq(theirs) if isinstance(theirs, cirq.Gate) else theirs
    assert_close(unitary_of(api, len(expected).bit_length() - 1, ops), expected, 1e-11)


@pytest.mark.parametrize("name", ON_DENSITY_MATRICES)
def test_operators_on_a_density_matrix(api, name):
    ops, expected = ON_DENSITY_MATRICES[name]
    assert_close(after(api, RHO, ops), expected)


@pytest.mark.parametrize(("state", "side"), [(PSI, {}), (RHO, {"side": "left"})], ids=["vector", "density matrix"])
def test_a_pauli_sum_is_applied_in_one_job(api, state, side):
    source, target, ops = hold(api, state), hold(api, state), []
    for letters, weight in TERMS.items():
        string = [matrix(PAULIS[letter], qubit, **side) for qubit, letter in enumerate(letters)]
        ops += [*string, add(source, weight), *string]
    run(api, target, ops, initial_state={"type": "blank"})
    assert_close(state_of(api, target), PAULI_SUM @ state)


def test_depolarising_and_scaling_gives_the_identity(api):
    ops = [*(turn("depolarize", [qubit], 0.75) for qubit in range(3)), {"op": "combine", "weight": 8}]
    assert_close(after(api, RHO, ops), np.eye(8))


def test_a_weighted_sum_is_renormalised(api):
    qureg, total = hold(api, PSI), 2 * PSI + 0.5j * OTHER_PSI
    run(api, qureg, [add(hold(api, OTHER_PSI), 0.5j, own_weight=2), {"op": "normalize"}])
    assert_close(state_of(api, qureg), total / np.linalg.norm(total))


def test_a_vector_is_mixed_in_through_a_copy(api):
    copy = create(api, 3, kind="density_matrix", initial_state=copy_of(hold(api, PSI)))
    assert_close(after(api, RHO, [add(copy, T, own_weight=1 - T)]), (1 - T) * RHO + T * np.outer(PSI, PSI.conj()))


def test_a_partial_trace_becomes_a_qureg(api):
    kept = output(api, hold(api, RHO), "density_matrix", qubits=[0, 2])
    smaller = create(api, 2, kind="density_matrix", initial_state={"type": "density_matrix", "matrix": kept})
    assert_close(state_of(api, smaller), reduced(RHO, [0, 2]))


@pytest.mark.parametrize(("first", "second"), [(PSI, OTHER_PSI), (RHO @ OTHER_RHO, RHO * PSI)])
def test_the_named_qureg_is_the_conjugated_one(api, first, second):
    found = output(api, hold(api, second), "inner_product", qureg=hold(api, first))
    assert_close(complex(*found), np.vdot(first, second))


@pytest.mark.parametrize(
    "op", [gate("measure", 1, clbits=[0]), gate("collapse", 1, outcomes=[1])], ids=["measure", "collapse"]
)
def test_a_record_gives_the_probability_of_the_outcome(api, op):
    qureg, chances = hold(api, PSI), {"p": {"type": "probabilities", "qubits": [1]}}
    job = run(api, qureg, [{"op": "record", "outputs": ["p"]}, op], outputs=chances)
    outcome = int(job["clbits"] or 1)
    chance = job["results"]["p"]["value"][0][outcome]
    assert_close(state_of(api, qureg) * chance**0.5, np.where(outcome == (REGISTER >> 1 & 1), PSI, 0))


def test_a_value_is_written_under_a_mask(api):
    filler = create(api, 3, initial_state={"type": "plus"})
    run(api, filler, [projector(0, 1), projector(2, 0)])
    ops = [projector(0, 0, controls=[2], control_values=[0]), add(filler, (2 - 1j) * 8**0.5)]
    assert_close(after(api, PSI, ops), np.where(KEPT.diagonal(), 2 - 1j, PSI))


def test_a_product_of_zips_has_the_order_of_cirqs(api):
    (first, second), (a, b, c) = cirq.LineQubit.range(2), sympy.symbols("a b c")
    theirs = cirq.Circuit(cirq.X(first) ** a, cirq.CX(first, second), cirq.ry(b)(second), cirq.rx(c)(first))
    grid = [{"a": [0.1, 0.4, 0.8], "b": [1.0, 0.3, 2.0]}, {"c": [0.5, 1.5]}]
    points = cirq.Product(*(cirq.Zip(*(cirq.Points(*item) for item in axis.items())) for axis in grid))
    simulator = cirq.Simulator(dtype=np.complex128)
    expected = simulator.simulate_expectation_values_sweep(theirs, [cirq.Z(first), cirq.X(second)], points)
    ops = [turn("rx", [0], "pi*a"), gate("cx", 0, 1), turn("ry", [1], "b"), turn("rx", [0], "c")]
    outputs = {"it": {"type": "expectation", "observables": [[{"pauli": "Z0"}], [{"pauli": "X1"}]]}}
    job = complete(api, {"circuit": {"num_qubits": 2, "ops": ops}, "sweep": grid, "outputs": outputs})
    assert_close(np.array(job["results"]["it"]["value"]), np.reshape(expected, (3, 2, 2)))


def test_a_rule_dephases_after_each_gate(api):
    ops, rule = [gate("h", 0), gate("s", 0)], {"after": ["h", "s"], "op": "phase_damp", "params": [T]}
    run(api, qureg := create(api, 1, kind="density_matrix"), ops, noise=[rule])
    assert_close(state_of(api, qureg), (np.eye(2) + (1 - T) * PAULIS["Y"]) / 2)


def test_short_steps_of_evolution_and_damping_follow_the_lindblad_equation(api):
    rate, time, count, one = 0.6, 0.5, 200, np.eye(8)
    jump = np.kron(np.eye(4), [[0, 1], [0, 0]])
    drift = -1j * PAULI_SUM - rate / 2 * jump.T @ jump
    generator = np.kron(drift, one) + np.kron(one, drift.conj()) + rate * np.kron(jump, jump)
    step = [trotter(time / count, order=2), turn("amplitude_damp", [0], 1 - np.exp(-rate * time / count))]
    found = after(api, RHO, [{"op": "repeat", "count": count, "ops": step}])
    assert_close(found.ravel(), expm(time * generator) @ RHO.ravel(), 2e-4)
