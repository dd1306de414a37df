"""Where each qubit is in memory."""

from collections.abc import Sequence

import numpy as np

from ketserve.sizing import MAX_QUBITS
from ketserve.values import Integers, mask_of
from ketserve_kernels.bits import bits_of


class Layout:
    """Maps qubits to wires, and wires to address bits. The state is never put back in order.

    Only the lowest `size_bits` address bits exist in memory. The wires above them are asleep: no gate has
    moved them, so they are still |0>. Wires beyond the register's own qubits pad small states to a whole tile,
    and wake last.
    """

    def __init__(self, awake: Sequence[int] = ()) -> None:
        """`awake` lists the qubits at the lowest address bits."""
        self.wires: Integers = np.arange(MAX_QUBITS)
        self.positions: Integers = np.argsort([*awake, *(wire for wire in range(MAX_QUBITS) if wire not in awake)])
        self.size_bits = len(awake)

    def address_bits(self) -> Integers:
        """The address bit of each qubit."""
        return self.positions[self.wires]

    def wires_below(self, position: int) -> int:
        return mask_of(np.flatnonzero(self.positions < position).tolist())

    def addresses_of(self, wires: int) -> int:
        return mask_of(self.positions[bits_of(wires)].tolist())

    def wake(self, wires: int) -> None:
        """Gives the sleeping ones among `wires` the next address bits. The other sleepers keep their order."""
        for wire in bits_of(wires & ~self.wires_below(self.size_bits)):
            self.positions[(self.positions >= self.size_bits) & (self.positions < self.positions[wire])] += 1
            self.positions[wire] = self.size_bits
            self.size_bits += 1
