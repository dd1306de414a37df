"""Turns a posted body into a job that is ready to store, or refuses it."""

import gc
import hashlib
import secrets
from collections.abc import Callable
from functools import partial

import anyio.to_process
import anyio.to_thread

from ketserve.errors import InvalidRequest
from ketserve.jobs import read_job, read_qasm_job
from ketserve_api.settings import ServiceLimits
from ketserve_store.records import JobDescription, Submission

JSON_TYPE = "application/json"
QASM_TYPE = "application/qasm"

_SEED_BITS = 53  # JavaScript reads larger integers wrongly.
_OWN_PROCESS_BYTES = 1 << 20


async def admit(body: bytes, media_type: str, shots: int | None, seed: int | None, limits: ServiceLimits) -> Submission:
    # Even a short body can expand into a long check, so none runs on the event loop. A thread will not do for a
    # long body, because the JSON parser holds the GIL from start to end.
    check = partial(_check, body, media_type, shots, seed, limits)
    if len(body) > _OWN_PROCESS_BYTES:
        return await anyio.to_process.run_sync(_without_collector, check)
    return await anyio.to_thread.run_sync(check)


def _without_collector(check: Callable[[], Submission]) -> Submission:
    """A million ops make no cycles, but looking for some takes a third of the check's time."""
    gc.disable()
    try:
        return check()
    finally:
        gc.enable()


def _check(body: bytes, media_type: str, shots: int | None, seed: int | None, limits: ServiceLimits) -> Submission:
    if media_type == QASM_TYPE:
        job = read_qasm_job(body, limits, shots=shots, seed=seed)
    elif shots is None and seed is None:
        job = read_job(body, limits)
    else:
        raise InvalidRequest(
            "invalid_parameter",
            f"?shots= and ?seed= go with {QASM_TYPE} only. In JSON, give the seed and each output's shots in the body.",
        )
    if job.timeout_s is not None and job.timeout_s > limits.max_timeout_s:
        raise InvalidRequest(
            "limit_exceeded",
            f"timeout_s: {job.timeout_s:g} s, but the limit is {limits.max_timeout_s:,} (max_timeout_s). Ask for less.",
        )
    description = JobDescription(
        name=job.name,
        seed=secrets.randbits(_SEED_BITS) if job.seed is None else job.seed,
        num_qubits=job.num_qubits,
        precision=job.precision,
        registers=job.registers,
        timeout_s=job.timeout_s or limits.max_timeout_s,
    )
    fingerprint = hashlib.sha256(f"{media_type} {shots} {seed}\n".encode())
    fingerprint.update(body)
    return Submission(description, job.to_bytes(), fingerprint.hexdigest())
