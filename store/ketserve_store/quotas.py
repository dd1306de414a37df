"""The most that one key may have, and the words for a request that would pass it."""

from typing import NamedTuple

from ketserve.errors import InvalidRequest, KetserveError
from ketserve.problems import plural
from ketserve_store.errors import OverQuota


class Quotas(NamedTuple):
    """Each is the limit of the same name with `max_` in front."""

    pending_jobs: int
    stored_bytes: int
    qureg_bytes: int


class _Wording(NamedTuple):
    code: str
    unit: str
    of_what: str
    to_make_room: str
    to_ask_for_less: str


_WORDINGS = {
    "pending_jobs": _Wording(
        "too_many_pending_jobs",
        "job",
        "queued or running",
        "Try again when some have ended, or cancel some",
        "Send smaller batches",
    ),
    "stored_bytes": _Wording(
        "too_many_stored_bytes",
        "byte",
        "of jobs, results and quregs' journals",
        "Delete finished jobs or quregs, or try again when some have expired",
        "Ask for smaller results, or send smaller batches",
    ),
    "qureg_bytes": _Wording(
        "too_many_qureg_bytes",
        "byte",
        "of quregs",
        "Delete quregs that you no longer need",
        'Use fewer qubits, or "precision": "single"',
    ),
}


def quota_refusal(quota: str, used: int, asked: int, limit: int) -> KetserveError:
    """What could never be accepted is no 429, which would invite the caller to try again."""
    code, unit, of_what, to_make_room, to_ask_for_less = _WORDINGS[quota]
    if asked > limit:
        return InvalidRequest(
            "limit_exceeded",
            f"The request comes to {plural(asked, unit)} {of_what}, but a key may have {limit:,} (max_{quota}). "
            f"{to_ask_for_less}.",
        )
    return OverQuota(
        code,
        f"This key has {plural(used, unit)} {of_what}, and {asked:,} more would pass its limit of {limit:,} "
        f"(max_{quota}). {to_make_room}.",
    )
