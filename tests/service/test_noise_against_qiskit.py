"""Noise rules, readout error and trajectories on random circuits, against Aer with a noise model."""

from functools import cache

import numpy as np
import pytest
from qiskit import QuantumCircuit
from qiskit.quantum_info import Pauli
from qiskit_aer import AerSimulator
from qiskit_aer.noise import NoiseModel, ReadoutError

from tests.random_circuits import CHANNELS, SHAPES, random_ops
from tests.service.qiskit_support import SHOTS, STANDARD_GATES, TOLERANCES, aer_channel, agree, weak_channel
from tests.service.support import complete, download

NUM_QUBITS = 3
QUBITS = list(range(NUM_QUBITS))
SEEDS = range(3)
GATES = ["u", "ry", "h", "sx", "cx", "cp", "rzz"]
READOUT_ERRORS = {"none": None, "shared": [0.04, 0.15], "by qubit": [[0.02, 0.2], [0.12, 0.0], [0.3, 0.07]]}
METHODS = ["statevector", "density_matrix"]
OUTPUTS = {
    "chances": {"type": "probabilities"},
    "pauli": {"type": "expectation", "observable": [{"pauli": "X0 Z2"}]},
}
MOST_STANDARD_ERRORS = 5


@cache
def ops_of(seed):
    return random_ops(np.random.default_rng(seed), NUM_QUBITS, 14, GATES, num_controls=0, inverse=False)


@cache
def channels_of(seed):
    """A channel for each gate, on as many qubits. Between them, the gates have every kind."""
    rng = np.random.default_rng([seed, 1])
    pairs = zip(GATES, map(str, np.resize(rng.permutation(CHANNELS), len(GATES))), strict=True)
    return {gate: weak_channel(rng, channel, QUBITS[: SHAPES[gate][0]]) for gate, channel in pairs}


def request_of(seed, ops=(), **fields):
    rules = [
        {"after": [gate], **{field: value for field, value in channel.items() if field != "qubits"}}
        for gate, channel in channels_of(seed).items()
    ]
    return {"circuit": {"num_qubits": NUM_QUBITS, "ops": [*ops_of(seed), *ops]}, "noise": rules, "seed": 1, **fields}


def qiskit_circuit(seed):
    circuit = QuantumCircuit(NUM_QUBITS, NUM_QUBITS)
    for op in ops_of(seed):
        circuit.append(STANDARD_GATES[op["op"]].base_class(*op.get("params", [])), op["qubits"])
    return circuit


def noise_model(seed, readout_error=None):
    model = NoiseModel()
    for gate, channel in channels_of(seed).items():
        model.add_all_qubit_quantum_error(aer_channel(channel), gate)
    if readout_error:
        for qubit, (rise, fall) in enumerate(np.broadcast_to(readout_error, (NUM_QUBITS, 2))):
            model.add_readout_error(ReadoutError([[1 - rise, rise], [fall, 1 - fall]]), [qubit])
    return model


def run_aer(circuit, model, shots=SHOTS):
    simulator = AerSimulator(method="density_matrix", noise_model=model, max_parallel_threads=1)
    return simulator.run(circuit, shots=shots, seed_simulator=1).result()


def aer_state(circuit, model):
    circuit.save_density_matrix()
    return run_aer(circuit, model, 1).data()["density_matrix"]


def aer_values(seed):
    state = aer_state(qiskit_circuit(seed), noise_model(seed))
    return {"chances": state.probabilities(), "pauli": state.expectation_value(Pauli("ZIX")).real}


@cache
def aer_counts(seed, readout):
    circuit = qiskit_circuit(seed)
    circuit.measure([2, 0, 1], QUBITS)
    return run_aer(circuit, noise_model(seed, READOUT_ERRORS[readout])).get_counts()


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("seed", SEEDS)
def test_rules_give_the_density_matrix_of_a_noise_model(live_api, seed, precision):
    job = complete(live_api, request_of(seed, outputs={"it": {"type": "density_matrix"}}, precision=precision))
    expected = aer_state(qiskit_circuit(seed), noise_model(seed)).data
    np.testing.assert_allclose(download(live_api, job["results"]["it"]), expected, rtol=0, atol=TOLERANCES[precision])
    assert len(job["warnings"]) == len(set(GATES) - {op["op"] for op in ops_of(seed)})


def test_a_rule_on_one_qubit_is_a_local_error(live_api):
    channel, model = {"op": "amplitude_damp", "qubits": [1], "params": [0.2]}, NoiseModel()
    model.add_quantum_error(aer_channel(channel), GATES[:4], [1])
    request = request_of(0, noise=[channel | {"after": GATES[:4]}], outputs={"it": {"type": "density_matrix"}})
    expected = aer_state(qiskit_circuit(0), model)
    assert expected.purity().real < 0.99
    found = download(live_api, complete(live_api, request)["results"]["it"])
    np.testing.assert_allclose(found, expected.data, rtol=0, atol=TOLERANCES["double"])


@pytest.mark.parametrize("seed", SEEDS)
def test_trajectories_estimate_the_noise_models_values(live_api, seed):
    job = complete(live_api, request_of(seed, outputs=OUTPUTS, method="statevector", trajectories=4000))
    assert job["backend"]["trajectories"] == 4000
    for name, expected in aer_values(seed).items():
        value, stderr = (np.array(job["results"][name][field]) for field in ("value", "stderr"))
        assert (stderr <= 1 / np.sqrt(3999)).all(), name
        assert (np.abs(value - expected) <= MOST_STANDARD_ERRORS * stderr + TOLERANCES["double"]).all(), name


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("readout", READOUT_ERRORS)
@pytest.mark.parametrize("seed", SEEDS)
def test_counts_follow_the_noise_model(live_api, seed, readout, method):
    measurement = {"op": "measure", "qubits": [2, 0, 1], "clbits": QUBITS}
    fields = {"readout_error": READOUT_ERRORS[readout]} if READOUT_ERRORS[readout] else {}
    request = request_of(seed, [measurement], outputs={"it": {"type": "counts", "shots": SHOTS}}, method=method)
    assert agree(complete(live_api, request | fields)["results"]["it"]["value"], aer_counts(seed, readout))


@pytest.mark.parametrize("readout", ["shared", "by qubit"])
def test_the_counts_would_show_a_readout_error_left_out(readout):
    assert not all(agree(aer_counts(seed, readout), aer_counts(seed, "none")) for seed in SEEDS)


@pytest.mark.parametrize("method", METHODS)
def test_a_condition_reads_the_flipped_bit(live_api, method):
    """Qubit 0 is read twice, so the counts also show that the error leaves the qubit itself alone."""
    circuit, readout_error = qiskit_circuit(0), READOUT_ERRORS["by qubit"]
    circuit.measure(0, 0)
    circuit.reset(1)
    with circuit.if_test((0, 1)):
        circuit.x(1)
    circuit.measure([1, 0], [1, 2])
    ops = [
        {"op": "measure", "qubits": [0]},
        {"op": "reset", "qubits": [1]},
        {"op": "x", "qubits": [1], "when": {"clbits": [0], "equals": 1}},
        {"op": "measure", "qubits": [1, 0], "clbits": [1, 2]},
    ]
    outputs = {"it": {"type": "counts", "shots": SHOTS}}
    job = complete(live_api, request_of(0, ops, outputs=outputs, method=method, readout_error=readout_error))
    assert agree(job["results"]["it"]["value"], run_aer(circuit, noise_model(0, readout_error)).get_counts())
