"""Random noisy and dynamic circuits: exact values against Qiskit's, and counts against Aer's."""

from functools import cache, reduce
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from qiskit import ClassicalRegister, QuantumCircuit, QuantumRegister, qasm2
from qiskit.circuit.classical import expr
from qiskit.quantum_info import DensityMatrix, Kraus, Pauli, partial_trace
from qiskit_aer import AerSimulator

from tests.random_circuits import CHANNELS, random_ops, random_qubits
from tests.service.qiskit_support import SHOTS, STANDARD_GATES, TOLERANCES, aer_channel, agree, weak_channel
from tests.service.support import complete, download

NUM_QUBITS = 3
REGISTERS = {"pair": [0, 1], "flag": [2], "final": [3, 4, 5]}
GATES = ["u", "u", "ry", "h", "sx", "t", "cx", "cx", "cz", "cp", "rxx", "swap", "ccx"]
FINAL_MEASUREMENT = {"op": "measure", "qubits": [2, 0, 1], "clbits": REGISTERS["final"]}


class Case(NamedTuple):
    kind: str
    seed: int

    def __str__(self):
        return f"{self.kind} {self.seed}"


NOISY = [Case("noisy", seed) for seed in range(3)]
DYNAMIC = [Case(kind, seed) for kind in ("dynamic", "noisy and dynamic") for seed in range(2)]
EXPORTABLE = [Case("exportable", seed) for seed in range(2)]


def random_gates(rng, count):
    return random_ops(rng, NUM_QUBITS, count, GATES, num_controls=0, inverse=False)


def noisy_ops(rng):
    """Every channel once. A state vector follows every combination of their outcomes, so only three are wide."""
    wide = rng.choice(CHANNELS, 3, replace=False)
    ops = []
    for name in map(str, rng.permutation(CHANNELS)):
        qubits = rng.permutation(NUM_QUBITS)[: 2 if name in wide else 1].tolist()
        ops += [*random_gates(rng, 3), weak_channel(rng, name, qubits)]
    return ops


def dynamic_ops(rng, kind):
    ops = []
    for clbit in [0, 1, 2, *rng.integers(3, size=2).tolist()]:
        qubits = random_qubits(rng, NUM_QUBITS, 1)
        # Without this turn, most outcomes would be certain.
        turn = {"op": "rx", "qubits": qubits, "params": [0.7 + 0.6 * clbit]}
        ops += [*random_gates(rng, 3), turn, {"op": "measure", "qubits": qubits, "clbits": [clbit]}]
        if kind == "noisy and dynamic":
            ops.append(weak_channel(rng, str(rng.choice(CHANNELS)), random_qubits(rng, NUM_QUBITS, 1)))
    for place in rng.integers(5, len(ops), size=2):
        ops.insert(place, {"op": "reset", "qubits": random_qubits(rng, NUM_QUBITS, 1)})
    for op in ops[5:]:
        if rng.random() < 0.3:
            # OpenQASM 2 can test only a whole register.
            clbits = REGISTERS[rng.choice(["pair", "flag"])] if kind == "exportable" else random_qubits(rng, 3, 2)
            op["when"] = {"clbits": clbits, "equals": int(rng.integers(1 << len(clbits)))}
    return ops


@cache
def ops_of(case):
    """The last layer keeps every measurement before it from being final."""
    rng = np.random.default_rng([case.seed, len(case.kind)])
    ops = noisy_ops(rng) if case.kind == "noisy" else dynamic_ops(rng, case.kind)
    return ops + [{"op": "ry", "qubits": [qubit], "params": [0.3 + 0.4 * qubit]} for qubit in range(NUM_QUBITS)]


def append(circuit, op):
    if op["op"] == "measure":
        circuit.measure(op["qubits"], op["clbits"])
    elif op["op"] in CHANNELS:
        circuit.append(Kraus(aer_channel(op).to_quantumchannel()), op["qubits"])
    else:
        circuit.append(STANDARD_GATES[op["op"]].base_class(*op.get("params", [])), op["qubits"])


def qiskit_condition(circuit, clbits, equals):
    for register in circuit.cregs:
        if REGISTERS[register.name] == clbits:
            return register, equals
    bits = [expr.lift(circuit.clbits[clbit]) for clbit in clbits]
    return reduce(
        expr.logic_and, (bit if equals >> place & 1 else expr.logic_not(bit) for place, bit in enumerate(bits))
    )


def qiskit_circuit(ops):
    registers = (ClassicalRegister(len(clbits), name) for name, clbits in REGISTERS.items())
    circuit = QuantumCircuit(QuantumRegister(NUM_QUBITS, "q"), *registers)
    for op in ops:
        if "when" in op:
            with circuit.if_test(qiskit_condition(circuit, **op["when"])):
                append(circuit, op)
        else:
            append(circuit, op)
    return circuit


