"""The shapes of requests. The OpenAPI page is generated from these types."""

from typing import Annotated, Literal, NotRequired, TypeVar

from pydantic import ConfigDict, Field, GetPydanticSchema, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.operators import Method, Precision

DEFAULT_SHOTS = 1024

_STRICT = ConfigDict(strict=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)


def _one_error(message: str) -> GetPydanticSchema:
    """Makes a union report one error, rather than one for each of its members."""
    settings = {"mode": "left_to_right", "custom_error_type": "wrong_type", "custom_error_message": message}
    return GetPydanticSchema(lambda source, handler: {**handler(source), **settings})


_Item = TypeVar("_Item")
# Without fail_fast, a million bad entries would make a million error objects.
Items = Annotated[list[_Item], Field(fail_fast=True)]
SomeItems = Annotated[list[_Item], Field(fail_fast=True, min_length=1)]
Index = Annotated[int, Field(ge=0)]
Count = Annotated[int, Field(ge=1)]
Bit = Annotated[int, Field(ge=0, le=1)]
QuregId = Annotated[str, Field(min_length=1, max_length=128)]
Seconds = Annotated[float, Field(gt=0, le=1e9)]
Complex = Annotated[
    float | Annotated[Items[float], Field(min_length=2, max_length=2)],
    _one_error("Input should be a finite number, or a pair [re, im] of them"),
]
Param = Annotated[float | str, _one_error('Input should be a finite number, or an expression such as "pi/2"')]


@with_config(_STRICT)
class TermRequest(TypedDict, total=False):
    """One term of an observable: `coeff` times one of `pauli`, `matrix` and `diagonal`."""

    coeff: Complex
    """The term's weight, a number or [re, im]. Default: 1."""
    pauli: Annotated[str, Field(examples=["X0 Z3"])]
    """Pauli letters with their qubits, separated by spaces. The empty string is the identity."""
    matrix: Items[Items[Complex]]
    """The rows of a matrix on `qubits`, of which there may be up to 6."""
    diagonal: Items[Complex]
    """The 2^k diagonal entries of an operator on `qubits`."""
    qubits: SomeItems[Index]
    """The qubits of `matrix` or `diagonal`, least significant first."""


@with_config(_STRICT)
class ConditionRequest(TypedDict, total=False):
    """A condition on clbits: either `clbits` and `equals`, or `expr` alone."""

    clbits: SomeItems[Index]
    """The clbits that make up a number, least significant first."""
    equals: Index
    """The value that the number must have."""
    expr: Annotated[str, Field(examples=["c[0] ^ c[1]"])]
    """An expression over clbits and whole numbers, which holds unless its value is 0."""


@with_config(_STRICT)
class SummandRequest(TypedDict):
    """A qureg that `combine` adds to the state."""

    qureg: QuregId
    """Its id. It must have the state's qubits, kind and precision."""
    weight: NotRequired[Complex]
    """Its factor, a number or [re, im]. Default: 1."""


