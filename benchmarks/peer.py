"""What the benchmark needs from another simulator."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from benchmarks.observables import Term
from ketserve.operators import Kind, Operators
from ketserve.values import Reals

WINDOW = 64
"""Answers are compared on windows of this many neighbouring amplitudes."""


class Gate(NamedTuple):
    matrix: NDArray[np.complex128]
    """In a sweep, a gate that changes has a matrix for each point."""
    targets: list[int]
    controls: list[int]


class Fusion(NamedTuple):
    """For None, a peer has its own choice."""

    width: int | None
    host_threads: int | None = None

    def __str__(self) -> str:
        return f"{self.width or 'default'}" + (f", host threads {self.host_threads}" if self.host_threads else "")


class Loop(NamedTuple):
    seconds: float
    native_seconds: float
    """Without the time that Python takes."""
    expectations: Reals


class Peer(Protocol):
    name: str
    settings: Sequence[Any]
    loop_settings: Sequence[Any]

    def run(self, gates: list[Gate], setting: Any, windows: list[int]) -> tuple[float, NDArray[Any]]:
        """Seconds from reset to a finished state, fusion included, and the amplitudes from each start in `windows`."""

    def loop(self, gates: list[Gate], points: int, terms: list[Term], setting: Any) -> Loop:
        """Resets the state, applies the gates and reads the expectation, for each of the first `points` points."""

    def time_readouts(self, gates: list[Gate], terms: list[Term]) -> Iterator[tuple[float, Reals]]:
        """Again and again: the seconds that it takes to read each term's string in the gates' state, and the values."""

    def close(self) -> None: ...


def gates_of(operators: Operators) -> Iterator[Gate]:
    if (operators.kinds != Kind.MATRIX).any() or (operators.control_masks != operators.control_values).any():
        raise ValueError("peers are given only matrices, with controls on 1")
    for index, mask in enumerate(operators.control_masks.tolist()):
        targets = operators.targets[operators.target_starts[index] : operators.target_starts[index + 1]].tolist()
        size = 1 << len(targets)
        matrix = operators.data[operators.data_starts[index] :][: size * size].reshape(size, size)
        yield Gate(matrix, targets, [qubit for qubit in range(mask.bit_length()) if mask >> qubit & 1])
