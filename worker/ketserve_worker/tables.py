"""Gathers the evaluations of one output, over a sweep and its records, in no more memory than the result takes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray


class NestedJson:
    """Nested JSON lists of a known shape, written one entry after another in row-major order."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.text = bytearray(b"[" * len(shape))
        self._list_sizes = [math.prod(shape[axis:]) for axis in range(len(shape))]
        self._count = 0

    def append(self, entry: bytes) -> None:
        self._count += 1
        ended = sum(self._count % size == 0 for size in self._list_sizes)
        self.text += entry
        self.text += b"]" * ended if ended == len(self._list_sizes) else b"%b,%b" % (b"]" * ended, b"[" * ended)


class ArrayTable:
    """One array with a row for each evaluation. The first rows written decide the other axes. Unwritten ones are 0."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape = shape
        self._total = math.prod(shape)
        self._rows: NDArray[Any] | None = None

    def write(self, start: int, rows: NDArray[Any]) -> None:
        if self._total == 1:  # The one row may be a whole state, which is worth not copying.
            self._rows = rows
            return
        if self._rows is None:
            self._rows = np.zeros((self._total, *rows.shape[1:]), rows.dtype)
        np.copyto(self._rows[start : start + len(rows)], rows)

    def array(self) -> NDArray[Any]:
        return np.zeros(self._shape) if self._rows is None else self._rows.reshape(self._shape + self._rows.shape[1:])
