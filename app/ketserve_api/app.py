"""Assembles the application."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import FastAPI

from ketserve import __version__
from ketserve_api import batch_routes, job_routes, openapi, qureg_routes, service_routes
from ketserve_api.access import Keyring, LoopbackGuard
from ketserve_api.dependencies import Service
from ketserve_api.intake import Intake
from ketserve_api.metrics import Exporter, RequestTimer
from ketserve_api.problems import handle_errors
from ketserve_api.settings import ApiSettings
from ketserve_store.janitor import sweeping
from ketserve_store.jobs import JobStore
from ketserve_store.quotas import Quotas
from ketserve_store.quregs import QuregStore

_SWEEP_EVERY_S = 1


def create_app(settings: ApiSettings) -> FastAPI:
    limits = settings.limits
    quotas = Quotas(limits.max_pending_jobs, limits.max_stored_bytes, limits.max_qureg_bytes)
    store = JobStore(settings.redis_url, retention_s=limits.retention_s, max_queue_s=limits.max_queue_s, quotas=quotas)
    exporter = Exporter(settings.data_dir)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with store.running(), aclosing(app.state.intake.checkers):
            with sweeping(settings.redis_url, settings.data_dir, _SWEEP_EVERY_S):
                yield

    app = FastAPI(
        title="Ketserve",
        version=__version__,
        description=openapi.DESCRIPTION,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = Service(
        store, QuregStore(store), settings.data_dir, limits, Keyring(settings.api_keys), exporter
    )
    app.state.intake = Intake(limits)
    routers = (job_routes.router, batch_routes.router, qureg_routes.router, service_routes.router)
    for router in routers:
        app.include_router(router)
    handle_errors(app)
    openapi.complete_document(app, [route for router in routers for route in router.routes])
    if not settings.api_keys:
        app.add_middleware(LoopbackGuard)
    app.add_middleware(RequestTimer, exporter.requests)
    return app
