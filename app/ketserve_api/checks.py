"""Turns a body into jobs or a qureg that are ready to store. Checker processes run this, so it loads no web library."""

import secrets
from collections.abc import Mapping

from ketserve.batches import SEED_BITS, read_batch
from ketserve.errors import InvalidRequest
from ketserve.jobs import CheckedJob, named_quregs, read_job, read_qasm_job
from ketserve.quregs import read_qureg_request
from ketserve.states import CopiedState, StateShape
from ketserve.stored import encode_changes
from ketserve.validation import BATCH, validate_json
from ketserve_api.settings import ServiceLimits
from ketserve_store.quregs import NewQureg
from ketserve_store.records import JobDescription, Submission
from ketserve_store.refusals import placed

_Shapes = Mapping[str, StateShape]


def check_json_job(body: bytes, limits: ServiceLimits, quregs: _Shapes) -> list[Submission]:
    return [_submission(read_job(body, limits, quregs), limits)]


def check_qasm_job(
    body: bytes, limits: ServiceLimits, quregs: _Shapes, shots: int | None, seed: int | None
) -> list[Submission]:
    return [_submission(read_qasm_job(body, limits, shots=shots, seed=seed), limits)]


def check_batch(body: bytes, limits: ServiceLimits, quregs: _Shapes) -> list[Submission]:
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


def find_qureg_in_batch(body: bytes, limits: ServiceLimits, qureg_id: str) -> str:
    """The first part that names the qureg. The body has passed the schema by now."""
    batch = validate_json(body, limits, BATCH)
    parts = {"defaults": batch.get("defaults", {})} | {f"jobs[{index}]": job for index, job in enumerate(batch["jobs"])}
    return next(place for place, part in parts.items() if qureg_id in named_quregs(part))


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


def check_qureg(body: bytes, limits: ServiceLimits, quregs: _Shapes) -> NewQureg:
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
