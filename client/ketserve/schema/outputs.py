"""The shape of each kind of output."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.schema.circuits import TermRequest
from ketserve.schema.fields import STRICT, Count, Index, Items, QuregId, SomeItems

DEFAULT_SHOTS = 1024


@with_config(STRICT)
class ProbabilitiesRequest(TypedDict):
    """The probabilities of the values of some qubits or of chosen basis states."""

    type: Literal["probabilities"]
    """The kind of output."""
    qubits: NotRequired[SomeItems[Index]]
    """The qubits whose 2^k joint probabilities are wanted, least significant first. Default: all."""
    indices: NotRequired[SomeItems[Index]]
    """Basis states whose probabilities are wanted, in place of `qubits`."""


@with_config(STRICT)
class AmplitudesRequest(TypedDict):
    """Amplitudes of the final state, global phase included."""

    type: Literal["amplitudes"]
    """The kind of output."""
    indices: NotRequired[SomeItems[Index]]
    """Basis states whose amplitudes are wanted. Default: all."""


@with_config(STRICT)
class ShotsRequest(TypedDict):
    """Random measurements: of all the clbits if the circuit measures and else of all qubits, unless some are listed."""

    type: Literal["counts", "samples"]
    """`counts` gives how often each bitstring was read; `samples` gives one bitstring a shot."""
    shots: NotRequired[Count]
    """How many times to measure. Default: 1024."""
    qubits: NotRequired[SomeItems[Index]]
    """The qubits to read, least significant first."""
    clbits: NotRequired[SomeItems[Index]]
    """The clbits to read, least significant first, in place of `qubits`."""


class ObservingRequest(TypedDict, total=False):
    # pydantic does not inherit the docstrings of fields.
    observable: Annotated[Items[TermRequest], Field(description="The terms whose sum is the observable.")]
    observables: Annotated[
        SomeItems[Items[TermRequest]],
        Field(description="Several observables, in place of `observable`. The value has an entry for each."),
    ]


@with_config(STRICT)
class ExpectationRequest(ObservingRequest):
    """The expectation value of an observable, or of each of several."""

    type: Literal["expectation"]
    """The kind of output."""
    complex: NotRequired[bool]
    """Whether to give [re, im], which admits an observable that is not Hermitian. Default: false."""


@with_config(STRICT)
class VarianceRequest(ObservingRequest):
    """The variance of a Hermitian observable, or of each of several."""

    type: Literal["variance"]
    """The kind of output."""


@with_config(STRICT)
class GradientRequest(ObservingRequest):
    """The exact derivatives of a Hermitian observable's expectation by parameters. The circuit must be unitary."""

    type: Literal["gradient"]
    """The kind of output."""
    wrt: NotRequired[SomeItems[str]]
    """The parameters to differentiate by. Default: those of `parameters` and then those of `sweep`, as given."""


@with_config(STRICT)
class MostLikelyRequest(TypedDict):
    """The basis states with the largest probabilities."""

    type: Literal["most_likely"]
    """The kind of output."""
    k: NotRequired[Count]
    """How many to give. Default: 1."""


@with_config(STRICT)
class DensityMatrixRequest(TypedDict):
    """The reduced density matrix of some qubits, or chosen entries of the whole one."""

    type: Literal["density_matrix"]
    """The kind of output."""
    qubits: NotRequired[SomeItems[Index]]
    """The qubits to keep, least significant first. Default: all."""
    indices: NotRequired[SomeItems[Annotated[Items[Index], Field(min_length=2, max_length=2)]]]
    """Entries as [row, column], in place of `qubits`."""


@with_config(STRICT)
class TraceRequest(TypedDict):
    """One number about the whole state."""

    type: Literal["total_probability", "purity"]
    """`total_probability` gives Tr ρ, and `purity` gives Tr ρ²."""


@with_config(STRICT)
class OverlapRequest(TypedDict):
    """How much the state has in common with a qureg's."""

    type: Literal["inner_product", "fidelity"]
    """`inner_product` gives ⟨other|this⟩ or Tr(other† this); `fidelity` gives |⟨other|this⟩|² or ⟨ψ|ρ|ψ⟩."""
    qureg: QuregId
    """The other state, which must have the same qubits and precision."""


@with_config(STRICT)
class DistanceRequest(TypedDict):
    """The size of the difference between the state and a qureg's."""

    type: Literal["distance"]
    """The kind of output."""
    qureg: QuregId
    """The other state, which must have the same qubits, kind and precision."""
    norm: NotRequired[Literal["euclidean", "max"]]
    """The root of the summed squares of all entries, or the largest real or imaginary part. Default: `euclidean`."""


AnyOutput = (
    ProbabilitiesRequest
    | AmplitudesRequest
    | ShotsRequest
    | MostLikelyRequest
    | ExpectationRequest
    | VarianceRequest
    | GradientRequest
    | DensityMatrixRequest
    | TraceRequest
    | OverlapRequest
    | DistanceRequest
)
OutputRequest = Annotated[AnyOutput, Field(discriminator="type")]
