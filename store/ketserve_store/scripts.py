"""Turns each function in lua/ into a script that Redis runs atomically."""

from functools import cache
from importlib.resources import files

FORMAT = 1
"""The version of a stored job record. Change it when an older release could misread a newer record."""
FINISHED_CHANNEL = "ketserve:finished"
LEASE_S = 10
SOCKET_TIMEOUT_S = 10

_LIBRARY_FILES = ("layout", "transitions", "api", "worker")
# A full Redis refuses only what adds bulk, so that jobs can still end and be deleted.
_REFUSED_WHEN_FULL = ("submit", "stage_piece")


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
