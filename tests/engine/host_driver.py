"""A driver that compiles the real .cu sources with the host's C++ compiler, so that they run without a GPU."""

import ctypes
import hashlib
import re
import subprocess
from pathlib import Path

import numpy as np

from ketserve_kernels.cuda.driver import SOURCES
from ketserve_kernels.jit import cache_directory

SHIM = Path(__file__).with_name("cuda_on_host.h")


class HostMemory:
    """Starts as NaN, so that reading what nothing wrote spoils the result."""

    def __init__(self, size):
        self.bytes = np.full(size, 0xFF, np.uint8)
        self.ptr = self.bytes.ctypes.data


def build_library(source, defines):
    names = re.findall(
        r"^(?:KERNEL|   ) (\w+)\((?:const )?(?:Amplitude|double)\* ", (SOURCES / source).read_text(), re.M
    )
    # Tiled kernels declare their shared memory extern, and the others define their own inside each kernel.
    shared = "\nalignas(16) char shared_tile[1 << 17];" if source in ("stage.cu", "paulis.cu") else "static"
    lines = [f"#define {key} {value}" for key, value in defines.items()]
    lines += [f"#define __shared__ {shared}", f'#include "{SOURCES / source}"', *(f"EXPORT({name})" for name in names)]
    text = SHIM.read_text() + "\n".join(lines)
    digest = hashlib.sha256(text.encode() + b"".join(path.read_bytes() for path in sorted(SOURCES.glob("*.cu*"))))
    library = cache_directory() / "host" / f"{digest.hexdigest()[:16]}.so"
    if not library.exists():
        library.parent.mkdir(parents=True, exist_ok=True)
        partial = library.with_suffix(".partial")
        command = ["c++", "-std=c++17", "-O1", "-fno-strict-aliasing", "-shared", "-fPIC", "-xc++", "-", "-o", partial]
        subprocess.run(command, input=text, text=True, check=True)
        partial.rename(library)
    return ctypes.CDLL(str(library))


class HostDriver:
    name = "CUDA on the host"

    def __init__(self, shared_bytes):
        self.shared_bytes = shared_bytes

    def free_bytes(self):
        return 1 << 32

    def reserve(self, size):
        return HostMemory(size)

    allocate = reserve

    def upload(self, array):
        memory = HostMemory(array.nbytes)
        ctypes.memmove(memory.ptr, array.ctypes.data, array.nbytes)
        return memory

    def download(self, memory, array):
        ctypes.memmove(array.ctypes.data, memory.ptr, array.nbytes)

    def compile(self, source, name, defines, shared_bytes):
        return getattr(build_library(source, defines), f"launch_{name}")

    def launch(self, kernel, blocks, threads, arguments, shared_bytes):
        assert 0 < blocks < 1 << 31
        values = [np.array(argument) for argument in arguments]
        kernel(blocks, threads, (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)))

    def mark(self):
        return None

    def wait(self, event):
        pass

    def finish(self):
        pass
