"""What the planner hands to a back end: one pass over the state. Every mask here is over address bits."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ketserve.values import Integers
from ketserve_kernels.jit import Records

# An instruction acts where `address & controls == values`. Its operands, by kind:
PHASE = 0  # Terms. Its controls are all held bits.
ROTATE = 1  # Terms, which scale the half where `first` is 1; then [[1, -slope], [slope, 1]]. No controls.
FLIP = 2  # Terms, as for ROTATE and whatever the controls are; then a controlled X on `first`.
MATRIX_1 = 3  # Four factors, row by row.
MATRIX_2 = 4  # Sixteen factors, row by row. `first` is the low bit of their index.
EXCHANGE = 5  # Four factors that mix (first, second) = (1, 0) with (0, 1). No controls.
AVERAGE = 6  # Two, each a pair of bits. Where both pairs are 00 or 11, adds `slope` times the sum of those four.
TURN = 7  # One, whose dial is c + is. [[c, -s], [s, c]] where (first, second), which may be one bit, is 00 and 11.
EXCHANGE_TURN = 8  # The same where they are (0, 1) and (1, 0). Neither has controls.
WIDE = 9  # One for each target, with its bit as `mask`. The matrix is at `table`: bands of 8 rows, each by columns.
LOOKUP = 10  # Multiplies by the entry at `table` plus the XOR of `value` over the operands whose `mask` bit is set.

MOST_TERMS = 64

INSTRUCTION = np.dtype(
    [
        ("kind", np.int64),
        ("held", np.int64),  # The bits worked on together in this round. They include `first` and `second`.
        ("first", np.int64),
        ("second", np.int64),
        ("controls", np.int64),
        ("values", np.int64),
        ("slope", np.float64),
        ("table", np.int64),
        ("start", np.int64),  # Its operands are operands[start:stop].
        ("stop", np.int64),
    ]
)

NO_DIAL = -1
OPERAND = np.dtype(
    [
        ("mask", np.int64),
        ("value", np.int64),
        ("factor", np.complex128),
        ("dial", np.int64),  # Only in a PHASE or a turn. A column of the table of dials, which multiplies the factor.
        ("weight", np.float64),  # Corrects the dial's sum for a scale that the state still lacks.
    ]
)
"""As a term: a factor that counts where `address & mask == value`. No mask has a held bit, and the first is 0."""


class Shape(NamedTuple):
    """All that the planner knows about a device."""

    tile_bits: int
    """A stage moves amplitudes only along this many address bits."""
    held_bits: int
    """A round moves them only along this many: in a GPU's registers, or in a CPU's first-level cache."""
    low_bits: int
    """Every tile includes this many of the lowest address bits, so that memory is read in runs."""
    lane_bits: int
    """This many of the lowest address bits are spread over lanes when a tile is loaded, so cannot be held."""
    cheap_bits: int
    """A pass over 2^cheap_bits amplitudes takes about as long as planning it."""


class Stage(NamedTuple):
    """A back end runs this, and may store the tile's bits in any order that puts bits of `keep` lowest."""

    tile: int
    keep: int
    """The bits that the next tile needs too. At least `Shape.low_bits` of them."""
    stored_bits: int
    """Only 2^stored_bits amplitudes are in memory before the stage. The rest are zero, and must not be read."""
    size_bits: int
    """The stage writes 2^size_bits amplitudes."""
    instructions: Records
    operands: Records
    """Their dials, if any, are consecutive."""


def dials_of(stage: Stage) -> range:
    end = int(stage.operands["dial"].max(initial=NO_DIAL)) + 1
    return range(end and end - np.count_nonzero(stage.operands["dial"] != NO_DIAL), end)


Work: TypeAlias = Callable[[], None]


class Prepared(NamedTuple):
    run: Work
    """It may be called many times."""
    destinations: Integers
    """Where it puts each address bit."""


Prepare: TypeAlias = Callable[[Shape, Stage], Prepared]
