"""Measurement, reset, conditions and noise on a state vector, where runs branch."""

import numpy as np
import pytest

from ketserve.states import StateShape
from ketserve_kernels import SimulationFailure, System, run_on_qureg, run_stateless
from ketserve_kernels.register import Register
from ketserve_kernels.runs import batch, points, route
from tests.engine.conftest import backend_named
from tests.engine.engine import Engine, assert_drawn_from, gate, remembered, scramble
from tests.engine.test_state_outputs import assert_answers, outputs_and_answers
from tests.mixed_reference import simulate_branches
from tests.random_circuits import CHANNELS, as_pairs, random_channel, random_dynamic_ops, random_unitary

METHODS = ["statevector", "density_matrix"]
KINDS = {
    "measuring": ("measure", "measure", "reset", "repeat"),
    "noisy": ("measure", "measure", "measure", *CHANNELS),
    "collapsing": ("measure", "reset", "collapse"),
}
reference_branches = remembered(simulate_branches)


@pytest.fixture
def cpu():
    return Engine(backend_named("cpu"), "double")


@pytest.fixture
def passes(monkeypatch):
    """The qubits of the register, each time that operators are run."""
    sizes, apply = [], Register.apply
    monkeypatch.setattr(Register, "apply", lambda self, *ops: (sizes.append(self.num_qubits), apply(self, *ops))[1])
    return sizes


def hold_at_most(monkeypatch, rows, num_qubits, method):
    index_bits = StateShape(num_qubits, method, "double").index_bits
    monkeypatch.setattr(batch, "MOST_WIDENED_ROW_BITS", 0)
    monkeypatch.setattr(batch, "BATCH_BITS", index_bits + rows.bit_length() - 1)


def shots(count, **fields):
    return {"type": "samples", "shots": count, **fields}


def repeat(count, *ops, **fields):
    return {"op": "repeat", "count": count, "ops": list(ops), **fields}


def drawn(bitstrings):
    return bitstrings.words[:, 0]


def assert_matches_reference(engine, num_qubits, ops, method, rng):
    branches = reference_branches(num_qubits, ops)
    outputs, answers = outputs_and_answers(rng, sum(branches.values()))
    outputs |= {"clbits": shots(20_000, clbits=[0, 1, 2]), "qubits": shots(20_000, qubits=list(range(num_qubits)))}
    found = engine.run(num_qubits, ops, outputs, num_clbits=3, method=method)

    joint = np.zeros((8, 1 << num_qubits))
    for clbits, matrix in branches.items():
        joint[clbits] = matrix.diagonal().real.round(14)
    assert_drawn_from(drawn(found.pop("clbits")) << num_qubits | drawn(found.pop("qubits")), joint.ravel())
    assert_answers(engine, found, answers)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kinds", KINDS)
def test_random_dynamic_circuits(engine, kinds, method):
    rng = np.random.default_rng(len(kinds))
    ops = scramble(rng, 3) + random_dynamic_ops(rng, 3, 3, 5, KINDS[kinds])
    assert_matches_reference(engine, 3, ops, method, rng)


@pytest.mark.parametrize("rows", [1, 2, 1 << 12])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kinds", KINDS)
def test_however_many_branches_a_batch_holds(cpu, monkeypatch, kinds, method, rows):
    for seed in range(6):
        rng = np.random.default_rng(seed)
        num_qubits = 1 + seed % 4
        hold_at_most(monkeypatch, rows, num_qubits, method)
        ops = scramble(rng, num_qubits)
        ops += random_dynamic_ops(rng, num_qubits, 3, 3 if kinds == "noisy" else 5, KINDS[kinds])
        assert_matches_reference(cpu, num_qubits, ops, method, rng)


@pytest.mark.parametrize("name", CHANNELS)
def test_shots_branch_at_every_channel(cpu, name):
    rng = np.random.default_rng(0)
    for width in (1, 2, 6 if name.startswith("dep") else 3):
        ops = [*scramble(rng, 6), random_channel(rng, name, rng.permutation(6)[:width].tolist()), *scramble(rng, 6)]
        expected = simulate_branches(6, ops)[0]
        found = cpu.run(6, ops, {"s": shots(200_000), "rho": {"type": "density_matrix"}}, method="statevector")
        assert_drawn_from(drawn(found["s"]), expected.diagonal().real)
        cpu.assert_close(found["rho"], expected)


def test_a_channel_of_many_matrices_makes_batches_smaller(cpu, monkeypatch, passes):
    monkeypatch.setattr(route, "MOST_KRAUS_CHANCES", 16)
    isometry = random_unitary(np.random.default_rng(0), 4)[:, :2]
    ops = 2 * [gate("kraus", 0, matrices=[as_pairs(matrix) for matrix in isometry.reshape(8, 2, 2)])]
    found = cpu.run(1, ops, {"rho": {"type": "density_matrix"}}, method="statevector")
    cpu.assert_close(found["rho"], simulate_branches(1, ops)[0])
    assert max(passes) == 1 + 1


