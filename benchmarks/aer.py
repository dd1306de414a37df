"""Circuits and noise in the form that Qiskit Aer takes."""

from functools import reduce

from qiskit import QuantumCircuit
from qiskit_aer.noise import NoiseModel, QuantumError, amplitude_damping_error, depolarizing_error

from benchmarks.families import Op
from benchmarks.peer import gates_of
from ketserve.jobs import check_job


def as_circuit(ops: list[Op], num_qubits: int) -> QuantumCircuit:
    circuit = QuantumCircuit(num_qubits)
    for op in ops:
        if hasattr(circuit, op["op"]):
            getattr(circuit, op["op"])(*op["params"], *op["qubits"])
        else:
            alone = check_job({"circuit": {"num_qubits": num_qubits, "ops": [op]}})
            circuit.unitary(next(gates_of(alone.operators())).matrix, op["qubits"])
    return circuit


def _error(channel: str, chance: float, width: int) -> QuantumError:
    if channel == "depolarize":
        return depolarizing_error(chance / (1 - 4.0**-width), width)  # Aer's parameter counts the identity too.
    return reduce(QuantumError.tensor, [amplitude_damping_error(chance)] * width)


def noise_after_every_gate(circuit: QuantumCircuit, channel: str, chance: float) -> NoiseModel:
    """Aer fuses the channels of a noise model, and is several times slower if they are in the circuit."""
    noise = NoiseModel()
    for name, width in {(gate.name, len(gate.qubits)) for gate in circuit.data}:
        noise.add_all_qubit_quantum_error(_error(channel, chance, width), name)
    return noise
