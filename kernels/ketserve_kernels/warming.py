"""Makes a device ready, so that no job waits for a compiler."""

from typing import Any

import numpy as np

from ketserve.jobs import check_job
from ketserve.operators import Method
from ketserve.states import StateShape
from ketserve_kernels.backend import AMPLITUDE_TYPES, CHUNK_BITS, Backend
from ketserve_kernels.register import LEAST_READ_BITS, Register
from ketserve_kernels.runs.jobs import run_stateless
from ketserve_kernels.sweeps.light_cones import split_way_back
from ketserve_kernels.system import System

OPS = [
    {"op": "set_amplitudes", "start": 0, "values": [1]},
    {"op": "h", "qubits": [0]},
    {"op": "pow_mod", "base": 2, "modulus": 3, "inputs": [0], "outputs": [1, 2]},
    {"op": "bit_flip", "qubits": [1], "params": [0.5]},
    {"op": "dephase", "qubits": [1], "params": [0.001]},
    {"op": "measure", "qubits": [0]},
    {"op": "x", "qubits": [0]},
]
OUTPUTS = {
    "counts": {"type": "counts", "qubits": [0]},
    "variance": {"type": "variance", "observable": [{"pauli": "X0"}]},
    "matrix": {"type": "density_matrix"},
    "fidelity": {"type": "fidelity", "qureg": "other"},
}
SWEEP: dict[str, Any] = {
    "circuit": {"num_qubits": 1, "ops": [{"op": "ry", "qubits": [0], "params": ["t"]}]},
    "sweep": {"t": [0, 1]},
    "outputs": {"gradient": {"type": "gradient", "observable": [{"pauli": "X0"}]}},
}
METHODS: tuple[Method, ...] = ("statevector", "density_matrix")


def warm_up(backend: Backend) -> None:
    """Runs every primitive once. Kernels interpret their stages, so after this no circuit compiles anything."""
    for precision in AMPLITUDE_TYPES:
        with System(backend, StateShape(3, "statevector", precision)) as other:
            for method in METHODS:
                for ops in (OPS, OPS[1:2], []):
                    request: dict[str, Any] = {"circuit": {"num_qubits": 3, "ops": ops}, "outputs": OUTPUTS}
                    job = check_job(request | {"method": method, "precision": precision}, quregs={"other": other.shape})
                    run_stateless(backend, job, 0, lambda *_: None, quregs={"other": other})
        # Only larger states would reach these two.
        with Register(backend, LEAST_READ_BITS, precision) as register:
            register.sample_rows(CHUNK_BITS, np.zeros(1, np.int64), np.random.default_rng(0))
        split_way_back(check_job(SWEEP).operators(), 1, 1)
        job = check_job(SWEEP | {"precision": precision})
        run_stateless(backend, job, 0, lambda *_: None)
