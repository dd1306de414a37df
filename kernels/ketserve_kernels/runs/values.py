"""What the simulator reports for an output."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from numpy.typing import NDArray

from ketserve.values import Integers, Reals


class Bitstrings(NamedTuple):
    kind: Literal["counts", "samples"]
    words: Integers
    """A row for each shot, 64 bits to a word, least significant first."""
    width: int


class Likeliest(NamedTuple):
    indices: Integers
    chances: Reals
    width: int


class Estimate(NamedTuple):
    mean: NDArray[Any]
    stderr: Reals
    """Of the same shape, which may have no axes. For a complex number it covers both parts together."""


class Stack(NamedTuple):
    """Several evaluations in a row, along the first axis."""

    values: NDArray[Any]


Value = float | complex | NDArray[Any] | Bitstrings | Likeliest | Estimate | Stack

Report = Callable[[str, Value], None]
"""Takes an output's name and value. It is reported for each point of a sweep, and within that for each record."""
