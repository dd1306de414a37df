"""Puts into words why the scripts did not accept a job, a transfer or a qureg."""

from collections.abc import Sequence
from functools import partial

from ketserve.errors import InvalidRequest, KetserveError
from ketserve.operators import Precision
from ketserve.sizing import max_qubits
from ketserve.states import StateShape
from ketserve_store.budgets import working_bytes
from ketserve_store.errors import Conflict, Unavailable, no_such_qureg, no_worker, storage_full
from ketserve_store.quotas import quota_refusal
from ketserve_store.records import Submission


def idempotency_conflict(kind: str, first_id: str) -> Conflict:
    return Conflict(
        "idempotency_conflict",
        f"This Idempotency-Key belongs to {kind} {first_id}, whose request was different. Use a new key.",
    )


def placed(place: str, error: KetserveError) -> KetserveError:
    """The same error, about one part of a batch."""
    return type(error)(error.code, f"{place}: {error.detail}")


def job_refusal(answer: Sequence[bytes | int], submissions: Sequence[Submission], *, is_batch: bool) -> KetserveError:
    """An answer that is about one of the jobs starts with its index."""
    index = answer[0] if isinstance(answer[0], int) else None
    job = submissions[index or 0]
    place, described = "qureg" if job.qureg else "circuit", job.description
    reason = answer if index is None else answer[1:]
    error = refusal(reason, place, described.shape, described.num_states, job.size_remedy)
    return placed(f"jobs[{index}]", error) if is_batch and index is not None else error


def refusal(
    answer: Sequence[bytes | int], place: str, shape: StateShape, num_states: int = 1, size_remedy: str = ""
) -> KetserveError:
    """`place` is the field of the request that decides the shape."""
    need, what_fits = f"{place}: {_need(shape, num_states)}", partial(_what_fits, shape, num_states, size_remedy)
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
        case ["over_quota", str(quota), int(used), int(asked), int(limit)]:
            return quota_refusal(quota, used, asked, limit)
        case ["too_large", int(budget)]:
            return InvalidRequest(
                "too_many_qubits", f"{need}, and the largest worker has {budget:,}. {what_fits(budget)}."
            )
        case ["too_large_beside", int(budget), int()] if place == "qureg":
            return InvalidRequest(
                "too_many_qubits",
                f"{need}, beside any other qureg that is read, and its worker now has {budget:,}. "
                "Restart that worker with more memory.",
            )
        case ["too_large_beside", int(budget), int(held)]:
            return InvalidRequest(
                "too_many_qubits",
                f"{need}, and the worker has {max(0, budget - held):,} beside the quregs that the request names. "
                f"{what_fits(budget - held)}.",
            )
        case ["no_room", int(free)]:
            return Unavailable(
                "no_room",
                f"{need}, and {max(0, free):,} are free now. {what_fits(free)}. "
                "Delete quregs that you no longer need, or try again when pending jobs have ended.",
            )
    raise AssertionError(f"unknown refusal: {answer}")


def _need(shape: StateShape, num_states: int) -> str:
    form = " as a density matrix" if shape.kind == "density_matrix" else ""
    needed = working_bytes(shape, num_states, on_qureg=False)
    extras = "their workspace" if num_states == 1 else f"their workspace, since a gradient holds {num_states} states"
    return f"{shape.num_qubits} qubits{form} in {shape.precision} precision need {needed:,} bytes with {extras}"


def _what_fits(shape: StateShape, num_states: int, size_remedy: str, room_bytes: int) -> str:
    def qubits(precision: Precision) -> int:
        return max_qubits(room_bytes, precision, num_states) // (shape.index_bits // shape.num_qubits)

    fits = f'That holds {qubits("double")} qubits in double precision, or {qubits("single")} with "precision": "single"'
    if num_states > 1 and working_bytes(shape, on_qureg=False) <= room_bytes:
        return f"{fits}. One state does fit, so a sweep of the expectation over shifted parameters would run"
    return f"{fits}. {size_remedy}" if size_remedy else fits
