"""NumPy's `.npy` format."""

import io
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from ketserve.problems import show
from ketserve.states import StateShape
from ketserve_api.state_formats.entries import UnfitEntry, convert_entries, invalid_state, wrong_size
from ketserve_store.files import entry_type
from ketserve_store.records import Order

_HEADER_READERS = {1: npy.read_array_header_1_0, 2: npy.read_array_header_2_0, 3: npy.read_array_header_2_0}
_LONGEST_PREAMBLE = 12
_LONGEST_HEADER = 10_000
_NOT_NPY = "The body is not a .npy file. Write it with numpy.save, or send 're, im' lines as text/csv."


def _array_shape(shape: StateShape) -> tuple[int, ...]:
    return (1 << shape.num_qubits,) * (2 if shape.kind == "density_matrix" else 1)


def c_order(shape: StateShape) -> Order:
    return "rows" if shape.kind == "density_matrix" else "flat"


def encode_header(shape: StateShape) -> bytes:
    fields = {"descr": entry_type(shape).str, "fortran_order": False, "shape": _array_shape(shape)}
    npy.write_array_header_1_0(header := io.BytesIO(), fields)
    return header.getvalue()


class NpyDecoder:
    def __init__(self, shape: StateShape, stated_bytes: int | None) -> None:
        self.order: Order = "flat"
        self._shape = shape
        self._stated_bytes = stated_bytes
        self._dtype: np.dtype[Any] | None = None
        self._unread = b""
        self._entries = 0

    def decode(self, data: bytes, *, is_last: bool) -> NDArray[Any]:
        self._unread += data
        if self._dtype is None and (is_last or len(self._unread) >= self._header_end()):
            self._dtype = self._read_header()
        if self._dtype is None:
            return np.empty(0)
        values = np.frombuffer(self._unread, self._dtype, len(self._unread) // self._dtype.itemsize)
        received = self._entries * self._dtype.itemsize + len(self._unread)
        self._check_length(received, self._dtype, is_whole=is_last)
        try:
            converted = convert_entries(values, self._shape)
        except UnfitEntry as unfit:
            raise invalid_state(f"Entry {self._entries + unfit.index:,} of the file: {unfit}.") from None
        self._unread, self._entries = self._unread[values.nbytes :], self._entries + len(values)
        return converted

    def _header_end(self) -> int:
        if len(self._unread) < _LONGEST_PREAMBLE:
            return _LONGEST_PREAMBLE
        start = npy.MAGIC_LEN + (2 if self._unread[len(npy.MAGIC_PREFIX)] == 1 else 4)
        length = int.from_bytes(self._unread[npy.MAGIC_LEN : start], "little")
        if not self._unread.startswith(npy.MAGIC_PREFIX) or length > _LONGEST_HEADER:
            raise invalid_state(_NOT_NPY)
        return start + length

    def _read_header(self) -> np.dtype[Any]:
        source = io.BytesIO(self._unread[: self._header_end()])
        try:
            dimensions, is_fortran, dtype = _HEADER_READERS[npy.read_magic(source)[0]](source)
        except Exception:  # NumPy lets through whatever Python's parser raises.
            is_npy = self._unread.startswith(npy.MAGIC_PREFIX)
            raise invalid_state("The .npy header is cut short or damaged." if is_npy else _NOT_NPY) from None
        if dtype.kind not in "cfiu":
            raise invalid_state(f"The array's dtype is {show(str(dtype))}. Send complex, real or integer numbers.")
        proper, entries = _array_shape(self._shape), 1 << self._shape.index_bits
        if dimensions not in (proper, (entries,), (entries, 1)):
            raise wrong_size(self._shape, f"The array's shape is {show(dimensions)} and not {proper}")
        if dimensions == proper and not is_fortran:
            self.order = c_order(self._shape)
        if self._stated_bytes is not None:
            self._check_length(self._stated_bytes - source.tell(), dtype, is_whole=True)
        self._unread = self._unread[source.tell() :]
        return dtype

    def _check_length(self, data_bytes: int, dtype: np.dtype[Any], *, is_whole: bool) -> None:
        expected = dtype.itemsize << self._shape.index_bits
        if data_bytes > expected:
            raise wrong_size(self._shape, f"The file goes on after its {expected:,} bytes of data")
        if is_whole and data_bytes < expected:
            raise wrong_size(self._shape, f"The file is cut short after {data_bytes:,} of {expected:,} bytes of data")
