"""Checks and converts the values that ops and outputs have in common: bit lists, complex numbers and tables."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ketserve.problems import Problem, plural, show

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]
Complexes = NDArray[np.complex128]
WrittenComplex = float | list[float]


def bit_mask(bits: Sequence[int], count: int, place: str, noun: str = "qubit") -> int:
    """The mask of distinct qubits or clbits in a circuit that has `count` of them."""
    mask = 0
    for bit in bits:
        if bit >= count:
            remedy = f"They are numbered from 0 to {count - 1}" if count else "Measure into some first"
            raise Problem(f"there is no {noun} {show(bit)} in a circuit of {plural(count, noun)}. {remedy}.", place)
        if mask >> bit & 1:
            raise Problem(f"{noun} {bit} appears twice in {show(bits)}. List each {noun} once.", place)
        mask |= 1 << bit
    return mask


def to_complex(written: WrittenComplex) -> complex:
    return complex(*written) if isinstance(written, list) else complex(written)


def read_table(entries: Sequence[WrittenComplex], width: int, place: str) -> Complexes:
    """One entry for each value of `width` qubits."""
    _check_length(len(entries), width, "value", place)
    return np.fromiter(map(to_complex, entries), np.complex128, len(entries))


def read_matrix(rows: Sequence[Sequence[WrittenComplex]], width: int, most_qubits: int) -> Complexes:
    if width > most_qubits:
        raise Problem(f"a matrix here acts on at most {most_qubits} qubits, but {width} are listed.", "qubits")
    _check_length(len(rows), width, "row", "matrix")
    return np.array([read_table(row, width, f"matrix[{index}]") for index, row in enumerate(rows)])


def _check_length(length: int, width: int, noun: str, place: str) -> None:
    if length != 1 << width:
        raise Problem(f"expected {plural(1 << width, noun)} for {plural(width, 'qubit')}; received {length:,}.", place)
