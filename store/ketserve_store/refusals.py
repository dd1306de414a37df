"""Puts into words why the scripts did not accept a job, a transfer or a qureg."""

from collections.abc import Sequence

from ketserve.errors import InvalidRequest, KetserveError
from ketserve.sizing import max_qubits
from ketserve.states import StateShape
from ketserve_store.budgets import working_bytes
from ketserve_store.errors import Conflict, Unavailable, no_such_qureg, no_worker, storage_full


def idempotency_conflict(kind: str, first_id: str) -> Conflict:
    return Conflict(
        "idempotency_conflict",
        f"This Idempotency-Key belongs to {kind} {first_id}, whose request was different. Use a new key.",
    )


def refusal(answer: Sequence[bytes | int], place: str, shape: StateShape) -> KetserveError:
    """`place` is the field of the request that decides the shape."""
    match [value.decode() if isinstance(value, bytes) else value for value in answer]:
        case ["conflict", str(kind), str(first_id)]:
            return idempotency_conflict(kind, first_id)
        case ["version_conflict", str(detail)]:
            return Conflict("version_conflict", detail)
        case ["no_qureg", str(qureg_id)]:
            return no_such_qureg(qureg_id)
        case ["apart", first, first_worker, second, second_worker]:
            return Conflict(
                "quregs_apart",
                f"Qureg {first} is on worker {first_worker} and qureg {second} is on {second_worker}, but quregs that "
                f'are used together must share a worker. Create the second with "near": "{first}".',
            )
        case ["no_worker"]:
            return no_worker()
        case ["worker_away", worker]:
            return Unavailable("no_worker", f"The qureg's worker, {worker}, is not ready. Try again when it is back.")
        case ["full"]:
            return storage_full()
        case ["too_large", int(budget)]:
            return InvalidRequest(
                "too_many_qubits",
                f"{place}: {_need(shape)}, and the largest worker has {budget:,}. {_what_fits(budget, shape)}.",
            )
        case ["too_large_beside", int(budget), int()] if place == "qureg":
            return InvalidRequest(
                "too_many_qubits",
                f"{place}: {_need(shape)}, beside any other qureg that is read, and its worker now has {budget:,}. "
                "Restart that worker with more memory.",
            )
        case ["too_large_beside", int(budget), int(held)]:
            return InvalidRequest(
                "too_many_qubits",
                f"{place}: {_need(shape)}, and the worker has {max(0, budget - held):,} beside the quregs that the "
                f"request names. {_what_fits(budget - held, shape)}.",
            )
        case ["no_room", int(free)]:
            return Unavailable(
                "no_room",
                f"{place}: {_need(shape)}, and {max(0, free):,} are free now. {_what_fits(free, shape)}. "
                "Delete quregs that you no longer need, or try again when pending jobs have ended.",
            )
    raise AssertionError(f"unknown refusal: {answer}")


def _need(shape: StateShape) -> str:
    form = " as a density matrix" if shape.kind == "density_matrix" else ""
    needed = working_bytes(shape, on_qureg=False)
    return f"{shape.num_qubits} qubits{form} in {shape.precision} precision need {needed:,} bytes with their workspace"


def _what_fits(room_bytes: int, shape: StateShape) -> str:
    bits_a_qubit = shape.index_bits // shape.num_qubits
    double, single = max_qubits(room_bytes, "double") // bits_a_qubit, max_qubits(room_bytes, "single") // bits_a_qubit
    return f'That holds {double} qubits in double precision, or {single} with "precision": "single"'
