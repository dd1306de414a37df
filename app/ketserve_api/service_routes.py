"""The routes that describe the service itself."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from ketserve import __version__
from ketserve.ops import describe_ops
from ketserve.results import Health, OpInfo, ServiceInfo
from ketserve_api import openapi
from ketserve_api.dependencies import TheCaller, TheService
from ketserve_store.errors import Unavailable, no_worker

router = APIRouter(tags=["service"], responses=openapi.problems(403))


@router.get("/v1/info", responses=openapi.THE_INFO | openapi.problems(401, 503))
async def get_info(caller: TheCaller) -> ServiceInfo:
    """The version, the live workers, the limits and the op table."""
    return ServiceInfo(
        version=__version__,
        workers=await caller.store.live_workers(),
        limits=caller.limits.describe(),
        usage=await caller.store.usage(caller.owner),
        ops=[OpInfo(**op) for op in describe_ops()],
    )


@router.get("/metrics", response_class=PlainTextResponse, responses=openapi.THE_METRICS | openapi.problems(401))
async def get_metrics(service: TheService, _: TheCaller) -> Response:
    """Queue depths, jobs' times, memory and requests, summed over all keys. It answers even while Redis is down."""
    try:
        stored = await service.store.metrics()
    except Unavailable:
        stored = None
    return Response(service.exporter.render(stored), media_type=CONTENT_TYPE_PLAIN_0_0_4)


@router.get("/healthz", responses=openapi.HEALTHY)
async def check_health() -> Health:
    """Answers if this process is up. Needs no key."""
    return Health()


@router.get("/readyz", responses=openapi.HEALTHY | openapi.problems(503))
async def check_readiness(service: TheService) -> Health:
    """Answers 200 if Redis and at least one warm worker are up. Needs no key."""
    if not await service.store.live_workers():
        raise no_worker()
    return Health()
