"""Checks the state that a job or a qureg starts in."""

from typing import assert_never

import numpy as np

from ketserve import schema
from ketserve.context import Context, Need
from ketserve.problems import Problem, at, show
from ketserve.states import BlankState, CopiedState, DebugState, GivenState, InitialState, ProductState
from ketserve.values import Complexes, bit_mask, check_index, check_magnitudes, read_square, read_table

NORM_TOLERANCE = 1e-6
_UNCHECKED = 'or set "check": false to use it as it is'


def copied_qureg(request: schema.StateRequest | None) -> str | None:
    return request["id"] if request and request["type"] == "qureg" else None


def read_initial_state(request: schema.StateRequest, num_qubits: int, context: Context) -> InitialState:
    with at("initial_state"):
        return _read(request, num_qubits, context)


def _read(request: schema.StateRequest, num_qubits: int, context: Context) -> InitialState:
    every_qubit = (1 << num_qubits) - 1
    match request["type"]:
        case "zero":
            return ProductState()
        case "plus":
            return ProductState(plus_mask=every_qubit)
        case "blank":
            return BlankState()
        case "debug":
            return DebugState()
        case "basis":
            check_index(request["index"], num_qubits, "index")
            return ProductState(ones_mask=request["index"])
        case "single_qubit":
            mask = bit_mask([request["qubit"]], num_qubits, "qubit")
            return ProductState(every_qubit ^ mask, mask * request["value"])
        case "amplitudes":
            vector = check_magnitudes(read_table(request["values"], num_qubits, "values"), "values")
            if request.get("check", True):
                _check_one(float(np.linalg.norm(vector)), "norm", "values")
            return GivenState(vector)
        case "density_matrix":
            matrix = check_magnitudes(read_square(request["matrix"], num_qubits, "matrix"), "matrix")
            if request.get("check", True):
                _check_density_matrix(matrix)
            context.require(Need("density_matrix", "initial_state", "starting from a matrix", "Give amplitudes"))
            return GivenState(matrix)
        case "qureg":
            with at("id"):
                kind = context.source_kind(request["id"], num_qubits)
            if kind == "density_matrix":
                subject = f"a copy of qureg {show(request['id'])}"
                context.require(Need(kind, "initial_state", subject, "Copy a state vector"))
            return CopiedState(request["id"])
        case _:
            assert_never(request)


def _check_one(value: float, quantity: str, place: str) -> None:
    if abs(value - 1) > NORM_TOLERANCE:
        finding = f"the {quantity} is {value:.9g}, but it must be 1 within {NORM_TOLERANCE:g}"
        raise Problem(f"{finding}. Normalise the state, {_UNCHECKED}.", place)


def _check_density_matrix(matrix: Complexes) -> None:
    asymmetry = np.abs(matrix - matrix.conj().T)
    row, column = np.unravel_index(asymmetry.argmax(), matrix.shape)
    if asymmetry[row, column] > NORM_TOLERANCE:
        finding = f"it differs from the conjugate of [{column}][{row}] by {asymmetry[row, column]:.3g}"
        remedy = f"Make the matrix Hermitian within {NORM_TOLERANCE:g}, {_UNCHECKED}"
        raise Problem(f"{finding}. {remedy}.", f"matrix[{row}][{column}]")
    _check_one(matrix.trace().real, "trace", "matrix")
    try:
        # This answers the question several times faster than the eigenvalues would.
        np.linalg.cholesky(matrix + NORM_TOLERANCE * np.eye(len(matrix)))
    except np.linalg.LinAlgError:
        finding = f"it is not positive semidefinite: an eigenvalue is below {-NORM_TOLERANCE:g}"
        raise Problem(f"{finding}. Correct the matrix, {_UNCHECKED}.", "matrix") from None
