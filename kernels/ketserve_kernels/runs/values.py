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


Value = float | complex | NDArray[Any] | Bitstrings | Likeliest

Report = Callable[[str, Value], None]
"""Takes an output's name and value. A recorded output is reported once for each record, in order."""