@with_config(_STRICT)
class OpRequest(TypedDict):
    """One step of a circuit. `GET /v1/info` lists the ops, and the fields that each takes."""

    op: Annotated[str, Field(examples=["h", "cx", "rz"])]
    """The op's name, in either case."""
    qubits: NotRequired[Items[Index]]
    """The qubits acted on, in OpenQASM's order. The first is the least significant bit of a matrix or table."""
    params: NotRequired[Annotated[Items[Param], Field(examples=[[0.3], ["pi/2"]])]]
    """Angles in radians, in OpenQASM's order: numbers or expressions."""
    controls: NotRequired[Items[Index]]
    """Further qubits that must hold `control_values` for the op to act."""
    control_values: NotRequired[Items[Bit]]
    """0 or 1 for each of `controls`. Default: all 1."""
    inverse: NotRequired[bool]
    """Whether to apply the inverse of a unitary op. Default: false."""
    when: NotRequired[ConditionRequest]
    """The op acts only if this holds."""
    clbits: NotRequired[Items[Index]]
    """For `measure`: the clbit that each qubit is written to. Default: the same numbers as `qubits`."""
    matrix: NotRequired[Items[Items[Complex]]]
    """For `unitary`, `matrix` and `superoperator`: the rows of the matrix. An entry is a number or [re, im]."""
    values: NotRequired[Items[Complex]]
    """For `diagonal` and `diagonal_operator`: the 2^k entries. For `set_amplitudes`: the entries to write."""
    alpha: NotRequired[Complex]
    """For `compact_unitary`: the top left entry."""
    beta: NotRequired[Complex]
    """For `compact_unitary`: the bottom left entry."""
    axis: NotRequired[Annotated[Items[float], Field(min_length=3, max_length=3)]]
    """For `rotate`: the axis as [x, y, z], of any length but 0."""
    pauli: NotRequired[Annotated[str, Field(examples=["X0 Y2 Z1"])]]
    """For `pauli_rotation`: Pauli letters with their qubits, separated by spaces."""
    observable: NotRequired[SomeItems[TermRequest]]
    """For `trotter`: the Hamiltonian, as Pauli terms with real weights. The first term is applied first."""
    order: NotRequired[Count]
    """For `trotter`: the order of the product formula, 1 or an even number. Default: 1."""
    steps: NotRequired[Count]
    """For `trotter`: how many equal steps the time is divided into. Default: 1."""
    base: NotRequired[Index]
    """For `pow_mod`: the number raised to a power."""
    modulus: NotRequired[Annotated[int, Field(ge=2, le=1 << 32)]]
    """For `pow_mod`: the modulus."""
    inputs: NotRequired[SomeItems[Index]]
    """For `pow_mod`: the qubits that hold the exponent, least significant first."""
    outputs: NotRequired[
        Annotated[SomeItems[Index] | SomeItems[str], _one_error("Input should be a list of qubits or of names")]
    ]
    """For `pow_mod`: the qubits that the power is XORed into, least significant first. For `record`: outputs' names."""
    outcomes: NotRequired[Items[Bit]]
    """For `collapse`: 0 or 1 for each qubit."""
    matrices: NotRequired[SomeItems[Items[Items[Complex]]]]
    """For `kraus`: the matrices, each as a list of rows."""
    side: NotRequired[Literal["both", "left", "right"]]
    """For `matrix` and `diagonal_operator`: whether a density matrix becomes AρA†, Aρ or ρA. Default: `both`."""
    start: NotRequired[Annotated[int, Field(ge=0, lt=1 << 63)]]
    """For `set_amplitudes`: the first index written, which is row + column·2^n in a density matrix. Default: 0."""
    weight: NotRequired[Complex]
    """For `combine`: the factor of the state itself. Default: 1."""
    terms: NotRequired[Items[SummandRequest]]
    """For `combine`: the quregs to add. Default: none."""
    count: NotRequired[Index]
    """For `repeat`: how many times to run `ops`."""
    ops: NotRequired[Items["OpRequest"]]
    """For `repeat`: the ops to run."""


@with_config(_STRICT)
class CircuitRequest(TypedDict, total=False):
    """A circuit: `num_qubits` and `ops`, or `qasm` alone, or `qsim` alone."""

    num_qubits: Count
    """How many qubits there are. Qubit 0 is the least significant bit of a state index. Default: the qureg's."""
    num_clbits: Index
    """How many classical bits there are. Default: the highest one used, plus one."""
    ops: Items[OpRequest]
    """The ops, in the order applied."""
    qasm: str
    """An OpenQASM 2 program. Its registers are laid end to end in the order declared."""
    qsim: str
    """A circuit in qsim's text format."""


