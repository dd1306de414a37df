"""A lowered circuit: a flat list of instructions, with no loops and no jumps."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Operators
from ketserve.values import Complexes, Integers


class Condition(Hashable, Protocol):
    @property
    def clbits(self) -> tuple[int, ...]:
        """The clbits that it reads."""

    def holds(self, read_clbit: Callable[[int], Integers]) -> NDArray[np.bool_]:
        """For many runs at once. `read_clbit` gives a 0 or a 1 for each. A constant may give a single value."""


@dataclass(frozen=True, eq=False)
class _Conditional:
    when: Condition | None = field(default=None, kw_only=True)
    """Read once, before the instruction changes any clbit."""


@dataclass(frozen=True, eq=False)
class Apply(_Conditional):
    """Gates, raw operators and channels."""

    operators: Operators
    left_only: bool = False
    """Whether they act only once on a density matrix, and on the bits of its flat index. Its rows come first."""


@dataclass(frozen=True, eq=False)
class Measure(_Conditional):
    """Its qubits are distinct, and so are its clbits."""

    qubits: tuple[int, ...]
    clbits: tuple[int, ...]
    is_final: bool = False
    """Set where only shots see it: a final measurement that cannot wait for the end, because it has a condition."""


@dataclass(frozen=True, eq=False)
class Reset(_Conditional):
    qubits: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Collapse(_Conditional):
    qubits: tuple[int, ...]
    outcomes: tuple[int, ...]
    place: str
    """Where the request has it, for the error when the outcomes are impossible."""


@dataclass(frozen=True, eq=False)
class Latch(_Conditional):
    """Sets a scratch clbit to whether `when` holds, which is how a block's condition is read only on entry."""

    clbit: int


@dataclass(frozen=True, eq=False)
class SetAmplitudes(_Conditional):
    start: int
    values: Complexes


@dataclass(frozen=True, eq=False)
class Combine(_Conditional):
    weight: complex
    terms: tuple[tuple[str, complex], ...]
    """The ids of other quregs, each with its weight. The job's own is not among them."""


@dataclass(frozen=True, eq=False)
class Record(_Conditional):
    """It has a condition only in a job on a qureg."""

    outputs: tuple[str, ...]
    measured: Mapping[int, int]
    """As in `Program`, for the measurements before it."""


Instruction = Apply | Measure | Reset | Collapse | Latch | SetAmplitudes | Combine | Record


class Program(NamedTuple):
    instructions: list[Instruction]
    """A repeated one may be the same object each time."""
    num_clbits: int
    """Scratch clbits included. They come after the circuit's own."""
    measured: Mapping[int, int]
    """Final measurements, which have no instruction: the qubit that each clbit ends up reading. Empty on a qureg."""
