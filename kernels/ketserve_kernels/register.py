"""A vector of amplitudes on a device."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ketserve.operators import Kind, Observable, Operators, Precision
from ketserve.values import Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.backend import CHUNK_BITS, STRIP_BITS, Amplitudes, Backend, Stop
from ketserve_kernels.operator_lists import measure_batch
from ketserve_kernels.planner.fusion import fuse
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.planner.planner import run_stages
from ketserve_kernels.power_xor import describe_power_xor
from ketserve_kernels.readouts import chances
from ketserve_kernels.readouts.paulis import pauli_expectation

LEAST_READ_BITS = CHUNK_BITS + 1
"""Readouts need this much of a state in memory."""


class Register:
    """Starts in |0...0>, in a buffer that it borrows from the back end until it is closed."""

    def __init__(
        self, backend: Backend, num_qubits: int, precision: Precision, stop: Stop = lambda: None, is_alone: bool = False
    ) -> None:
        self.num_qubits = num_qubits
        self.stop = stop
        self.state = backend.borrow(num_qubits, precision, lambda: self.stop(), is_alone)
        self._is_open = True
        self.restart()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.state.release()

    def restart(self) -> None:
        self.layout = Layout()
        self.state.clear(0, 1 << STRIP_BITS)  # A CPU loads a whole row of lanes.

    def apply(self, operators: Operators) -> None:
        """Applies the operators in order. A GPU may still be working when this returns."""
        start = 0
        for index in np.flatnonzero(operators.kinds == Kind.POWER_XOR).tolist():
            self._apply_in_stages(operators, start, index)
            permutation = describe_power_xor(operators, index, self.materialise())
            self.state.power_xor(self.layout.size_bits, permutation)
            start = index + 1
        self._apply_in_stages(operators, start, len(operators.kinds))

    def amplitudes(self, indices: Integers | range | None = None) -> Amplitudes:
        if indices is None:
            indices = range(1 << self.num_qubits)
        wanted = indices if isinstance(indices, range) else np.array(indices, np.int64)
        return self.state.gather(address_map(self.columns()), wanted)

    def probabilities(self, qubits: Sequence[int]) -> Reals:
        """The chance of each outcome of `qubits`, the first being the least significant."""
        bits = self.grow(LEAST_READ_BITS)[list(qubits)].tolist()
        size_bits = self.layout.size_bits
        awake = chances.marginal(self.state, size_bits, [bit for bit in bits if bit < size_bits])
        if len(awake) == 1 << len(bits):
            return awake
        result = np.zeros((2,) * len(bits))
        part = result[(*(slice(None) if bit < size_bits else 0 for bit in reversed(bits)), ...)]
        part[...] = awake.reshape(part.shape)
        return result.ravel()

    def sample(self, shots: int, rng: np.random.Generator, ignores_layout: bool = False) -> Integers:
        """Independent draws of a basis state. Making them the same in any layout is slower."""
        if ignores_layout:
            self.materialise()
            bits = self.layout.address_bits()[: max(self.num_qubits, LEAST_READ_BITS)]
            return chances.sample(self.state, self.layout.size_bits, bits, shots, rng)
        self.grow(LEAST_READ_BITS)
        size_bits = self.layout.size_bits
        return self.indices_at(chances.sample(self.state, size_bits, np.arange(size_bits), shots, rng))

    def expectation(self, observable: Observable) -> complex:
        address_bits = self.materialise()
        total = pauli_expectation(self.state, self.layout.size_bits, address_bits, observable)
        return total + sum(complex(term.values @ self.probabilities(term.qubits)) for term in observable.diagonals)

    def indices_at(self, addresses: Integers) -> Integers:
        return addresses_at(address_map(1 << self.layout.address_bits().argsort()), addresses)

    def columns(self) -> Integers:
        """What each qubit adds to an address, with the whole state in memory."""
        return 1 << self.materialise()

    def materialise(self) -> Integers:
        """Puts the whole state in memory. Returns each qubit's address bit."""
        return self.grow(max(self.num_qubits, LEAST_READ_BITS))

    def grow(self, size_bits: int) -> Integers:
        """Wakes wires until there are `size_bits` in memory. Returns each qubit's address bit."""
        layout = self.layout
        if size_bits > layout.size_bits:
            self.state.clear(1 << layout.size_bits, 1 << size_bits)
            layout.size_bits = size_bits
        return layout.address_bits()[: self.num_qubits]

    def _apply_in_stages(self, operators: Operators, start: int, stop: int) -> None:
        while start < stop:
            self.stop()
            end, _ = measure_batch(operators, start, stop)
            fused = fuse(operators, start, end, self.layout.wires)
            self.state.load_tables(fused.tables)
            run_stages(fused, self.state.shape(fused.widest), self.layout, self.state.run)
            start = end
