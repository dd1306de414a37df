"""The shape of a circuit and its ops."""

from typing import Annotated, Literal, NotRequired

from pydantic import Field, with_config
from typing_extensions import TypedDict  # pydantic cannot read the standard one before Python 3.12.

from ketserve.schema.fields import STRICT, Bit, Complex, Count, Index, Items, Param, QuregId, SomeItems, one_error


@with_config(STRICT)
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


@with_config(STRICT)
class ConditionRequest(TypedDict, total=False):
    """A condition on clbits: either `clbits` and `equals`, or `expr` alone."""

    clbits: SomeItems[Index]
    """The clbits that make up a number, least significant first."""
    equals: Index
    """The value that the number must have."""
    expr: Annotated[str, Field(examples=["c[0] ^ c[1]"])]
    """An expression over clbits and whole numbers, which holds unless its value is 0."""


@with_config(STRICT)
class SummandRequest(TypedDict):
    """A qureg that `combine` adds to the state."""

    qureg: QuregId
    """Its id. It must have the state's qubits, kind and precision."""
    weight: NotRequired[Complex]
    """Its factor, a number or [re, im]. Default: 1."""


@with_config(STRICT)
class OpRequest(TypedDict):
    """One step of a circuit. `GET /v1/info` lists the ops, and the fields that each takes."""

    op: Annotated[str, Field(examples=["h", "cx", "rz"])]
    """The op's name, in either case."""
    qubits: NotRequired[Items[Index]]
    """The qubits acted on, in OpenQASM's order. The first is the least significant bit of a matrix or table."""
    params: NotRequired[Annotated[Items[Param], Field(examples=[[0.3], ["pi/2"], ["2*theta"]])]]
    """Angles in radians, in OpenQASM's order: numbers, or expressions that may name parameters."""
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
        Annotated[SomeItems[Index] | SomeItems[str], one_error("Input should be a list of qubits or of names")]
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


@with_config(STRICT)
class NoiseRuleRequest(TypedDict):
    """Puts a channel on the qubits, controls included, of each op with one of these names that runs."""

    before: NotRequired[SomeItems[str]]
    """The names of the ops that the channel comes before. Give this or `after`."""
    after: NotRequired[Annotated[SomeItems[str], Field(examples=[["cx"]])]]
    """The names of the ops that the channel comes after. `x` with one control is `cx`."""
    qubits: NotRequired[SomeItems[Index]]
    """Limits the rule to ops on exactly these qubits in this order, or on fewer that are all listed. Default: any."""
    op: Annotated[str, Field(examples=["depolarize"])]
    """The channel: any noise op."""
    params: NotRequired[Annotated[Items[Param], Field(examples=[[0.01], ["p"]])]]
    """The channel's parameters: numbers, or expressions that may name parameters."""
    matrices: NotRequired[SomeItems[Items[Items[Complex]]]]
    """For `kraus`: the matrices, on as many qubits as each op has. Controls come first."""


@with_config(STRICT)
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
