"""QuEST's text: one `re, im` line an entry, with `#` comments and an optional `real, imag` header."""

import codecs
import io
import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic_core import from_json, to_json

from ketserve.problems import plural, show
from ketserve.states import StateShape
from ketserve_api.state_formats.entries import UnfitEntry, convert_entries, invalid_state, wrong_size
from ketserve_store.records import Order

_LONGEST_LINE = 4096
_BYTES_AN_ENTRY = 256
_BYTES_OF_COMMENTS = 1 << 20
_LINES_AT_ONCE = 1 << 14
_HEADER = re.compile(r'["\s]*re(al)?["\s,;]+im(ag(inary)?)?["\s]*', re.IGNORECASE)
_NUMBER_CHARACTERS = b"0123456789.+-eE \t"
_PADDING = " \t,;"
"""Spreadsheets end short and empty rows with separators."""


def encode_lines(entries: NDArray[Any]) -> Iterator[bytes]:
    """The fewest digits that read back as the same doubles. JSON's printer is several times faster than Python's."""
    for start in range(0, len(entries), _LINES_AT_ONCE):
        numbers = entries[start : start + _LINES_AT_ONCE].view(entries.real.dtype)
        text = np.frombuffer(to_json(numbers.tolist()), np.uint8)[1:].copy()
        text[np.flatnonzero(text == ord(","))[1::2]] = text[-1] = ord("\n")
        yield text.tobytes().replace(b",", b", ")


def _parse_plain(text: str) -> NDArray[np.complex128] | None:
    """None unless each line is JSON's numbers as `re, im`. JSON's parser is several times faster than NumPy's."""
    data = text.encode()
    marks = data.translate(None, _NUMBER_CHARACTERS)
    if not marks or marks != b",\n" * (len(marks) // 2):
        return None
    line_ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
    if np.diff(line_ends, prepend=-1).max() > _LONGEST_LINE:
        return None
    try:
        numbers = from_json(b"[%b]" % data[:-1].replace(b"\n", b","))
        return np.fromiter(numbers, np.float64, len(marks)).view(np.complex128)
    except (ValueError, OverflowError):
        return None


def _parse(rows: list[str], separator: str | None) -> NDArray[np.complex128] | None:
    """None unless each row is two numbers."""
    try:
        pairs = np.loadtxt(rows, delimiter=separator, quotechar='"', comments=None, ndmin=2)
    except ValueError:
        return None
    return pairs.view(np.complex128).ravel() if pairs.shape == (len(rows), 2) else None


class TextDecoder:
    def __init__(self, shape: StateShape) -> None:
        self.order: Order = "flat"
        self._shape = shape
        self._characters = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder("utf-8-sig")("replace"), True)
        self._unfinished_line = ""
        self._has_begun = False
        self._separator: str | None = None
        self._bytes = self._lines = self._entries = 0

    def decode(self, data: bytes, *, is_last: bool) -> NDArray[Any]:
        text = self._unfinished_line + self._characters.decode(data, is_last) + ("\n" if is_last else "")
        end = text.rfind("\n") + 1
        values, self._unfinished_line = self._read_lines(text[:end]), text[end:]
        self._check_lengths([self._unfinished_line])
        self._bytes += len(data)
        self._entries += len(values)
        expected = 1 << self._shape.index_bits
        if self._entries > expected or (is_last and self._entries < expected):
            amount = f"{'' if is_last else 'at least '}{plural(self._entries, 'line')}"
            raise wrong_size(self._shape, f"The text has {amount} of numbers")
        if self._bytes > (most := _BYTES_OF_COMMENTS + _BYTES_AN_ENTRY * expected):
            raise wrong_size(self._shape, f"The text has more than {most:,} bytes")
        return values

    def _read_lines(self, text: str) -> NDArray[Any]:
        places: Sequence[int]
        if self._separator == "," and (values := _parse_plain(text)) is not None:
            places = range(line_count := len(values))
        else:
            lines = text.split("\n")[:-1]
            self._check_lengths(lines)
            (places, values), line_count = self._read_any_form(lines), len(lines)
        try:
            values = convert_entries(values, self._shape)
        except UnfitEntry as unfit:
            raise invalid_state(f"Line {self._lines + places[unfit.index] + 1:,}: {unfit}.") from None
        self._lines += line_count
        return values

    def _check_lengths(self, lines: list[str]) -> None:
        if len(longest := max(lines, key=len, default="")) > _LONGEST_LINE:
            raise invalid_state(
                f"Line {self._lines + lines.index(longest) + 1:,} has more than {_LONGEST_LINE:,} characters. "
                "Write one entry a line, as 're, im'."
            )

    def _read_any_form(self, lines: list[str]) -> tuple[list[int], NDArray[np.complex128]]:
        """Which of the lines hold entries, and those entries."""
        lines = [line.partition("#")[0].strip().rstrip(_PADDING) for line in lines]
        places = [place for place, line in enumerate(lines) if line]
        if places and not self._has_begun:
            self._has_begun, first = True, lines[places[0]]
            self._separator = next((mark for mark in ";," if mark in first), None)
            if _HEADER.fullmatch(first):
                del places[0]
        if not places:
            return places, np.empty(0, np.complex128)
        rows = [lines[place] for place in places]
        if (values := _parse(rows, self._separator)) is None:
            first_bad = bisect_left(
                range(len(rows)), True, key=lambda last: _parse(rows[: last + 1], self._separator) is None
            )
            raise invalid_state(
                f"Line {self._lines + places[first_bad] + 1:,}: {show(rows[first_bad])} is not 're, im'. Write UTF-8 "
                "text with two numbers a line, a comma between them and '.' as the decimal mark. Comments start with #."
            )
        return places, values
