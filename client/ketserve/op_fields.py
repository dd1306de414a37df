"""Checks the fields that only some ops have, and turns them into what their rules read."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ketserve.context import Context
from ketserve.formula_table import Range
from ketserve.pauli_rules import rotation_size, sweep_count
from ketserve.paulis import read_pauli
from ketserve.problems import Problem, plural, show
from ketserve.rules import qft_size
from ketserve.schema import OpRequest, TermRequest
from ketserve.values import Complexes, bit_mask, check_magnitudes, read_matrix, read_table, to_complex

MAX_UNITARY_QUBITS = 10
UNITARY_TOLERANCE = 1e-6
"""Admits entries that were typed with seven digits, or computed in single precision."""
_LARGEST_TROTTER_ANGLE = 1e300
_ENDLESS_TROTTER_ORDER = 64
"""Its step has over 10^21 sweeps, so higher orders need not be counted exactly."""


class Use(NamedTuple):
    """One op of a request, whose `qubits` and `params` are already checked."""

    request: OpRequest
    params: Sequence[float]
    num_qubits: int
    context: Context


class Details(NamedTuple):
    fields: Mapping[str, Sequence[Any]]
    size: int = 1
    """How many operators the op becomes."""
    qubits: Sequence[int] = ()
    """Qubits that the rule needs in order, for an op that names them elsewhere than in `qubits`."""
    touched_mask: int = 0
    """All qubits that the op names elsewhere than in `qubits`."""
    param_range: Range | None = None
    """For the parameters that are formulas, whose values are not known yet."""


FieldReader = Callable[[Use], Details]


def check_deviation(deviation: float, claim: str, place: str) -> None:
    if not deviation <= UNITARY_TOLERANCE:
        remedy = "Check the entries, and give them to at least 8 digits"
        raise Problem(f"{claim} by {deviation:.3g}, but the tolerance is {UNITARY_TOLERANCE:g}. {remedy}.", place)


def _matrix(use: Use) -> Complexes:
    width = len(use.request["qubits"])
    matrix = read_matrix(use.request["matrix"], width, MAX_UNITARY_QUBITS)
    if width > 2:
        use.context.budget.spend("max_table_entries", matrix.size)
    return matrix


def _diagonal(use: Use) -> Complexes:
    use.context.budget.spend("max_table_entries", len(use.request["values"]))
    return read_table(use.request["values"], len(use.request["qubits"]), "values")


def any_matrix(use: Use) -> Details:
    matrix = check_magnitudes(_matrix(use), "matrix")
    return Details({"matrix": [matrix.T if use.request.get("side") == "right" else matrix]})


def superoperator(use: Use) -> Details:
    width = len(use.request["qubits"])
    if 2 * width > MAX_UNITARY_QUBITS:
        raise Problem(
            f"a superoperator acts on at most {MAX_UNITARY_QUBITS // 2} qubits, but {width} are listed.", "qubits"
        )
    if (rows := len(use.request["matrix"])) != 4**width:
        raise Problem(f"expected {4**width:,} rows for {plural(width, 'qubit')}; received {rows:,}.", "matrix")
    return any_matrix(use._replace(request={**use.request, "qubits": 2 * use.request["qubits"]}))


def any_diagonal(use: Use) -> Details:
    return Details({"values": [check_magnitudes(_diagonal(use), "values")]})


def unitary(use: Use) -> Details:
    matrix = _matrix(use)
    deviation = np.abs(matrix.conj().T @ matrix - np.eye(len(matrix))).max()
    check_deviation(deviation, "the matrix is not unitary: U†U differs from the identity", "matrix")
    return Details({"matrix": [matrix]})


def diagonal(use: Use) -> Details:
    values = _diagonal(use)
    deviations = np.abs(np.abs(values) - 1)
    worst = deviations.argmax()
    claim = f"the modulus of {show(use.request['values'][worst])} differs from 1"
    check_deviation(deviations[worst], claim, f"values[{worst}]")
    return Details({"values": [values]})


def compact_unitary(use: Use) -> Details:
    alpha, beta = to_complex(use.request["alpha"]), to_complex(use.request["beta"])
    norm = (alpha * alpha.conjugate() + beta * beta.conjugate()).real
    check_deviation(abs(norm - 1), "|alpha|² + |beta|² differs from 1", "alpha")
    return Details({"matrix": [[[alpha, -beta.conjugate()], [beta, alpha.conjugate()]]]})


def rotate(use: Use) -> Details:
    axis = use.request["axis"]
    largest = max(map(abs, axis))
    if not largest:
        raise Problem(f"{show(axis)} has no direction. Give an axis that is not zero.", "axis")
    # Scaling first keeps the length of a huge or tiny axis representable.
    scaled = [component / largest for component in axis]
    return Details({"axis": [[component / math.hypot(*scaled) for component in scaled]]})


def qft(use: Use) -> Details:
    return Details({}, qft_size(len(use.request["qubits"])))


def pow_mod(use: Use) -> Details:
    inputs, modulus = use.request["inputs"], use.request["modulus"]
    outputs = [qubit for qubit in use.request["outputs"] if isinstance(qubit, int)]
    if len(outputs) < len(use.request["outputs"]):
        raise Problem(f"pow_mod takes qubits in this field; received {show(use.request['outputs'])}.", "outputs")
    bit_mask(inputs, use.num_qubits, "inputs")
    touched_mask = bit_mask(inputs + outputs, use.num_qubits, "outputs")
    needed = (modulus - 1).bit_length()
    if len(outputs) < needed:
        raise Problem(f"values modulo {modulus} need {plural(needed, 'qubit')}; received {show(outputs)}.", "outputs")
    fields = {"base": [use.request["base"] % modulus], "modulus": [modulus], "input_count": [len(inputs)]}
    return Details(fields, qubits=inputs + outputs, touched_mask=touched_mask)


def pauli_rotation(use: Use) -> Details:
    x_mask, z_mask = read_pauli(use.request["pauli"], use.num_qubits)
    fields = {"x_masks": [x_mask], "z_masks": [z_mask]}
    return Details(fields, rotation_size(x_mask, z_mask), touched_mask=x_mask | z_mask)


def trotter(use: Use) -> Details:
    order, steps = use.request.get("order", 1), use.request.get("steps", 1)
    if order > 1 and order % 2:
        raise Problem(f"the order must be 1 or an even number; received {show(order)}.", "order")
    terms = []
    sweep_size = touched_mask = 0
    for index, term in enumerate(use.request["observable"]):
        try:
            x_mask, z_mask, coefficient = _trotter_term(term, use)
        except Problem as problem:
            raise problem.under(f"observable[{index}]") from None
        terms.append((x_mask, z_mask, coefficient))
        sweep_size += rotation_size(x_mask, z_mask)
        touched_mask |= x_mask | z_mask
    fields = dict(zip(("x_masks", "z_masks", "coefficients"), zip(*terms, strict=True), strict=True))
    fields |= {"term_count": (len(terms),), "order": (order,), "steps": (steps,)}
    size = sweep_size * sweep_count(min(order, _ENDLESS_TROTTER_ORDER)) * steps
    longest = _LARGEST_TROTTER_ANGLE / (max(map(abs, fields["coefficients"])) or 1)
    rule = f"the time times a weight may be at most {_LARGEST_TROTTER_ANGLE:g}. Scale the Hamiltonian down"
    return Details(fields, size, touched_mask=touched_mask, param_range=Range(-longest, longest, rule))


def _trotter_term(term: TermRequest, use: Use) -> tuple[int, int, float]:
    if term.keys() - {"coeff"} != {"pauli"}:
        raise Problem(f"a trotter term has pauli and an optional coeff; received the fields {show(list(term))}.")
    coefficient, time = to_complex(term.get("coeff", 1)), use.params[0]
    if coefficient.imag:
        raise Problem(f"a Hamiltonian's weights must be real; received {show(term['coeff'])}.", "coeff")
    if abs(coefficient.real * time) > _LARGEST_TROTTER_ANGLE:
        product = f"{coefficient.real:g} times the time {time:g}"
        raise Problem(f"{product} is over {_LARGEST_TROTTER_ANGLE:g}. Scale the Hamiltonian down.", "coeff")
    return *read_pauli(term["pauli"], use.num_qubits), coefficient.real