def test_spare_memory_changes_only_the_work(engine, monkeypatch, passes):
    hold_at_most(monkeypatch, 1, 14, "statevector")
    rng = np.random.default_rng(1)
    ops = scramble(rng, 14)
    for qubit in (13, 2, 7):
        ops += [gate("measure", qubit), {"op": "record", "outputs": ["p"]}, gate("cry", qubit, 5, params=[1.0])]
    outputs, results, work = (
        {"s": shots(50, qubits=list(range(14))), "p": {"type": "probabilities", "qubits": [5]}},
        [],
        [],
    )
    for spare_bytes in (0, 1 << 20, 1 << 30):
        passes.clear()
        results.append(engine.run(14, ops, outputs, spare_bytes=spare_bytes))
        work.append(len(passes))
    for other in results[1:]:
        assert np.array_equal(other["s"].words, results[0]["s"].words)
        assert np.array_equal(other["p"], results[0]["p"])
    assert work[0] > work[1] >= work[2]


def test_batches_of_several_tiles_with_sleeping_qubits(engine):
    pairs = [op for qubit in (0, 4, 9) for op in (gate("h", qubit), gate("cx", qubit, qubit + 1))]
    ops = [*pairs, gate("measure", 0, 4, 9, clbits=[0, 1, 2]), gate("reset", 0, 4, 13)]
    ops += [gate("x", 12, when={"clbits": [2], "equals": 1}), gate("bit_flip", 11, params=[0.25]), gate("x", 9)]
    found = engine.run(14, ops, {"p": {"type": "probabilities"}}, method="statevector")["p"]
    expected = np.zeros(1 << 14)
    for a, b, c, flip in np.ndindex(2, 2, 2, 2):
        expected[a << 1 | b << 5 | (1 - c) << 9 | c << 10 | c << 12 | flip << 11] = (0.25 if flip else 0.75) / 8
    engine.assert_close(found, expected)


def test_certain_outcomes_do_not_branch(engine, passes):
    undone = [gate("ry", 1, params=[0.7]), gate("cx", 1, 2), gate("cx", 1, 2), gate("rx", 2, params=[np.pi])]
    ops = 5 * [*undone, gate("measure", 2, clbits=[0]), gate("reset", 2)]
    found = engine.run(3, ops, {"s": shots(10**6), "a": {"type": "amplitudes"}})
    assert set(passes) == {3}
    assert (drawn(found["s"]) == 1).all()
    engine.assert_close(abs(found["a"]), abs(np.array([np.cos(1.75), 0, np.sin(1.75), 0, 0, 0, 0, 0])))


def test_the_rounding_of_a_deep_circuit_is_not_an_outcome():
    rng, single = np.random.default_rng(0), Engine(backend_named("cpu"), "single")
    layers = [op for _ in range(5) for op in scramble(rng, 7)]
    ops = [repeat(1000, *layers), repeat(1000, *(op | {"inverse": True} for op in layers[::-1]))]
    with pytest.raises(SimulationFailure, match="cannot collapse"):
        single.run(7, [*ops, gate("collapse", 0, outcomes=[1])], {"s": shots(1)})
    rare = [gate("ry", 7, params=[2e-4]), gate("collapse", 7, outcomes=[1])]
    assert drawn(single.run(8, ops + rare, {"s": shots(1)})["s"]) == 128


def test_runs_in_equal_states_merge_and_keep_their_own_clbits(cpu, passes):
    ops = []
    for clbit in range(70):
        ops += [gate("h", 0), gate("measure", 0, clbits=[clbit]), gate("x", 1, when={"clbits": [clbit], "equals": 1})]
    found = cpu.run(2, ops, {"clbits": shots(20_000), "parity": shots(20_000, qubits=[1])})
    assert max(passes) <= 2 + 4
    words = found["clbits"].words
    assert np.array_equal(np.bitwise_count(words.view(np.uint64)).sum(axis=1) % 2, drawn(found["parity"]))
    assert len(np.unique(words, axis=0)) == 20_000
    for bits in (words[:, 0] & 63, words[:, 0] >> 30 & 63, words[:, 1]):
        assert_drawn_from(bits, np.full(64, 1 / 64))


def test_samples_come_in_random_order_and_in_rounds(cpu, monkeypatch):
    monkeypatch.setattr(points, "MOST_SHOT_WORDS", 700)
    samples = drawn(cpu.run(1, [gate("h", 0), gate("measure", 0), gate("h", 0)], {"s": shots(20_000)})["s"])
    assert_drawn_from(2 * samples[::2] + samples[1::2], np.full(4, 0.25))


