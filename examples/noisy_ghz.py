"""Shows how a GHZ state decays when each of its qubits is depolarised."""

from connection import Json, connect, run

QUBITS = range(6)
ALL_ONES = 2 ** len(QUBITS) - 1

preparation: list[Json] = [
    {"op": "h", "qubits": [0]},
    *({"op": "cx", "qubits": [qubit - 1, qubit]} for qubit in QUBITS[1:]),
]
outputs = {
    "corners": {"type": "density_matrix", "indices": [[0, 0], [0, ALL_ONES], [ALL_ONES, 0], [ALL_ONES, ALL_ONES]]},
    "zz": {"type": "expectation", "observable": [{"pauli": "Z0 Z1"}]},
    "all_x": {"type": "expectation", "observable": [{"pauli": " ".join(f"X{qubit}" for qubit in QUBITS)}]},
    "purity": {"type": "purity"},
}

print("     p  fidelity     Z0 Z1    XXXXXX    purity")
with connect() as service:
    for chance in (0, 0.01, 0.03, 0.1, 0.3):
        # One op on all the qubits would be one joint error, not an independent one for each.
        noise = [{"op": "depolarize", "qubits": [qubit], "params": [chance]} for qubit in QUBITS]
        results = run(service, circuit={"num_qubits": len(QUBITS), "ops": preparation + noise}, outputs=outputs)
        # The ideal state has only two amplitudes, so its overlap needs only these four entries.
        fidelity = sum(real for real, _ in results["corners"]) / 2
        print(f"{chance:6.2f}{fidelity:10.6f}{results['zz']:10.6f}{results['all_x']:10.6f}{results['purity']:10.6f}")
