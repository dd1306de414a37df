"""Many x86 processors are a hundred times slower on denormal numbers, which states with tiny amplitudes are full of."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from ketserve_kernels.cpu.vectors import INT32, TRIPLE

FLUSH_DENORMALS = 0x8040
"""The flush-to-zero and denormals-are-zero bits of MXCSR."""


def _set_denormal_mode(_: Any, mode: Any) -> Any:
    """Sets this thread's FLUSH_DENORMALS bits to `mode`, and returns what they were."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        if not TRIPLE.startswith("x86_64"):
            return arguments[0]
        cell = cgutils.alloca_once(builder, INT32)
        read, write = (
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.VoidType(), [cell.type]), name)
            for name in ("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr")
        )
        builder.call(read, [cell])
        before = builder.load(cell)
        builder.store(builder.or_(builder.and_(before, INT32(~FLUSH_DENORMALS)), arguments[0]), cell)
        builder.call(write, [cell])
        return builder.and_(before, INT32(FLUSH_DENORMALS))

    return types.int32(types.int32), generate


set_denormal_mode = intrinsic(_set_denormal_mode)
