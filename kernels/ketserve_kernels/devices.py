"""Opens a device and makes it ready."""

import logging
from typing import Literal

import numpy as np

from ketserve.jobs import check_job
from ketserve.operators import Observable
from ketserve_kernels.backend import AMPLITUDE_TYPES, Backend, DeviceUnavailable
from ketserve_kernels.register import Register

logger = logging.getLogger(__name__)


def cuda_device_count() -> int:
    from ketserve_kernels.cuda.driver import device_count

    try:
        return device_count()
    except DeviceUnavailable:
        return 0


def open_backend(device: Literal["auto", "cpu", "cuda"], index: int = 0) -> Backend:
    # Each back end is imported only if it is used, since loading its compiled code takes time.
    if device != "cpu":
        from ketserve_kernels.cuda.backend import CudaBackend
        from ketserve_kernels.cuda.driver import CupyDriver

        try:
            backend = CudaBackend(CupyDriver(index))
        except DeviceUnavailable as reason:
            if device == "cuda":
                raise
            logger.info("Using the CPU: %s", reason)
        else:
            logger.info("Using GPU %d: %s", index, backend.name)
            return backend

    from ketserve_kernels.cpu.backend import CpuBackend

    return CpuBackend()


def warm_up(backend: Backend) -> None:
    """Runs every primitive once. Kernels interpret their stages, so after this no circuit compiles anything."""
    ops = [
        {"op": "h", "qubits": [0]},
        {"op": "pow_mod", "base": 2, "modulus": 3, "inputs": [0], "outputs": [1, 2]},
    ]
    operators = check_job({"circuit": {"num_qubits": 3, "ops": ops}}).operators()
    one = np.ones(1, np.int64)
    for precision in AMPLITUDE_TYPES:
        with Register(backend, 3, precision) as register:
            register.apply(operators)
            register.amplitudes()
            register.amplitudes(one)
            register.sample(1, np.random.default_rng(0))
            register.expectation(Observable(one, one, np.ones(1, np.complex128)))
