"""A back end in one precision, with what the tests need to compare it with the reference."""

import contextlib
import marshal
from dataclasses import dataclass

import numpy as np

from ketserve.jobs import check_job
from ketserve_kernels import Register
from tests.random_circuits import as_pairs, random_unitary
from tests.reference import simulate


def remembered(function):
    """Every back end and precision asks about the same circuits."""
    answers = {}

    def ask(*arguments):
        key = hash(marshal.dumps(arguments, 2))
        if key not in answers:
            answers[key] = function(*arguments)
        return answers[key]

    return ask


reference_state = remembered(simulate)


@remembered
def operators_of(num_qubits, ops):
    return check_job({"circuit": {"num_qubits": num_qubits, "ops": ops}}).operators()


def gate(name, *qubits, **fields):
    return {"op": name, "qubits": [int(qubit) for qubit in qubits], **fields}


def scramble(rng, num_qubits):
    """Ops that leave no amplitude zero and no qubit unentangled."""
    ops = [gate("unitary", qubit, matrix=as_pairs(random_unitary(rng, 1))) for qubit in range(num_qubits)]
    return ops + [gate("cry", qubit, qubit + 1, params=[rng.normal()]) for qubit in range(num_qubits - 1)]


@dataclass
class Engine:
    backend: object
    precision: str

    @property
    def tolerance(self):
        """For the norm of the error, after a few hundred gates."""
        return 3e-6 if self.precision == "single" else 1e-13

    @contextlib.contextmanager
    def after(self, num_qubits, *circuits):
        """Gates are never fused across circuits."""
        with Register(self.backend, num_qubits, self.precision) as register:
            for ops in circuits:
                register.apply(operators_of(num_qubits, ops))
            yield register

    def assert_matches_reference(self, num_qubits, *circuits):
        ops = [op for circuit in circuits for op in circuit]
        with self.after(num_qubits, *circuits) as register:
            error = np.linalg.norm(register.amplitudes() - reference_state(num_qubits, ops))
        assert error < self.tolerance * max(len(ops) / 300, 1) ** 0.5
