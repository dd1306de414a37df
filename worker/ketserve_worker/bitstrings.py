"""Turns shots into bits and JSON text, without a Python object for each shot."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import to_json

from ketserve.values import Integers
from ketserve_worker.tables import NestedJson

_FEW_OUTCOMES = 64
"""Plain formatting writes this many sooner than NumPy does."""


def read_bits(words: Integers, width: int) -> NDArray[np.uint8]:
    """One row a shot and one column a bit, least significant first."""
    octets = np.ascontiguousarray(words, "<i8").view(np.uint8)
    return np.unpackbits(octets, axis=1, count=width, bitorder="little")


def samples_json(bits: NDArray[np.uint8]) -> bytearray:
    """The last two axes are shots and bits."""
    *outer, shots, width = bits.shape
    rows = _side_by_side(b'"', _bit_characters(bits.reshape(-1, width)), b'",')
    lists = NestedJson(tuple(outer))
    for row in rows.reshape(-1, shots * rows.shape[1]):
        lists.append(b"[%b]" % row[:-1].tobytes())
    return lists.text


def counts_json(words: Integers, width: int) -> bytes:
    if 1 << width <= max(len(words), _FEW_OUTCOMES):
        tally = np.bincount(words[:, 0])
        counts = tally[outcomes := tally.nonzero()[0]]
    else:
        outcomes, counts = np.unique(
            words if words.shape[1] == 1 else words.view(f"V{words[0].nbytes}"), return_counts=True
        )
    if len(counts) <= _FEW_OUTCOMES and words.shape[1] == 1 and width < 64:  # The last bit of a word is its sign.
        return numbers_by_bitstring(outcomes, counts, width)
    bitstrings = _bit_characters(read_bits(outcomes.view(np.int64).reshape(len(counts), -1), width))
    entries = _side_by_side(b'"', bitstrings, b'":', _decimal_characters(counts), b",")
    return b"{" + entries.tobytes().replace(b" ", b"")[:-1] + b"}"


def numbers_by_bitstring(indices: Integers, numbers: NDArray[Any], width: int) -> bytes:
    form = f"0{width}b"
    return to_json(
        {format(index, form): number for index, number in zip(indices.tolist(), numbers.tolist(), strict=True)}
    )


def _bit_characters(bits: NDArray[np.uint8]) -> NDArray[np.uint8]:
    return bits[:, ::-1] + np.uint8(ord("0"))


def _decimal_characters(numbers: NDArray[np.intp]) -> NDArray[np.uint8]:
    """Positive numbers, one a row, padded on the left with spaces."""
    width = len(str(numbers.max()))
    characters = np.empty((len(numbers), width), np.uint8)
    for column in reversed(range(width)):
        characters[:, column] = np.where(numbers, numbers % 10 + ord("0"), ord(" "))
        numbers = numbers // 10
    return characters


def _side_by_side(*columns: bytes | NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Joins blocks of characters row by row. Plain bytes are repeated in every row."""
    rows = next(len(column) for column in columns if not isinstance(column, bytes))
    return np.hstack(
        [
            np.broadcast_to(np.frombuffer(column, np.uint8), (rows, len(column)))
            if isinstance(column, bytes)
            else column
            for column in columns
        ]
    )
