"""Where each qubit is in memory."""

from collections.abc import Sequence

import numpy as np

from ketserve.sizing import MAX_QUBITS
from ketserve.values import Integers
from ketserve_kernels.bits import lowest_bit, move_bits
from ketserve_kernels.jit import jit


class Layout:
    """Maps qubits to wires, and wires to address bits. The state is never put back in order.

    Only the lowest `size_bits` address bits exist in memory. The wires above them are asleep: no gate has
    moved them, so they are still |0>. Wires beyond the register's own qubits pad small states to a whole tile,
    and wake last.
    """

    def __init__(self, awake: Sequence[int] = ()) -> None:
        """`awake` lists the qubits at the lowest address bits."""
        self.wires: Integers = np.arange(MAX_QUBITS)
        self.positions: Integers = np.arange(MAX_QUBITS)
        if awake:
            self.positions = np.argsort([*awake, *(wire for wire in range(MAX_QUBITS) if wire not in awake)])
        self.size_bits = len(awake)

    def address_bits(self) -> Integers:
        """The address bit of each qubit."""
        return self.positions[self.wires]

    def wires_below(self, position: int) -> int:
        return _wires_below(self.positions, position)

    def addresses_of(self, wires: int) -> int:
        return _addresses_of(self.positions, wires)

    def wake(self, wires: int) -> None:
        """Gives the sleeping ones among `wires` the next address bits. The other sleepers keep their order."""
        self.size_bits = _wake(self.positions, self.size_bits, wires & ~self.wires_below(self.size_bits))


@jit
def _wires_below(positions: Integers, position: int) -> int:
    wires = 0
    for wire in range(len(positions)):
        wires |= (positions[wire] < position) << wire
    return wires


@jit
def _addresses_of(positions: Integers, wires: int) -> int:
    return move_bits(wires, positions)


@jit
def _wake(positions: Integers, size_bits: int, sleepers: int) -> int:
    while sleepers:
        wire = lowest_bit(sleepers)
        for other in range(len(positions)):
            positions[other] += size_bits <= positions[other] < positions[wire]
        positions[wire] = size_bits
        sleepers, size_bits = sleepers & sleepers - 1, size_bits + 1
    return size_bits
