"""Runs checked jobs in the plainest way that the description of `Operators` allows."""

import json

import numpy as np
import pytest

from ketserve import InvalidRequest
from ketserve.jobs import CheckedJob, check_job, read_job
from ketserve.limits import Limits
from ketserve.operators import Kind
from ketserve.states import StateShape

HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'
VECTOR, MATRIX = "vector", "matrix"
QUREGS = {
    VECTOR: StateShape(2, "statevector", "double"),
    MATRIX: StateShape(2, "density_matrix", "double"),
    "single": StateShape(2, "statevector", "single"),
    "large": StateShape(3, "statevector", "double"),
}


def ops_job(num_qubits, ops, num_clbits=None, **fields):
    circuit = {"num_qubits": num_qubits, "ops": ops} | ({} if num_clbits is None else {"num_clbits": num_clbits})
    return check_job({"circuit": circuit, **fields}, quregs=QUREGS)


def qureg_job(qureg, ops, **fields):
    return check_job({"qureg": qureg, "circuit": {"ops": ops}, **fields}, quregs=QUREGS)


def qasm_job(text, **fields):
    return check_job({"circuit": {"qasm": text}, **fields})


def refusal(request, **limits):
    """The error for a request, which is sent as JSON unless it is already bytes."""
    with pytest.raises(InvalidRequest) as raised:
        read_job(request if isinstance(request, bytes) else json.dumps(request).encode(), Limits(**limits), QUREGS)
    return raised.value


def gather(indices, qubits):
    return sum(((indices >> qubit & 1) << place for place, qubit in enumerate(qubits)), np.zeros_like(indices))


def scatter(values, qubits):
    return sum(((values >> place & 1) << qubit for place, qubit in enumerate(qubits)), np.zeros_like(values))


def apply_operator(kind, targets, data, state):
    indices = np.arange(len(state))
    local, size = gather(indices, targets), 1 << len(targets)
    if kind == Kind.MATRIX:
        sources = (indices ^ scatter(local, targets))[:, None] | scatter(np.arange(size), targets)
        return (data[: size * size].reshape(size, size)[local] * state[sources]).sum(axis=1)
    if kind == Kind.DIAGONAL:
        return data[local] * state
    if kind == Kind.PARITY:
        return data[np.bitwise_count(local) % 2] * state
    base, modulus, inputs = (int(number.real) for number in data[:3])
    powers = np.array([pow(base, int(exponent), modulus) for exponent in gather(indices, targets[:inputs])])
    return state[indices ^ scatter(powers, targets[inputs:])]


def final_state(job, initial_state=None):
    """The job's state, after a trip through its stored form."""
    operators = CheckedJob.from_bytes(job.to_bytes()).operators()
    indices = np.arange(1 << job.num_qubits)
    state = (indices == 0).astype(complex) if initial_state is None else initial_state
    for at, kind in enumerate(operators.kinds):
        targets = operators.targets[operators.target_starts[at] : operators.target_starts[at + 1]].tolist()
        changed = apply_operator(kind, targets, operators.data[operators.data_starts[at] :], state)
        state = np.where(indices & operators.control_masks[at] == operators.control_values[at], changed, state)
    return state


def expectation(observable, state):
    indices = np.arange(len(state))
    total = sum(np.vdot(state, values[gather(indices, qubits)] * state) for qubits, values in observable.diagonals)
    for x_mask, z_mask, weight in zip(*observable[:3], strict=True):
        factors = 1j ** int(x_mask & z_mask).bit_count() * (-1.0) ** np.bitwise_count(indices & z_mask)
        total += weight * np.vdot(state[indices ^ x_mask], factors * state)
    return total
