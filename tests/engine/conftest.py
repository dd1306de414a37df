import functools
import shutil
import sys

import pytest

from ketserve_kernels import open_backend
from ketserve_kernels.cuda.backend import CudaBackend
from ketserve_kernels.cuda.driver import CupyDriver
from tests.engine.engine import Engine
from tests.engine.host_driver import HostDriver
from tests.spoiling import spoilt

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
    """Every state starts on a buffer full of NaN, so nothing can depend on what an earlier one left there."""
    backend = BACKENDS[name]()
    borrow = backend.buffers.borrow
    backend.buffers.borrow = lambda *arguments: spoilt(borrow(*arguments))
    return backend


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
    return Engine(backend, precision)
