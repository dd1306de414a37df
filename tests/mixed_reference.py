"""A slow simulator of noise and measurement, which keeps a density matrix for each value of the clbits."""

import itertools
from collections import defaultdict

import numpy as np

from tests.reference import PAULIS, as_complex_array, simulate, word

ON_EACH = {
    "bit_flip": lambda p: [np.sqrt(1 - p) * PAULIS["I"], np.sqrt(p) * PAULIS["X"]],
    "amplitude_damp": lambda p: [np.diag([1, np.sqrt(1 - p)]), np.array([[0, np.sqrt(p)], [0, 0]])],
    "phase_damp": lambda p: [np.diag([1, np.sqrt(1 - p)]), np.diag([0, np.sqrt(p)])],
    "pauli_channel": lambda *chances: [
        np.sqrt(chance) * PAULIS[letter] for chance, letter in zip((1 - sum(chances), *chances), "IXYZ", strict=True)
    ],
    "reset": lambda: [np.diag([1, 0]), np.array([[0, 1], [0, 0]])],
}
RAW = {"matrix": "unitary", "diagonal_operator": "diagonal"}


def left_product(op, matrix):
    """The op's matrix times another. The column number rides along as further qubits."""
    bits = 2 * (len(matrix).bit_length() - 1)
    return simulate(bits, [op | {"op": RAW.get(op["op"], op["op"])}], matrix.T.ravel()).reshape(matrix.shape).T


def _sandwich(op, matrix):
    return left_product(op, left_product(op, matrix).conj().T).conj().T


def _channel(operators, qubits, matrix):
    return sum(_sandwich({"op": "unitary", "qubits": qubits, "matrix": one.tolist()}, matrix) for one in operators)


def _pauli_mixture(letters, chance, qubits, matrix):
    # The mean over all strings, the identity included, factors into a mean on each qubit.
    mean, count = matrix, len(letters) ** len(qubits)
    for qubit in qubits:
        mean = _channel([word(letter) for letter in letters], [qubit], mean) / len(letters)
    return (1 - chance) * matrix + chance * (count * mean - matrix) / (count - 1)


def _project(qubits, outcomes, matrix):
    indices = np.arange(len(matrix))
    kept = np.all([indices >> qubit & 1 == outcome for qubit, outcome in zip(qubits, outcomes, strict=True)], axis=0)
    return matrix * np.outer(kept, kept)


def _outcomes_of(op, clbits, matrix):
    name, qubits = op["op"], op.get("qubits", [])
    if name == "measure":
        for outcomes in itertools.product((0, 1), repeat=len(qubits)):
            for clbit, outcome in zip(op.get("clbits", qubits), outcomes, strict=True):
                clbits = clbits & ~(1 << clbit) | outcome << clbit
            yield clbits, _project(qubits, outcomes, matrix)
    elif name == "repeat":
        yield from evolve(op["ops"] * op["count"], {clbits: matrix}).items()
    elif name == "collapse":
        yield clbits, _project(qubits, op["outcomes"], matrix)
    elif name in ON_EACH:
        for qubit in qubits:
            matrix = _channel(ON_EACH[name](*op.get("params", [])), [qubit], matrix)
        yield clbits, matrix
    elif name in ("depolarize", "dephase"):
        yield clbits, _pauli_mixture("IXYZ" if name == "depolarize" else "IZ", op["params"][0], qubits, matrix)
    elif name == "kraus":
        yield clbits, _channel([np.array([*map(as_complex_array, one)]) for one in op["matrices"]], qubits, matrix)
    elif op.get("side") == "right":
        yield clbits, matrix @ left_product(op, np.eye(len(matrix)))
    else:
        yield clbits, left_product(op, matrix) if op.get("side") == "left" else _sandwich(op, matrix)


def evolve(ops, branches):
    """`branches` has, for each value of the clbits, its probability times its state. `collapse` leaves them short."""
    for op in ops:
        after, when = defaultdict(int), op.get("when", {"clbits": [], "equals": 0})
        for clbits, matrix in branches.items():
            holds = sum((clbits >> clbit & 1) << place for place, clbit in enumerate(when["clbits"])) == when["equals"]
            for value, part in _outcomes_of(op, clbits, matrix) if holds else [(clbits, matrix)]:
                after[value] = after[value] + part
        branches = after
    return branches


def simulate_branches(num_qubits, ops):
    """Every measurement counts, the final ones too."""
    start = np.zeros((1 << num_qubits,) * 2, complex)
    start[0, 0] = 1
    branches = evolve(ops, {0: start})
    total = sum(matrix.trace().real for matrix in branches.values())
    return {clbits: matrix / total for clbits, matrix in branches.items()}


def reduced(matrix, qubits):
    count = len(matrix).bit_length() - 1
    rows = list(range(count))[::-1]
    columns = [count + qubit if qubit in qubits else qubit for qubit in rows]
    kept = [*qubits[::-1], *(count + qubit for qubit in qubits[::-1])]
    return np.einsum(matrix.reshape((2,) * 2 * count), rows + columns, kept).reshape(1 << len(qubits), -1)
