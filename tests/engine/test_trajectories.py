from itertools import product

import numpy as np
import pytest

from ketserve.states import StateShape
from ketserve_kernels import System, run_on_qureg, run_stateless
from ketserve_kernels.runs import batch, moments, rare_noise
from ketserve_kernels.runs.stretches import Stretch
from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, assert_drawn_from, gate, remembered, scramble
from tests.mixed_reference import reduced, simulate_branches
from tests.random_circuits import as_pairs, random_dynamic_ops, random_observable, random_ops, random_unitary
from tests.reference import image

Z = {"z": {"type": "expectation", "observable": [{"pauli": "Z0"}]}}


@pytest.fixture
def cpu():
    return Engine(backend_named("cpu"), "double")


@remembered
def matrix_of(num_qubits, ops):
    return sum(simulate_branches(num_qubits, ops).values())


def trace_with(terms, matrix):
    return sum(image(column, terms)[index] for index, column in enumerate(matrix.T)).real


def weak_channel(rng, name, qubits, chance):
    if name == "mixture":
        weights = np.sqrt([chance / 3, 1 - chance, 2 * chance / 3])
        return gate("kraus", *qubits, matrices=[as_pairs(weight * random_unitary(rng, 2)) for weight in weights])
    if name == "kraus":
        before, after, jumps = random_unitary(rng, 2), random_unitary(rng, 2), chance * np.array([0, 0.2, 0.7, 1])
        matrices = [after @ np.diag(np.sqrt(jumps)) @ before, before.conj().T @ np.diag(np.sqrt(1 - jumps)) @ before]
        return gate("kraus", *qubits, matrices=as_pairs(matrices))
    return gate(name, *qubits, params=[chance / 6, chance / 3, chance / 2] if name == "pauli_channel" else [chance])


def noisy_ops(rng, num_qubits, count, names, chance):
    ops = []
    for op in random_ops(rng, num_qubits, count, max_width=3):
        ops += [op, weak_channel(rng, str(rng.choice(names)), rng.permutation(num_qubits)[:2], chance)]
    return ops


def limit_batches(monkeypatch, bits):
    monkeypatch.setattr(batch, "BATCH_BITS", bits)
    monkeypatch.setattr(batch, "MOST_STRETCHED_ROW_BITS", 0)


def estimate(engine, num_qubits, ops, outputs, runs, **fields):
    return engine.run(num_qubits, ops, outputs, method="statevector", trajectories=runs, **fields)


CHANNELS = ["depolarize", "dephase", "bit_flip", "pauli_channel", "amplitude_damp", "phase_damp", "mixture", "kraus"]


@pytest.mark.parametrize("name", CHANNELS)
def test_a_stretch_gives_each_channel_its_average(cpu, name, monkeypatch):
    monkeypatch.setattr(rare_noise.Sites, "frequent", lambda *_: np.empty(0, int))
    rng = np.random.default_rng(CHANNELS.index(name))
    ops = scramble(rng, 3) + noisy_ops(rng, 3, 3, [name], 0.3)
    mean, stderr = estimate(cpu, 3, ops, {"p": {"type": "probabilities"}}, 20_000)["p"]
    assert (np.abs(mean - matrix_of(3, ops).diagonal()) < 4.5 * stderr).all()
    assert stderr.max() < 0.003


@pytest.mark.parametrize("row_bits", [0, 2, 5])
def test_shots_and_estimates_in_batches_of_any_size(engine, row_bits, monkeypatch):
    limit_batches(monkeypatch, 4 + row_bits)
    monkeypatch.setattr(rare_noise, "SHORTEST_PIECE", 10)
    rng = np.random.default_rng(row_bits)
    ops, terms = noisy_ops(rng, 4, 16, CHANNELS, 0.02), random_observable(rng, 4)
    runs = 600 if engine.backend.device == "cpu" else 40
    outputs = {
        "shots": {"type": "samples", "shots": runs},
        "energy": {"type": "expectation", "observable": terms},
        "total": {"type": "total_probability"},
    }
    found, matrix = estimate(engine, 4, ops, outputs, runs), matrix_of(4, ops)
    assert_drawn_from(found["shots"].words[:, 0], matrix.diagonal().real)
    assert abs(found["energy"].mean - trace_with(terms, matrix)) < 4.5 * found["energy"].stderr
    engine.assert_close(found["total"].mean, 1, scale=3)


def test_rows_agree_between_back_ends_when_the_state_decides_nothing(engine, cpu):
    """The same errors are drawn everywhere, so each row can be checked to rounding."""
    rng = np.random.default_rng(0)
    ops = scramble(rng, 13) + noisy_ops(rng, 13, 20, ["depolarize", "pauli_channel", "mixture"], 0.03)
    outputs = {"e": {"type": "expectation", "observable": random_observable(rng, 13)}}
    found, expected = (estimate(one, 13, ops, outputs, 12)["e"] for one in (engine, cpu))
    engine.assert_close(found.mean, expected.mean, scale=20)


