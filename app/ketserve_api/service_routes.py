"""The routes that describe the service itself."""

from fastapi import APIRouter

from ketserve import __version__
from ketserve.ops import describe_ops
from ketserve.results import Health, OpInfo, ServiceInfo
from ketserve_api import openapi
from ketserve_api.dependencies import TheCaller, TheService
from ketserve_store.errors import no_worker

router = APIRouter(tags=["service"], responses=openapi.problems(403))


@router.get("/v1/info", responses=openapi.THE_INFO | openapi.problems(401, 503))
async def get_info(caller: TheCaller) -> ServiceInfo:
    """The version, the live workers, the limits and the op table."""
    return ServiceInfo(
        version=__version__,
        workers=await caller.store.live_workers(),
        limits=caller.limits.describe(),
        ops=[OpInfo(**op) for op in describe_ops()],
    )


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
