"""Turns sampled basis states into bits and JSON text, without a Python object for each shot."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Sources = Sequence[int | None]
"""For each bit of a result, least significant first: the qubit that it reads, or None for a constant 0."""

_ALWAYS_ZERO = 63
_STATES_AT_ONCE = 1 << 14


def read_bits(states: NDArray[np.int64], sources: Sources) -> NDArray[np.uint8]:
    """One row a state and one column a source."""
    columns = np.array([_ALWAYS_ZERO if qubit is None else qubit for qubit in sources], np.intp)
    octets = np.ascontiguousarray(states, "<i8").view(np.uint8).reshape(-1, 8)
    bits = np.empty((len(states), len(columns)), np.uint8)
    for start in range(0, len(states), _STATES_AT_ONCE):
        rows = slice(start, start + _STATES_AT_ONCE)
        bits[rows] = np.unpackbits(octets[rows], axis=1, bitorder="little")[:, columns]
    return bits


def samples_json(bits: NDArray[np.uint8]) -> bytes:
    return b"[" + _side_by_side(b'"', _bit_characters(bits), b'",').tobytes()[:-1] + b"]"


def counts_json(states: NDArray[np.int64], sources: Sources) -> bytes:
    read_mask = sum(1 << qubit for qubit in set(sources) if qubit is not None)
    outcomes, counts = np.unique(states & read_mask, return_counts=True)
    bitstrings = _bit_characters(read_bits(outcomes, sources))
    entries = _side_by_side(b'"', bitstrings, b'":', _decimal_characters(counts), b",")
    return b"{" + entries.tobytes().replace(b" ", b"")[:-1] + b"}"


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
