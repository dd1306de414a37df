"""The op table. Validation, OpenQASM names, lowering, `/v1/info` and the reference page all derive from it."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any

from ketserve import actions, channels, op_fields, pauli_rules, rules
from ketserve import dial_rules as dials
from ketserve import matrices as m
from ketserve.dial_rules import FIXED, about, euler, phase_on, turns
from ketserve.operators import Kind
from ketserve.problems import Problem, show, suggestion
from ketserve.rules import gate, rotation

_BASIC_FIELDS = ("op", "qubits", "params")
MODIFIERS = ("controls", "control_values", "inverse")


@dataclass(frozen=True)
class Op:
    name: str
    num_qubits: int | None
    """The length of `qubits`, or None for any."""
    summary: str
    rule: rules.Rule
    params: tuple[str, ...] = ()
    factoring: dials.Factoring | None = None
    """For a gate with parameters, which takes this in place of its rule where they are formulas."""
    _: KW_ONLY
    aliases: tuple[str, ...] = ()
    qelib: bool = False
    """Whether `qelib1.inc` defines a gate of this name."""
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    read_fields: op_fields.FieldReader | None = None
    read_action: actions.ActionReader | None = None
    """For an op that does not become operators."""
    size: int = 1
    """What one use counts towards `max_ops`, unless `read_fields` says."""
    unitary: bool = True
    is_raw: bool = False
    """Whether it becomes operators that may change the norm."""
    is_channel: bool = False

    @cached_property
    def accepted_fields(self) -> frozenset[str]:
        return frozenset((*_BASIC_FIELDS, "when", *self.required, *self.optional, *MODIFIERS * self.unitary))

    @cached_property
    def plain_fields(self) -> frozenset[str]:
        """A use with no other fields than these is one simple gate, which needs no further checks."""
        return frozenset(_BASIC_FIELDS if self.unitary and self.size == 1 and not self.read_fields else ())


def _channel(
    name: str, summary: str, rule: rules.Rule, params: tuple[str, ...], read: op_fields.FieldReader, *required: str
) -> Op:
    return Op(name, None, summary, rule, params, required=required, read_fields=read, unitary=False, is_channel=True)


def _raw_operator(name: str, summary: str, rule: rules.Rule, field: str, read: op_fields.FieldReader) -> Op:
    optional = ("controls", "control_values", "side")
    return Op(
        name, None, summary, rule, required=(field,), optional=optional, read_fields=read, unitary=False, is_raw=True
    )


def _action(
    name: str,
    num_qubits: int | None,
    summary: str,
    read: actions.ActionReader | None,
    required: tuple[str, ...] = (),
    optional: tuple[str, ...] = (),
) -> Op:
    return Op(
        name, num_qubits, summary, rules.nothing, required=required, optional=optional, read_action=read, unitary=False
    )


_THETA, _LAMBDA, _EULER = ("theta",), ("lambda",), ("theta", "phi", "lambda")
_R = turns(("1", 1, 2), ("X", 0, 1), ("1", 1, -2))
_U2 = turns(("1", 1, -2), ("Y", FIXED, math.pi / 2), ("1", 0, -2))
_FSIM = turns(("XX", 0, 1), ("YY", 0, 1), ("11", 1, 2))

OPS = (
    Op("id", 1, "The identity.", rules.nothing, qelib=True),
    Op("x", 1, "Pauli X.", gate(m.X), qelib=True),
    Op("y", 1, "Pauli Y.", gate(m.Y), qelib=True),
    Op("z", 1, "Pauli Z.", gate(m.Z), qelib=True),
    Op("h", 1, "Hadamard.", gate(m.H), qelib=True),
    Op("s", 1, "diag(1, i).", gate(m.S), qelib=True),
    Op("sdg", 1, "The inverse of s.", gate(m.S.conj()), qelib=True),
    Op("t", 1, "diag(1, e^(iπ/4)).", gate(m.T), qelib=True),
    Op("tdg", 1, "The inverse of t.", gate(m.T.conj()), qelib=True),
    Op("sx", 1, "The square root of X: [[1+i, 1−i], [1−i, 1+i]]/2.", gate(m.SX), qelib=True),
    Op("sxdg", 1, "The inverse of sx.", gate(m.SX.conj()), qelib=True),
    Op("rx", 1, "e^(−iθX/2).", rotation(m.X), _THETA, about("X"), qelib=True),
    Op("ry", 1, "e^(−iθY/2).", rotation(m.Y), _THETA, about("Y"), qelib=True),
    Op("rz", 1, "e^(−iθZ/2).", rotation(m.Z), _THETA, about("Z"), qelib=True),
    Op("r", 1, "e^(−iθ(X cos φ + Y sin φ)/2).", gate(m.r), ("theta", "phi"), _R),
    Op("p", 1, "diag(1, e^(iλ)).", gate(m.p), _LAMBDA, phase_on("1"), qelib=True),
    Op("u", 1, "p(λ), then ry(θ), then p(φ).", gate(m.u), _EULER, euler(), qelib=True),
    Op("u0", 1, "The identity, whatever the duration.", rules.nothing, ("duration",), turns(), qelib=True),
    Op("u1", 1, "The same as p.", gate(m.p), _LAMBDA, phase_on("1"), qelib=True),
    Op("u2", 1, "u(π/2, φ, λ).", gate(m.u2), ("phi", "lambda"), _U2, qelib=True),
    Op("u3", 1, "The same as u.", gate(m.u), _EULER, euler(), qelib=True),
    Op("cx", 2, "Controlled x.", gate(m.X, 1), aliases=("cnot",), qelib=True),
    Op("cy", 2, "Controlled y.", gate(m.Y, 1), qelib=True),
    Op("cz", 2, "Controlled z.", gate(m.Z, 1), qelib=True),
    Op("ch", 2, "Controlled h.", gate(m.H, 1), qelib=True),
    Op("cs", 2, "Controlled s.", gate(m.S, 1)),
    Op("csdg", 2, "Controlled sdg.", gate(m.S.conj(), 1)),
    Op("csx", 2, "Controlled sx.", gate(m.SX, 1), qelib=True),
    Op("cp", 2, "Controlled p.", gate(m.p, 1), _LAMBDA, phase_on("11"), qelib=True),
    Op("crx", 2, "Controlled rx.", rotation(m.X, 1), _THETA, about("1X"), qelib=True),
    Op("cry", 2, "Controlled ry.", rotation(m.Y, 1), _THETA, about("1Y"), qelib=True),
    Op("crz", 2, "Controlled rz.", rotation(m.Z, 1), _THETA, about("1Z"), qelib=True),
    Op(
        "cu",
        2,
        "Controlled e^(iγ) u(θ, φ, λ).",
        gate(m.phased_u, 1),
        (*_EULER, "gamma"),
        euler("1", ("1I", 3, -2)),
        qelib=True,
    ),
    Op("cu1", 2, "The same as cp.", gate(m.p, 1), _LAMBDA, phase_on("11"), qelib=True),
    Op("cu3", 2, "Controlled u.", gate(m.u, 1), _EULER, euler("1"), qelib=True),
    Op("swap", 2, "Exchanges two qubits.", gate(m.SWAP), qelib=True),
    Op("iswap", 2, "swap, with a factor i on 01 and 10.", gate(m.ISWAP)),
    Op("sqrt_swap", 2, "The square root of swap, with (1+i)/2 on its inner diagonal.", gate(m.SQRT_SWAP)),
    Op("dcx", 2, "cx from the first qubit to the second, then cx back.", gate(m.DCX)),
    Op("ecr", 2, "Echoed cross-resonance: (X₀ − Y₀X₁)/√2.", gate(m.ECR)),
    Op("rxx", 2, "e^(−iθX₀X₁/2).", rotation(m.pair(m.X, m.X)), _THETA, about("XX"), qelib=True),
    Op("ryy", 2, "e^(−iθY₀Y₁/2).", rotation(m.pair(m.Y, m.Y)), _THETA, about("YY")),
    Op("rzz", 2, "e^(−iθZ₀Z₁/2).", rotation(m.pair(m.Z, m.Z)), _THETA, about("ZZ"), qelib=True),
    Op("rzx", 2, "e^(−iθZ₀X₁/2).", rotation(m.pair(m.Z, m.X)), _THETA, about("ZX")),
    Op("xx_plus_yy", 2, "r(θ, β) on the states 01 and 10.", gate(m.xx_plus_yy), ("theta", "beta"), dials.exchange(1)),
    Op(
        "xx_minus_yy", 2, "r(θ, β) on the states 00 and 11.", gate(m.xx_minus_yy), ("theta", "beta"), dials.exchange(-1)
    ),
    Op("fsim", 2, "rx(2θ) on the states 01 and 10, and e^(−iφ) on 11.", gate(m.fsim), ("theta", "phi"), _FSIM),
    Op("ccx", 3, "x with two controls.", gate(m.X, 2), aliases=("toffoli",), qelib=True),
    Op("ccz", 3, "z with two controls.", gate(m.Z, 2)),
    Op("cswap", 3, "Controlled swap.", gate(m.SWAP, 1), aliases=("fredkin",), qelib=True),
    Op("rccx", 3, "ccx up to relative phases.", rules.relative_phase_toffoli(m.Z), qelib=True, size=2),
    Op("c3x", 4, "x with three controls.", gate(m.X, 3), qelib=True),
    Op("c3sqrtx", 4, "sx with three controls.", gate(m.SX, 3), qelib=True),
    Op("rc3x", 4, "c3x up to relative phases.", rules.relative_phase_toffoli(1j * m.Z), qelib=True, size=2),
    Op("c4x", 5, "x with four controls.", gate(m.X, 4), qelib=True),
    Op("global_phase", 0, "Multiplies the state by e^(iθ).", rules.global_phase, _THETA, phase_on("")),
    Op(
        "unitary",
        None,
        f"A unitary matrix on up to {op_fields.MAX_UNITARY_QUBITS} qubits.",
        rules.unitary,
        required=("matrix",),
        read_fields=op_fields.unitary,
    ),
    Op(
        "diagonal",
        None,
        "A diagonal matrix whose entries have modulus 1.",
        rules.diagonal,
        required=("values",),
        read_fields=op_fields.diagonal,
    ),
    Op(
        "compact_unitary",
        1,
        "[[α, −conj β], [β, conj α]].",
        rules.unitary,
        required=("alpha", "beta"),
        read_fields=op_fields.compact_unitary,
    ),
    Op(
        "rotate",
        1,
        "e^(−iθ n·σ/2), where n is the axis scaled to length 1.",
        rules.rotate,
        _THETA,
        dials.rotate,
        required=("axis",),
        read_fields=op_fields.rotate,
    ),
    Op(
        "pauli_rotation",
        0,
        "e^(−iθP/2) for a Pauli string P.",
        pauli_rules.pauli_rotation,
        _THETA,
        dials.pauli_rotation,
        required=("pauli",),
        read_fields=op_fields.pauli_rotation,
    ),
    Op(
        "trotter",
        0,
        "e^(−iHt) as a product formula: first term first, in Suzuki's symmetric form for an even order.",
        pauli_rules.trotter,
        ("t",),
        dials.trotter,
        required=("observable",),
        optional=("order", "steps"),
        read_fields=op_fields.trotter,
    ),
    Op("qft", None, "The quantum Fourier transform, final swaps included.", rules.qft, read_fields=op_fields.qft),
    Op(
        "pow_mod",
        0,
        "Takes a in the inputs and b in the outputs to a and b XOR (base^a mod modulus).",
        rules.pow_mod,
        required=("base", "modulus", "inputs", "outputs"),
        read_fields=op_fields.pow_mod,
    ),
    _action("barrier", None, "Has no effect. Its qubits may be left out.", None),
    _action("measure", None, "Reads qubits into clbits.", actions.measure, optional=("clbits",)),
    _action("reset", None, "Puts qubits back to 0, whatever they held.", actions.reset),
    _action("collapse", None, "Keeps only the given outcomes, and renormalises.", actions.collapse, ("outcomes",)),
    _action("repeat", 0, "Runs a list of ops several times.", None, ("count", "ops")),
    _action("record", 0, "Evaluates outputs here rather than at the end.", actions.record, ("outputs",)),
    _channel(
        "depolarize",
        "With chance p, one of the Pauli strings on the qubits other than the identity, each as likely.",
        channels.jointly(Kind.DEPOLARIZE),
        ("p",),
        channels.read_chances,
    ),
    _channel(
        "dephase",
        "As depolarize, for strings of I and Z.",
        channels.jointly(Kind.DEPHASE),
        ("p",),
        channels.read_chances,
    ),
    _channel(
        "bit_flip",
        "On each qubit, X with chance p.",
        channels.on_each_qubit(channels.pauli_mixture),
        ("p",),
        channels.read_chances_for_each_qubit,
    ),
    _channel(
        "pauli_channel",
        "On each qubit, X, Y or Z with these chances.",
        channels.on_each_qubit(channels.pauli_mixture),
        ("px", "py", "pz"),
        channels.read_chances_for_each_qubit,
    ),
    _channel(
        "amplitude_damp",
        "On each qubit, 1 decays to 0 with chance γ.",
        channels.on_each_qubit(channels.damping(0)),
        ("gamma",),
        channels.read_chances_for_each_qubit,
    ),
    _channel(
        "phase_damp",
        "On each qubit, coherence shrinks by the factor √(1 − γ).",
        channels.on_each_qubit(channels.damping(1)),
        ("gamma",),
        channels.read_chances_for_each_qubit,
    ),
    _channel(
        "kraus",
        f"The channel ΣKρK† on up to {channels.MAX_KRAUS_QUBITS} qubits.",
        channels.kraus,
        (),
        channels.read_kraus,
        "matrices",
    ),
    _raw_operator(
        "matrix",
        f"Any matrix on up to {op_fields.MAX_UNITARY_QUBITS} qubits, without renormalising.",
        rules.unitary,
        "matrix",
        op_fields.any_matrix,
    ),
    _raw_operator(
        "diagonal_operator",
        "Any diagonal matrix, without renormalising.",
        rules.diagonal,
        "values",
        op_fields.any_diagonal,
    ),
    Op(
        "superoperator",
        None,
        f"Any linear map of a density matrix, on up to {op_fields.MAX_UNITARY_QUBITS // 2} qubits.",
        rules.unitary,
        required=("matrix",),
        read_fields=op_fields.superoperator,
        unitary=False,
        is_raw=True,
    ),
    _action("normalize", 0, "Scales the state to a total probability of 1.", actions.normalize),
    _action("set_amplitudes", 0, "Overwrites entries of the state.", actions.set_amplitudes, ("values",), ("start",)),
    _action("combine", 0, "A weighted sum of the state and quregs.", actions.combine, optional=("weight", "terms")),
)
OPS_BY_NAME = {name: op for op in OPS for name in (op.name, *op.aliases)}


def find_op(name: str) -> Op:
    """The op that a JSON request means by a name."""
    if op := OPS_BY_NAME.get(name.lower()):
        return op
    raise Problem(f"unknown op {show(name)}.{suggestion(name, OPS_BY_NAME)} GET /v1/info lists the ops.", "op")


def describe_ops() -> list[dict[str, Any]]:
    """The table as JSON values. `num_qubits` is null for an op that takes any number."""
    return [
        {
            "name": op.name,
            "aliases": list(op.aliases),
            "summary": op.summary,
            "num_qubits": op.num_qubits,
            "params": list(op.params),
            "required_fields": list(op.required),
            "optional_fields": list(op.optional),
            "unitary": op.unitary,
            "in_qelib1": op.qelib,
        }
        for op in OPS
    ]
