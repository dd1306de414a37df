"""Turns each function in lua/ into a script that Redis runs atomically."""

import socket
import sys
from functools import cache
from importlib.resources import files
from typing import Any

from redis import Redis

from ketserve_store.errors import translating_redis_errors

FORMAT = 4
"""The version of what Redis holds. Raise it, with a step in upgrade.lua, when an older release could misread that."""
FINISHED_CHANNEL = "ketserve:finished"
LEASE_S = 10
SOCKET_TIMEOUT_S = 10
BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 60, 300, 1800, 7200)
"""The bounds of the histograms of jobs' times. Redis counts by position, so they are part of the format."""

_BASICS = ("layout", "tallies", "quotas", "quregs", "transitions", "placement", "moving", "upgrade")
_LIBRARY = [
    (files(__package__) / "lua" / f"{name}.lua").read_text("utf-8")
    for name in (*_BASICS, "admission", "api", "qureg_api", "worker")
]
# A full Redis refuses only what adds bulk, so that jobs can still end and be deleted.
_REFUSED_WHEN_FULL = ("submit", "create_qureg", "stage_piece")

Argument = str | bytes | memoryview | int


@cache
def script_source(function: str) -> str:
    flags = "" if function in _REFUSED_WHEN_FULL else " flags=allow-oom"
    return "\n".join(
        [
            f"#!lua{flags}",
            f"local FORMAT, LEASE_S, FINISHED_CHANNEL = {FORMAT}, {LEASE_S}, '{FINISHED_CHANNEL}'",
            f"local BUCKETS_S = {{{', '.join(map(str, BUCKETS_S))}}}",
            *_LIBRARY,
            "local refusal = upgrade()",
            "if refusal then return refusal end",
            # Lua cannot unpack thousands of values, so a function that takes a list reads it from ARGV.
            f"local answer = {function}(unpack(ARGV, 1, math.min(#ARGV, 16)))",
            "publish_tallies()",
            "return answer",
        ]
    )


def connection_options(redis_url: str) -> dict[str, Any]:
    """Over TCP the kernel drops a connection whose peer has gone silent, a little before our own timeout.

    Otherwise it would deliver a call after its caller had been told 503, and an idle connection that Redis had
    forgotten, above all the subscription, would look sound for half a minute.
    """
    options: dict[str, Any] = {"socket_timeout": SOCKET_TIMEOUT_S}
    if sys.platform == "linux" and not redis_url.startswith("unix:"):
        silence_ms = (SOCKET_TIMEOUT_S - 2) * 1000
        probes = {socket.TCP_KEEPIDLE: 2, socket.TCP_KEEPINTVL: 1, socket.TCP_USER_TIMEOUT: silence_ms}
        options["socket_keepalive_options"] = probes
    return options


class BlockingScripts:
    """Calls the scripts by name. Safe to share between threads."""

    def __init__(self, redis_url: str) -> None:
        self.redis = Redis.from_url(redis_url, **connection_options(redis_url))
        self._script = cache(lambda function: self.redis.register_script(script_source(function)))

    def __call__(self, function: str, *arguments: Argument) -> Any:
        with translating_redis_errors():
            return self._script(function)(args=arguments)
