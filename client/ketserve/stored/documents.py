"""JSON documents that have a version and may hold arrays."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.errors import KetserveError

Document = dict[str, Any]

_SHORT_ARRAY = 64
_MOST_INLINE_BYTES = 1 << 12
_WIDE_TYPES = {"f": np.float64, "c": np.complex128}


def dump(version: int, document: Document, has_tail: bool = False) -> bytes:
    """With `has_tail`, long arrays follow the JSON and a zero byte, as they are in memory."""
    tail, starts = [b"\0"], [0]

    def encode(array: NDArray[Any]) -> Document:
        fields = encode_array(array)
        data = fields.pop("tail")
        if not has_tail or len(data) <= _MOST_INLINE_BYTES:
            return fields | {"base64": b64encode(data).decode()}
        tail.append(data)
        starts.append(starts[-1] + len(data))
        return fields | {"tail": starts[-2:]}

    text = json.dumps({"format": version, **document}, default=encode, separators=(",", ":"), check_circular=False)
    return b"".join([text.encode(), *(tail if len(tail) > 1 else ())])


def load(stored: bytes, subject: str, latest: int) -> Document:
    end = stored.find(b"\0")
    tail = memoryview(stored)[end + 1 :]

    def with_bytes(one: Document) -> Document:
        # Users choose some keys, but none whose value is a string.
        return one | {"tail": tail[slice(*one["tail"])]} if "tail" in one and isinstance(one.get("dtype"), str) else one

    document: Document = json.loads(stored) if end < 0 else json.loads(stored[:end], object_hook=with_bytes)
    if document["format"] > latest:
        finding = f"The {subject} is stored in format {document['format']}, but this release reads up to {latest}"
        raise KetserveError("unknown_format", f"{finding}. Upgrade Ketserve.")
    return document


def encode_array(array: NDArray[Any]) -> Document:
    """As `load` gives it. Raw bytes load many times faster than lists of numbers. Integers take the narrowest type."""
    if array.dtype.kind == "i" and array.size > _SHORT_ARRAY:
        lowest, highest = int(array.min()), int(array.max())
        array = array.astype(np.min_scalar_type(highest if lowest >= 0 else min(lowest, -highest - 1)))
    return {"dtype": array.dtype.str, "shape": array.shape, "tail": array.tobytes()}


def decode_array(stored: Document) -> NDArray[Any]:
    data = stored["tail"] if "tail" in stored else b64decode(stored["base64"])
    array = np.ndarray(stored["shape"], stored["dtype"], data)
    return array.astype(_WIDE_TYPES.get(array.dtype.kind, np.int64))
