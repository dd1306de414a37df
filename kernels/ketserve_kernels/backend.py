"""The primitives that a device provides. They work on addresses, and know nothing of qubits."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ketserve.errors import KetserveError
from ketserve.operators import Precision
from ketserve.results import Device
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.stage import Shape, Stage

Amplitudes: TypeAlias = NDArray[np.complexfloating[Any, Any]]
Stop: TypeAlias = Callable[[], object]
"""Called between pieces of work. It cancels the work by raising."""

AMPLITUDE_TYPES: dict[Precision, np.dtype[Any]] = {"single": np.dtype("complex64"), "double": np.dtype("complex128")}
ADDRESS_BYTES = 5
STRIP_BITS = 8
CHUNK_BITS = 12
"""Readouts work on chunks of 16 strips of 256 amplitudes."""


class DeviceUnavailable(KetserveError):
    """The device that was asked for cannot be used."""


class DeviceFault(KetserveError):
    """The device failed in a way that only a new process can recover from."""


class PowerXor(NamedTuple):
    """XORs the output bits with base^inputs mod modulus, where `address & controls == values`."""

    controls: int
    values: int
    powers: Integers
    """For each byte of an address, and each value of it, base to the power that its input bits contribute."""
    modulus: int
    flips: Integers
    """For each byte of the result, and each value of it, the address bits to flip."""


class Reduction(NamedTuple):
    """Sums of squared magnitudes. Each subset of `apart` is one task, which runs over the subsets of `looped`.

    Neither mask has bits within a strip. An address adds to the sum numbered by the XOR of its bits' `columns`,
    and no two tasks share a sum. Every address is ORed with `base`.
    """

    base: int
    apart: int
    looped: int
    columns: Integers
    num_sums: int


class Draws(NamedTuple):
    """Draws `starts[i]` up to `starts[i + 1]` fall in chunk `chunks[i]`, at rising `fractions` of its probability."""

    chunks: Integers
    starts: Integers
    fractions: Reals


class PauliGroups(NamedTuple):
    """Pauli strings, grouped by the address bits that they flip.

    A group numbers its pairs of amplitudes by dropping the top bit of `flips` from the lower address; with no
    flips, each amplitude pairs with itself. A term adds `weight` times the real or imaginary part of
    conj(upper) * lower, negated where the pair's number has an odd count of the bits in `signs`.
    A group's terms are sorted into 32 runs: real parts first, then by the bits of `signs` that number a strip.
    """

    flips: Integers
    starts: Integers
    """32 for each group, and one more."""
    signs: Integers
    weights: Reals


class State(Protocol):
    """A borrowed buffer. It starts as the single amplitude 1, with `size_bits` 0."""

    def shape(self, widest: int) -> Shape:
        """How to plan steps that move up to `widest` wires."""

    def load_tables(self, tables: Complexes) -> None:
        """Sets the entries that later stages refer to."""

    def run(self, stage: Stage) -> Integers:
        """Returns where each address bit went."""

    def clear(self, start: int, stop: int) -> None:
        """Zeroes the amplitudes that a growing state gains, so `start` is at least 1."""

    def power_xor(self, size_bits: int, permutation: PowerXor) -> None: ...

    def gather(self, address_bits: Integers, indices: Integers | range) -> Amplitudes:
        """The amplitudes at `indices`, whose bit q lies at address bit `address_bits[q]`."""

    def sum_squares(self, reduction: Reduction) -> Reals: ...

    def pick(self, draws: Draws) -> Integers:
        """The address of each draw, which never has amplitude zero."""

    def sum_paulis(self, size_bits: int, groups: PauliGroups) -> float: ...

    def release(self) -> None:
        """Waits for work in flight and gives the buffer back."""


class Backend(Protocol):
    name: str

    @property
    def device(self) -> Device: ...

    def free_bytes(self) -> int:
        """The memory that a job could use now, counting the idle buffer."""

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop) -> State: ...
