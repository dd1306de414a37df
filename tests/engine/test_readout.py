from itertools import permutations

import numpy as np
import pytest

from ketserve.jobs import check_job
from ketserve_kernels.addressing import address_map
from ketserve_kernels.backend import Draws
from ketserve_kernels.planner import pauli_passes
from ketserve_kernels.readouts import chances as readout
from tests.engine.engine import assert_drawn_from, gate, reference_state, scramble
from tests.random_circuits import as_pairs, random_ops, random_pauli
from tests.reference import expectation

SIZES = [1, 4, 13, 17]


def circuit(num_qubits):
    rng = np.random.default_rng(num_qubits)
    ops = scramble(rng, num_qubits) + random_ops(rng, num_qubits, 30, ["swap", "u", "cx"])
    return ops, reference_state(num_qubits, ops)


def outcomes(indices, qubits):
    return sum((indices >> qubit & 1) << place for place, qubit in enumerate(qubits))


def marginal(state, qubits):
    return np.bincount(outcomes(np.arange(len(state)), qubits), abs(state) ** 2)


@pytest.mark.parametrize("num_qubits", SIZES)
def test_amplitudes_at_indices(engine, num_qubits):
    ops, state = circuit(num_qubits)
    indices = np.random.default_rng(0).integers(len(state), size=700)
    with engine.after(num_qubits, ops) as register:
        amplitudes = register.amplitudes(indices)
    assert amplitudes.dtype == (np.complex64 if engine.precision == "single" else np.complex128)
    np.testing.assert_allclose(amplitudes, state[indices], rtol=0, atol=engine.tolerance)


@pytest.mark.parametrize("piece_bits", [9, readout.PIECE_BITS])
@pytest.mark.parametrize("num_qubits", SIZES)
def test_marginals_of_every_size(engine, num_qubits, piece_bits, monkeypatch):
    monkeypatch.setattr(readout, "PIECE_BITS", piece_bits)
    (ops, state), rng = circuit(num_qubits), np.random.default_rng(1)
    with engine.after(num_qubits, ops) as register:
        for size in range(1, num_qubits + 1):
            qubits = rng.permutation(num_qubits)[:size].tolist()
            assert abs(register.probabilities(qubits) - marginal(state, qubits)).sum() < engine.tolerance


@pytest.mark.parametrize("num_qubits", SIZES)
def test_expectations(engine, num_qubits, monkeypatch):
    monkeypatch.setattr(pauli_passes, "LOOKAHEAD", 25)
    (ops, state), rng = circuit(num_qubits), np.random.default_rng(2)

    def some(most):
        return rng.permutation(num_qubits)[: rng.integers(1, most + 1)].tolist()

    observables = [[{"pauli": random_pauli(rng, some(most))}] for most in (1, 2, 2, 3, 3, 4, 17)]
    observables += [[{"pauli": f"{letter}{qubit}"} for qubit in range(num_qubits)] for letter in "XYZ"]
    observables.append([{"coeff": rng.normal(), "pauli": " ".join(f"Z{q}" for q in some(5))} for _ in range(40)])
    observables.append([{"coeff": [0.5, -2.0], "pauli": ""}, {"coeff": [0, 1.0], "pauli": "Y0"}])
    qubits = some(3)
    size = 1 << len(qubits)
    observables.append([{"qubits": qubits, "matrix": as_pairs(rng.normal(size=(size, size, 2)) @ [1, 1j])}])
    observables.append([{"qubits": qubits, "diagonal": rng.normal(size=size).tolist()}])
    with engine.after(num_qubits, ops) as register:
        for terms in observables:
            output = {"type": "expectation", "observable": terms, "complex": True}
            job = check_job({"circuit": {"num_qubits": num_qubits, "ops": []}, "outputs": {"e": output}})
            error = abs(register.expectation(job.outputs["e"].observables[0]) - expectation(state, terms))
            assert error < engine.tolerance * len(terms), terms


def test_hundreds_of_observables_share_their_passes(engine, monkeypatch):
    (ops, state), rng, passes = circuit(17), np.random.default_rng(4), []
    strings = [random_pauli(rng, rng.permutation(17)[: rng.choice([1, 2, 4, 17])]) for _ in range(60)]
    strings += [f"Z{first} Z{second}" for first, second in permutations(range(17), 2)]
    output = {"type": "expectation", "observables": [[{"pauli": string}] for string in strings]}
    job = check_job({"circuit": {"num_qubits": 17, "ops": []}, "outputs": {"e": output}})
    with engine.after(17, ops) as register:
        sum_paulis = register.state.sum_paulis
        monkeypatch.setattr(register.state, "sum_paulis", lambda one: passes.append(one) or sum_paulis(one))
        found = register.expectations(job.outputs["e"].observables)[0]
    engine.assert_close(found, np.array([expectation(state, [{"pauli": string}]) for string in strings]))
    assert len(passes) <= 7


@pytest.mark.parametrize("num_qubits", SIZES)
def test_samples_follow_the_state_and_are_independent(engine, num_qubits, monkeypatch):
    monkeypatch.setattr(readout, "PIECE_BITS", 15)
    ops, state = circuit(num_qubits)
    with engine.after(num_qubits, ops) as register:
        samples = register.sample(100_000, np.random.default_rng(3))
        assert np.array_equal(samples, register.sample(100_000, np.random.default_rng(3)))
        assert not np.array_equal(samples, register.sample(100_000, np.random.default_rng(4)))
    for first in range(0, num_qubits, 4):
        qubits = range(first, min(first + 4, num_qubits))
        drawn, chances = outcomes(samples, qubits), marginal(state, qubits)
        assert_drawn_from(drawn, chances)
        assert_drawn_from(drawn[0::2] * len(chances) + drawn[1::2], np.outer(chances, chances).ravel())


def test_small_chances_are_not_lost_beside_a_large_one(engine):
    """Each small chance is far below the rounding of a single-precision sum that holds the large one."""
    ops = [gate("ry", 0, params=[0.06]), *(gate("ch", 0, qubit) for qubit in range(1, 18))]
    with engine.after(18, ops) as register:
        samples = register.sample(2_000_000, np.random.default_rng(5))
    rare = np.sin(0.03) ** 2
    assert_drawn_from(samples & 1, np.array([1 - rare, rare]))
    assert not samples[samples & 1 == 0].any()
    for first in (1, 7, 14):
        assert_drawn_from(outcomes(samples[samples & 1 == 1], range(first, first + 4)), np.full(16, 1 / 16))


def test_draws_at_the_very_ends_never_pick_an_impossible_outcome(engine):
    with engine.after(13, [gate("x", 9), gate("x", 1), gate("h", 4), gate("h", 10)]) as register:
        register.materialise()
        chunk = int(np.argmax(readout.marginal(register.state, register.layout.size_bits, [12])))
        fractions = np.array([0, 1e-300, 0.25, 0.5, 0.75, 1 - 1e-16, 1, 1 + 1e-15])
        addresses = register.state.pick(
            address_map(1 << np.arange(13)), Draws(np.array([chunk]), np.array([0, len(fractions)]), fractions)
        )
        assert (abs(register.amplitudes(register.indices_at(addresses))) > 0.49).all()
