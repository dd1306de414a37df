"""What the decoders of every format share."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from ketserve.context import KIND_NAMES
from ketserve.errors import InvalidRequest
from ketserve.problems import plural
from ketserve.states import StateShape
from ketserve_store.files import entry_type
from ketserve_store.records import Order


class Decoder(Protocol):
    order: Order
    """Known by the time that the first entries come out."""

    def decode(self, data: bytes, *, is_last: bool) -> NDArray[Any]:
        """The entries that these bytes complete. All calls together give the whole state, or one raises."""


class UnfitEntry(Exception):
    def __init__(self, index: int, finding: str) -> None:
        super().__init__(finding)
        self.index = index


def invalid_state(detail: str) -> InvalidRequest:
    return InvalidRequest("invalid_state", detail)


def wrong_size(shape: StateShape, finding: str) -> InvalidRequest:
    state = f"{KIND_NAMES[shape.kind]} of {plural(shape.num_qubits, 'qubit')}"
    return InvalidRequest(
        "wrong_size",
        f"{finding}, but this qureg, {state}, has {1 << shape.index_bits:,} entries. Send a whole state of that size.",
    )


def convert_entries(values: NDArray[Any], shape: StateShape) -> NDArray[Any]:
    """In the qureg's precision, in which each must be finite."""
    with np.errstate(all="ignore"):
        converted = values.astype(entry_type(shape), copy=False)
    if np.isfinite(converted.view(converted.real.dtype)).all():
        return converted
    index = int(np.isfinite(converted).argmin())
    fault = f"too large for {shape.precision} precision" if np.isfinite(values[index]) else "not finite"
    raise UnfitEntry(index, f"{values[index]} is {fault}")
