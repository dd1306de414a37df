"""Density matrices: gates, channels, raw edits and initial states."""

import numpy as np
import pytest

from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, gate, remembered, scramble
from tests.mixed_reference import evolve, simulate_branches
from tests.random_circuits import (
    CHANNELS,
    as_pairs,
    random_channel,
    random_density_matrix,
    random_noisy_ops,
    random_ops,
    random_qubits,
    random_state,
)
from tests.reference import simulate

WHOLE = {"rho": {"type": "density_matrix"}}


@remembered
def reference_matrix(num_qubits, ops):
    return simulate_branches(num_qubits, ops)[0]


def assert_matches_reference(engine, num_qubits, ops):
    found = engine.run(num_qubits, ops, WHOLE, method="density_matrix")["rho"]
    assert np.linalg.norm(found - reference_matrix(num_qubits, ops)) < engine.tolerance


@pytest.mark.parametrize("num_qubits", [1, 2, 3, 5, 8])
def test_random_noisy_circuits(engine, num_qubits):
    rng = np.random.default_rng(num_qubits)
    ops = random_noisy_ops(rng, num_qubits, 12)
    assert_matches_reference(engine, num_qubits, scramble(rng, num_qubits) + ops)
    assert_matches_reference(engine, num_qubits, ops)


@pytest.mark.parametrize("name", CHANNELS)
def test_every_channel_at_every_width(engine, name):
    rng = np.random.default_rng(1)
    for width in range(1, 5 if name == "kraus" else 7):
        channel = random_channel(rng, name, rng.permutation(6)[:width].tolist())
        assert_matches_reference(engine, 6, [*scramble(rng, 6), channel, gate("h", 0)])


def test_the_widest_kraus_map():
    rng = np.random.default_rng(2)
    ops = [*scramble(rng, 5), random_channel(rng, "kraus", [3, 0, 4, 1, 2])]
    assert_matches_reference(Engine(backend_named("cpu"), "double"), 5, ops)


@pytest.mark.parametrize("name", ["depolarize", "dephase"])
def test_chances_at_the_ends_and_where_nothing_is_kept(engine, name):
    rng = np.random.default_rng(3)
    for qubits in ([1], [2, 0], [0, 1, 2]):
        uniform = 1 - (4 if name == "depolarize" else 2) ** -len(qubits)
        for chance in (0, 1e-9, uniform - 1e-3, uniform - 1e-9, uniform, 1):
            assert_matches_reference(engine, 3, [*scramble(rng, 3), gate(name, *qubits, params=[chance])])


def test_pairs_depolarise_wherever_their_bits_are_held(engine):
    rng, ops = np.random.default_rng(4), []
    for _ in range(60):
        first, second, third = rng.permutation(8)[:3]
        ops += [gate("cx", first, second), gate("depolarize", first, second, params=[0.02]), gate("sx", third)]
    assert_matches_reference(engine, 8, scramble(rng, 8) + ops)


def test_phases_wait_across_depolarising_only_where_they_commute(engine):
    rng, ops = np.random.default_rng(10), []
    for op in random_ops(rng, 4, 80, ["rz", "rzz", "cp", "fsim", "u", "iswap", "cy", "ccz"]):
        ops += [op, gate("depolarize", *rng.permutation(4)[:2], params=[0.01])]
    assert_matches_reference(engine, 4, scramble(rng, 4) + ops)


def test_strong_noise_does_not_overflow_the_deferred_scale(engine):
    ops = [gate("h", 0), gate("cx", 0, 2), *300 * [gate("depolarize", 0, 1, params=[0.93]), gate("t", 2)]]
    assert_matches_reference(engine, 3, ops)


def random_raw_ops(rng, num_qubits, count):
    ops = []
    for _ in range(count):
        qubits = rng.permutation(num_qubits).tolist()
        width, num_controls = int(rng.integers(1, 5)), int(rng.integers(3))
        entries = rng.normal(size=(1 << width, 1 << width, 2)) @ [1, 1j] * rng.integers(2, size=1 << width)
        op = {"op": "matrix", "matrix": as_pairs(np.eye(1 << width) + entries / 2**width)}
        if rng.random() < 0.4:
            op = {"op": "diagonal_operator", "values": as_pairs(1 + entries[0] / 3)}
        ops.append(op | {"qubits": qubits[:width], "controls": qubits[width : width + num_controls]})
    return ops


