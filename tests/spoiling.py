"""Fills memory with NaN before the simulator gets it, so that reading what nothing wrote spoils a result.

As a program this is `ketserve`, with every kind of memory that a worker reuses spoilt.
"""

import numpy as np

from tests.engine.host_driver import HostMemory

MOST_SPOILT_BYTES = 64 << 20


def fill_with_nan(memory, size):
    size = min(size, MOST_SPOILT_BYTES)
    if isinstance(memory, np.ndarray | HostMemory):
        getattr(memory, "bytes", memory)[:size] = 0xFF
    else:
        import cupy

        cupy.cuda.runtime.memset(memory.ptr, 0xFF, size)


def spoilt(buffer):
    fill_with_nan(*buffer)
    return buffer


def _after_each_call(kind, method, spoil):
    call = getattr(kind, method)

    def call_and_spoil(self, *arguments):
        spoil(made := call(self, *arguments), self, *arguments)
        return made

    setattr(kind, method, call_and_spoil)


def _spoil_scratch(_, backend, *__):
    for rooms in backend.scratch:
        for room in rooms:
            fill_with_nan(room, len(room))


if __name__ == "__main__":
    from ketserve_cli.main import main
    from ketserve_kernels.buffers import BufferPool
    from ketserve_kernels.cpu.backend import CpuBackend
    from ketserve_kernels.cuda.driver import CupyDriver

    _after_each_call(BufferPool, "borrow", lambda buffer, *_: spoilt(buffer))
    _after_each_call(CupyDriver, "allocate", lambda memory, _, size: fill_with_nan(memory, size))
    _after_each_call(CpuBackend, "borrow", _spoil_scratch)
    main()
