"""The shape of a job request. The OpenAPI page is generated from these types."""

from typing import Annotated, Literal, NotRequired, TypeVar

from pydantic import ConfigDict, Field, GetPydanticSchema, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.operators import Precision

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
class OpRequest(TypedDict):
    """One step of a circuit. `GET /v1/info` lists the ops, and the fields that each takes."""

    op: Annotated[str, Field(examples=["h", "cx", "rz"])]
    """The op's name, in either case."""
    qubits: NotRequired[Items[Index]]
    """The qubits acted on, in OpenQASM's order. The first is the least significant bit of a matrix or table."""
    params: NotRequired[Annotated[Items[Param], Field(examples=[[0.3], ["pi/2"]])]]
    """Angles in radians, in OpenQASM's order: numbers or expressions."""
    controls: NotRequired[Items[Index]]
    """Further qubits that must hold `control_values` for a unitary op to act."""
    control_values: NotRequired[Items[Annotated[int, Field(ge=0, le=1)]]]
    """0 or 1 for each of `controls`. Default: all 1."""
    inverse: NotRequired[bool]
    """Whether to apply the inverse of a unitary op. Default: false."""
    clbits: NotRequired[Items[Index]]
    """For `measure`: the clbit that each qubit is written to. Default: the same numbers as `qubits`."""
    matrix: NotRequired[Items[Items[Complex]]]
    """For `unitary`: the rows of the matrix. An entry is a number or [re, im]."""
    values: NotRequired[Items[Complex]]
    """For `diagonal`: the 2^k entries, each of modulus 1."""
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
    outputs: NotRequired[SomeItems[Index]]
    """For `pow_mod`: the qubits that the power is XORed into, least significant first."""


@with_config(_STRICT)
class CircuitRequest(TypedDict, total=False):
    """A circuit: either `num_qubits` and `ops`, or `qasm` alone."""

    num_qubits: Count
    """How many qubits there are. All start as 0, and qubit 0 is the least significant bit of a state index."""
    num_clbits: Index
    """How many classical bits there are. Default: the highest one measured into, plus one."""
    ops: Items[OpRequest]
    """The ops, in the order applied."""
    qasm: str
    """An OpenQASM 2 program. Its registers are laid end to end in the order declared."""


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


OutputRequest = Annotated[
    ProbabilitiesRequest | AmplitudesRequest | ShotsRequest | ExpectationRequest, Field(discriminator="type")
]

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

    circuit: CircuitRequest
    """The circuit to run."""
    outputs: NotRequired[dict[str, OutputRequest]]
    """What to report, under names of your choice. Default: `counts`, with 1024 shots."""
    precision: NotRequired[Precision]
    """The precision of the amplitudes. Sums are accumulated in double either way. Default: `double`."""
    seed: NotRequired[Annotated[int, Field(ge=0, lt=1 << 63)] | None]
    """Makes the shots repeatable. Default: one is drawn, and reported with the job."""
    name: NotRequired[Annotated[str, Field(max_length=256)] | None]
    """A label of your own for the job."""
    timeout_s: NotRequired[Annotated[float, Field(gt=0, le=1e9)] | None]
    """Seconds of running time after which the job fails. Time in the queue does not count."""
    method: NotRequired[Literal["auto", "statevector"]]
    """How to simulate. Both values mean a state vector. Default: `auto`."""
