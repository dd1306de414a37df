"""The primitives that a device provides. They work on addresses, and know nothing of qubits."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ketserve.errors import KetserveError
from ketserve.operators import Precision
from ketserve.results import Device
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import AddressMap, Pairing
from ketserve_kernels.jit import Records
from ketserve_kernels.stage import Prepared, Shape, Stage

Amplitudes: TypeAlias = NDArray[np.complexfloating[Any, Any]]
Stop: TypeAlias = Callable[[], object]
"""Called between pieces of work. It cancels the work by raising."""

AMPLITUDE_TYPES: dict[Precision, np.dtype[Any]] = {"single": np.dtype("complex64"), "double": np.dtype("complex128")}
PIECE = 1 << 21
"""Amplitudes pass between a device and the host this many at a time."""
STRIP_BITS = 8
CHUNK_BITS = 12
"""Readouts work on chunks of 16 strips of 256 amplitudes."""
MOST_SUMS = 192
"""For each row, from one launch."""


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
    largest: bool
    """Takes the maximum in place of the sum."""


class Draws(NamedTuple):
    """Draws `starts[i]` up to `starts[i + 1]` fall in chunk `chunks[i]`, at rising `fractions` of its probability."""

    chunks: Integers
    starts: Integers
    fractions: Reals


IMAGINARY = 1 << 30
PAULI_TERM = np.dtype([("signs", np.int64), ("weight", np.float64), ("flips", np.int32), ("slot", np.int32)])


class PauliPass(NamedTuple):
    """Amplitudes are numbered so that the address of each is the XOR of the `columns` of its number's set bits.

    A term sends to each number `weight` times the amplitude at `number ^ flips`, negated where the number has an
    odd count of the bits in `signs`, and times -i if `flips` has the bit IMAGINARY. Equal flips are neighbours.
    """

    columns: Integers
    """A state smaller than a tile has columns of zero, and so is seen several times."""
    tile_bits: int
    """No term flips a higher bit of a number."""
    row_width: int
    """The bits of a number above these count rows."""
    first_row: int
    num_rows: int
    terms: Records
    """One with a `slot` of 0 or more ends the run of terms that are summed there."""
    num_sums: int


class HermitianSum(NamedTuple):
    """An operator, as Pauli strings grouped by the address bits that they flip, plus tables on the diagonal.

    Group g has the terms from `starts[g]` up to `starts[g + 1]`. A term adds to each address `weight` times the
    amplitude at `address ^ flips`, negated where the address has an odd count of the bits in `signs`.
    Table t is indexed by the address bits from `bits[bit_starts[t]]` up to the next table's. They lie end to end.
    """

    flips: Integers
    starts: Integers
    signs: Integers
    weights: Complexes
    bit_starts: Integers
    bits: Integers
    tables: Reals


class Mixture(NamedTuple):
    """Row r of a pairing becomes `keep` times itself, plus the other state's terms `starts[r]` to `starts[r + 1]`.

    A row's offset is XORed into its addresses. If `keep` is 0, the row is not read.
    """

    keep: complex
    own_offsets: Integers
    starts: Integers
    other_offsets: Integers
    factors: Complexes


class RowLimits(NamedTuple):
    """For the points of a sweep, as the rows of one state. All count bits."""

    least_width: int
    """A narrower row is padded to this, so that it is a whole tile."""
    most_width: int
    """A wider point gains more from a plan for its own numbers than that plan costs."""
    most_size: int


class State(Protocol):
    """A borrowed buffer. `clear` must start it."""

    def shape(self, widest: int, size_bits: int, row_bits: int) -> Shape:
        """How to plan steps that move up to `widest` wires, and none of the top `row_bits`."""

    def pauli_tile(self, width: int) -> tuple[int, int]:
        """The bits in a tile of a `PauliPass` over rows this wide, and how many are the lowest address bits."""

    def load_tables(self, tables: Complexes) -> None:
        """Sets the entries that later stages refer to."""

    def load_dials(self, dials: Complexes, sums: bool) -> None:
        """Sets e^(ia) for each row and dial. With `sums`, stages also sum the G of each e^(iaG) over each row."""

    def dial_sums(self) -> Reals: ...

    def prepare(self, shape: Shape, stage: Stage) -> Prepared: ...

    def clear(self, start: int, stop: int) -> None:
        """Zeroes amplitudes, except that address 0 becomes 1."""

    def power_xor(self, size_bits: int, permutation: PowerXor) -> None: ...

    def gather(self, addresses: AddressMap, numbers: Integers | range) -> Amplitudes: ...

    def scatter(self, addresses: AddressMap, first: int, values: Amplitudes) -> None:
        """Writes `values` at the numbers from `first` on."""

    def sum_squares(self, reduction: Reduction) -> Reals: ...

    def pick(self, addresses: AddressMap, draws: Draws) -> Integers:
        """The number of each draw, whose amplitude is never zero. A chunk is a range of numbers."""

    def sum_paulis(self, one: PauliPass) -> Reals:
        """For each row and slot, the expectation of its terms."""

    def add_image(self, one: PauliPass, offset: int, is_first: bool, is_last: bool) -> None:
        """Adds the terms times the state to the image, which is `offset` further on, and at first counts as zero.

        The last pass leaves state + i image in place of the state, and state - i image in place of the image.
        """

    def sum_image_squares(self, size_bits: int, operator: HermitianSum) -> float:
        """The squared norm of the operator times the state, which is never stored."""

    def gram(self, rows: Integers, summed: Integers) -> Complexes:
        """M times its adjoint, where bit b of M's row number adds `rows[b]` to the address, and likewise its column."""

    def mix(self, other: Self, pairing: Pairing, mixture: Mixture) -> None: ...

    def compare(self, other: Self, pairing: Pairing) -> Reals:
        """For each row: both parts of the sum of own * conj(other), the sum of |own - other|^2, and the largest
        real or imaginary part of own - other."""

    def finish(self) -> None:
        """Waits for work in flight."""

    def release(self) -> None:
        """Waits for work in flight and gives the buffer back."""


class Backend(Protocol):
    name: str

    @property
    def device(self) -> Device: ...

    def free_bytes(self) -> int:
        """The memory that a job could use now, counting idle buffers."""

    def row_limits(self, precision: Precision, widest: int) -> RowLimits: ...

    def borrow(self, num_qubits: int, precision: Precision, stop: Stop, is_alone: bool) -> State:
        """`is_alone` promises that no other state is borrowed until this one is released."""
