"""Opens a device."""

import logging
from typing import Literal

from ketserve_kernels.backend import Backend, DeviceUnavailable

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
