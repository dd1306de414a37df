"""The layered families with parameters in place of their angles."""

from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.families import Op, ansatz, qaoa, trotter
from benchmarks.peer import Gate, gates_of
from ketserve.jobs import check_job
from ketserve.values import Reals

LAYERED = {"ansatz": ansatz, "qaoa": qaoa, "trotter": trotter}
PAULIS = {"x": np.array([[0, 1], [1, 0]]), "y": np.array([[0, -1j], [1j, 0]]), "z": np.diag([1, -1])}


def layered_ops(family: str, num_qubits: int, rng: Generator, layers: int | None) -> list[Op]:
    return list(LAYERED[family](num_qubits, rng, *([layers] if layers else [])))


class Parametrised:
    """Each distinct angle is a parameter. So `ansatz` has one for each rotation, and the other families share them."""

    def __init__(self, ops: list[Op], num_qubits: int) -> None:
        self.ops, self.num_qubits = ops, num_qubits
        angles = dict.fromkeys(angle for op in ops for angle in op["params"])
        self.angles = np.array(list(angles))
        self.names = [f"theta[{number}]" for number in range(len(angles))]
        self.numbers = {angle: number for number, angle in enumerate(angles)}

    def request(self, field: str, values: Reals) -> dict[str, Any]:
        """`values` fills `parameters`, or with a row for each point, `sweep`."""
        ops = [op | {"params": [self.names[self.numbers[angle]] for angle in op["params"]]} for op in self.ops]
        circuit = {"num_qubits": self.num_qubits, "ops": ops}
        return {"circuit": circuit, field: dict(zip(self.names, values.T.tolist(), strict=True))}

    def gates(self, points: Reals) -> Iterator[Gate]:
        fixed = gates_of(check_job({"circuit": {"num_qubits": self.num_qubits, "ops": self.ops}}).operators())
        for op, gate in zip(self.ops, fixed, strict=True):
            if not op["params"]:
                yield gate
                continue
            pauli = reduce(np.kron, [PAULIS[letter] for letter in op["op"].removeprefix("r")])
            half = points[:, self.numbers[op["params"][0]], None, None] / 2
            yield Gate(np.cos(half) * np.eye(len(pauli)) - 1j * np.sin(half) * pauli, op["qubits"], [])
