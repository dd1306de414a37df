import functools
import shutil
import sys

import numpy as np
import pytest

from ketserve_kernels import Register, open_backend
from ketserve_kernels.cuda.backend import CudaBackend
from ketserve_kernels.cuda.driver import CupyDriver
from tests.engine.engine import Engine, operators_of
from tests.engine.host_driver import HostDriver

LARGE_SHARED_MEMORY, SMALL_SHARED_MEMORY = 228 << 10, 64 << 10


def _gpu_with_small_tiles():
    driver = CupyDriver(0)
    driver.shared_bytes = SMALL_SHARED_MEMORY
    return CudaBackend(driver)


BACKENDS = {
    "cpu": lambda: open_backend("cpu"),
    "host": lambda: CudaBackend(HostDriver(LARGE_SHARED_MEMORY)),
    "host-small": lambda: CudaBackend(HostDriver(SMALL_SHARED_MEMORY)),
    "gpu": lambda: open_backend("cuda"),
    "gpu-small": _gpu_with_small_tiles,
}


@functools.cache
def backend_named(name):
    return BACKENDS[name]()


NEEDS = {
    "cpu": (),
    "host": pytest.mark.skipif(
        sys.platform != "linux" or not shutil.which("c++"), reason="running CUDA on the host needs Linux and c++"
    ),
    "gpu": pytest.mark.gpu,
}


@pytest.fixture(scope="session", params=[pytest.param(name, marks=NEEDS[name.split("-")[0]]) for name in BACKENDS])
def backend(request):
    return backend_named(request.param)


@pytest.fixture(scope="session", params=["single", "double"])
def precision(request):
    return request.param


@pytest.fixture
def engine(backend, precision):
    """Every test starts on a buffer full of NaN, so nothing can depend on what an earlier job left there."""
    operators = operators_of(18, [{"op": "h", "qubits": [qubit]} for qubit in range(18)])
    if not isinstance(getattr(backend, "driver", None), HostDriver):  # Its memory starts as NaN.
        with Register(backend, 18, precision) as register:
            register.apply(operators)
            register.apply(operators._replace(data=np.full_like(operators.data, np.nan)))
    elif backend._idle:
        backend._idle.bytes.fill(0xFF)
    return Engine(backend, precision)
