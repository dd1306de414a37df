"""Peak memory of a job."""

import numpy as np
import psutil

from benchmarks.families import ansatz
from ketserve.jobs import check_job
from ketserve.operators import Observable, Precision
from ketserve.sizing import state_bytes
from ketserve_kernels import Backend, Register

MIB = 1 << 20


class PeakMemory:
    """On a GPU, all that is in use on the card, the CUDA context included. On a CPU, how much the process grows."""

    def __init__(self, backend: Backend) -> None:
        self.bytes = 0
        self._on_gpu, self._process = backend.device == "cuda", psutil.Process()
        self._resident_before = self._process.memory_info().rss

    def look(self) -> None:
        if self._on_gpu:
            import cupy

            free, total = cupy.cuda.runtime.memGetInfo()
            self.bytes = max(self.bytes, total - free)
        else:
            self.bytes = max(self.bytes, self._process.memory_info().rss - self._resident_before)


def report_peak_memory(backend: Backend, num_qubits: int, precision: Precision) -> bool:
    """Of a job with every kind of output. Returns whether the target is met."""
    memory = PeakMemory(backend)
    rng = np.random.default_rng(0)
    job = check_job({"circuit": {"num_qubits": num_qubits, "ops": list(ansatz(num_qubits, rng))}})
    masks = rng.integers(1 << num_qubits, size=(2, 8))
    with Register(backend, num_qubits, precision, memory.look) as register:
        register.apply(job.operators())
        register.probabilities(range(min(num_qubits, 25)))
        register.amplitudes(rng.integers(1 << num_qubits, size=1 << 22))
        register.sample(10_000_000, rng)
        register.expectation(Observable(masks[0], masks[1], np.ones(8, np.complex128)))
        memory.look()
    peak, state = memory.bytes, state_bytes(num_qubits, precision)
    target = 1.05 * state + 512 * MIB
    print(f"Peak device memory: {peak / MIB:,.0f} MiB for a state of {state / MIB:,.0f}; target {target / MIB:,.0f}.")
    return peak <= target
