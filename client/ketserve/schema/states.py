"""The shape of each kind of initial state."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.schema.fields import STRICT, Bit, Complex, Index, Items, QuregId


@with_config(STRICT)
class NamedStateRequest(TypedDict):
    """A state that needs no other field."""

    type: Literal["zero", "plus", "blank", "debug"]
    """Every qubit 0; every qubit |+⟩; every entry 0; or entry k equal to (2k + (2k+1)i)/10."""


@with_config(STRICT)
class BasisStateRequest(TypedDict):
    """One basis state."""

    type: Literal["basis"]
    """The kind of state."""
    index: Index
    """Its index, of which qubit 0 is the least significant bit."""


@with_config(STRICT)
class SingleQubitStateRequest(TypedDict):
    """One qubit with a definite value, and every other in |+⟩."""

    type: Literal["single_qubit"]
    """The kind of state."""
    qubit: Index
    """The qubit with a definite value."""
    value: Bit
    """0 or 1."""


@with_config(STRICT)
class VectorStateRequest(TypedDict):
    """A state vector. A density matrix takes its projector."""

    type: Literal["amplitudes"]
    """The kind of state."""
    values: Items[Complex]
    """All 2^n amplitudes."""
    check: NotRequired[bool]
    """Whether the norm must be 1. Default: true."""


@with_config(STRICT)
class MatrixStateRequest(TypedDict):
    """A density matrix."""

    type: Literal["density_matrix"]
    """The kind of state."""
    matrix: Items[Items[Complex]]
    """Its 2^n rows."""
    check: NotRequired[bool]
    """Whether it must be Hermitian and positive semidefinite, with trace 1. Default: true."""


@with_config(STRICT)
class CopiedStateRequest(TypedDict):
    """A copy of a qureg's state. A density matrix takes a vector's projector."""

    type: Literal["qureg"]
    """The kind of state."""
    id: QuregId
    """The qureg, which must have the same number of qubits."""


AnyState = (
    NamedStateRequest
    | BasisStateRequest
    | SingleQubitStateRequest
    | VectorStateRequest
    | MatrixStateRequest
    | CopiedStateRequest
)
StateRequest = Annotated[AnyState, Field(discriminator="type")]
