"""JSON documents that have a version and may hold arrays."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.errors import KetserveError

Document = dict[str, Any]

_SHORT_ARRAY = 16


def dump(version: int, document: Document) -> bytes:
    return _ENCODER.encode({"format": version, **document}).encode()


def load(stored: bytes, subject: str, latest: int) -> Document:
    document: Document = json.loads(stored)
    if document["format"] > latest:
        finding = f"The {subject} is stored in format {document['format']}, but this release reads up to {latest}"
        raise KetserveError("unknown_format", f"{finding}. Upgrade Ketserve.")
    return document


def _encode_array(array: NDArray[Any]) -> Document:
    """Raw bytes load many times faster than lists of numbers. Integers take the narrowest type."""
    if array.dtype.kind == "i" and array.size > _SHORT_ARRAY:
        lowest, highest = int(array.min()), int(array.max())
        array = array.astype(np.min_scalar_type(highest if lowest >= 0 else min(lowest, -highest - 1)))
    return {"dtype": array.dtype.str, "shape": array.shape, "base64": b64encode(array.tobytes()).decode()}


def decode_array(stored: Document) -> NDArray[Any]:
    array = np.frombuffer(b64decode(stored["base64"]), stored["dtype"]).reshape(stored["shape"])
    return array.astype({"f": np.float64, "c": np.complex128}.get(array.dtype.kind, np.int64))


_ENCODER = json.JSONEncoder(default=_encode_array, separators=(",", ":"), check_circular=False)