def test_an_output_does_not_change_the_others(cpu):
    rng = np.random.default_rng(2)
    ops = scramble(rng, 4) + random_dynamic_ops(rng, 4, 3, 12)
    alone = {"s": shots(500, clbits=[2, 1, 0])}
    others = {"q": shots(500, qubits=[0]), "c": shots(500, clbits=[0, 2]), "more": shots(9), "p": {"type": "purity"}}
    first, second = (
        cpu.run(4, ops, outputs, num_clbits=3, method="statevector") for outputs in (alone, others | alone)
    )
    assert np.array_equal(first["s"].words, second["s"].words)
    assert not np.array_equal(first["s"].words, cpu.run(4, ops, alone, num_clbits=3, seed=1)["s"].words)


def test_a_wide_measurement_reads_its_condition_once(cpu):
    ops = [gate("x", qubit) for qubit in range(12)]
    ops += [gate("measure", *range(12), when={"clbits": [0], "equals": 0}), gate("h", 11), gate("h", 0)]
    assert set(drawn(cpu.run(12, ops, {"s": shots(5)})["s"]).tolist()) == {4095}


@pytest.mark.parametrize("method", METHODS)
def test_a_record_sees_only_what_came_before_it(cpu, method):
    record = {"op": "record", "outputs": ["p", "s"]}
    ops = [gate("h", 0), gate("measure", 0), gate("cx", 0, 1), record, gate("collapse", 1, outcomes=[1]), record]
    found = cpu.run(2, ops, {"p": {"type": "probabilities"}, "s": shots(4000)}, method=method)
    cpu.assert_close(np.array(found["p"]), [[0.5, 0, 0, 0.5], [0, 0, 0, 1]])
    assert_drawn_from(drawn(found["s"][0]), np.array([0.5, 0.5]))
    assert drawn(found["s"][1]).all()


def test_collapse_onto_a_very_rare_branch(cpu):
    ops = [gate("ry", 0, params=[2e-9]), gate("measure", 0), gate("cx", 0, 1), gate("collapse", 1, outcomes=[1])]
    assert drawn(cpu.run(2, ops, {"s": shots(100)})["s"]).all()


def until_one(rounds, angle):
    attempt = repeat(1, gate("ry", 0, params=[angle]), gate("measure", 0), when={"clbits": [0], "equals": 0})
    return [repeat(rounds, attempt), gate("id", 0)]


@pytest.mark.parametrize("rows", [1, 4])
@pytest.mark.parametrize("method", METHODS)
def test_runs_keep_their_weights_far_below_the_smallest_float(cpu, monkeypatch, method, rows):
    hold_at_most(monkeypatch, rows, 2, method)
    unlikely = repeat(40, gate("ry", 1, params=[np.pi - 2e-5]), gate("collapse", 1, outcomes=[0]))
    ops = [gate("ry", 0, params=[np.pi / 3]), gate("measure", 0), gate("x", 0, when={"expr": "c[0] > 1"}), unlikely]
    found = cpu.run(2, ops, {"p": {"type": "probabilities"}, "s": shots(4000)}, method=method)
    cpu.assert_close(found["p"], [0.75, 0.25, 0, 0])
    assert_drawn_from(drawn(found["s"]), np.array([0.75, 0.25]))
    found = cpu.run(2, until_one(40, np.pi - 2e-5), {"p": {"type": "probabilities"}}, method=method)
    cpu.assert_close(found["p"], [0, 1, 0, 0])


def test_a_deep_tree_with_few_leaves_is_averaged(cpu, monkeypatch):
    hold_at_most(monkeypatch, 1, 1, "statevector")
    found = cpu.run(1, until_one(100, 2.0), {"p": {"type": "probabilities"}}, method="statevector")
    cpu.assert_close(found["p"], [0, 1])


def test_clbits_that_no_shot_reads_do_not_multiply_the_branches_to_collapse(cpu):
    ops = [op for clbit in range(30) for op in (gate("h", 0), gate("measure", 0, clbits=[clbit]))]
    found = cpu.run(1, [*ops, gate("collapse", 0, outcomes=[1])], {"s": shots(1000, clbits=[29, 3])})
    assert_drawn_from(drawn(found["s"]), np.array([0, 0.5, 0, 0.5]))


def test_a_long_noisy_circuit_can_be_stopped_while_it_is_planned(cpu, monkeypatch):
    def stop():
        raise InterruptedError

    monkeypatch.setattr(points, "Tree", None)
    job = cpu.check(1, [repeat(1000, gate("bit_flip", 0, params=[0.1]))], {"s": shots(1)}, method="statevector")
    with pytest.raises(InterruptedError):
        run_stateless(cpu.backend, job, 0, print, stop=stop)


