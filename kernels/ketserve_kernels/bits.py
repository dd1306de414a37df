"""Bit masks, for compiled code and for Python."""

from ketserve.values import Integers
from ketserve_kernels.jit import jit_helper


def bits_of(mask: int) -> list[int]:
    return [bit for bit in range(mask.bit_length()) if mask >> bit & 1]


@jit_helper
def count_bits(mask: int) -> int:
    count = 0
    while mask:
        mask &= mask - 1
        count += 1
    return count


@jit_helper
def lowest_bit(mask: int) -> int:
    return count_bits((mask & -mask) - 1)


@jit_helper
def count_subsets(mask: int) -> int:
    return 1 << count_bits(mask)


@jit_helper
def next_subset(subset: int, mask: int) -> int:
    """Counts up through the subsets of `mask`, and wraps round to 0."""
    return (subset - mask) & mask


@jit_helper
def deposit(value: int, mask: int) -> int:
    """Spreads the low bits of `value` over the set bits of `mask`."""
    result = 0
    while value and mask:
        if value & 1:
            result |= mask & -mask
        value >>= 1
        mask &= mask - 1
    return result


@jit_helper
def move_bits(mask: int, destinations: Integers) -> int:
    """Moves each set bit b to bit `destinations[b]`."""
    result = 0
    while mask:
        result |= 1 << destinations[lowest_bit(mask)]
        mask &= mask - 1
    return result


@jit_helper
def fill_up(mask: int, size: int, candidates: int) -> int:
    """Adds the lowest `candidates` to `mask` until it has `size` bits or they run out."""
    missing = max(size - count_bits(mask), 0)
    return mask | deposit((1 << missing) - 1, candidates & ~mask)


@jit_helper
def xor_columns(columns: Integers, bits: int) -> int:
    total = 0
    for bit in range(len(columns)):
        total ^= columns[bit] * (bits >> bit & 1)
    return total
