"""A vector of amplitudes on a device."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Self

import numpy as np

from ketserve.operators import Observable, Operators, Precision
from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at
from ketserve_kernels.backend import CHUNK_BITS, STRIP_BITS, Amplitudes, Backend, Stop
from ketserve_kernels.operator_lists import POWER_XOR, measure_batch
from ketserve_kernels.planner.fusion import fuse
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.planner.planner import plan_stages
from ketserve_kernels.power_xor import describe_power_xor
from ketserve_kernels.progress import Advance
from ketserve_kernels.readouts import chances
from ketserve_kernels.readouts.paulis import pauli_expectations
from ketserve_kernels.stage import NO_DIAL, Prepare, Work

LEAST_READ_BITS = CHUNK_BITS + 1
"""Readouts need this much of a state in memory."""


class Register:
    """Starts in |0...0>, in a buffer that it borrows from the back end until it is closed."""

    def __init__(
        self,
        backend: Backend,
        num_qubits: int,
        precision: Precision,
        stop: Stop = lambda: None,
        is_alone: bool = False,
        padding: int = 0,
    ) -> None:
        """The buffer has room for `padding` more wires."""
        self.num_qubits = num_qubits
        self.stop = stop
        self.state = backend.borrow(num_qubits + padding, precision, lambda: self.stop(), is_alone)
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

    def apply(self, operators: Operators, advance: Advance = lambda _: None) -> None:
        """Applies the operators in order. A GPU may still be working when this returns."""
        for work, done in self.plan(operators, self.num_qubits, 0, self.state.prepare):
            work()
            advance(done / len(operators.kinds))

    def plan(
        self, operators: Operators, size_bits: int, row_bits: int, prepare: Prepare, origins: Integers | None = None
    ) -> Iterator[tuple[Work, float]]:
        """Yields each piece of work, and how many operators are done after it. The layout changes as if it ran.

        The top `row_bits` of the `size_bits` address bits stay in place, if all are in memory. A stage names
        each dial by one of the operators that share it, and `origins` gets that one for each of them.
        """
        start, count = 0, len(operators.kinds)
        for stop in (*np.flatnonzero(operators.kinds == POWER_XOR).tolist(), count):
            while start < stop:
                self.stop()
                end, _ = measure_batch(operators, start, stop)
                fused = fuse(operators, start, end, self.layout.wires)
                yield partial(self.state.load_tables, fused.tables), start
                shape = self.state.shape(fused.widest, size_bits, row_bits)
                for work, share in plan_stages(fused, shape, self.layout, prepare):
                    yield work, start + share * (end - start)
                if origins is not None:
                    dialled = np.flatnonzero(fused.steps["source"] != NO_DIAL)
                    origins[fused.steps["source"][dialled]] = fused.steps["dial"][dialled]
                start = end
            if stop < count:
                permutation = describe_power_xor(operators, stop, self.materialise())
                yield partial(self.state.power_xor, self.layout.size_bits, permutation), stop
                start = stop + 1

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

    def sample_rows(self, num_qubits: int, rows: Integers, rng: np.random.Generator) -> Integers:
        """A basis state of the lowest qubits from each of `rows`, which the other qubits number."""
        bits = self.materialise()
        return chances.sample_rows(self.state, self.layout.size_bits, bits, num_qubits, rows, rng)

    def expectation(self, observable: Observable) -> complex:
        return complex(self.expectations([observable])[0, 0])

    def expectations(
        self, observables: Sequence[Observable], row_qubits: Sequence[int] = (), rows: range = range(1)
    ) -> Complexes:
        """For each of some values of `row_qubits`, and each observable."""
        values = pauli_expectations(
            self.state, self.materialise(), self.layout.size_bits, observables, row_qubits, rows
        )
        for column, observable in zip(values.T, observables, strict=True):
            for qubits, table in observable.diagonals:
                column += self.probabilities([*qubits, *row_qubits]).reshape(-1, len(table))[rows] @ table
        return values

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
