"""The forms that bodies come and go in."""

import re
from collections.abc import Mapping

from fastapi import Request

from ketserve.problems import show
from ketserve_api.problems import NotAcceptable, WrongContentType

JSON_TYPE = "application/json"
QASM_TYPE = "application/qasm"
NPY_TYPE = "application/octet-stream"
CSV_TYPE = "text/csv"
VERSION_HEADER = "Qureg-Version"

_QUALITY = re.compile(r";\s*q=([01](?:\.[0-9]*)?)")


def read_media_type(request: Request, known: Mapping[str, str]) -> str:
    """`known` says what each type is for."""
    media_type = _without_parameters(request.headers.get("content-type", ""))
    if media_type not in known:
        raise WrongContentType("unsupported_media_type", f"Content-Type is {show(media_type)}. Send {_list(known)}.")
    return media_type


def choose_media_type(request: Request, known: Mapping[str, str]) -> str:
    """The type that `Accept` ranks highest, and the first of them in a tie."""
    accept = request.headers.get("accept") or "*/*"
    qualities = {
        _without_parameters(item): float(found[1]) if (found := _QUALITY.search(item)) else 1
        for item in accept.split(",")
    }

    def rank(media_type: str) -> tuple[float, int]:
        ranges = (media_type, f"{media_type.partition('/')[0]}/*", "*/*")
        return next(
            ((qualities[name], -vagueness) for vagueness, name in enumerate(ranges) if name in qualities), (0, 0)
        )

    best = max(known, key=rank)
    if not rank(best)[0]:
        raise NotAcceptable("not_acceptable", f"Accept is {show(accept)}. Ask for {_list(known)}.")
    return best


def _without_parameters(text: str) -> str:
    return text.partition(";")[0].strip().lower()


def _list(known: Mapping[str, str]) -> str:
    return ", or ".join(f"{media_type} for {purpose}" for media_type, purpose in known.items())
