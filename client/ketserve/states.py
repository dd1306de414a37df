"""The shape of a register, the states that it can start in, and the changes that rebuild it."""

from dataclasses import dataclass
from typing import NamedTuple

from ketserve.operators import Method, Precision
from ketserve.program import Apply, SetAmplitudes
from ketserve.values import Complexes


class StateShape(NamedTuple):
    num_qubits: int
    kind: Method
    precision: Precision

    @property
    def index_bits(self) -> int:
        """A density matrix is a vector on twice the qubits, with the index row + column * 2^num_qubits."""
        return self.num_qubits * (2 if self.kind == "density_matrix" else 1)


@dataclass(frozen=True)
class ProductState:
    """The qubits of one mask are |+>, those of the other are |1>, and the rest are |0>."""

    plus_mask: int = 0
    ones_mask: int = 0


@dataclass(frozen=True)
class BlankState:
    """Every entry is 0."""


@dataclass(frozen=True)
class DebugState:
    """Entry k is (2k + (2k + 1)i) / 10."""


@dataclass(frozen=True, eq=False)
class GivenState:
    values: Complexes
    """A vector, which a density matrix takes as its projector, or a matrix as [row, column]."""


@dataclass(frozen=True)
class CopiedState:
    """A vector becomes its projector in a density matrix. The precision may differ."""

    qureg: str


InitialState = ProductState | BlankState | DebugState | GivenState | CopiedState

Change = ProductState | BlankState | DebugState | GivenState | Apply | SetAmplitudes
"""An entry of a qureg's journal. It has no condition, draws nothing and reads no other qureg."""