def test_raw_operators_on_a_vector(engine):
    rng = np.random.default_rng(5)
    raw = random_raw_ops(rng, 14, 40)
    renamed = [op | {"op": "unitary" if op["op"] == "matrix" else "diagonal"} for op in raw]
    start = scramble(rng, 14)
    expected = simulate(14, start + renamed)
    found = engine.run(14, start + raw, {"a": {"type": "amplitudes"}})["a"]
    assert np.linalg.norm(found - expected) < engine.tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("scale", [0, 1e-18, 1e9])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_a_raw_matrix_of_any_scale(engine, width, scale):
    matrix = np.random.default_rng(6).normal(size=(1 << width, 1 << width))
    ops = [gate("matrix", *range(width), matrix=(scale * matrix).tolist())]
    found = engine.run(width, ops, {"a": {"type": "amplitudes"}})["a"]
    assert np.abs(found - scale * matrix[:, 0]).max() <= scale * engine.tolerance


def test_raw_operators_on_either_side_of_a_density_matrix(engine):
    rng = np.random.default_rng(7)
    start = random_density_matrix(rng, 5)
    ops = [op | {"side": str(rng.choice(["both", "left", "right"]))} for op in random_raw_ops(rng, 5, 12)]
    found = engine.run(5, ops, WHOLE, initial_state={"type": "density_matrix", "matrix": as_pairs(start)})["rho"]
    engine.assert_close(found, evolve(ops, {0: start})[0])


@pytest.mark.parametrize("qubits", [[2], [3, 0], [1, 3, 2]])
def test_a_superoperator_that_loses_probability_and_normalising(engine, qubits):
    rng = np.random.default_rng(11)
    start, matrices = (
        random_density_matrix(rng, 4),
        rng.normal(size=(2, 1 << len(qubits), 1 << len(qubits), 2)) @ [1, 1j] / 4,
    )
    ops = [gate("superoperator", *qubits, matrix=as_pairs(sum(np.kron(one.conj(), one) for one in matrices)))]
    expected = evolve([gate("kraus", *qubits, matrices=as_pairs(matrices))], {0: start})[0]
    given = {"type": "density_matrix", "matrix": as_pairs(start)}
    engine.assert_close(engine.run(4, ops, WHOLE, initial_state=given)["rho"], expected)
    found = engine.run(4, [*ops, {"op": "normalize"}], WHOLE, initial_state=given)["rho"]
    engine.assert_close(found, expected / expected.trace())


@pytest.mark.parametrize("num_qubits", [2, 7])
def test_initial_states(engine, num_qubits):
    size, given = 1 << num_qubits, random_state(np.random.default_rng(8), num_qubits)
    vectors = [
        ({"type": "zero"}, np.eye(size)[0]),
        ({"type": "blank"}, np.zeros(size)),
        ({"type": "plus"}, np.full(size, size**-0.5)),
        ({"type": "basis", "index": size - 2}, np.eye(size)[-2]),
        ({"type": "single_qubit", "qubit": 1, "value": 1}, (np.arange(size) >> 1 & 1) * (size / 2) ** -0.5),
        ({"type": "amplitudes", "values": as_pairs(given)}, given),
    ]
    for state, vector in vectors:
        engine.assert_close(engine.run(num_qubits, [], {"a": {"type": "amplitudes"}}, initial_state=state)["a"], vector)
        found = engine.run(num_qubits, [], WHOLE, initial_state=state, method="density_matrix")["rho"]
        engine.assert_close(found, np.outer(vector, vector.conj()))
    flat = np.arange(size * size)
    found = engine.run(num_qubits, [], WHOLE, initial_state={"type": "debug"}, method="density_matrix")["rho"]
    engine.assert_close(found, ((2 * flat + (2 * flat + 1) * 1j) / 10).reshape(size, size).T, size * size)


def test_set_amplitudes_follows_the_layout(engine):
    rng = np.random.default_rng(9)
    before, values = [*scramble(rng, 14), gate("swap", 0, 13)], random_state(rng, 9)
    expected = simulate(14, before)
    expected[300 : 300 + 512] = values
    after = [gate("h", qubit) for qubit in random_qubits(rng, 14, 9)]
    ops = [*before, {"op": "set_amplitudes", "start": 300, "values": as_pairs(values)}, *after]
    engine.assert_close(engine.run(14, ops, {"a": {"type": "amplitudes"}})["a"], simulate(14, after, expected))