@with_config(_STRICT)
class ProbabilitiesRequest(TypedDict):
    """Exact probabilities, of the values of some qubits or of chosen basis states."""

    type: Literal["probabilities"]
    """The kind of output."""
    qubits: NotRequired[SomeItems[Index]]
    """The qubits whose 2^k joint probabilities are wanted, least significant first. Default: all."""
    indices: NotRequired[SomeItems[Index]]
    """Basis states whose probabilities are wanted, in place of `qubits`."""


@with_config(_STRICT)
class AmplitudesRequest(TypedDict):
    """Amplitudes of the final state, global phase included."""

    type: Literal["amplitudes"]
    """The kind of output."""
    indices: NotRequired[SomeItems[Index]]
    """Basis states whose amplitudes are wanted. Default: all."""


@with_config(_STRICT)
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


@with_config(_STRICT)
class ExpectationRequest(TypedDict):
    """The exact expectation value of an observable."""

    type: Literal["expectation"]
    """The kind of output."""
    observable: Items[TermRequest]
    """The terms whose sum is the observable."""
    complex: NotRequired[bool]
    """Whether to give [re, im], which admits an observable that is not Hermitian. Default: false."""


@with_config(_STRICT)
class VarianceRequest(TypedDict):
    """The exact variance of an observable."""

    type: Literal["variance"]
    """The kind of output."""
    observable: Items[TermRequest]
    """The terms whose sum is the observable, which must be Hermitian."""


@with_config(_STRICT)
class MostLikelyRequest(TypedDict):
    """The basis states with the largest probabilities."""

    type: Literal["most_likely"]
    """The kind of output."""
    k: NotRequired[Count]
    """How many to give. Default: 1."""


@with_config(_STRICT)
class DensityMatrixRequest(TypedDict):
    """The reduced density matrix of some qubits, or chosen entries of the whole one."""

    type: Literal["density_matrix"]
    """The kind of output."""
    qubits: NotRequired[SomeItems[Index]]
    """The qubits to keep, least significant first. Default: all."""
    indices: NotRequired[SomeItems[Annotated[Items[Index], Field(min_length=2, max_length=2)]]]
    """Entries as [row, column], in place of `qubits`."""


@with_config(_STRICT)
class TraceRequest(TypedDict):
    """One number about the whole state."""

    type: Literal["total_probability", "purity"]
    """`total_probability` gives Tr ρ, and `purity` gives Tr ρ²."""


@with_config(_STRICT)
class OverlapRequest(TypedDict):
    """How much the state has in common with a qureg's."""

    type: Literal["inner_product", "fidelity"]
    """`inner_product` gives ⟨other|this⟩ or Tr(other† this); `fidelity` gives |⟨other|this⟩|² or ⟨ψ|ρ|ψ⟩."""
    qureg: QuregId
    """The other state, which must have the same qubits and precision."""


@with_config(_STRICT)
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
    | DensityMatrixRequest
    | TraceRequest
    | OverlapRequest
    | DistanceRequest
)
OutputRequest = Annotated[AnyOutput, Field(discriminator="type")]


@with_config(_STRICT)
class NamedStateRequest(TypedDict):
    """A state that needs no other field."""

    type: Literal["zero", "plus", "blank", "debug"]
    """Every qubit 0; every qubit |+⟩; every entry 0; or entry k equal to (2k + (2k+1)i)/10."""


@with_config(_STRICT)
class BasisStateRequest(TypedDict):
    """One basis state."""

    type: Literal["basis"]
    """The kind of state."""
    index: Index
    """Its index, of which qubit 0 is the least significant bit."""


@with_config(_STRICT)
class SingleQubitStateRequest(TypedDict):
    """One qubit with a definite value, and every other in |+⟩."""

    type: Literal["single_qubit"]
    """The kind of state."""
    qubit: Index
    """The qubit with a definite value."""
    value: Bit
    """0 or 1."""


