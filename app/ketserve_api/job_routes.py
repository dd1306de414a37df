"""The routes under /v1/jobs."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from ketserve.results import Job, JobPage, Status
from ketserve_api import openapi
from ketserve_api.admission import accept_job
from ketserve_api.bodies import array_response, job_response
from ketserve_api.dependencies import IdempotencyKey, PageQuery, StrictQuery, TheCaller
from ketserve_api.hangups import unless_caller_leaves
from ketserve_api.media_types import JSON_TYPE, QASM_TYPE, read_media_type
from ketserve_api.settings import MAX_WAIT_S
from ketserve_store.errors import no_such_job

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=openapi.problems(401, 403, 422, 503))

JobId = Annotated[str, Path(alias="id", description="The job's `id`.")]
OutputName = Annotated[str, Path(description="The output's name.")]


class WaitQuery(StrictQuery):
    wait: float = Field(0, ge=0, le=MAX_WAIT_S, description="Seconds to wait for the job to end before answering.")


class SubmitQuery(WaitQuery):
    shots: int | None = Field(None, ge=1, description="For an OpenQASM body: how many shots to count. Default: 1024.")
    seed: int | None = Field(None, ge=0, description="For an OpenQASM body: the seed.")


class ListQuery(PageQuery):
    status: Status | None = Field(None, description="Only jobs with this status.")


@router.post(
    "",
    response_model=Job,
    responses=openapi.SUBMITTED | openapi.problems(404, 408, 409, 413, 415, 429),
    openapi_extra=openapi.JOB_REQUEST_BODY,
)
async def submit_job(
    request: Request,
    caller: TheCaller,
    query: Annotated[SubmitQuery, Query()],
    idempotency_key: IdempotencyKey = None,
) -> Response:
    """Checks a job and queues it. The body is a job as JSON, or an OpenQASM file as it is."""
    media_type = read_media_type(request, {JSON_TYPE: "a job", QASM_TYPE: "an OpenQASM file"})
    accepted = await accept_job(request, caller, media_type, query.shots, query.seed, idempotency_key)
    if not (job := (await unless_caller_leaves(request, caller.store.follow(caller.owner, accepted, query.wait)))[0]):
        raise no_such_job()
    return job_response(job, 200 if job.record.is_finished else 202, {"Location": f"/v1/jobs/{job.record.id}"})


@router.get("", responses=openapi.A_PAGE)
async def list_jobs(caller: TheCaller, query: Annotated[ListQuery, Query()]) -> JobPage:
    """Your jobs, newest first, without their results."""
    return await caller.store.list_jobs(caller.owner, limit=query.limit, cursor=query.cursor, status=query.status)


@router.get("/{id}", response_model=Job, responses=openapi.A_JOB | openapi.problems(404))
async def get_job(request: Request, caller: TheCaller, job_id: JobId, query: Annotated[WaitQuery, Query()]) -> Response:
    """The job, with its results once it has completed."""
    return job_response(await unless_caller_leaves(request, caller.store.get(caller.owner, job_id, query.wait)))


@router.get("/{id}/results/{name}", response_class=Response, responses=openapi.AN_ARRAY | openapi.problems(404, 409))
async def download_result(caller: TheCaller, job_id: JobId, name: OutputName) -> Response:
    """One array output of a completed job, as a NumPy `.npy` file."""
    return array_response(await caller.store.get_array(caller.owner, job_id, name), name)


@router.get(
    "/{id}/results/{name}/stderr", response_class=Response, responses=openapi.AN_ARRAY | openapi.problems(404, 409)
)
async def download_stderr(caller: TheCaller, job_id: JobId, name: OutputName) -> Response:
    """The standard errors of an array of estimates, as a NumPy `.npy` file of the same shape."""
    return array_response(await caller.store.get_array(caller.owner, job_id, name, of_stderr=True), f"{name}.stderr")


@router.post("/{id}/cancel", response_model=Job, responses=openapi.A_JOB | openapi.problems(404))
async def cancel_job(caller: TheCaller, job_id: JobId) -> Response:
    """Stops a queued or running job, and returns it in its final status, which may be `completed`."""
    await caller.store.cancel(caller.owner, job_id)
    return job_response(await caller.store.get(caller.owner, job_id))


@router.delete("/{id}", status_code=204, response_description="The job is gone.", responses=openapi.problems(404))
async def delete_job(caller: TheCaller, job_id: JobId) -> None:
    """Cancels the job, then removes it, its results and its idempotency key."""
    await caller.store.delete(caller.owner, job_id)
