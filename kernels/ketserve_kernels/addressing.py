"""Maps from consecutive numbers to addresses, which let one kernel walk any slice of a state in any order."""

from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ketserve.values import Integers
from ketserve_kernels.bits import lowest_bit
from ketserve_kernels.jit import jit, jit_helper

ADDRESS_BYTES = 5

AddressMap: TypeAlias = Integers
"""For each byte of a number, and each value of that byte, what it adds by XOR to the address."""


class Pairing(NamedTuple):
    """Walks two states in step. A row is 2^row_bits consecutive numbers."""

    own: AddressMap
    other: AddressMap
    row_bits: int
    num_rows: int


def address_map(columns: Integers, base: int = 0) -> AddressMap:
    """A number's address is the XOR of `base` and the columns of its set bits."""
    return _tabulate(np.array(columns, np.int64), int(base))


def pair_up(own: Integers, other: Integers, row_bits: int, num_rows: int) -> Pairing:
    """Reorders the bits within a row, lowest addresses first, so that both states move in whole cache lines."""
    order = np.arange(len(own))
    order[:row_bits] = np.minimum(own, other)[:row_bits].argsort(kind="stable")
    return Pairing(address_map(own[order]), address_map(other[order]), row_bits, num_rows)


@jit
def _tabulate(columns: Integers, base: int) -> AddressMap:
    table = np.zeros((ADDRESS_BYTES, 256), np.int64)
    table[0, 0] = base
    for byte in range(ADDRESS_BYTES):
        for value in range(1, 256):
            bit = 8 * byte + lowest_bit(value)
            table[byte, value] = table[byte, value & value - 1] ^ (columns[bit] if bit < len(columns) else 0)
    return table


@jit_helper
def strip_address(table: AddressMap, number: int) -> int:
    """What all the bytes of `number` but the lowest add."""
    address = 0
    for byte in range(1, ADDRESS_BYTES):
        address ^= table[byte, number >> 8 * byte & 255]
    return address


def addresses_at(table: AddressMap, numbers: NDArray[np.integer]) -> Integers:
    return _look_up(table, np.require(numbers, np.int64, ["C", "W"]))


@jit
def _look_up(table: AddressMap, numbers: Integers) -> Integers:
    addresses = np.empty(len(numbers), np.int64)
    for entry in range(len(numbers)):
        addresses[entry] = strip_address(table, numbers[entry]) ^ table[0, numbers[entry] & 255]
    return addresses
