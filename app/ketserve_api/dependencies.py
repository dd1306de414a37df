"""What routes are handed. These are async so that FastAPI does not send each one to a thread."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import Depends, Header, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from ketserve_api.access import Keyring
from ketserve_api.metrics import Exporter
from ketserve_api.settings import ServiceLimits
from ketserve_store.jobs import JobStore
from ketserve_store.quregs import QuregStore

_bearer = HTTPBearer(
    scheme_name="ApiKey", description="One of `KETSERVE_API_KEYS`. Not needed if that is unset.", auto_error=False
)


@dataclass(frozen=True)
class Service:
    store: JobStore
    quregs: QuregStore
    data_dir: Path
    limits: ServiceLimits
    keyring: Keyring
    exporter: Exporter


@dataclass(frozen=True)
class Caller:
    """Someone who has shown a key, and the service as they may use it."""

    owner: str
    store: JobStore
    quregs: QuregStore
    data_dir: Path
    limits: ServiceLimits


class StrictQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")


class PageQuery(StrictQuery):
    limit: int = Field(100, ge=1, le=1000, description="The most items to return.")
    cursor: str | None = Field(None, pattern=r"^[0-9]{1,15}$", description="The `next` of the page before.")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _caller(
    request: Request, credentials: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> Caller:
    service = await _service(request)
    owner = service.keyring.owner(credentials.credentials if credentials else None)
    return Caller(owner, service.store, service.quregs, service.data_dir, service.limits)


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeat with this key and body returns what the first made."),
]
