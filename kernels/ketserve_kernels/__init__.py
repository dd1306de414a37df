"""The simulator: one planner, and back ends for CUDA and the CPU."""

from ketserve_kernels.backend import Backend, DeviceFault, DeviceUnavailable
from ketserve_kernels.devices import cuda_device_count, open_backend
from ketserve_kernels.register import Register
from ketserve_kernels.runs.failures import SimulationFailure
from ketserve_kernels.runs.jobs import QuregRun, run_on_qureg, run_stateless
from ketserve_kernels.system import System
from ketserve_kernels.warming import warm_up

__all__ = [
    "Backend",
    "DeviceFault",
    "DeviceUnavailable",
    "QuregRun",
    "Register",
    "SimulationFailure",
    "System",
    "cuda_device_count",
    "open_backend",
    "run_on_qureg",
    "run_stateless",
    "warm_up",
]