@pytest.mark.parametrize(
    ("chance", "runs", "least_spread"),
    [(0.05, 1000, 0.8), (0.05, 200, 0.4), (0.003, 200, 0), (0.0003, 200, 0), (0.05, 10, 0)],
)
def test_estimates_are_within_their_errors_over_many_seeds(cpu, chance, runs, least_spread):
    """Where few runs have errors, the stated error is meant to be too large rather than too small."""
    rng = np.random.default_rng(3)
    ops, terms = scramble(rng, 4) + noisy_ops(rng, 4, 8, CHANNELS[:5], chance), random_observable(rng, 4)
    outputs = {"energy": {"type": "expectation", "observable": terms}, "chances": {"type": "probabilities"}}
    matrix = matrix_of(4, ops)
    expected = {"energy": trace_with(terms, matrix), "chances": matrix.diagonal().real}
    found = [estimate(cpu, 4, ops, outputs, runs, seed=seed) for seed in range(120)]
    for name, value in expected.items():
        scores = np.array([(one[name].mean - value) / one[name].stderr for one in found])
        assert (np.abs(scores) < 2).mean() > 0.92
        assert (np.abs(scores) < 3).mean() > 0.98
        assert least_spread < np.sqrt((scores**2).mean()) < 1.15


def test_an_error_too_rare_to_be_drawn_is_covered(cpu):
    ops = [gate("ry", 0, params=[0.3]), gate("dephase", 0, params=[0.3]), gate("bit_flip", 0, params=[1e-3])]
    for seed in range(30):
        mean, stderr = estimate(cpu, 1, ops, Z, 200, seed=seed)["z"]
        assert abs(mean - 0.998 * np.cos(0.3)) < 3 * stderr < 0.1


def test_a_rare_error_is_covered_among_many_slight_ones(cpu):
    tilt = gate("ry", 0, params=[0.03])
    ops = [tilt, gate("dephase", 0, params=[0.3]), tilt, gate("bit_flip", 0, params=[1e-3])]
    z = 0.998 * (0.3 + 0.7 * np.cos(0.06))
    outputs = Z | {"variance": Z["z"] | {"type": "variance"}, "chances": {"type": "probabilities"}}
    for seed in range(30):
        found = estimate(cpu, 1, ops, outputs, 1000, seed=seed)
        for name, value in {"z": z, "variance": 1 - z * z, "chances": np.array([1 + z, 1 - z]) / 2}.items():
            mean, stderr = found[name]
            assert (np.abs(mean - value) < 3 * stderr).all()
            assert stderr.max() < 0.02


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [0, 1e-200, 1e-160, 1e-20])
def test_a_kraus_matrix_too_small_to_matter(cpu, size):
    matrices = [[[0, size], [size, 0]], [[0.6, -0.8], [0.8, 0.6]]]
    cpu.assert_close(estimate(cpu, 1, [gate("kraus", 0, matrices=matrices)], Z, 10)["z"].mean, -0.28)


def test_every_output_of_a_dynamic_circuit(cpu):
    rng = np.random.default_rng(5)
    ops, terms = random_dynamic_ops(rng, 4, 2, 8, ["measure", "reset", "amplitude_damp"]), random_observable(rng, 4)
    ops = noisy_ops(rng, 4, 4, CHANNELS, 0.005) + ops
    other = random_unitary(rng, 4)[0]
    outputs = {
        "matrix": {"type": "density_matrix", "qubits": [2, 0]},
        "variance": {"type": "variance", "observables": [terms, [{"pauli": "X1"}]]},
        "complex": {"type": "expectation", "observable": [{"coeff": [1, 2], "pauli": "Y1"}], "complex": True},
        "fidelity": {"type": "fidelity", "qureg": "other"},
    }
    with cpu.holding(other) as system:
        found = estimate(cpu, 4, ops, outputs, 3000, quregs={"other": system}, num_clbits=2)
    matrix = matrix_of(4, ops)
    squares = [
        trace_with(one, np.array([image(column, one) for column in matrix.T]).T) for one in (terms, [{"pauli": "X1"}])
    ]
    expected = {
        "matrix": reduced(matrix, [2, 0]),
        "variance": squares - np.array([trace_with(terms, matrix), trace_with([{"pauli": "X1"}], matrix)]) ** 2,
        "complex": (1 + 2j) * trace_with([{"pauli": "Y1"}], matrix),
        "fidelity": (other.conj() @ matrix @ other).real,
    }
    for name, value in expected.items():
        mean, stderr = found[name]
        assert np.shape(mean) == np.shape(stderr) == np.shape(value)
        assert (np.abs(mean - value) < 4.5 * stderr).all()
        assert stderr.max() < 0.05


def test_runs_that_drew_the_same_errors_share_a_row(cpu, monkeypatch):
    rows, run = [], Stretch._run
    monkeypatch.setattr(Stretch, "_run", lambda *arguments: rows.append(len(arguments[2])) or run(*arguments))
    ops = [gate("h", 0), gate("bit_flip", 0, 1, params=[0.01]), gate("depolarize", 2, params=[0.01])]
    estimate(cpu, 14, ops, Z, 100_000)
    assert 6 <= sum(rows) <= 2 * 2 * 4


