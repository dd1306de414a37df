"""Evolves an Ising chain on a qureg, a job at a time, and compares it with a copy of its first state."""

import io

import numpy as np
from connection import connect, run

SITES, STEP = 8, 0.25
HAMILTONIAN = [
    *({"coeff": -1.0, "pauli": f"Z{site} Z{site + 1}"} for site in range(SITES - 1)),
    *({"coeff": -0.8, "pauli": f"X{site}"} for site in range(SITES)),
]
MAGNETISATION = [{"coeff": 1 / SITES, "pauli": f"Z{site}"} for site in range(SITES)]
evolution = {"op": "trotter", "observable": HAMILTONIAN, "params": [STEP], "order": 4, "steps": 5}

with connect() as service:
    # Should this script die, the service frees its quregs after ttl_s.
    chain = service.post("/v1/quregs", json={"num_qubits": SITES, "ttl_s": 600}).json()["id"]
    copy = {"type": "qureg", "id": chain}
    start = service.post("/v1/quregs", json={"initial_state": copy, "ttl_s": 600}).json()["id"]
    outputs = {
        "magnetisation": {"type": "expectation", "observable": MAGNETISATION},
        "energy": {"type": "expectation", "observable": HAMILTONIAN},
        "echo": {"type": "fidelity", "qureg": start},
    }

    print("  time  magnetisation    energy      echo")
    for step in range(1, 7):
        results = run(service, qureg=chain, circuit={"ops": [evolution]}, outputs=outputs)
        print(f"{step * STEP:6.2f}{results['magnetisation']:15.6f}{results['energy']:10.5f}{results['echo']:10.6f}")

    state = np.load(io.BytesIO(service.get(f"/v1/quregs/{chain}/state").content))
    print(f"Downloaded {len(state)} amplitudes. All spins are up with probability {abs(state[0]) ** 2:.6f}")

    for qureg in (chain, start):
        service.delete(f"/v1/quregs/{qureg}")