def evolve_branch(op, clbits, state):
    if "when" in op:
        value = sum(clbits[clbit] << place for place, clbit in enumerate(op["when"]["clbits"]))
        if value != op["when"]["equals"]:
            return [(clbits, state)]
    if op["op"] == "measure":
        (clbit,) = op["clbits"]
        return [
            ((*clbits[:clbit], bit, *clbits[clbit + 1 :]), state.evolve(np.diag([1 - bit, bit]), op["qubits"]))
            for bit in (0, 1)
        ]
    append(circuit := QuantumCircuit(NUM_QUBITS), op)
    return [(clbits, state.evolve(circuit))]


@cache
def exact_state(case):
    """Aer averages measurements only over shots, so their outcomes are enumerated here."""
    if case.kind == "noisy":
        circuit = qiskit_circuit(ops_of(case))
        circuit.save_density_matrix()
        return AerSimulator(method="density_matrix").run(circuit, shots=1).result().data()["density_matrix"]
    branches = {(0, 0, 0): DensityMatrix.from_int(0, (2,) * NUM_QUBITS)}
    for op in ops_of(case):
        evolved = [branch for clbits, state in branches.items() for branch in evolve_branch(op, clbits, state)]
        branches = {}
        for clbits, state in evolved:
            branches[clbits] = branches[clbits] + state if clbits in branches else state
    return reduce(DensityMatrix.__add__, branches.values())


@cache
def aer_counts(case):
    simulator = AerSimulator(method="density_matrix", max_parallel_threads=1)
    result = simulator.run(qiskit_circuit([*ops_of(case), FINAL_MEASUREMENT]), shots=SHOTS, seed_simulator=1).result()
    return {bits.replace(" ", ""): count for bits, count in result.get_counts().items()}


def assert_agrees_with_qiskit(api, case, circuit, method, precision):
    outputs = {
        "state": {"type": "density_matrix"},
        "reduced": {"type": "density_matrix", "qubits": [0, 2]},
        "chances": {"type": "probabilities", "qubits": [2, 1]},
        "pauli": {"type": "expectation", "observable": [{"pauli": "X0 Y1 Z2"}]},
        "counts": {"type": "counts", "shots": SHOTS},
    }
    job = complete(api, {"circuit": circuit, "outputs": outputs, "method": method, "precision": precision, "seed": 1})
    results, state, tolerance = job["results"], exact_state(case), TOLERANCES[precision]

    assert (job["backend"]["method"], job["backend"]["precision"]) == (method, precision)
    arrays = {"state": state.data, "reduced": partial_trace(state, [1]).data, "chances": state.probabilities([2, 1])}
    for name, expected in arrays.items():
        np.testing.assert_allclose(download(api, results[name]), expected, rtol=0, atol=tolerance, err_msg=name)
    assert results["pauli"]["value"] == pytest.approx(state.expectation_value(Pauli("ZYX")).real, abs=tolerance)
    assert agree(results["counts"]["value"], aer_counts(case))


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("method", ["statevector", "density_matrix"])
class TestEachMethodAndPrecision:
    @pytest.mark.parametrize("case", NOISY + DYNAMIC, ids=str)
    def test_json(self, live_api, case, method, precision):
        circuit = {"num_qubits": NUM_QUBITS, "ops": [*ops_of(case), FINAL_MEASUREMENT]}
        assert_agrees_with_qiskit(live_api, case, circuit, method, precision)

    @pytest.mark.parametrize("case", EXPORTABLE, ids=str)
    def test_qasm_that_qiskit_exports(self, live_api, case, method, precision):
        text = qasm2.dumps(qiskit_circuit([*ops_of(case), FINAL_MEASUREMENT]))
        assert "if (" in text and "reset" in text
        assert_agrees_with_qiskit(live_api, case, {"qasm": text}, method, precision)


def with_bits_swapped(counts, left, right):
    order = [{left: right, right: left}.get(place, place) for place in range(6)]
    return {"".join(bits[place] for place in order): count for bits, count in counts.items()}


@pytest.mark.parametrize(("cases", "bits_written"), [(NOISY, 3), (DYNAMIC, 6), (EXPORTABLE, 6)])
def test_the_counts_of_each_family_would_show_any_two_bits_swapped(cases, bits_written):
    for pair in combinations(range(bits_written), 2):
        assert not all(agree(counts, with_bits_swapped(counts, *pair)) for counts in map(aer_counts, cases)), pair
