"""Finds the ground energy of a critical Ising ring by VQE. Each job gives an energy and its gradient."""

from typing import Any

import numpy as np
from connection import Json, connect, read_arguments, run
from plotting import plot
from scipy.optimize import minimize

SITES = 8
LAYERS = SITES // 2
"""The fewest with which this ansatz holds the ground state."""
BONDS = [[site, (site + 1) % SITES] for site in range(SITES)]
HAMILTONIAN = [
    *({"coeff": -1.0, "pauli": f"Z{left} Z{right}"} for left, right in BONDS),
    *({"coeff": -1.0, "pauli": f"X{site}"} for site in range(SITES)),
]
GROUND_ENERGY = -2 / np.sin(np.pi / (2 * SITES))
NAMES = [f"{name}[{layer}]" for layer in range(LAYERS) for name in ("bond", "field")]

ops: list[Json] = [{"op": "h", "qubits": [site]} for site in range(SITES)]
for layer in range(LAYERS):
    ops += [{"op": "rzz", "qubits": bond, "params": [f"bond[{layer}]"]} for bond in BONDS]
    ops += [{"op": "rx", "qubits": [site], "params": [f"field[{layer}]"]} for site in range(SITES)]
circuit = {"num_qubits": SITES, "ops": ops}
outputs = {
    "energy": {"type": "expectation", "observable": HAMILTONIAN},
    "gradient": {"type": "gradient", "observable": HAMILTONIAN},
}

arguments = read_arguments(can_plot=True)
energies: list[float] = []
with connect(arguments.url) as service:

    def evaluate(angles: Any) -> tuple[float, list[float]]:
        parameters = dict(zip(NAMES, angles.tolist(), strict=True))
        results = run(service, circuit=circuit, parameters=parameters, outputs=outputs)
        energies.append(results["energy"])
        return results["energy"], [results["gradient"][name] for name in NAMES]

    best = minimize(evaluate, np.full(len(NAMES), 0.5), jac=True, method="BFGS")

print(f"Energy at the start: {energies[0]:.8f}")
print(f"Energy after {len(energies)} jobs: {best.fun:.8f}")
print(f"Exact ground energy: {GROUND_ENERGY:.8f}")

if arguments.plot:
    with plot(arguments.plot, f"VQE on an Ising ring of {SITES} spins", "Job", "Energy above the ground state") as axes:
        axes.semilogy(range(1, len(energies) + 1), np.array(energies) - GROUND_ENERGY, marker=".")
        axes.grid(alpha=0.3)
