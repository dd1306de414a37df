"""Turns each function in lua/ into a script that Redis runs atomically."""

from functools import cache
from importlib.resources import files
from typing import Any

from redis import Redis

from ketserve_store.errors import translating_redis_errors

FORMAT = 3
"""The version of stored job and qureg records. Change it when an older release could misread a newer record."""
FINISHED_CHANNEL = "ketserve:finished"
LEASE_S = 10
SOCKET_TIMEOUT_S = 10

_LIBRARY_FILES = ("layout", "quregs", "transitions", "placement", "admission", "api", "qureg_api", "worker")
# A full Redis refuses only what adds bulk, so that jobs can still end and be deleted.
_REFUSED_WHEN_FULL = ("submit", "create_qureg", "stage_piece")

Argument = str | bytes | memoryview | int


@cache
def script_source(function: str) -> str:
    flags = "" if function in _REFUSED_WHEN_FULL else " flags=allow-oom"
    return "\n".join(
        [
            f"#!lua{flags}",
            f"local FORMAT, FINISHED_CHANNEL = {FORMAT}, '{FINISHED_CHANNEL}'",
            *((files(__package__) / "lua" / f"{name}.lua").read_text("utf-8") for name in _LIBRARY_FILES),
            # Lua cannot unpack thousands of values, so a function that takes a list reads it from ARGV.
            f"return {function}(unpack(ARGV, 1, math.min(#ARGV, 16)))",
        ]
    )


class BlockingScripts:
    """Calls the scripts by name. Safe to share between threads."""

    def __init__(self, redis_url: str) -> None:
        self.redis = Redis.from_url(redis_url, socket_timeout=SOCKET_TIMEOUT_S)
        self._script = cache(lambda function: self.redis.register_script(script_source(function)))

    def __call__(self, function: str, *arguments: Argument) -> Any:
        with translating_redis_errors():
            return self._script(function)(args=arguments)
