"""Circuits that reach the planner's thresholds and capacities."""

import itertools
from math import pi

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ketserve_kernels.planner.fusion import fuse
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.stage import EXCHANGE, FLIP, MATRIX_2, PHASE, ROTATE
from tests.engine.engine import gate, operators_of, scramble
from tests.random_circuits import SHAPES, as_pairs, random_ops, random_unitary

SPECIAL_ANGLES = [0, pi, pi / 2, -pi / 2, pi / 4, 2 * pi, pi - 1e-7, pi + 3e-13, pi + 4e-15, 1e-9, 3e-14, 1e-16, 0.7]
NARROW = [name for name, (width, _) in SHAPES.items() if width in (1, 2) and name not in ("compact_unitary", "rotate")]


@st.composite
def structured_gate(draw):
    name = draw(st.sampled_from([*NARROW, "ccx", "cswap"]))
    width, num_params = SHAPES[name]
    qubits = draw(st.permutations(range(3)))
    op = gate(name, *qubits[:width], params=[draw(st.sampled_from(SPECIAL_ANGLES)) for _ in range(num_params)])
    if width < 3 and draw(st.integers(0, 4)) == 0:
        op |= {"controls": [qubits[2]], "control_values": [draw(st.integers(0, 1))]}
    return op


@settings(derandomize=True, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck), database=None)
@given(ops=st.lists(structured_gate(), max_size=25))
def test_products_that_cancel_or_nearly_do(engine, ops):
    engine.assert_matches_reference(3, scramble(np.random.default_rng(0), 3), ops)


@pytest.mark.parametrize(
    "names", ["h s x cx cz swap iswap dcx sx y", "rz sx cx", "rz cx cz t", "fsim rz rzz sqrt_swap"]
)
def test_long_runs_of_structured_gates(engine, names):
    rng = np.random.default_rng(1)
    for num_qubits in (2, 4, 15):
        ops = random_ops(rng, num_qubits, 300, names.split(), num_controls=0)
        engine.assert_matches_reference(num_qubits, scramble(rng, num_qubits), ops)


def test_more_operators_than_a_batch_a_stage_or_a_launch_holds(engine):
    rng = np.random.default_rng(2)
    engine.assert_matches_reference(6, random_ops(rng, 6, 9000, ["u", "cx", "ccx", "rxx", "cp"]))


def test_a_stage_of_several_tiles_and_several_launches(engine):
    rng = np.random.default_rng(3)
    engine.assert_matches_reference(14, scramble(rng, 14), random_ops(rng, 8, 900, ["u", "cx", "rxx", "ccz"]))


def test_more_phases_than_can_wait_or_share_an_instruction(engine):
    rng = np.random.default_rng(4)
    phases = [
        gate("p", qubits[0], params=[rng.normal()], controls=list(qubits[1:]))
        for size in (3, 4, 5)
        for qubits in itertools.combinations(range(12), size)
    ]
    engine.assert_matches_reference(12, scramble(rng, 12) + phases + scramble(rng, 12))


@pytest.mark.parametrize("gap", [1e-3, 1e-8, 1e-14])
def test_steep_rotations_do_not_overflow(engine, gap):
    layer = [gate("ry", qubit, params=[pi - gap]) for qubit in range(4)] + [gate("ccz", 0, 1, 2), gate("ccz", 1, 2, 3)]
    engine.assert_matches_reference(4, scramble(np.random.default_rng(5), 4) + 40 * layer)


@pytest.mark.parametrize("op", [gate("ry", 1), gate("cry", 0, 1), gate("rxx", 0, 1), gate("xx_plus_yy", 0, 1)])
def test_tiny_angles_survive(engine, op):
    ops = [gate("x", 0), op | {"params": [2e-13, 0][: SHAPES[op["op"]][1]]}]
    with engine.after(2, ops) as register:
        np.testing.assert_allclose(np.sort(abs(register.amplitudes())), [0, 0, 1e-13, 1], rtol=1e-6)


@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_matrix_typed_to_seven_digits_is_applied_as_typed(engine, width):
    rng = np.random.default_rng(6)
    matrices = [random_unitary(rng, width), np.diag(np.exp(1j * rng.normal(size=1 << width)))]
    ops = [gate("unitary", *range(width), matrix=as_pairs(matrix.round(7))) for matrix in matrices]
    engine.assert_matches_reference(3, scramble(rng, 3), *([op] for op in ops))


@pytest.mark.parametrize(
    ("ops", "kinds"),
    [
        ([gate("swap", 0, 1)], set()),
        ([gate("cx", 0, 1), gate("cx", 1, 0), gate("cx", 0, 1)], set()),
        ([gate("iswap", 0, 1)], {PHASE}),
        ([gate("cx", 0, 1), gate("rz", 1, params=[0.3]), gate("cx", 0, 1)], {PHASE}),
        ([gate("h", 0), gate("t", 0), gate("sx", 0)], {ROTATE}),
        ([gate("dcx", 0, 1)], {FLIP}),
        ([{"op": "pauli_rotation", "pauli": "Z0 Z1 Z2", "params": [0.3]}], {PHASE}),
        ([gate("diagonal", 2, 0, 1, values=as_pairs(np.exp(1j * np.arange(8) ** 3)))], {PHASE}),
        ([gate(name, 0, 1, params=[0.3]) for name in ("rxx", "ryy", "rzz")], {EXCHANGE}),
        (3 * [gate("sx", 0), gate("ry", 1, params=[0.3]), gate("cx", 0, 1)], {MATRIX_2}),
    ],
)
def test_fusion_finds_the_structure_of_a_product(ops, kinds):
    assert set(fuse(operators_of(3, ops), 0, len(ops), Layout().wires).steps["kind"]) == kinds
