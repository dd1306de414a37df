"""What the simulator runs: nameless operators and observables, as flat arrays that compiled code can read."""

from enum import IntEnum
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Precision = Literal["single", "double"]
Method = Literal["statevector", "density_matrix"]


class Kind(IntEnum):
    """How to read an operator's data. Its first target is the least significant bit of every index."""

    MATRIX = 0
    """4^k entries, row by row, for 1 to 10 targets. Like a diagonal, it need not be unitary."""
    DIAGONAL = 1
    """2^k entries for any number of targets. With none, a phase."""
    PARITY = 2
    """Two entries: the factor where the targets hold an even number of ones, then where they hold an odd number."""
    POWER_XOR = 3
    """Three whole numbers: a base below the modulus, a modulus of at most 2^32, and how many targets are inputs.

    The other targets are XORed with base^inputs mod modulus.
    """
    KRAUS = 4
    """A channel on 1 to 5 targets: how many matrices, then each as for MATRIX. No channel has controls."""
    DEPOLARIZE = 5
    """One number: the chance, shared equally, of the Pauli strings on the targets other than the identity."""
    DEPHASE = 6
    """As DEPOLARIZE, for strings of I and Z."""
    PHASE_DIAL = 7
    """No targets. The phase e^(ia), whose angle differs between the points of a sweep.

    Its one entry has the number of a formula as its real part, and as its imaginary part a factor on that formula.
    """
    TURN_DIAL = 8
    """As PHASE_DIAL, for [[cos a, -sin a], [sin a, cos a]] on two states of one or two targets: all 0, and all 1.

    It has no controls.
    """
    EXCHANGE_DIAL = 9
    """As TURN_DIAL, on the states where only the second of two targets is 1, and where only the first is."""


class Operators(NamedTuple):
    """Operators in the order applied. All arrays are contiguous and writable.

    Operator `i` acts on `targets[target_starts[i]:target_starts[i + 1]]` wherever
    `index & control_masks[i] == control_values[i]`. Its entries begin at `data[data_starts[i]]`,
    and several operators may share them.
    """

    kinds: NDArray[np.int64]
    target_starts: NDArray[np.int64]
    targets: NDArray[np.int64]
    control_masks: NDArray[np.int64]
    control_values: NDArray[np.int64]
    data_starts: NDArray[np.int64]
    data: NDArray[np.complex128]

    def part(self, start: int, stop: int) -> "Operators":
        """A view of some operators, which shares all of `targets` and `data`."""
        rows = slice(start, stop)
        return Operators(
            self.kinds[rows],
            self.target_starts[start : stop + 1],
            self.targets,
            self.control_masks[rows],
            self.control_values[rows],
            self.data_starts[rows],
            self.data,
        )


class DiagonalTerm(NamedTuple):
    qubits: tuple[int, ...]
    values: NDArray[np.complex128]


class Observable(NamedTuple):
    """A weighted sum of Pauli strings, plus diagonal terms.

    A string has X on the qubits that are only in its `x_masks` entry, Z on those only in `z_masks`, and Y on both.
    """

    x_masks: NDArray[np.int64]
    z_masks: NDArray[np.int64]
    coefficients: NDArray[np.complex128]
    diagonals: tuple[DiagonalTerm, ...] = ()
