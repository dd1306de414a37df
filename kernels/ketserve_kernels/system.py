"""Qubits in a state vector or a density matrix."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Self, assert_never

import numpy as np

from ketserve.matrices import H, X
from ketserve.operators import Kind, Operators, Precision
from ketserve.program import Apply, SetAmplitudes
from ketserve.states import (
    BlankState,
    Change,
    CopiedState,
    DebugState,
    GivenState,
    InitialState,
    ProductState,
    StateShape,
)
from ketserve.values import Reals
from ketserve_kernels.addressing import AddressMap, address_map
from ketserve_kernels.backend import PIECE, Amplitudes, Backend, Stop
from ketserve_kernels.bits import bits_of
from ketserve_kernels.operator_lists import measure_batch, on_each, one_operator
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.readouts.density import DensityReadout
from ketserve_kernels.readouts.vector import VectorReadout
from ketserve_kernels.register import Register
from ketserve_kernels.register_pairs import clone
from ketserve_kernels.superoperators import superoperators

NEGLIGIBLE_CHANCES: dict[tuple[bool, Precision], float] = {
    (False, "single"): 1e-10,
    (False, "double"): 1e-24,
    (True, "single"): 1e-6,
    (True, "double"): 1e-14,
}
"""What rounding can make of a chance of zero. A vector squares its errors, and a density matrix does not."""


class System:
    """Starts in |0...0>. With `row_bits`, it is a batch of states, numbered by the qubits above its index bits."""

    def __init__(
        self,
        backend: Backend,
        shape: StateShape,
        stop: Stop = lambda: None,
        row_bits: int = 0,
        is_alone: bool = False,
        padding: int = 0,
    ) -> None:
        self.backend, self.shape, self.row_bits = backend, shape, row_bits
        self.is_density = shape.kind == "density_matrix"
        self.negligible_chance = NEGLIGIBLE_CHANCES[self.is_density, shape.precision]
        self.register = Register(backend, shape.index_bits + row_bits, shape.precision, stop, is_alone, padding)
        self.readout = (
            DensityReadout(self.register, shape.num_qubits, self.negligible_chance)
            if self.is_density
            else VectorReadout(self.register, shape.num_qubits)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def stop(self) -> Stop:
        return self.register.stop

    @stop.setter
    def stop(self, stop: Stop) -> None:
        self.register.stop = stop

    @property
    def row_qubits(self) -> range:
        return range(self.shape.index_bits, self.register.num_qubits)

    def close(self) -> None:
        self.register.close()

    def finish(self) -> None:
        self.register.state.finish()

    def apply(self, operators: Operators, left_only: bool = False, advance: Advance = lambda _: None) -> None:
        """Only a density matrix takes channels."""
        for part, places in self.on_index_bits(operators, left_only):
            self.register.apply(part, part_of(advance, places.start, places.stop, len(operators.kinds)))

    def on_index_bits(self, operators: Operators, left_only: bool) -> Iterator[tuple[Operators, range]]:
        """As the register takes them, in parts, each with the operators that it stands for."""
        start, count = 0, len(operators.kinds)
        if left_only or not self.is_density:
            yield operators, range(count)
            return
        while start < count:
            end, num_entries = measure_batch(operators, start, count)
            yield superoperators(operators, start, end, num_entries, self.shape.num_qubits), range(start, end)
            start = end

    def read(self, start: int, count: int, row_major: bool = False) -> Amplitudes:
        """A density matrix's flat index is row + column * 2^n, or with `row_major` column + row * 2^n."""
        return self.register.state.gather(self._addresses(row_major), range(start, start + count))

    def write(self, start: int, values: Amplitudes, row_major: bool = False) -> None:
        self.register.state.scatter(self._addresses(row_major), start, values)

    def chances_by_row(self, qubits: Sequence[int]) -> Reals:
        return self.readout.chances([*qubits, *self.row_qubits]).reshape(-1, 1 << len(qubits))

    def replay(self, change: Change, advance: Advance = lambda _: None) -> None:
        if isinstance(change, Apply):
            self.apply(change.operators, change.left_only, advance)
        elif isinstance(change, SetAmplitudes):
            self.write(change.start, change.values)
        else:
            self.prepare(change)

    def prepare(self, state: InitialState, quregs: Mapping[str, "System"] = {}) -> None:
        self.register.restart()
        match state:
            case ProductState(plus_mask, ones_mask):
                for mask, matrix in ((plus_mask, H), (ones_mask, X)):
                    if mask:
                        self.apply(on_each(bits_of(mask), Kind.MATRIX, matrix))
            case BlankState():
                self.apply(one_operator(Kind.DIAGONAL, [], [0]))
            case DebugState():
                for piece in self._pieces():
                    self.write(piece.start, (np.arange(2 * piece.start, 2 * piece.stop) / 10).view(complex))
            case GivenState(values) if values.ndim == 1 and self.is_density:
                self._project(values)
            case GivenState(values):
                self.write(0, values.ravel(), row_major=True)
            case CopiedState(qureg):
                self._copy(quregs[qureg])
            case _:
                assert_never(state)

    def _copy(self, source: "System") -> None:
        if source.shape == self.shape:
            clone(self.register, source.register)
        elif source.is_density == self.is_density:
            for piece in self._pieces():
                self.write(piece.start, source.read(piece.start, len(piece)))
        else:
            self._project(source.register.amplitudes())

    def _project(self, vector: Amplitudes) -> None:
        """A matrix of ones, scaled on both sides by the vector."""
        qubits = range(self.shape.num_qubits)
        self.apply(on_each(qubits, Kind.MATRIX, [1, 0, 1, 0]))
        self.apply(one_operator(Kind.DIAGONAL, qubits, vector))

    def _pieces(self) -> list[range]:
        indices = range(1 << self.shape.index_bits)
        return [indices[start : start + PIECE] for start in indices[::PIECE]]

    def _addresses(self, row_major: bool) -> AddressMap:
        columns = self.register.columns()
        return address_map(np.roll(columns, self.shape.num_qubits) if row_major and self.is_density else columns)
