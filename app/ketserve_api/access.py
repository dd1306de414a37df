"""Who may call: holders of a key or, where there are no keys, programs on this machine."""

import hashlib
import hmac
import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from ketserve.problems import show
from ketserve_api.problems import Forbidden, Unauthorized, error_response
from ketserve_api.settings import is_loopback

_KEYLESS_OWNER = "local"
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>[^]]+)\]|(?P<name>[^:]+))(?::\d+)?")


class Keyring:
    """Names the owner of each key, without keeping the keys."""

    def __init__(self, keys: Sequence[str]) -> None:
        # Owners are stored in Redis, so they come from a slow hash: a copy of the data does not give weak keys away.
        self._owners = [
            (_digest(key), hashlib.pbkdf2_hmac("sha256", key.encode(), b"ketserve owner", 100_000, 16).hex())
            for key in keys
        ]

    def owner(self, key: str | None) -> str:
        if not self._owners:
            return _KEYLESS_OWNER
        if key is None:
            raise Unauthorized("missing_key", "This service needs an API key. Send 'Authorization: Bearer KEY'.")
        # Every key is compared, at one length, so that timing shows neither a prefix nor a position.
        presented = _digest(key)
        matches = [owner for digest, owner in self._owners if hmac.compare_digest(digest, presented)]
        if not matches:
            raise Unauthorized("invalid_key", "The API key is not one of this service's keys.")
        return matches[0]


def _digest(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()


class LoopbackGuard:
    """Stops a web page from driving a keyless service, directly or by pointing its own name at this machine."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = _refusal(Headers(scope=scope)) if scope["type"] == "http" else None
        await (error_response(refusal) if refusal else self._app)(scope, receive, send)


def _refusal(headers: Headers) -> Forbidden | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    parts = _HOST_AND_PORT.fullmatch(host)
    if not parts or not is_loopback(parts["ipv6"] or parts["name"]):
        rule = "Without API keys the service answers only to localhost. Set KETSERVE_API_KEYS to serve other names."
        return Forbidden("foreign_host", f"Host {show(host)} is not loopback. {rule}")
    if origin is not None and origin != f"http://{host}":
        rule = "Without API keys the service refuses calls from other web pages."
        return Forbidden("foreign_origin", f"Origin {show(origin)} is not this service. {rule}")
    return None
