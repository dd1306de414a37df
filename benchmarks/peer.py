"""What the benchmark needs from another simulator."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Kind, Operators

WINDOW = 64
"""Answers are compared on windows of this many neighbouring amplitudes."""


class Gate(NamedTuple):
    matrix: NDArray[np.complex128]
    targets: list[int]
    controls: list[int]


class Peer(Protocol):
    name: str
    settings: Sequence[Any]

    def run(self, gates: list[Gate], setting: Any, windows: list[int]) -> tuple[float, NDArray[Any]]:
        """Seconds from reset to a finished state, fusion included, and the amplitudes from each start in `windows`."""

    def close(self) -> None: ...


def gates_of(operators: Operators) -> Iterator[Gate]:
    if (operators.kinds != Kind.MATRIX).any() or (operators.control_masks != operators.control_values).any():
        raise ValueError("peers are given only matrices, with controls on 1")
    for index, mask in enumerate(operators.control_masks.tolist()):
        targets = operators.targets[operators.target_starts[index] : operators.target_starts[index + 1]].tolist()
        size = 1 << len(targets)
        matrix = operators.data[operators.data_starts[index] :][: size * size].reshape(size, size)
        yield Gate(matrix, targets, [qubit for qubit in range(mask.bit_length()) if mask >> qubit & 1])
