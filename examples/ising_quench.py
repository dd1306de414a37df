"""Evolves an Ising chain on a qureg, recording each spin and the overlap with a copy of the first state."""

import io

import numpy as np
from connection import connect, read_arguments, run
from plotting import plot

SITES, STEP, STEPS = 8, 0.05, 60
HAMILTONIAN = [
    *({"coeff": -1.0, "pauli": f"Z{site} Z{site + 1}"} for site in range(SITES - 1)),
    *({"coeff": -0.8, "pauli": f"X{site}"} for site in range(SITES)),
]
SPINS = range(SITES // 2)
"""The other half of the chain mirrors these."""
step = [
    {"op": "trotter", "observable": HAMILTONIAN, "params": [STEP], "order": 4},
    {"op": "record", "outputs": ["spins", "energy", "echo"]},
]

arguments = read_arguments(can_plot=True)
with connect(arguments.url) as service:
    # Should this script die, the service frees its quregs after ttl_s.
    chain = service.post("/v1/quregs", json={"num_qubits": SITES, "ttl_s": 600}).json()["id"]
    copy = {"type": "qureg", "id": chain}
    start = service.post("/v1/quregs", json={"initial_state": copy, "ttl_s": 600}).json()["id"]
    outputs = {
        "spins": {"type": "expectation", "observables": [[{"pauli": f"Z{site}"}] for site in SPINS]},
        "energy": {"type": "expectation", "observable": HAMILTONIAN},
        "echo": {"type": "fidelity", "qureg": start},
    }
    circuit = {"ops": [{"op": "repeat", "count": STEPS, "ops": step}]}
    results = run(service, qureg=chain, circuit=circuit, outputs=outputs)
    state = np.load(io.BytesIO(service.get(f"/v1/quregs/{chain}/state").content))
    for qureg in (chain, start):
        service.delete(f"/v1/quregs/{qureg}")

times = STEP * np.arange(1, STEPS + 1)
print(*(f"{title:>10}" for title in ("time", *(f"Z{site}" for site in SPINS), "energy", "echo")))
for row in np.column_stack([times, results["spins"], results["energy"], results["echo"]])[9::10]:
    print(*(f"{number:10.6f}" for number in row))
print(f"Downloaded {len(state)} amplitudes. All spins are up with probability {abs(state[0]) ** 2:.6f}")

if arguments.plot:
    with plot(arguments.plot, f"An Ising chain of {SITES} spins after a quench", "Time", "Expectation") as axes:
        axes.plot(times, results["spins"], label=[f"Z{site}" for site in SPINS])
        axes.plot(times, results["echo"], "k--", label="Echo")
        axes.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        axes.grid(alpha=0.3)
