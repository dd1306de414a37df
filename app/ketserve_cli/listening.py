"""The API's listening socket."""

import resource
import socket
from collections.abc import Sequence

from ketserve.errors import KetserveError
from ketserve_api.settings import is_loopback
from ketserve_cli.options import API_KEYS_VARIABLE

_BACKLOG = 2048
_OPEN_FILES = 65_536
_LOOPBACK_FOR_ANY = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def check_address(host: str, api_keys: Sequence[str]) -> None:
    if not api_keys and not is_loopback(host):
        raise KetserveError(
            "keys_required",
            f"Listening on {host!r} would let other machines in. Set {API_KEYS_VARIABLE} to a comma-separated list of "
            "secret keys, or listen on 127.0.0.1.",
        )


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise KetserveError("cannot_listen", f"{error.strerror}. Choose another --host or --port.") from None
    # Connections inherit this. Without it, a reply's body can wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def allow_many_connections() -> None:
    """Each waiting request holds a descriptor, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := _OPEN_FILES if hard == resource.RLIM_INFINITY else min(hard, _OPEN_FILES)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def local_address(listener: socket.socket) -> tuple[str, int]:
    host, port = listener.getsockname()[:2]
    return _LOOPBACK_FOR_ANY.get(host, host), port


def local_url(listener: socket.socket) -> str:
    host, port = local_address(listener)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