def test_damping_that_never_happens_takes_no_rows_between_measurements(cpu, monkeypatch):
    rows, select = [], batch.Batch.select
    monkeypatch.setattr(batch.Batch, "select", lambda *arguments: rows.append(len(arguments[1])) or select(*arguments))
    check = [gate("cx", 0, 14), gate("amplitude_damp", 0, 14, params=[0.02]), gate("measure", 14), gate("reset", 14)]
    found = cpu.run(15, check * 20, {"s": {"type": "samples", "shots": 1000}})["s"]
    assert not found.words.any()
    assert max(rows) == 1


def test_an_estimate_is_the_same_in_pieces(cpu, monkeypatch):
    rng = np.random.default_rng(9)
    ops, observables = noisy_ops(rng, 4, 8, CHANNELS, 0.05), [random_observable(rng, 4) for _ in range(7)]
    outputs = {"matrix": {"type": "density_matrix"}, "energies": {"type": "expectation", "observables": observables}}
    whole = estimate(cpu, 4, ops, outputs, 50)
    monkeypatch.setattr(moments, "NUMBERS_A_PIECE", 3)
    for name, found in estimate(cpu, 4, ops, outputs, 50).items():
        cpu.assert_close(np.array(found), np.array(whole[name]))


def test_spare_memory_changes_no_shot(cpu, monkeypatch):
    limit_batches(monkeypatch, 5)
    monkeypatch.setattr(rare_noise, "SHORTEST_PIECE", 10)
    ops, outputs = noisy_ops(np.random.default_rng(6), 4, 20, CHANNELS, 0.02), {"s": {"type": "samples", "shots": 100}}
    first, second = (cpu.run(4, ops, outputs, spare_bytes=spare, method="statevector")["s"] for spare in (0, 1 << 30))
    assert np.array_equal(first.words, second.words)


def test_a_quregs_journal_holds_the_errors_that_it_drew(engine):
    ops = noisy_ops(np.random.default_rng(7), 4, 30, CHANNELS, 0.2)
    shape = StateShape(4, "statevector", engine.precision)
    with System(engine.backend, shape) as system, System(engine.backend, shape) as rebuilt:
        job = engine.check(4, ops, {}, {"own": system}, qureg="own", trajectories=1)
        for change in run_on_qureg(system, job, 0, lambda *_: None).changes:
            rebuilt.replay(change)
        engine.assert_close(rebuilt.register.amplitudes(), system.register.amplitudes())
        engine.assert_close(np.linalg.norm(system.register.amplitudes()), 1)


@pytest.mark.parametrize("noise", [[], [gate("bit_flip", 0, params=[0.1])]])
def test_progress_rises_through_a_job(cpu, noise, monkeypatch):
    limit_batches(monkeypatch, 15)
    ops = (scramble(np.random.default_rng(8), 15) + noise) * 40
    job, shares = cpu.check(15, ops, {"s": {"type": "counts", "shots": 30}}), []
    run_stateless(cpu.backend, job, 0, lambda *_: None, progress=shares.append)
    assert len({share for share in shares if 0.05 < share < 0.95}) > 1
    assert 0.9 < max(shares) <= 1 + 1e-9


ERRORS = [[0.1, 0.3], [0.0, 0.2], [0.05, 0.0]]


def chance_of_reading(held, read, qubit):
    return ERRORS[qubit][held] if held != read else 1 - ERRORS[qubit][held]


@pytest.mark.parametrize("method", ["statevector", "density_matrix"])
def test_readout_error_reaches_conditions_and_final_measurements(engine, method):
    ops = [gate("ry", 0, params=[1.2]), gate("measure", 0), gate("x", 1, when={"clbits": [0], "equals": 1})]
    ops += [gate("measure", 1, clbits=[1]), gate("measure", 1, clbits=[2])]
    outputs = {
        "all": {"type": "samples", "shots": 20_000},
        "some": {"type": "samples", "shots": 20_000, "clbits": [2]},
        "qubit": {"type": "samples", "shots": 20_000, "qubits": [1]},
        "p": {"type": "probabilities", "qubits": [1]},
    }
    found, chances = engine.run(3, ops, outputs, readout_error=ERRORS, method=method), np.zeros(8)
    for held, first, second, third in product((0, 1), repeat=4):
        chance = (np.cos(0.6), np.sin(0.6))[held] ** 2 * chance_of_reading(held, first, 0)
        chances[first + 2 * second + 4 * third] += (
            chance * chance_of_reading(first, second, 1) * chance_of_reading(first, third, 1)
        )
    words = found["all"].words
    assert_drawn_from(words[:, 0], chances)
    assert np.array_equal(found["some"].words, words >> 2)
    assert np.array_equal(found["qubit"].words, words >> 1 & 1)
    engine.assert_close(found["p"], chances.reshape(4, 2).sum(axis=0))
