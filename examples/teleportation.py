"""Teleports the state of qubit 0 to qubit 2, by two measurements and the corrections that they call for."""

import numpy as np
from connection import connect, run

THETA, PHI = 1.0, 0.5
SENT = np.array([np.cos(THETA / 2), np.exp(1j * PHI) * np.sin(THETA / 2)])

sending = [
    {"op": "u", "qubits": [0], "params": [THETA, PHI, 0]},
    {"op": "h", "qubits": [1]},
    {"op": "cx", "qubits": [1, 2]},
    {"op": "cx", "qubits": [0, 1]},
    {"op": "h", "qubits": [0]},
    {"op": "measure", "qubits": [0, 1], "clbits": [0, 1]},
]
corrections = [
    {"op": "x", "qubits": [2], "when": {"clbits": [1], "equals": 1}},
    {"op": "z", "qubits": [2], "when": {"clbits": [0], "equals": 1}},
]
# The density matrix is the exact average over the four outcomes, while each shot is one run.
outputs = {"received": {"type": "density_matrix", "qubits": [2]}, "messages": {"type": "counts", "shots": 1000}}

with connect() as service:
    corrected = run(service, circuit={"num_qubits": 3, "ops": sending + corrections}, outputs=outputs)
    uncorrected = run(service, circuit={"num_qubits": 3, "ops": sending}, outputs=outputs)

print("Messages:", corrected["messages"])
for label, results in (("with", corrected), ("without", uncorrected)):
    received = np.array(results["received"]) @ [1, 1j]
    print(f"Fidelity {label} the corrections: {np.vdot(SENT, received @ SENT).real:.6f}")
