"""Who may call: holders of a key or, where there are no keys, programs on this machine."""

import hashlib
import hmac
import re
from collections.abc import Sequence

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ketserve.problems import show
from ketserve_api.problems import Forbidden, Unauthorized, error_response
from ketserve_api.settings import is_loopback

_KEYLESS_OWNER = "local"
# Python can count [::ffff:127.0.0.1] as loopback too, but a browser does not, and sends it no Sec-Fetch-Site.
_HOST_AND_PORT = re.compile(r"(?:\[(?P<ipv6>::1)\]|(?P<name>[^:]+))(?::\d+)?")
_NOT_FROM_A_FOREIGN_PAGE = (None, "none", "same-origin")
"""The Sec-Fetch-Site of a program, of a typed address and of /docs."""
_NO_EMBEDDING = [(b"x-frame-options", b"DENY"), (b"cross-origin-resource-policy", b"same-origin")]
"""For browsers too old to send Sec-Fetch-Site."""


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
        async def send_unembeddable(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_NO_EMBEDDING]
            await send(message)

        refusal = _refusal(scope["path"], Headers(scope=scope)) if scope["type"] == "http" else None
        await (error_response(refusal) if refusal else self._app)(scope, receive, send_unembeddable)


def _refusal(path: str, headers: Headers) -> Forbidden | None:
    host, origin = headers.get("host", ""), headers.get("origin")
    parts = _HOST_AND_PORT.fullmatch(host)
    if not parts or not is_loopback(parts["ipv6"] or parts["name"]):
        rule = "Without API keys the service answers only to localhost. Set KETSERVE_API_KEYS to serve other names."
        return Forbidden("foreign_host", f"Host {show(host)} is not loopback. {rule}")
    rule = "Without API keys the service refuses calls from other web pages."
    if origin is not None and origin != f"http://{host}":
        return Forbidden("foreign_origin", f"Origin {show(origin)} is not this service. {rule}")
    # A page's images, scripts, frames and links send no Origin.
    is_link_to_docs = path == "/docs" and headers.get("sec-fetch-dest") == "document"
    if (site := headers.get("sec-fetch-site")) not in _NOT_FROM_A_FOREIGN_PAGE and not is_link_to_docs:
        remedy = "To open a link, paste it into the address bar."
        return Forbidden("foreign_origin", f"Sec-Fetch-Site is {show(site)}. {rule} {remedy}")
    return None