@pytest.mark.parametrize("batch_bits", [batch.BATCH_BITS, 4], ids=["small", "as large as a batch"])
def test_many_rounds_of_noisy_feedback_stay_exact_on_a_density_matrix(cpu, passes, monkeypatch, batch_bits):
    monkeypatch.setattr(batch, "BATCH_BITS", batch_bits)
    cycle = [gate("ry", 0, params=[0.4]), gate("amplitude_damp", 0, params=[0.1]), gate("cry", 0, 1, params=[1.1])]
    cycle += [gate("measure", 1, clbits=[0]), gate("rx", 0, params=[0.5], when={"clbits": [0], "equals": 1})]
    ops = 60 * [*cycle, gate("reset", 1)]
    found = cpu.run(2, ops, {"rho": {"type": "density_matrix"}})["rho"]
    cpu.assert_close(found, sum(simulate_branches(2, ops).values()))
    assert max(passes) == 4 + 1


BELL = [gate("h", 0), gate("cx", 0, 1)]
HALVE = gate("diagonal_operator", 0, values=[0.5, 0.5])
FAILURES = [
    ("impossible_outcome", [*BELL, gate("collapse", 0, 1, outcomes=[0, 1])], {"type": "counts"}),
    ("impossible_outcome", [gate("rx", 0, params=[np.pi]), gate("collapse", 0, outcomes=[0])], {"type": "purity"}),
    ("impossible_outcome", [*BELL, gate("reset", 0), gate("collapse", 0, outcomes=[1])], {"type": "counts"}),
    ("impossible_outcome", [gate("diagonal_operator", 0, values=[0, 1]), {"op": "normalize"}], {"type": "purity"}),
    ("not_normalised", [HALVE], {"type": "counts"}),
    ("not_normalised", [HALVE, gate("measure", 0), gate("h", 0)], {"type": "counts"}),
]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("code", "ops", "output"), FAILURES)
def test_failures(engine, code, ops, output, method):
    with pytest.raises(SimulationFailure) as failure:
        engine.run(2, ops, {"o": output}, method=method)
    assert failure.value.code == code


def test_one_run_is_never_passed_off_as_the_answer(cpu, monkeypatch):
    with pytest.raises(SimulationFailure, match=r"outputs\.a: this needs one state vector"):
        cpu.run(2, [*BELL, gate("reset", 0)], {"a": {"type": "amplitudes"}})
    hold_at_most(monkeypatch, 1, 2, "statevector")
    with pytest.raises(SimulationFailure) as failure:
        cpu.run(2, 30 * [*BELL, gate("reset", 0)], {"p": {"type": "probabilities"}}, method="statevector")
    assert failure.value.code == "too_many_branches"


@pytest.mark.parametrize("method", METHODS)
def test_a_journal_replays_one_run(engine, method):
    rng, shape = np.random.default_rng(3), StateShape(4, method, engine.precision)
    ops = scramble(rng, 4) + random_dynamic_ops(rng, 4, 3, 10, (*KINDS["measuring"], *CHANNELS))
    with System(engine.backend, shape) as system, System(engine.backend, shape) as rebuilt:
        job = engine.check(4, ops, {}, {"q": system}, qureg="q", num_clbits=3, trajectories=1)
        for change in run_on_qureg(system, job, 0, print).changes:
            rebuilt.replay(change)
        engine.assert_close(rebuilt.read(0, 1 << shape.index_bits), system.read(0, 1 << shape.index_bits))
        engine.assert_close(system.readout.chances(()), [1], 3)


@pytest.mark.parametrize("method", METHODS)
def test_runs_on_a_qureg_average_to_the_mixture(cpu, method):
    rng, shape = np.random.default_rng(4), StateShape(2, method, "double")
    ops = scramble(rng, 2) + random_dynamic_ops(rng, 2, 2, 4, ("measure", "amplitude_damp", "depolarize"))
    ops.append(gate("measure", 0, 1, clbits=[2, 3]))
    with System(cpu.backend, shape) as system:
        job = cpu.check(2, ops, {}, {"q": system}, qureg="q", trajectories=1, initial_state={"type": "zero"})
        read = [int(run_on_qureg(system, job, seed, print).clbits, 2) for seed in range(400)]
        cpu.assert_close(system.readout.chances([0, 1]), np.eye(4)[read[-1] >> 2])
    branches = simulate_branches(2, ops)
    assert_drawn_from(np.array(read), np.array([np.trace(branches.get(value, [[0]])).real for value in range(16)]))
