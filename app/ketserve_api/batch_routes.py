"""The route that submits many jobs at once."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from ketserve.results import Batch
from ketserve_api import openapi
from ketserve_api.admission import accept_batch
from ketserve_api.bodies import batch_response
from ketserve_api.dependencies import IdempotencyKey, StrictQuery, TheCaller
from ketserve_api.hangups import unless_caller_leaves
from ketserve_api.media_types import JSON_TYPE, read_media_type
from ketserve_api.settings import MAX_WAIT_S
from ketserve_store.jobs import off_loop_if_many

router = APIRouter(prefix="/v1/batches", tags=["jobs"], responses=openapi.problems(401, 403, 422, 503))


class BatchQuery(StrictQuery):
    wait: float = Field(0, ge=0, le=MAX_WAIT_S, description="Seconds to wait for all the jobs to end before answering.")


@router.post(
    "",
    response_model=Batch,
    responses=openapi.A_BATCH | openapi.problems(404, 408, 409, 413, 415, 429),
    openapi_extra=openapi.BATCH_REQUEST_BODY,
)
async def submit_batch(
    request: Request, caller: TheCaller, query: Annotated[BatchQuery, Query()], idempotency_key: IdempotencyKey = None
) -> Response:
    """Checks many jobs, and queues all of them or none. From then on each is a job like any other."""
    read_media_type(request, {JSON_TYPE: "a batch"})
    accepted = await accept_batch(request, caller, idempotency_key)
    jobs = await unless_caller_leaves(request, caller.store.follow(caller.owner, accepted, query.wait))
    return await off_loop_if_many(len(jobs), lambda: batch_response(jobs))
