"""Writes results in their final form, JSON and `.npy`, so that the API only passes bytes on."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic_core import to_json

from ketserve.outputs import MAX_INLINE_ENTRIES
from ketserve_store.records import RESULTS_BLOB, array_blob
from ketserve_store.workers import BlobParts
from ketserve_worker.attempt import JobFailure
from ketserve_worker.bitstrings import counts_json, read_bits, samples_json
from ketserve_worker.readout import DrawnShots, Value


class EncodedValue(NamedTuple):
    json: bytes
    array: NDArray[Any] | None


def encode_value(name: str, value: Value) -> EncodedValue:
    """No larger than admission estimated, unlike the shots behind a count."""
    return EncodedValue(*(_encode_shots(value) if isinstance(value, DrawnShots) else _encode_numbers(name, value)))


def encode_results(job_id: str, values: Mapping[str, EncodedValue]) -> dict[str, BlobParts]:
    blobs: dict[str, BlobParts] = {}
    entries = []
    for name, (value_json, array) in values.items():
        other_fields = b""
        if array is not None:
            blobs[array_blob(name)] = _npy_file(array)
            url = f"/v1/jobs/{job_id}/results/{quote(name)}"
            other_fields = b"," + to_json({"url": url, "shape": array.shape, "dtype": array.dtype.name})[1:-1]
        entries.append(b'%b:{"value":%b%b}' % (to_json(name), value_json, other_fields))
    return blobs | {RESULTS_BLOB: [b"{", b",".join(entries), b"}"]}


def _encode_shots(drawn: DrawnShots) -> tuple[bytes, NDArray[Any] | None]:
    if drawn.request.kind == "counts":
        return counts_json(drawn.states, drawn.request.sources), None
    bits = read_bits(drawn.states, drawn.request.sources)
    return samples_json(bits) if len(bits) <= MAX_INLINE_ENTRIES else b"null", bits


def _encode_numbers(name: str, value: complex | NDArray[np.inexact]) -> tuple[bytes, NDArray[Any] | None]:
    numbers = np.asarray(value)
    if not np.isfinite(numbers).all():
        raise JobFailure("not_finite", f"outputs.{name}: the value is not finite, which JSON cannot hold.")
    if numbers.size > MAX_INLINE_ENTRIES:
        return b"null", numbers
    reals = np.stack([numbers.real, numbers.imag], axis=-1) if np.iscomplexobj(numbers) else numbers
    return to_json(reals.tolist()), numbers if numbers.ndim else None


def _npy_file(array: NDArray[Any]) -> BlobParts:
    array = np.ascontiguousarray(array)
    npy.write_array_header_1_0(header := io.BytesIO(), npy.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]
