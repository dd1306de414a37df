import tracemalloc

import numpy as np
import pytest

from ketserve_kernels import run_stateless
from ketserve_kernels.planner import planner
from ketserve_kernels.sweeps import plans, rows
from tests import mixed_reference
from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, assert_drawn_from, gate, reference_state, scramble
from tests.formulas import PARAMETRISED_OPS, bound, points_of, with_formulas
from tests.random_circuits import as_pairs, random_noisy_ops, random_observable, random_op, random_ops, random_state
from tests.reference import expectation, image, simulate

STATE = {"state": {"type": "amplitudes"}}


def random_sweep(rng, count):
    return {name: rng.uniform(-3, 3, count).tolist() for name in "abc"}


def assert_sweep_matches(engine, num_qubits, ops, sweep):
    found = engine.run(num_qubits, ops, STATE, sweep=sweep)["state"]
    for state, values in zip(found, points_of(sweep), strict=True):
        error = np.linalg.norm(state - reference_state(num_qubits, bound(ops, values)))
        assert error < engine.tolerance * max(len(ops) / 100, 1) ** 0.5


@pytest.mark.parametrize("name", PARAMETRISED_OPS)
def test_every_op_with_formulas(engine, name):
    rng = np.random.default_rng(PARAMETRISED_OPS.index(name))
    uses = [random_op(rng, name, 6, max_width=4, num_controls=count % 3, inverse=count > 2) for count in range(6)]
    assert_sweep_matches(engine, 6, scramble(rng, 6) + with_formulas(rng, uses, list("abc")), random_sweep(rng, 2))


@pytest.mark.parametrize(("num_qubits", "points"), [(1, 5), (3, 9), (8, 3), (14, 3), (19, 2)])
def test_random_circuits(engine, num_qubits, points):
    rng = np.random.default_rng(num_qubits)
    ops = with_formulas(rng, random_ops(rng, num_qubits, 90 if num_qubits < 19 else 25), list("abc"), share=0.6)
    assert_sweep_matches(engine, num_qubits, ops, random_sweep(rng, points))


def test_angles_that_change_a_gates_structure_or_are_huge(engine):
    angles = [0, np.pi / 2, np.pi, -np.pi, 2 * np.pi, 1e-9, 1e15]
    ops = [gate("h", 0), gate("rx", 1, params=["a"]), gate("p", 0, params=["a"]), gate("p", 0, params=["b"])]
    ops += [gate("ry", 0, params=["a"])]
    found = engine.run(2, ops, STATE, sweep={"a": angles, "b": [0.1] * len(angles)})["state"]
    for state, angle in zip(found, angles, strict=True):
        cos, sin = np.cos(angle / 2), np.sin(angle / 2)
        first = np.array([[cos, -sin], [sin, cos]]) @ [1, np.exp(1j * angle) * np.exp(0.1j)] / 2**0.5
        engine.assert_close(state, np.kron([cos, -1j * sin], first))


def test_a_long_circuit_spans_launches_and_batches_of_operators(engine):
    rng = np.random.default_rng(1)
    layer = with_formulas(rng, random_ops(rng, 4, 30, ["rx", "rzz", "u", "h", "cx"]), list("abc"))
    sweep, turns = random_sweep(rng, 2), 110
    found = engine.run(4, [{"op": "repeat", "count": turns, "ops": layer}], STATE, sweep=sweep)["state"]
    for state, values in zip(found, points_of(sweep), strict=True):
        engine.assert_close(state, reference_state(4, bound(layer, values) * turns), scale=20)


@pytest.mark.parametrize("num_qubits", [3, 13])
def test_every_output_of_each_point(engine, num_qubits, monkeypatch):
    monkeypatch.setattr(rows, "MOST_TABLE_BITS", 9)
    rng = np.random.default_rng(num_qubits)
    ops, sweep = with_formulas(rng, random_ops(rng, num_qubits, 25), list("abc")), random_sweep(rng, 7)
    start, other = random_state(rng, num_qubits), random_state(rng, num_qubits)
    observables = [
        random_observable(rng, max(num_qubits, 4)) if num_qubits > 3 else [{"pauli": "X0 Y2"}],
        [{"pauli": "Z1"}],
    ]
    outputs = {
        "marginal": {"type": "probabilities", "qubits": [2, 0]},
        "chosen": {"type": "probabilities", "indices": [5, 1]},
        "amplitudes": {"type": "amplitudes", "indices": [6, 0]},
        "energies": {"type": "expectation", "observables": observables},
        "complex": {"type": "expectation", "observable": [{"coeff": [1, 2], "pauli": "Y1"}], "complex": True},
        "variance": {"type": "variance", "observables": observables},
        "matrix": {"type": "density_matrix", "qubits": [1]},
        "total": {"type": "total_probability"},
        "likeliest": {"type": "most_likely", "k": 1},
        "overlap": {"type": "inner_product", "qureg": "other"},
    }
    initial_state = {"type": "amplitudes", "values": as_pairs(start)}
    with engine.holding(other) as system:
        found = engine.run(num_qubits, ops, outputs, {"other": system}, sweep=sweep, initial_state=initial_state)
    for point, values in enumerate(points_of(sweep)):
        state = simulate(num_qubits, bound(ops, values), start)
        chances, halves = np.abs(state) ** 2, state.reshape(-1, 2, 2).swapaxes(0, 1).reshape(2, -1)
        means = np.array([expectation(state, terms).real for terms in observables])
        expected = {
            "marginal": chances.reshape(-1, 2, 2, 2).sum(axis=(0, 2)).T.ravel(),
            "chosen": chances[[5, 1]],
            "amplitudes": state[[6, 0]],
            "energies": means,
            "complex": (1 + 2j) * expectation(state, [{"pauli": "Y1"}]),
            "variance": [np.linalg.norm(image(state, terms)) ** 2 for terms in observables] - means**2,
            "matrix": halves @ halves.conj().T,
            "total": 1,
            "overlap": np.vdot(other, state),
        }
        for name, value in expected.items():
            engine.assert_close(found[name][point], value, scale=20)
        assert found["likeliest"][point].indices.tolist() == [chances.argmax()]


