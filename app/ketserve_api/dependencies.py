"""What routes are handed. These are async so that FastAPI does not send each one to a thread."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ketserve_api.access import Keyring
from ketserve_api.settings import ServiceLimits
from ketserve_store.jobs import JobStore

_bearer = HTTPBearer(
    scheme_name="ApiKey", description="One of `KETSERVE_API_KEYS`. Not needed if that is unset.", auto_error=False
)


@dataclass(frozen=True)
class Service:
    store: JobStore
    limits: ServiceLimits
    keyring: Keyring


@dataclass(frozen=True)
class Caller:
    """Someone who has shown a key, and the service as they may use it."""

    owner: str
    store: JobStore
    limits: ServiceLimits


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    service = await _service(request)
    return Caller(
        service.keyring.owner(credentials.credentials if credentials else None), service.store, service.limits
    )


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
