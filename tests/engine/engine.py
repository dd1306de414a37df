"""A back end in one precision, with what the tests need to compare it with the reference."""

import contextlib
import marshal
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from ketserve.jobs import check_job
from ketserve.states import GivenState, StateShape
from ketserve_kernels import Register, System, run_stateless
from ketserve_kernels.runs.values import Stack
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


def nested(values, shape):
    if not shape:
        (only,) = values
        return only
    size = len(values) // shape[0]
    assert size * shape[0] == len(values)
    return [nested(values[start : start + size], shape[1:]) for start in range(0, len(values), size)]


def scramble(rng, num_qubits):
    """Ops that leave no amplitude zero and no qubit unentangled."""
    ops = [gate("unitary", qubit, matrix=as_pairs(random_unitary(rng, 1))) for qubit in range(num_qubits)]
    return ops + [gate("cry", qubit, qubit + 1, params=[rng.normal()]) for qubit in range(num_qubits - 1)]


def assert_drawn_from(drawn, chances):
    """Nothing impossible is drawn, and chi-squared is within six standard deviations."""
    counts, expected, is_possible = np.bincount(drawn, minlength=len(chances)), len(drawn) * chances, chances > 1e-12
    assert not counts[~is_possible].any()
    counts, expected = counts[is_possible], expected[is_possible]
    chi_squared = ((counts - expected) ** 2 / expected).sum()
    assert chi_squared < len(counts) + 6 * np.sqrt(2 * len(counts) + (1 / expected.clip(0.1)).sum()) + 10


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

    def check(self, num_qubits, ops, outputs, quregs={}, **fields):  # noqa: B006
        circuit = {"num_qubits": num_qubits, "ops": ops} | {
            key: fields.pop(key) for key in fields.keys() & {"num_clbits"}
        }
        request = {"circuit": circuit, "outputs": outputs, "precision": self.precision, **fields}
        return check_job(request, quregs={name: system.shape for name, system in quregs.items()})

    def run(self, num_qubits, ops, outputs, quregs={}, seed=0, spare_bytes=1 << 30, **fields):  # noqa: B006
        """The value of each output, in lists along a sweep and records."""
        job, values = self.check(num_qubits, ops, outputs, quregs, **fields), defaultdict(list)

        def report(name, value):
            values[name] += list(value.values) if isinstance(value, Stack) else [value]

        run_stateless(self.backend, job, seed, report, quregs=quregs, spare_bytes=spare_bytes)
        return {name: nested(found, job.value_shape(name)) for name, found in values.items()}

    def holding(self, state, seed=0):
        """A system in this state, whose layout the gates and their inverses have shuffled."""
        num_qubits, kind = len(state).bit_length() - 1, "statevector" if state.ndim == 1 else "density_matrix"
        system = System(self.backend, StateShape(num_qubits, kind, self.precision))
        system.prepare(GivenState(state))
        rng = np.random.default_rng(seed)
        ops = [gate("dcx", *rng.permutation(num_qubits)[:2]) for _ in range(num_qubits if num_qubits > 1 else 0)]
        system.apply(operators_of(num_qubits, ops))
        system.apply(
            operators_of(
                num_qubits, [gate("cx", *pair) for op in ops[::-1] for pair in (op["qubits"][::-1], op["qubits"])]
            )
        )
        return system

    def assert_close(self, found, expected, scale=1):
        assert np.shape(found) == np.shape(expected)
        assert np.abs(found - expected).max() < scale * self.tolerance

    def assert_matches_reference(self, num_qubits, *circuits):
        ops = [op for circuit in circuits for op in circuit]
        with self.after(num_qubits, *circuits) as register:
            error = np.linalg.norm(register.amplitudes() - reference_state(num_qubits, ops))
        assert error < self.tolerance * max(len(ops) / 300, 1) ** 0.5
