"""Writes results in their final form, JSON and `.npy`, so that the API only passes bytes on."""

import cmath
import io
import math
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray
from pydantic_core import to_json

from ketserve.jobs import CheckedJob
from ketserve.output_types import Gradient
from ketserve.result_sizes import MAX_INLINE_ENTRIES
from ketserve.validation import output_place
from ketserve_kernels import SimulationFailure
from ketserve_kernels.runs.values import Bitstrings, Estimate, Likeliest, Stack, Value
from ketserve_store.records import RESULTS_BLOB, array_blob, stderr_blob
from ketserve_store.workers import BlobParts
from ketserve_worker.bitstrings import counts_json, numbers_by_bitstring, read_bits, samples_json
from ketserve_worker.tables import ArrayTable, NestedJson

_Text = bytes | bytearray


class ResultWriter:
    """Holds no more than admission estimated, unlike the shots behind a count."""

    def __init__(self, job: CheckedJob) -> None:
        self._results = {
            name: _Result(name, job.value_shape(name), output.wrt if isinstance(output, Gradient) else None)
            for name, output in job.outputs.items()
        }

    def add(self, name: str, value: Value) -> None:
        """An output is added for each point of a sweep, and within that for each record."""
        self._results[name].add(value)

    def blobs(self, job_id: str) -> dict[str, BlobParts]:
        blobs: dict[str, BlobParts] = {}
        entries: list[_Text] = []
        for name, result in self._results.items():
            fields, arrays = result.encode(f"/v1/jobs/{job_id}/results/{quote(name)}")
            entries += [b",", to_json(name), b":{", *fields, b"}"]
            blobs |= {blob: _npy_file(array) for blob, array in arrays.items()}
        return blobs | {RESULTS_BLOB: [b"{", *entries[1:], b"}"]}


class _Result:
    """One output, which is either JSON objects or an array. An array may have standard errors."""

    def __init__(self, name: str, shape: tuple[int, ...], parameters: tuple[str, ...] | None) -> None:
        self._name = name
        self._shape = shape
        self._parameters = parameters
        self._count = 0
        self._objects: NestedJson | None = None
        self._values = ArrayTable(shape)
        self._errors: ArrayTable | None = None

    def add(self, value: Value) -> None:
        match value:
            case Stack(values):
                self._add_rows(self._finite(values))
            case Estimate(mean, stderr):
                self._errors = self._errors or ArrayTable(self._shape)
                self._errors.write(self._count, self._finite(stderr)[np.newaxis])
                self._add_rows(self._finite(mean)[np.newaxis])
            case Bitstrings("counts", words, width):
                self._add_object(counts_json(words, width))
            case Bitstrings(_, words, width):
                self._add_rows(read_bits(words, width)[np.newaxis])
            case Likeliest(indices, chances, width):
                self._add_object(numbers_by_bitstring(indices, self._finite(chances), width))
            case _:
                self._add_rows(self._finite(value)[np.newaxis])

    def encode(self, url: str) -> tuple[list[_Text], dict[str, NDArray[Any]]]:
        """The JSON of its fields, in parts, and its arrays by the names of their blobs."""
        assert self._count == math.prod(self._shape), f"{self._name} was reported {self._count} times"
        if self._objects:
            return [b'"value":', self._objects.text], {}
        values, errors = self._values.array(), self._errors.array() if self._errors else None
        fields: list[_Text] = [b'"value":', self._inline(values)]
        if errors is not None:
            fields += [b',"stderr":', self._inline(errors)]
        if values.shape in ((), (0,)):  # A lone number, or an output that was never recorded.
            return fields, {}

        arrays = {array_blob(self._name): values}
        described: dict[str, object] = {"url": url, "shape": values.shape, "dtype": values.dtype.name}
        if errors is not None:
            arrays[stderr_blob(self._name)], described["stderr_url"] = errors, f"{url}/stderr"
        if self._parameters is not None:
            described["parameters"] = self._parameters
        return [*fields, b",", to_json(described)[1:-1]], arrays

    def _add_rows(self, rows: NDArray[Any]) -> None:
        self._values.write(self._count, rows)
        self._count += len(rows)

    def _add_object(self, text: bytes) -> None:
        self._objects = self._objects or NestedJson(self._shape)
        self._objects.append(text)
        self._count += 1

    def _finite(self, value: complex | NDArray[Any]) -> NDArray[Any]:
        numbers = np.asarray(value)
        if not (np.isfinite(numbers).all() if numbers.ndim else cmath.isfinite(numbers.item())):
            finding = "the value is not finite, which JSON cannot hold"
            raise SimulationFailure("not_finite", f"{output_place(self._name)}: {finding}. Scale any raw edits down.")
        return numbers

    def _inline(self, array: NDArray[Any]) -> _Text:
        is_shots = array.dtype == np.uint8
        # The empty lists of an output that was never recorded count as entries.
        if math.prod(filter(None, array.shape[:-1] if is_shots else array.shape)) > MAX_INLINE_ENTRIES:
            return b"null"
        if is_shots:
            return samples_json(array)
        if self._parameters is not None and self._count:
            return _gradients_json(array, self._parameters)
        return to_json((np.stack([array.real, array.imag], axis=-1) if np.iscomplexobj(array) else array).tolist())


def _gradients_json(array: NDArray[Any], parameters: tuple[str, ...]) -> _Text:
    gradients = NestedJson(array.shape[:-1])
    for slopes in array.reshape(math.prod(array.shape[:-1]), len(parameters)).tolist():
        gradients.append(to_json(dict(zip(parameters, slopes, strict=True))))
    return gradients.text


def _npy_file(array: NDArray[Any]) -> BlobParts:
    array = np.ascontiguousarray(array)
    npy.write_array_header_1_0(header := io.BytesIO(), npy.header_data_from_array_1_0(array))
    return [header.getvalue(), array.reshape(-1).view(np.uint8).data]
