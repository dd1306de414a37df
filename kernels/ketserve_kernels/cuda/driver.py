"""The few things that the CUDA back end needs from a GPU, and CuPy as their provider."""

import contextlib
import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from numpy.typing import NDArray

from ketserve_kernels.backend import DeviceFault, DeviceUnavailable
from ketserve_kernels.jit import cache_directory

SOURCES = Path(__file__).parent
COMPILER_OPTIONS = ("-std=c++17", "--jump-table-density=0")
OLDEST_DRIVER = 12040
OUT_OF_MEMORY = 2
LARGEST_IDLE_POOL_BYTES = 64 << 20

Kernel: TypeAlias = Any
Event: TypeAlias = Any


class Memory(Protocol):
    """Device memory. It is freed with this object, after the launches already made."""

    @property
    def ptr(self) -> int: ...


class Driver(Protocol):
    name: str
    shared_bytes: int
    """For each multiprocessor."""

    def free_bytes(self) -> int: ...

    def reserve(self, size: int) -> Memory:
        """Memory for a state, which goes back to the device when it is freed."""

    def allocate(self, size: int) -> Memory:
        """Memory for one operation, from a pool."""

    def upload(self, array: NDArray[Any]) -> Memory: ...

    def download(self, memory: Memory, array: NDArray[Any]) -> None: ...

    def compile(self, source: str, name: str, defines: Mapping[str, object], shared_bytes: int) -> Kernel: ...

    def launch(self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Any], shared_bytes: int) -> None:
        """Each argument is a NumPy scalar or an array of one element, passed by value."""

    def mark(self) -> Event: ...

    def wait(self, event: Event) -> None: ...

    def finish(self) -> None:
        """Waits for every launch."""


def _import_cupy() -> Any:
    os.environ.setdefault("CUPY_CACHE_DIR", str(cache_directory() / "cupy"))
    try:
        import cupy
    except ImportError as error:
        remedy = "install Ketserve with its cuda12 or cuda13 extra, to match the driver"
        raise DeviceUnavailable("device_unavailable", f"CuPy cannot be imported ({error}): {remedy}") from error
    return cupy


def device_count() -> int:
    cupy = _import_cupy()
    try:
        return int(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError as error:
        raise DeviceUnavailable("device_unavailable", f"no CUDA device works: {error}") from error


class CupyDriver:
    def __init__(self, index: int) -> None:
        if not 0 <= index < (count := device_count()):
            raise DeviceUnavailable("device_unavailable", f"there is no GPU {index}: this machine has {count}")
        self._cupy = _import_cupy()
        self._cuda = self._cupy.cuda
        self._device = self._cuda.Device(index)
        self._pool = self._cuda.MemoryPool()
        with self._on_device():
            properties = self._cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.shared_bytes: int = properties["sharedMemPerMultiprocessor"]
        if properties["major"] < 7:
            raise DeviceUnavailable("device_unavailable", f"{self.name} is too old: compute capability 7.0 is needed")
        if self._cuda.runtime.driverGetVersion() < OLDEST_DRIVER:
            raise DeviceUnavailable("device_unavailable", "the GPU's driver is too old: CUDA 12.4 is needed")

    @contextlib.contextmanager
    def _on_device(self) -> Iterator[None]:
        try:
            self._device.use()
            yield
        except (self._cuda.runtime.CUDARuntimeError, self._cuda.driver.CUDADriverError) as error:
            if error.status == OUT_OF_MEMORY:
                raise MemoryError(f"{self.name} is out of memory") from error
            raise DeviceFault("device_fault", f"the GPU failed: {error}") from error

    def free_bytes(self) -> int:
        with self._on_device():
            return int(self._device.mem_info[0] + self._pool.free_bytes())

    def reserve(self, size: int) -> Memory:
        with self._on_device():
            self._pool.free_all_blocks()
            memory: Memory = self._cuda.Memory(size)
            return memory

    def allocate(self, size: int) -> Memory:
        with self._on_device():
            if self._pool.free_bytes() > LARGEST_IDLE_POOL_BYTES + size:
                self._pool.free_all_blocks()
            memory: Memory = self._pool.malloc(size)
            return memory

    def upload(self, array: NDArray[Any]) -> Memory:
        memory, runtime = self.allocate(array.nbytes), self._cuda.runtime
        with self._on_device():
            runtime.memcpy(memory.ptr, array.ctypes.data, array.nbytes, runtime.memcpyHostToDevice)
        return memory

    def download(self, memory: Memory, array: NDArray[Any]) -> None:
        runtime = self._cuda.runtime
        with self._on_device():
            runtime.memcpy(array.ctypes.data, memory.ptr, array.nbytes, runtime.memcpyDeviceToHost)

    def compile(self, source: str, name: str, defines: Mapping[str, object], shared_bytes: int) -> Kernel:
        # CuPy's disk cache does not look into included files.
        headers = hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.cuh"))))
        text = f"// {headers.hexdigest()}\n{(SOURCES / source).read_text()}"
        options = (*COMPILER_OPTIONS, f"-I{SOURCES}", *(f"-D{key}={value}" for key, value in defines.items()))
        try:
            with self._on_device():
                kernel = self._cupy.RawKernel(text, name, options)
                kernel.max_dynamic_shared_size_bytes = shared_bytes
        except (self._cuda.compiler.CompileException, RuntimeError) as error:
            detail = f"{source} does not compile, and needs NVRTC 12.4 or later: {error}"
            raise DeviceUnavailable("device_unavailable", detail) from error
        return kernel

    def launch(self, kernel: Kernel, blocks: int, threads: int, arguments: Sequence[Any], shared_bytes: int) -> None:
        with self._on_device():
            kernel((blocks,), (threads,), tuple(arguments), shared_mem=shared_bytes)

    def mark(self) -> Event:
        with self._on_device():
            event = self._cuda.Event(disable_timing=True)
            event.record()
            return event

    def wait(self, event: Event) -> None:
        with self._on_device():
            event.synchronize()

    def finish(self) -> None:
        with self._on_device():
            self._device.synchronize()
