"""What a job reports, with every default filled in."""

from dataclasses import dataclass
from typing import Literal

from ketserve.operators import Observable
from ketserve.values import Integers


@dataclass(frozen=True)
class Probabilities:
    """Exactly one of the fields is set."""

    qubits: tuple[int, ...] | None
    indices: Integers | None


@dataclass(frozen=True)
class Amplitudes:
    indices: Integers | None
    """None for the whole state."""


@dataclass(frozen=True)
class Shots:
    kind: Literal["counts", "samples"]
    shots: int
    bits: tuple[int, ...]
    """What each bit of the result reads, least significant first."""
    of_clbits: bool
    """Whether those are clbits rather than qubits. A clbit that was never written is 0."""


@dataclass(frozen=True)
class MostLikely:
    k: int
    """At most the number of basis states."""


@dataclass(frozen=True)
class Expectation:
    observables: tuple[Observable, ...]
    is_list: bool
    """Whether the value has an axis over the observables. Otherwise there is one."""
    complex: bool


@dataclass(frozen=True)
class Variance:
    observables: tuple[Observable, ...]
    """Hermitian."""
    is_list: bool


@dataclass(frozen=True)
class Gradient:
    observables: tuple[Observable, ...]
    """Hermitian."""
    is_list: bool
    wrt: tuple[str, ...]
    """Distinct parameters, at least one. Some may be in no formula."""


@dataclass(frozen=True)
class DensityMatrix:
    """Exactly one of the fields is set."""

    qubits: tuple[int, ...] | None
    indices: Integers | None
    """A row and a column of the whole matrix for each entry, in shape (entries, 2)."""


@dataclass(frozen=True)
class TotalProbability:
    pass


@dataclass(frozen=True)
class Purity:
    pass


@dataclass(frozen=True)
class Comparison:
    """The other qureg has the same qubits and precision. Only a fidelity can pair a vector with a density matrix."""

    kind: Literal["inner_product", "fidelity", "distance", "max_distance"]
    qureg: str


Output = (
    Probabilities
    | Amplitudes
    | Shots
    | MostLikely
    | Expectation
    | Variance
    | Gradient
    | DensityMatrix
    | TotalProbability
    | Purity
    | Comparison
)