@with_config(_STRICT)
class VectorStateRequest(TypedDict):
    """A state vector. A density matrix takes its projector."""

    type: Literal["amplitudes"]
    """The kind of state."""
    values: Items[Complex]
    """All 2^n amplitudes."""
    check: NotRequired[bool]
    """Whether the norm must be 1. Default: true."""


@with_config(_STRICT)
class MatrixStateRequest(TypedDict):
    """A density matrix."""

    type: Literal["density_matrix"]
    """The kind of state."""
    matrix: Items[Items[Complex]]
    """Its 2^n rows."""
    check: NotRequired[bool]
    """Whether it must be Hermitian and positive semidefinite, with trace 1. Default: true."""


@with_config(_STRICT)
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

_EXAMPLES = ConfigDict(
    json_schema_extra={
        "examples": [
            {
                "circuit": {"num_qubits": 2, "ops": [{"op": "h", "qubits": [0]}, {"op": "cx", "qubits": [0, 1]}]},
                "outputs": {
                    "p": {"type": "probabilities"},
                    "energy": {"type": "expectation", "observable": [{"coeff": 0.5, "pauli": "Z0 Z1"}]},
                },
            },
            {
                "circuit": {"qasm": 'OPENQASM 2.0; include "qelib1.inc"; qreg q[2]; creg c[2]; h q; measure q -> c;'},
                "outputs": {"counts": {"type": "counts", "shots": 1000}},
                "seed": 7,
            },
        ]
    }
)


@with_config(_STRICT | _EXAMPLES)
class JobRequest(TypedDict):
    """A circuit to run, and what to report about its final state."""

    circuit: NotRequired[CircuitRequest]
    """The circuit to run. Only a job on a qureg may leave it out."""
    outputs: NotRequired[dict[str, OutputRequest]]
    """What to report, under names of your choice. Default: `counts`, with 1024 shots; on a qureg, nothing."""
    precision: NotRequired[Precision]
    """The precision of the amplitudes. Sums are accumulated in double either way. Default: `double`."""
    seed: NotRequired[Annotated[int, Field(ge=0, lt=1 << 63)] | None]
    """Makes the shots repeatable. Default: one is drawn, and reported with the job."""
    name: NotRequired[Annotated[str, Field(max_length=256)] | None]
    """A label of your own for the job."""
    timeout_s: NotRequired[Seconds | None]
    """Seconds of running time after which the job fails. Time in the queue does not count."""
    method: NotRequired[Literal["auto", Method]]
    """How to hold the state. `auto` decides from the request alone. Default: `auto`."""
    initial_state: NotRequired[StateRequest]
    """The state to start from. Default: every qubit 0, or the qureg's state."""
    qureg: NotRequired[QuregId | None]
    """A persistent register to run on. Its precision and kind are the job's."""
    if_version: NotRequired[Annotated[int, Field(ge=0, lt=1 << 53)] | None]
    """The job fails unless the qureg has this version when its turn comes."""
    trajectories: NotRequired[Count]
    """1 lets noise act on a state-vector qureg, as one random run. No other use is supported."""


_QUREG_EXAMPLES = ConfigDict(
    json_schema_extra={
        "examples": [{"num_qubits": 20}, {"num_qubits": 2, "kind": "density_matrix", "initial_state": {"type": "plus"}}]
    }
)


@with_config(_STRICT | _QUREG_EXAMPLES)
class QuregRequest(TypedDict, total=False):
    """A register to keep in a worker's memory. A copy takes its source's qubits, kind and precision by default."""

    num_qubits: Count
    """How many qubits it has. Required, except for a copy."""
    kind: Method
    """How it holds its state. Default: `statevector`."""
    precision: Precision
    """The precision of its entries. Default: `double`."""
    initial_state: StateRequest
    """The state to start from. Default: every qubit 0."""
    ttl_s: Seconds | None
    """Seconds without a job after which it is freed. Default: the service's own."""
    near: QuregId | None
    """A qureg to share a worker with, so that one job can use both. A copy goes beside its source."""
