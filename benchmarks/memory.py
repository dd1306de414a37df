"""Peak device memory of one job with every kind of output."""

import numpy as np

from benchmarks.families import ansatz
from ketserve.jobs import check_job
from ketserve.operators import Observable, Precision
from ketserve.sizing import state_bytes
from ketserve_kernels import Backend, Register

MIB = 1 << 20


def report_peak_memory(backend: Backend, num_qubits: int, precision: Precision) -> bool:
    """Counts all that is in use on the card, the CUDA context included. Returns whether the target is met."""
    import cupy

    peak = 0

    def look() -> None:
        nonlocal peak
        free, total = cupy.cuda.runtime.memGetInfo()
        peak = max(peak, total - free)

    rng = np.random.default_rng(0)
    job = check_job({"circuit": {"num_qubits": num_qubits, "ops": list(ansatz(num_qubits, rng))}})
    masks = rng.integers(1 << num_qubits, size=(2, 8))
    with Register(backend, num_qubits, precision, look) as register:
        register.apply(job.operators())
        register.probabilities(range(min(num_qubits, 25)))
        register.amplitudes(rng.integers(1 << num_qubits, size=1 << 22))
        register.sample(10_000_000, rng)
        register.expectation(Observable(masks[0], masks[1], np.ones(8, np.complex128)))
        look()
    state = state_bytes(num_qubits, precision)
    target = 1.05 * state + 512 * MIB
    print(f"Peak device memory: {peak / MIB:,.0f} MiB for a state of {state / MIB:,.0f}; target {target / MIB:,.0f}.")
    return peak <= target
