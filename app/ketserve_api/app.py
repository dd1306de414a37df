"""Assembles the application."""

from fastapi import FastAPI

from ketserve import __version__
from ketserve_api import job_routes, openapi, service_routes
from ketserve_api.access import Keyring, LoopbackGuard
from ketserve_api.dependencies import Service
from ketserve_api.problems import handle_errors
from ketserve_api.settings import ApiSettings
from ketserve_store.jobs import JobStore


def create_app(settings: ApiSettings) -> FastAPI:
    limits = settings.limits
    store = JobStore(settings.redis_url, retention_s=limits.retention_s, max_queue_s=limits.max_queue_s)
    app = FastAPI(
        title="Ketserve",
        version=__version__,
        description=openapi.DESCRIPTION,
        lifespan=lambda _: store.running(),
        generate_unique_id_function=lambda route: route.name,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.service = Service(store, limits, Keyring(settings.api_keys))
    app.include_router(job_routes.router)
    app.include_router(service_routes.router)
    handle_errors(app)
    openapi.complete_document(app, [*job_routes.router.routes, *service_routes.router.routes])
    if not settings.api_keys:
        app.add_middleware(LoopbackGuard)
    return app
