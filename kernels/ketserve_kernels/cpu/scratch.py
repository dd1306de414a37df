"""Where the rows of a tile are in a thread's scratch memory."""

from ketserve_kernels.cpu.vectors import VECTOR_BYTES, Parts, count_lanes
from ketserve_kernels.jit import jit_inline


@jit_inline
def row_at(tile: Parts, row: int) -> int:
    """Where a row is. Gaps spread every group over all the cache's sets; disjoint row bits still add."""
    return (row + (row >> 5) + (row >> 10)) * 2 * count_lanes(tile)


def scratch_bytes(row_bits: int) -> int:
    return ((1 << row_bits) * 17 // 16 + 1) * 2 * VECTOR_BYTES
