"""Turns a posted body into a job or a qureg that is ready to store, or refuses it."""

import gc
import hashlib
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import anyio.to_process
import anyio.to_thread

from ketserve.errors import InvalidRequest, QuregsNeeded
from ketserve.jobs import read_job, read_qasm_job
from ketserve.quregs import read_qureg_request
from ketserve.states import CopiedState, StateShape
from ketserve.stored import encode_changes
from ketserve_api.dependencies import Caller
from ketserve_api.media_types import QASM_TYPE
from ketserve_api.settings import ServiceLimits
from ketserve_store.errors import NotFound
from ketserve_store.quregs import NewQureg
from ketserve_store.records import Idempotency, JobDescription, JobRecord, QuregRecord, Submission

_SEED_BITS = 53  # JavaScript reads larger integers wrongly.
_OWN_PROCESS_BYTES = 1 << 20

_Checked = TypeVar("_Checked")
_Shapes = Mapping[str, StateShape]


class PostedJob(NamedTuple):
    body: bytes
    media_type: str
    shots: int | None
    seed: int | None


async def accept_job(caller: Caller, posted: PostedJob, idempotency_key: str | None) -> JobRecord:
    options = f"{posted.media_type} {posted.shots} {posted.seed}\n"
    idempotency = await _identify(idempotency_key, posted.body, options)
    try:
        submission = await _admit(caller, partial(_check_job, posted, caller.limits), len(posted.body))
    except NotFound:
        # A repeat must still find its job after the job's qureg is gone.
        if idempotency and (first := await caller.store.find_repeat(caller.owner, idempotency)):
            return first
        raise
    return await caller.store.submit(caller.owner, submission, idempotency)


async def accept_qureg(caller: Caller, body: bytes, idempotency_key: str | None) -> QuregRecord:
    idempotency = await _identify(idempotency_key, body)
    # Before the check, because a repeat must still find its copy after the source is gone.
    if idempotency and (first := await caller.quregs.find_repeat(caller.owner, idempotency)):
        return first
    new = await _admit(caller, partial(_check_qureg, body, caller.limits), len(body))
    return await caller.quregs.create(caller.owner, new, idempotency)


async def _identify(idempotency_key: str | None, body: bytes, options: str = "") -> Idempotency | None:
    if idempotency_key is None:
        return None
    digest = hashlib.sha256(options.encode())
    await anyio.to_thread.run_sync(digest.update, body)
    return Idempotency(idempotency_key, digest.hexdigest())


async def _admit(caller: Caller, check: Callable[[_Shapes], _Checked], body_bytes: int) -> _Checked:
    shapes: dict[str, StateShape] = {}
    while True:
        try:
            # Even a short body can expand into a long check, so none runs on the event loop. A thread will not do
            # for a long body, because the JSON parser holds the GIL from start to end.
            if body_bytes > _OWN_PROCESS_BYTES:
                return await anyio.to_process.run_sync(_without_collector, partial(check, shapes))
            return await anyio.to_thread.run_sync(check, shapes)
        except QuregsNeeded as needed:
            quregs = await caller.quregs.get_each(caller.owner, list(needed.ids))
            shapes |= {qureg.id: qureg.shape for qureg in quregs}


def _without_collector(check: Callable[[], _Checked]) -> _Checked:
    """A million ops make no cycles, but looking for some takes a third of the check's time."""
    gc.disable()
    try:
        return check()
    finally:
        gc.enable()


def _check_job(posted: PostedJob, limits: ServiceLimits, quregs: _Shapes) -> Submission:
    if posted.media_type == QASM_TYPE:
        job = read_qasm_job(posted.body, limits, shots=posted.shots, seed=posted.seed)
    elif posted.shots is None and posted.seed is None:
        job = read_job(posted.body, limits, quregs)
    else:
        raise InvalidRequest(
            "invalid_parameter",
            f"?shots= and ?seed= go with {QASM_TYPE} only. In JSON, give the seed and each output's shots in the body.",
        )
    description = JobDescription(
        name=job.name,
        seed=secrets.randbits(_SEED_BITS) if job.seed is None else job.seed,
        num_qubits=job.shape.num_qubits,
        method=job.shape.kind,
        precision=job.shape.precision,
        registers=job.registers,
        timeout_s=_at_most("timeout_s", job.timeout_s, limits.max_timeout_s) or limits.max_timeout_s,
    )
    return Submission(description, job.to_bytes(), job.qureg, tuple(job.quregs_read), job.if_version)


def _check_qureg(body: bytes, limits: ServiceLimits, quregs: _Shapes) -> NewQureg:
    asked = read_qureg_request(body, limits, quregs)
    ttl_s = _at_most("ttl_s", asked.ttl_s, limits.max_ttl_s) or min(limits.default_ttl_s, limits.max_ttl_s)
    if isinstance(asked.initial_state, CopiedState):
        return NewQureg(asked.shape, ttl_s, asked.near, asked.initial_state.qureg, b"")
    return NewQureg(asked.shape, ttl_s, asked.near, None, encode_changes([asked.initial_state]))


def _at_most(field: str, seconds: float | None, limit: int) -> float | None:
    if seconds is not None and seconds > limit:
        raise InvalidRequest(
            "limit_exceeded", f"{field}: {seconds:g} s, but the limit is {limit:,} (max_{field}). Ask for less."
        )
    return seconds
