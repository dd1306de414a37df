"""A register of qubits on a device."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from ketserve.operators import Kind, Observable, Operators, Precision
from ketserve.values import Integers, Reals
from ketserve_kernels import readout
from ketserve_kernels.backend import CHUNK_BITS, Amplitudes, Backend, Stop
from ketserve_kernels.paulis import pauli_expectation
from ketserve_kernels.planner.fusion import fuse
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.planner.planner import run_stages
from ketserve_kernels.power_xor import describe_power_xor

OPERATORS_A_BATCH = 8192
"""Operators are fused this many at a time, which bounds the planner's memory."""


class Register:
    """Starts in |0...0>, in a buffer that it borrows from the back end until it is closed."""

    def __init__(self, backend: Backend, num_qubits: int, precision: Precision, stop: Stop = lambda: None) -> None:
        self.num_qubits = num_qubits
        self._stop = stop
        self._layout = Layout()
        self._state = backend.borrow(num_qubits, precision, stop)
        self._is_open = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._state.release()

    def apply(self, operators: Operators) -> None:
        """Applies the operators in order. A GPU may still be working when this returns."""
        start = 0
        for index in np.flatnonzero(operators.kinds == Kind.POWER_XOR).tolist():
            self._apply_in_stages(operators, start, index)
            permutation = describe_power_xor(operators, index, self._materialise())
            self._state.power_xor(self._layout.size_bits, permutation)
            start = index + 1
        self._apply_in_stages(operators, start, len(operators.kinds))

    def amplitudes(self, indices: Integers | None = None) -> Amplitudes:
        wanted = range(1 << self.num_qubits) if indices is None else np.array(indices, np.int64)
        return self._state.gather(self._materialise(), wanted)

    def probabilities(self, qubits: Sequence[int]) -> Reals:
        """The chance of each outcome of `qubits`, the first being the least significant."""
        bits = self._materialise()[list(qubits)].tolist()
        return readout.marginal(self._state, self._layout.size_bits, bits)

    def sample(self, shots: int, rng: np.random.Generator) -> Integers:
        """Independent draws of a basis state."""
        address_bits = self._materialise()
        return readout.indices_at(readout.sample(self._state, self._layout.size_bits, shots, rng), address_bits)

    def expectation(self, observable: Observable) -> complex:
        address_bits = self._materialise()
        total = pauli_expectation(self._state, self._layout.size_bits, address_bits, observable)
        return total + sum(complex(term.values @ self.probabilities(term.qubits)) for term in observable.diagonals)

    def _apply_in_stages(self, operators: Operators, start: int, stop: int) -> None:
        for first in range(start, stop, OPERATORS_A_BATCH):
            self._stop()
            fused = fuse(operators, first, min(first + OPERATORS_A_BATCH, stop), self._layout.wires)
            self._state.load_tables(fused.tables)
            run_stages(fused, self._state.shape(fused.widest), self._layout, self._state.run)

    def _materialise(self) -> Integers:
        """Puts the whole state in memory, padded to the size that readouts need. Returns each qubit's address bit."""
        layout = self._layout
        stored_bits = layout.size_bits
        layout.wake((1 << max(self.num_qubits, CHUNK_BITS + 1)) - 1)
        if layout.size_bits > stored_bits:
            self._state.clear(1 << stored_bits, 1 << layout.size_bits)
        return layout.address_bits()[: self.num_qubits]
