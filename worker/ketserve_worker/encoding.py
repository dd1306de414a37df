"""Writes results in their final form, JSON and `.npy`, so that the API only passes bytes on."""

import io
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic_core import to_json

from ketserve.jobs import CheckedJob
from ketserve.result_sizes import MAX_INLINE_ENTRIES
from ketserve.validation import output_place
from ketserve_kernels import SimulationFailure
from ketserve_kernels.runs.values import Bitstrings, Likeliest, Value
from ketserve_store.records import RESULTS_BLOB, array_blob
from ketserve_store.workers import BlobParts
from ketserve_worker.bitstrings import counts_json, read_bits, samples_json

_Kept = bytes | NDArray[Any]
"""The JSON of an object, or an array. No larger than admission estimated, unlike the shots behind a count."""


class _Encoded(NamedTuple):
    json: bytes
    array: NDArray[Any] | None


class ResultWriter:
    def __init__(self, job: CheckedJob) -> None:
        self._recorded = job.recorded
        self._values: dict[str, list[_Kept]] = {name: [] for name in job.outputs}

    def add(self, name: str, value: Value) -> None:
        """A recorded output is added once for each record."""
        self._values[name].append(_keep(name, value))

    def blobs(self, job_id: str) -> dict[str, BlobParts]:
        blobs: dict[str, BlobParts] = {}
        entries = []
        for name, values in self._values.items():
            value_json, array = _encode_list(values) if name in self._recorded else _encode(values[0])
            other_fields = b""
            if array is not None:
                blobs[array_blob(name)] = _npy_file(array)
                url = f"/v1/jobs/{job_id}/results/{quote(name)}"
                other_fields = b"," + to_json({"url": url, "shape": array.shape, "dtype": array.dtype.name})[1:-1]
            entries.append(b'%b:{"value":%b%b}' % (to_json(name), value_json, other_fields))
        return blobs | {RESULTS_BLOB: [b"{", b",".join(entries), b"}"]}


def _keep(name: str, value: Value) -> _Kept:
    if isinstance(value, Bitstrings):
        return (counts_json if value.kind == "counts" else read_bits)(value.words, value.width)
    numbers = np.asarray(value.chances if isinstance(value, Likeliest) else value)
    if not np.isfinite(numbers).all():
        detail = f"{output_place(name)}: the value is not finite, which JSON cannot hold. Scale any raw edits down."
        raise SimulationFailure("not_finite", detail)
    if isinstance(value, Likeliest):
        bitstrings = (f"{index:0{value.width}b}" for index in value.indices.tolist())
        return to_json(dict(zip(bitstrings, numbers.tolist(), strict=True)))
    return numbers


def _encode_list(values: list[_Kept]) -> _Encoded:
    if objects := [value for value in values if isinstance(value, bytes)]:
        return _Encoded(b"[%b]" % b",".join(objects), None)
    return _encode(np.array(values)) if values else _Encoded(b"[]", None)


def _encode(value: _Kept) -> _Encoded:
    if isinstance(value, bytes):
        return _Encoded(value, None)
    is_shots = value.dtype == np.uint8
    if value.size // (value.shape[-1] if is_shots else 1) > MAX_INLINE_ENTRIES:
        return _Encoded(b"null", value)
    if is_shots:
        return _Encoded(
            samples_json(value) if value.ndim == 2 else b"[%b]" % b",".join(map(samples_json, value)), value
        )
    reals = np.stack([value.real, value.imag], axis=-1) if np.iscomplexobj(value) else value
    return _Encoded(to_json(reals.tolist()), value if value.ndim else None)


def _npy_file(array: NDArray[Any]) -> BlobParts:
    array = np.ascontiguousarray(array)
    npy.write_array_header_1_0(header := io.BytesIO(), npy.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]
