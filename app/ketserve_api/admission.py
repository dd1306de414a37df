"""Takes a posted body through its check and into the store, or refuses it."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import anyio.to_thread
from fastapi import Request

from ketserve.errors import InvalidRequest, QuregsNeeded
from ketserve.states import StateShape
from ketserve_api import checks
from ketserve_api.dependencies import Caller
from ketserve_api.intake import Posted, receiving
from ketserve_api.media_types import QASM_TYPE
from ketserve_store.errors import no_such_qureg
from ketserve_store.records import Idempotency, JobRecord, QuregRecord, Submission
from ketserve_store.refusals import placed

_MOST_BYTES_HASHED_ON_LOOP = 1 << 16

_Checked = TypeVar("_Checked")


async def accept_job(
    request: Request, caller: Caller, media_type: str, shots: int | None, seed: int | None, idempotency_key: str | None
) -> list[JobRecord | None]:
    """The job, as a batch of one."""
    check: Callable[..., list[Submission]] = checks.check_json_job
    if media_type == QASM_TYPE:
        check = partial(checks.check_qasm_job, shots=shots, seed=seed)
    elif shots is not None or seed is not None:
        raise InvalidRequest(
            "invalid_parameter",
            f"?shots= and ?seed= go with {QASM_TYPE} only. In JSON, give the seed and each output's shots in the body.",
        )
    return await _accept(request, caller, check, idempotency_key, f"{media_type} {shots} {seed}\n", is_batch=False)


async def accept_batch(request: Request, caller: Caller, idempotency_key: str | None) -> list[JobRecord | None]:
    """A repeat gets None for each job that has been removed since."""
    return await _accept(request, caller, checks.check_batch, idempotency_key, "batch\n", is_batch=True)


async def accept_qureg(request: Request, caller: Caller, idempotency_key: str | None) -> QuregRecord:
    async with receiving(request, caller.owner) as posted:
        idempotency = await _identify(idempotency_key, posted.body)
        # Before the check, because a repeat must still find its copy after the source is gone.
        if idempotency and (first := await caller.quregs.find_repeat(caller.owner, idempotency)):
            return first
        return await caller.quregs.create(caller.owner, await _admit(caller, posted, checks.check_qureg), idempotency)


async def _accept(
    request: Request,
    caller: Caller,
    check: Callable[..., list[Submission]],
    idempotency_key: str | None,
    options: str,
    *,
    is_batch: bool,
) -> list[JobRecord | None]:
    async with receiving(request, caller.owner) as posted:
        idempotency = await _identify(idempotency_key, posted.body, options)
        # Before the check, which takes a batch long, and which a repeat would fail once its qureg is gone.
        if idempotency and (first := await caller.store.find_repeat(caller.owner, idempotency)):
            return first
        submissions = await _admit(caller, posted, check, is_batch=is_batch)
        return await caller.store.submit(caller.owner, submissions, idempotency, is_batch=is_batch)


async def _identify(idempotency_key: str | None, body: bytearray, options: str = "") -> Idempotency | None:
    if idempotency_key is None:
        return None
    digest = hashlib.sha256(options.encode())
    if len(body) <= _MOST_BYTES_HASHED_ON_LOOP:
        digest.update(body)
    else:
        await anyio.to_thread.run_sync(digest.update, body)
    return Idempotency(idempotency_key, digest.hexdigest())


async def _admit(caller: Caller, posted: Posted, check: Callable[..., _Checked], *, is_batch: bool = False) -> _Checked:
    shapes: dict[str, StateShape] = {}
    while True:
        try:
            return await posted.check(partial(check, quregs=shapes))
        except QuregsNeeded as needed:
            ids = needed.ids
        for qureg_id, qureg in zip(ids, await caller.quregs.find_each(caller.owner, ids), strict=True):
            if qureg:
                shapes[qureg_id] = qureg.shape
            elif is_batch:
                place = await posted.check(partial(checks.find_qureg_in_batch, qureg_id=qureg_id))
                raise placed(place, no_such_qureg(qureg_id))
            else:
                raise no_such_qureg(qureg_id)
