"""Checks and converts the values that ops and outputs have in common: bit lists, complex numbers and tables."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from ketserve.problems import Problem, plural, show

Integers = NDArray[np.int64]
Reals = NDArray[np.float64]
Complexes = NDArray[np.complex128]
WrittenComplex = float | list[float]

LARGEST_ENTRY = 1e18
"""In a raw operator, weight or state. Its square is finite in single precision."""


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


def mask_of(bits: Iterable[int]) -> int:
    mask = 0
    for bit in bits:
        mask |= 1 << bit
    return mask


def control_bits(
    controls: Sequence[int], values: Sequence[int] | None, target_mask: int, count: int
) -> tuple[int, int]:
    """The mask of an op's controls, and the values wanted under it."""
    mask = bit_mask(controls, count, "controls")
    if shared := mask & target_mask:
        qubit = shared.bit_length() - 1
        raise Problem(f"qubit {qubit} is a control, but the op also acts on it. Use another qubit.", "controls")
    if values is None:
        return mask, mask
    if len(values) != len(controls):
        wanted = f"{plural(len(controls), 'value')}, one for each control"
        raise Problem(f"expected {wanted}; received {show(values)}.", "control_values")
    return mask, sum(value << control for control, value in zip(controls, values, strict=True))


def check_index(index: int, num_qubits: int, place: str) -> None:
    if index >> num_qubits:
        extent = f"{plural(num_qubits, 'qubit')}, whose indices run from 0 to {(1 << num_qubits) - 1}"
        raise Problem(f"there is no index {show(index)} in a state of {extent}.", place)


def check_magnitudes(entries: Complexes, place: str) -> Complexes:
    if (largest := np.abs(entries).max(initial=0)) > LARGEST_ENTRY:
        raise Problem(f"a modulus of {largest:.3g} is over the limit of {LARGEST_ENTRY:g}. Scale it down.", place)
    return entries


def to_complex(written: WrittenComplex) -> complex:
    return complex(*written) if isinstance(written, list) else complex(written)


def read_numbers(entries: Sequence[WrittenComplex]) -> Complexes:
    return np.fromiter(map(to_complex, entries), np.complex128, len(entries))


def read_table(entries: Sequence[WrittenComplex], width: int, place: str) -> Complexes:
    """One entry for each value of `width` qubits."""
    _check_length(len(entries), width, "value", place)
    return read_numbers(entries)


def read_square(rows: Sequence[Sequence[WrittenComplex]], width: int, place: str) -> Complexes:
    _check_length(len(rows), width, "row", place)
    return np.array([read_table(row, width, f"{place}[{index}]") for index, row in enumerate(rows)])


def read_matrix(
    rows: Sequence[Sequence[WrittenComplex]], width: int, most_qubits: int, place: str = "matrix"
) -> Complexes:
    if width > most_qubits:
        raise Problem(f"a matrix here acts on at most {most_qubits} qubits, but {width} are listed.", "qubits")
    return read_square(rows, width, place)


def _check_length(length: int, width: int, noun: str, place: str) -> None:
    if length != 1 << width:
        raise Problem(f"expected {plural(1 << width, noun)} for {plural(width, 'qubit')}; received {length:,}.", place)
