"""The simulator: one planner, and back ends for CUDA and the CPU."""

from ketserve_kernels.backend import Backend, DeviceFault, DeviceUnavailable
from ketserve_kernels.devices import cuda_device_count, open_backend, warm_up
from ketserve_kernels.register import Register

__all__ = ["Backend", "DeviceFault", "DeviceUnavailable", "Register", "cuda_device_count", "open_backend", "warm_up"]