def test_a_grid_with_records(engine, monkeypatch):
    monkeypatch.setattr(rows, "MOST_TABLE_BITS", 5)
    turn = [gate("rx", 0, params=["a"]), gate("rx", 0, params=["b"]), {"op": "record", "outputs": ["z"]}]
    outputs = {"z": {"type": "expectation", "observable": [{"pauli": "Z0"}]}, "p": {"type": "probabilities"}}
    a, b = np.array([0.1, 0.7, 2]), np.array([0.3, -1])
    sweep = [{"a": a.tolist()}, {"b": b.tolist()}]
    found = engine.run(1, [{"op": "repeat", "count": 4, "ops": turn}], outputs, sweep=sweep)
    angles = (a[:, None] + b)[..., None] * np.arange(1, 5)
    engine.assert_close(np.array(found["z"]), np.cos(angles))
    engine.assert_close(np.array(found["p"])[..., 1], np.sin(angles[..., -1] / 2) ** 2)


@pytest.mark.parametrize("strength", [0.2, "0.1 + a*a/20"])
def test_density_matrices(engine, strength):
    rng = np.random.default_rng(2)
    ops = [*with_formulas(rng, random_noisy_ops(rng, 4, 25), list("abc")), gate("depolarize", 0, 1, params=[strength])]
    sweep, terms = random_sweep(rng, 3), random_observable(rng, 4)
    outputs = {
        "matrix": {"type": "density_matrix"},
        "p": {"type": "probabilities"},
        "energy": {"type": "expectation", "observable": terms},
    }
    found = engine.run(4, ops, outputs, sweep=sweep)
    for point, values in enumerate(points_of(sweep)):
        matrix = sum(mixed_reference.simulate_branches(4, bound(ops, values)).values())
        engine.assert_close(found["matrix"][point], matrix)
        engine.assert_close(found["p"][point], matrix.diagonal().real)
        energy = sum(image(column, terms)[index] for index, column in enumerate(matrix.T))
        engine.assert_close(found["energy"][point], energy.real, scale=20)


@pytest.mark.parametrize(("num_qubits", "shots"), [(3, 2000), (13, 200), (13, 2000)])
@pytest.mark.parametrize("resets", [False, True])
def test_each_point_draws_its_own_shots(engine, num_qubits, shots, resets):
    top, angles = num_qubits - 1, [0.4, 0.4, 2.5]
    ops = [gate("h", 1), gate("reset", 1)] * resets + [gate("ry", top, params=["a"]), gate("h", 0), gate("cx", top, 1)]
    outputs = {"shots": {"type": "samples", "shots": shots, "qubits": [0, 1, top]}}
    found = engine.run(num_qubits, ops, outputs, sweep={"a": angles}, method="statevector")["shots"]
    for bitstrings, angle in zip(found, angles, strict=True):
        chances = np.zeros(8)
        chances[:2], chances[6:] = np.cos(angle / 2) ** 2 / 2, np.sin(angle / 2) ** 2 / 2
        assert_drawn_from(bitstrings.words[:, 0], chances)
    assert abs(np.corrcoef(found[0].words[:, 0] & 1, found[1].words[:, 0] & 1)[0, 1]) < 5 / shots**0.5


def test_a_sweep_is_planned_once_and_reports_its_progress(engine, monkeypatch):
    monkeypatch.setattr(rows, "MOST_TABLE_BITS", 4)
    ops, stages, write_rounds = [gate("ry", 0, params=["a"]), gate("cx", 0, 1)], [], planner.write_rounds
    monkeypatch.setattr(planner, "write_rounds", lambda *arguments: stages.append(write_rounds(*arguments)))
    job, shares = engine.check(2, ops, STATE, sweep={"a": np.linspace(0, 1, 30).tolist()}), []
    run_stateless(engine.backend, job, 0, lambda *_: None, progress=shares.append)
    assert len(stages) == 1
    assert shares == sorted(shares)
    assert len(set(shares)) > 4
    assert shares[-1] == 1


@pytest.mark.parametrize("kind", ["expectation", "gradient"])
def test_the_plans_of_a_long_circuit_take_bounded_memory(kind, monkeypatch):
    """All of them together hold 250 MiB of tables."""
    monkeypatch.setattr(plans, "MOST_KEPT_BYTES", 20 << 20)
    monkeypatch.setattr(rows, "MOST_TABLE_BITS", 12)
    cpu, turns, angles = Engine(backend_named("cpu"), "double"), 1000, np.array([0.001, 0.002, 0.003])
    table = gate("diagonal", *range(14), values=as_pairs(np.exp(1j * (np.arange(1 << 14) >> 1))))
    ops = [{"op": "repeat", "count": turns, "ops": [gate("ry", 0, params=["a"]), table]}]
    outputs = {"z": {"type": kind, "observable": [{"pauli": "Z0"}]}}
    tracemalloc.start()
    try:
        found = np.ravel(cpu.run(14, ops, outputs, sweep={"a": angles.tolist()})["z"])
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 128 << 20
    expected = np.cos(turns * angles) if kind == "expectation" else -turns * np.sin(turns * angles)
    assert np.allclose(found, expected, rtol=1e-10, atol=0)
