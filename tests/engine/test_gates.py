"""Every op against the reference, exact phase included."""

import itertools

import numpy as np
import pytest

from tests.engine.engine import gate, scramble
from tests.random_circuits import SHAPES, UNITARY_OPS, as_pairs, fewest_qubits, random_op, random_ops, random_unitary

FIXED_WIDTH = [name for name in UNITARY_OPS if SHAPES[name][0]]


def test_nothing_leaves_the_zero_state(engine):
    for num_qubits in (1, 5, 17):
        engine.assert_matches_reference(num_qubits, [])


def test_every_op_in_every_placement(engine):
    rng = np.random.default_rng(0)
    for name in FIXED_WIDTH:
        width = SHAPES[name][0]
        num_qubits, ops = max(width, 3), []
        for order in itertools.islice(itertools.permutations(range(num_qubits)), 24):
            for num_controls in range(num_qubits - width + 1):
                op = random_op(rng, name, num_qubits, num_controls=num_controls) | {"qubits": list(order[:width])}
                ops.append(op | {"controls": list(order[width:][:num_controls])} if num_controls else op)
        engine.assert_matches_reference(num_qubits, scramble(rng, num_qubits), *([op] for op in ops))


@pytest.mark.parametrize("name", ["h", "x", "rz", "cx", "swap", "rzz", "fsim", "rxx", "ecr"])
def test_on_every_qubit_of_a_state_of_several_tiles(engine, name):
    rng, num_qubits = np.random.default_rng(1), 15
    ops = [
        random_op(rng, name, num_qubits, num_controls=0)
        | {"qubits": [qubit, (qubit + gap) % num_qubits][: SHAPES[name][0]]}
        for qubit, gap in zip(range(num_qubits), rng.integers(1, num_qubits, num_qubits).tolist(), strict=True)
    ]
    engine.assert_matches_reference(num_qubits, scramble(rng, num_qubits), *([op] for op in ops))


@pytest.mark.parametrize("num_qubits", [1, 2, 3, 4, 6, 9, 11, 12, 13, 14, 16, 18])
def test_random_circuits(engine, num_qubits):
    engine.assert_matches_reference(num_qubits, random_ops(np.random.default_rng(num_qubits), num_qubits, 150))


@pytest.mark.parametrize("width", range(3, 11))
def test_wide_unitaries(engine, width):
    rng = np.random.default_rng(width)
    matrix = as_pairs(random_unitary(rng, width))
    for num_qubits, num_controls in ((width, 0), (15, 0), (15, 3)):
        qubits = rng.permutation(num_qubits).tolist()
        wide = gate("unitary", *qubits[:width], matrix=matrix)
        if num_controls:
            wide |= {"controls": qubits[-num_controls:], "control_values": [1, 0, 1]}
        around = scramble(rng, num_qubits)
        engine.assert_matches_reference(num_qubits, [*around, wide, *around])


def test_wide_unitary_far_from_the_lowest_addresses(engine):
    rng = np.random.default_rng(2)
    wide = gate("unitary", *range(17, 8, -1), matrix=as_pairs(random_unitary(rng, 9)))
    engine.assert_matches_reference(18, [gate("h", qubit) for qubit in range(18)], [gate("t", 12), wide])


@pytest.mark.parametrize("name", ["diagonal", "pauli_rotation", "qft", "pow_mod"])
def test_ops_of_any_width(engine, name):
    rng = np.random.default_rng(3)
    ops = [
        random_op(rng, name, 15, width=width) for width in range(fewest_qubits(name), 16) if name != "qft" or width < 11
    ]
    engine.assert_matches_reference(15, scramble(rng, 15), ops)


def test_up_to_all_other_qubits_as_controls(engine):
    rng, names = np.random.default_rng(4), ["x", "z", "u", "swap", "rzz", "xx_plus_yy", "global_phase"]
    for name in names:
        ops = [random_op(rng, name, 15, num_controls=count) for count in range(1, 16 - SHAPES[name][0])]
        engine.assert_matches_reference(15, scramble(rng, 15) + ops)


def test_qubits_that_no_gate_moves_stay_zero(engine):
    ops = [
        gate("h", 16),
        gate("cx", 3, 16),
        gate("cp", 16, 9, params=[0.4]),
        gate("ry", 2, params=[1.0], controls=[11], control_values=[0]),
        gate("swap", 2, 14),
        gate("diagonal", 16, 5, 14, values=as_pairs(np.exp(1j * np.arange(8)))),
    ]
    engine.assert_matches_reference(17, ops)
    engine.assert_matches_reference(17, *([op] for op in ops))
