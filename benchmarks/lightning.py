"""PennyLane Lightning's adjoint method, called on the device itself, which leaves out the time of a QNode."""

import time
from collections.abc import Iterator
from importlib import metadata

import numpy as np
import pennylane as qml

from benchmarks.observables import Term
from benchmarks.variational import Parametrised
from ketserve.operators import Precision
from ketserve.values import Reals
from ketserve_kernels.backend import AMPLITUDE_TYPES

NAME = f"Lightning {metadata.version('pennylane_lightning')}"
GATES = {
    "h": qml.Hadamard,
    "x": qml.PauliX,
    "cx": qml.CNOT,
    "rx": qml.RX,
    "ry": qml.RY,
    "rz": qml.RZ,
    "rxx": qml.IsingXX,
    "ryy": qml.IsingYY,
    "rzz": qml.IsingZZ,
}


class Lightning:
    def __init__(self, num_qubits: int, terms: list[Term]) -> None:
        self._wires = range(num_qubits)
        paulis = qml.pauli.PauliSentence({qml.pauli.PauliWord(term.letters): term.weight for term in terms})
        sparse = qml.SparseHamiltonian(paulis.to_mat(self._wires, format="csr"), self._wires)
        self._forms = {"Pauli sum": qml.Hamiltonian(*paulis.operation().terms()), "sparse matrix": sparse}

    def gradients(
        self, circuit: Parametrised, precision: Precision, repeats: int
    ) -> Iterator[tuple[float, Reals, str]]:
        """Seconds, the gradient and the form of the Hamiltonian, for each run."""
        gates = [GATES[op["op"]](*op["params"], wires=op["qubits"]) for op in circuit.ops]
        numbers = [circuit.numbers[angle] for op in circuit.ops for angle in op["params"]]
        device = qml.device("lightning.qubit", wires=self._wires, c_dtype=AMPLITUDE_TYPES[precision].type)
        for form, hamiltonian in repeats * list(self._forms.items()):
            tape = qml.tape.QuantumScript(gates, [qml.expval(hamiltonian)], trainable_params=range(len(numbers)))
            start = time.perf_counter()
            (slopes,) = device.compute_derivatives([tape])
            yield time.perf_counter() - start, np.bincount(numbers, np.ravel(slopes)).astype(float), form
