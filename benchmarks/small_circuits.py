"""Small random circuits, and a simulator of a few lines that checks the service's answers to them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from benchmarks.families import Op, op
from ketserve.values import Reals

SHOTS = 1024
OUTPUTS: dict[str, dict[str, Any]] = {
    "counts": {"type": "counts", "shots": SHOTS},
    "expectation": {"type": "expectation", "observable": [{"pauli": "Z0 Z1"}, {"coeff": 0.5, "pauli": "Z0"}]},
    "probabilities": {"type": "probabilities"},
}

_X, _Z = np.array([[0, 1], [1, 0]]), np.diag([1, -1])
_AXES = {"rx": _X, "ry": 1j * _X @ _Z, "rz": _Z}
_FIXED = {"h": (_X + _Z) / np.sqrt(2), "cx": _X, "cz": _Z}
_GATES = (*_AXES, *_FIXED)
_WINDOW_QUBITS = 5
_FALSE_ALARM = 1e-12
_LARGEST_DIFFERENCE = 1e-12


@dataclass(frozen=True)
class SmallCircuit:
    num_qubits: int
    ops: list[Op]

    def job(self, output: str, *, as_qasm: bool = False) -> dict[str, Any]:
        circuit = {"qasm": self._qasm()} if as_qasm else {"num_qubits": self.num_qubits, "ops": self.ops}
        return {"circuit": circuit, "outputs": {output: OUTPUTS[output]}}

    def agrees_with(self, job: dict[str, Any]) -> bool:
        if job["status"] != "completed":
            return False
        ((output, result),) = job["results"].items()
        if output == "counts":
            return self._could_give(result["value"])
        index = np.arange(1 << self.num_qubits)
        z0, z1 = 1 - 2 * (index & 1), 1 - (index & 2)
        expected = self._chances if output == "probabilities" else self._chances @ (z0 * z1 + 0.5 * z0)
        return bool(np.abs(result["value"] - expected).max() <= _LARGEST_DIFFERENCE)

    def _qasm(self) -> str:
        lines = ["OPENQASM 2.0;", 'include "qelib1.inc";', f"qreg q[{self.num_qubits}];"]
        for one in self.ops:
            angle = "".join(f"({angle!r})" for angle in one["params"])
            lines.append(f"{one['op']}{angle} {','.join(f'q[{qubit}]' for qubit in one['qubits'])};")
        return "\n".join(lines)

    @cached_property
    def _chances(self) -> Reals:
        index = np.arange(1 << self.num_qubits)
        state = (index == 0).astype(complex)
        for one in self.ops:
            *control, target = one["qubits"]
            half = sum(one["params"]) / 2
            matrix = _FIXED.get(one["op"])
            if matrix is None:
                matrix = np.cos(half) * np.eye(2) - 1j * np.sin(half) * _AXES[one["op"]]
            turned = (matrix @ state.reshape(-1, 2, 1 << target)).ravel()
            state = np.where(index >> control[0] & 1, turned, state) if control else turned
        return np.asarray(np.abs(state) ** 2)

    def _could_give(self, counts: dict[str, int]) -> bool:
        """Bounds the total variation on a few qubits at a time, by the Bretagnolle-Huber-Carol inequality."""
        index, seen = np.arange(1 << self.num_qubits), np.zeros(1 << self.num_qubits)
        seen[[int(bits, 2) for bits in counts]] = list(counts.values())
        outcomes = 1 << min(self.num_qubits, _WINDOW_QUBITS)
        bound = np.sqrt((outcomes * np.log(2) - np.log(_FALSE_ALARM)) / (2 * SHOTS))
        return seen.sum() == SHOTS and all(
            np.abs(np.bincount((index >> low) % outcomes, seen / SHOTS - self._chances)).sum() / 2 <= bound
            for low in range(0, self.num_qubits, _WINDOW_QUBITS)
        )


def random_circuit(rng: Generator, num_qubits: int = 5, num_gates: int = 30) -> SmallCircuit:
    ops = []
    for kind, first, gap, angle in zip(
        rng.integers(len(_GATES), size=num_gates).tolist(),
        rng.integers(num_qubits, size=num_gates).tolist(),
        rng.integers(1, num_qubits, size=num_gates).tolist(),
        rng.uniform(0, 2 * np.pi, num_gates).tolist(),
        strict=True,
    ):
        name = _GATES[kind]
        qubits = [first, (first + gap) % num_qubits] if name.startswith("c") else [first]
        ops.append(op(name, *qubits, params=(angle,) if name in _AXES else ()))
    return SmallCircuit(num_qubits, ops)


BELL = SmallCircuit(2, [op("h", 0), op("cx", 0, 1)])


def endless_job() -> dict[str, Any]:
    """Keeps a worker busy for minutes on any device, in little memory."""
    layer = [op("rx", qubit) | {"params": ["t"]} for qubit in range(22)]
    layer += [op("cx", qubit, (qubit + 7) % 22) for qubit in range(22)]
    angles = np.linspace(0.1, 1, 1000).tolist()
    return {
        "circuit": {"num_qubits": 22, "ops": [op("ry", 0) | {"params": ["s"]}, *layer * 20]},
        "sweep": [{"s": angles}, {"t": angles}],
        "outputs": {"expectation": OUTPUTS["expectation"]},
    }
