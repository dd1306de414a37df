"""The routes under /v1/quregs."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import Field

from ketserve.results import Qureg, QuregPage
from ketserve_api import openapi
from ketserve_api.admission import accept_qureg
from ketserve_api.dependencies import IdempotencyKey, PageQuery, StrictQuery, TheCaller
from ketserve_api.media_types import JSON_TYPE, read_media_type
from ketserve_api.transfers import receive_state, send_state

router = APIRouter(prefix="/v1/quregs", tags=["quregs"], responses=openapi.problems(401, 403, 422, 503))

QuregId = Annotated[str, Path(alias="id", description="The qureg's `id`.")]
NoQuery = Annotated[StrictQuery, Query()]


class TransferQuery(StrictQuery):
    if_version: int | None = Field(
        None, ge=0, lt=2**53, description="Answer 409 unless the qureg is at this version when the turn comes."
    )


@router.post(
    "",
    status_code=201,
    responses=openapi.CREATED | openapi.problems(404, 408, 409, 413, 415, 429),
    openapi_extra=openapi.QUREG_REQUEST_BODY,
)
async def create_qureg(
    request: Request, response: Response, caller: TheCaller, _: NoQuery, idempotency_key: IdempotencyKey = None
) -> Qureg:
    """Creates a register that stays in a worker's memory between jobs, and reserves that memory."""
    read_media_type(request, {JSON_TYPE: "a qureg"})
    qureg = await accept_qureg(request, caller, idempotency_key)
    response.headers["Location"] = f"/v1/quregs/{qureg.id}"
    return qureg.summary()


@router.get("", responses=openapi.A_QUREG_PAGE)
async def list_quregs(caller: TheCaller, query: Annotated[PageQuery, Query()]) -> QuregPage:
    """Your quregs, newest first."""
    return await caller.quregs.list_quregs(caller.owner, limit=query.limit, cursor=query.cursor)


@router.get("/{id}", responses=openapi.A_QUREG | openapi.problems(404))
async def get_qureg(caller: TheCaller, qureg_id: QuregId, _: NoQuery) -> Qureg:
    """The qureg as it stands. Looking at it does not put off its expiry."""
    return (await caller.quregs.get(caller.owner, qureg_id)).summary()


@router.delete("/{id}", status_code=204, response_description="The qureg is gone.", responses=openapi.problems(404))
async def delete_qureg(caller: TheCaller, qureg_id: QuregId, _: NoQuery) -> None:
    """Frees the qureg. Jobs, copies and transfers that were accepted before still run first."""
    await caller.quregs.delete(caller.owner, qureg_id)


@router.get("/{id}/state", response_class=Response, responses=openapi.A_STATE | openapi.problems(404, 406, 409, 429))
async def download_state(
    request: Request, caller: TheCaller, qureg_id: QuregId, query: Annotated[TransferQuery, Query()]
) -> Response:
    """The whole state after every job accepted so far: a `.npy` file or, by `Accept`, QuEST's `re, im` lines."""
    return await send_state(request, caller, await caller.quregs.get(caller.owner, qureg_id), query.if_version)


@router.put(
    "/{id}/state",
    status_code=204,
    responses=openapi.UPLOADED | openapi.problems(404, 408, 409, 415, 429),
    openapi_extra=openapi.STATE_REQUEST_BODY,
)
async def upload_state(
    request: Request, caller: TheCaller, qureg_id: QuregId, query: Annotated[TransferQuery, Query()]
) -> Response:
    """Replaces the whole state, after every job accepted so far. Its norm is not checked."""
    return await receive_state(request, caller, await caller.quregs.get(caller.owner, qureg_id), query.if_version)
