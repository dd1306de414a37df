"""Turns a posted body into jobs or a qureg that are ready to store, or refuses it."""

import gc
import hashlib
import json
import secrets
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar

import anyio.to_process
import anyio.to_thread

from ketserve.batches import SEED_BITS, read_batch
from ketserve.errors import InvalidRequest, KetserveError, QuregsNeeded
from ketserve.jobs import CheckedJob, named_quregs, read_job, read_qasm_job
from ketserve.quregs import read_qureg_request
from ketserve.states import CopiedState, StateShape
from ketserve.stored import encode_changes
from ketserve_api.dependencies import Caller
from ketserve_api.media_types import QASM_TYPE
from ketserve_api.settings import ServiceLimits
from ketserve_store.errors import no_such_qureg
from ketserve_store.quregs import NewQureg
from ketserve_store.records import Idempotency, JobDescription, JobRecord, QuregRecord, Submission
from ketserve_store.refusals import placed

_OWN_PROCESS_BYTES = 1 << 20

_Checked = TypeVar("_Checked")
_Shapes = Mapping[str, StateShape]


class PostedJob(NamedTuple):
    body: bytes
    media_type: str
    shots: int | None
    seed: int | None


async def accept_job(caller: Caller, posted: PostedJob, idempotency_key: str | None) -> list[JobRecord | None]:
    """The job, as a batch of one."""
    idempotency = await _identify(idempotency_key, posted.body, f"{posted.media_type} {posted.shots} {posted.seed}\n")
    check = partial(_check_job, posted, caller.limits)
    return await _accept(caller, check, posted.body, idempotency, is_batch=False)


async def accept_batch(caller: Caller, body: bytes, idempotency_key: str | None) -> list[JobRecord | None]:
    """A repeat gets None for each job that has been removed since."""
    idempotency = await _identify(idempotency_key, body, "batch\n")
    return await _accept(caller, partial(_check_batch, body, caller.limits), body, idempotency, is_batch=True)


async def accept_qureg(caller: Caller, body: bytes, idempotency_key: str | None) -> QuregRecord:
    idempotency = await _identify(idempotency_key, body)
    # Before the check, because a repeat must still find its copy after the source is gone.
    if idempotency and (first := await caller.quregs.find_repeat(caller.owner, idempotency)):
        return first
    new = await _admit(caller, partial(_check_qureg, body, caller.limits), len(body))
    return await caller.quregs.create(caller.owner, new, idempotency)


async def _accept(
    caller: Caller,
    check: Callable[[_Shapes], list[Submission]],
    body: bytes,
    idempotency: Idempotency | None,
    *,
    is_batch: bool,
) -> list[JobRecord | None]:
    # Before the check, which takes a batch long, and which a repeat would fail once its qureg is gone.
    if idempotency and (first := await caller.store.find_repeat(caller.owner, idempotency)):
        return first
    submissions = await _admit(
        caller, check, len(body), partial(_missing_in_batch, body) if is_batch else no_such_qureg
    )
    return await caller.store.submit(caller.owner, submissions, idempotency, is_batch=is_batch)


async def _identify(idempotency_key: str | None, body: bytes, options: str = "") -> Idempotency | None:
    if idempotency_key is None:
        return None
    digest = hashlib.sha256(options.encode())
    await anyio.to_thread.run_sync(digest.update, body)
    return Idempotency(idempotency_key, digest.hexdigest())


async def _admit(
    caller: Caller,
    check: Callable[[_Shapes], _Checked],
    body_bytes: int,
    explain_missing: Callable[[str], KetserveError] = no_such_qureg,
) -> _Checked:
    shapes: dict[str, StateShape] = {}
    while True:
        try:
            return await _off_loop(partial(check, shapes), body_bytes)
        except QuregsNeeded as needed:
            for qureg_id, qureg in zip(
                needed.ids, await caller.quregs.find_each(caller.owner, needed.ids), strict=True
            ):
                if not qureg:
                    raise await _off_loop(partial(explain_missing, qureg_id), body_bytes) from None
                shapes[qureg_id] = qureg.shape


async def _off_loop(read: Callable[[], _Checked], body_bytes: int) -> _Checked:
    # Even a short body can expand into a long check, so none runs on the event loop. A thread will not do for a long
    # body, because the JSON parser holds the GIL from start to end.
    if body_bytes > _OWN_PROCESS_BYTES:
        return await anyio.to_process.run_sync(_without_collector, read)
    return await anyio.to_thread.run_sync(read)


def _without_collector(check: Callable[[], _Checked]) -> _Checked:
    """A million ops make no cycles, but looking for some takes a third of the check's time."""
    gc.disable()
    try:
        return check()
    finally:
        gc.enable()


def _check_job(posted: PostedJob, limits: ServiceLimits, quregs: _Shapes) -> list[Submission]:
    if posted.media_type == QASM_TYPE:
        job = read_qasm_job(posted.body, limits, shots=posted.shots, seed=posted.seed)
    elif posted.shots is None and posted.seed is None:
        job = read_job(posted.body, limits, quregs)
    else:
        raise InvalidRequest(
            "invalid_parameter",
            f"?shots= and ?seed= go with {QASM_TYPE} only. In JSON, give the seed and each output's shots in the body.",
        )
    return [_submission(job, limits)]


def _check_batch(body: bytes, limits: ServiceLimits, quregs: _Shapes) -> list[Submission]:
    submissions, description_bytes = [], 0
    for index, job in enumerate(read_batch(body, limits, quregs)):
        try:
            submissions.append(_submission(job, limits))
            description_bytes += len(submissions[-1].description.model_dump_json())
            _check_descriptions(description_bytes, limits.max_batch_description_bytes)
        except InvalidRequest as error:
            raise placed(f"jobs[{index}]", error) from None
    return submissions


def _check_descriptions(size_bytes: int, limit: int) -> None:
    """A few bytes of QASM declare thousands of clbits, which the answer lists again for every job."""
    if size_bytes > limit:
        raise InvalidRequest(
            "limit_exceeded",
            f"{size_bytes:,} bytes of names, registers and warnings in the jobs so far, but the limit is {limit:,} "
            "(max_batch_description_bytes). Spread the jobs over several batches.",
        )


def _missing_in_batch(body: bytes, qureg_id: str) -> KetserveError:
    """The body has passed the schema by now."""
    batch = json.loads(body)
    parts = {"defaults": batch.get("defaults", {})} | {f"jobs[{index}]": job for index, job in enumerate(batch["jobs"])}
    return placed(
        next(place for place, part in parts.items() if qureg_id in named_quregs(part)), no_such_qureg(qureg_id)
    )


def _submission(job: CheckedJob, limits: ServiceLimits) -> Submission:
    description = JobDescription(
        name=job.name,
        seed=secrets.randbits(SEED_BITS) if job.seed is None else job.seed,
        num_qubits=job.shape.num_qubits,
        method=job.shape.kind,
        precision=job.shape.precision,
        registers=job.registers,
        timeout_s=_at_most("timeout_s", job.timeout_s, limits.max_timeout_s) or limits.max_timeout_s,
        num_states=job.num_states,
        trajectories=job.trajectories,
        warnings=job.warnings,
    )
    return Submission(
        description, job.to_bytes(), job.qureg, job.quregs_read, job.if_version, job.size_remedy, job.result_bytes
    )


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
