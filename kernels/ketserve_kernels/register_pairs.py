"""Copies, sums and comparisons between two registers of one precision, whatever their layouts.

A register may hold several states as rows: its lowest `width` qubits index a row's amplitudes, and the others number
the rows.
"""

import copy
from typing import NamedTuple

import numpy as np

from ketserve.values import Complexes, Integers, Reals
from ketserve_kernels.addressing import address_map, addresses_at, pair_up
from ketserve_kernels.backend import Mixture
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.register import LEAST_READ_BITS, Register

COMPARED_ROW_BITS = 18
"""A comparison is cut into tasks of at most 2^18 amplitudes."""


class Terms(NamedTuple):
    """Row r gets the terms from `starts[r]` up to `starts[r + 1]`.

    A term is a factor times the source's amplitudes at `origins ^ i`, for each index i within a row.
    """

    starts: Integers
    origins: Integers
    factors: Complexes

    @classmethod
    def one_each(cls, origins: Integers, factors: complex | Reals = 1) -> "Terms":
        return cls(np.arange(len(origins) + 1), origins, np.zeros(len(origins), complex) + factors)


class Differences(NamedTuple):
    products: Complexes
    """Sums of own * conj(other)."""
    squares: Reals
    largest: Reals


def clone(target: Register, source: Register) -> None:
    """Keeps the layout, so that the copy rounds and samples exactly as the source would."""
    source.grow(LEAST_READ_BITS)
    target.layout = copy.deepcopy(source.layout)
    _copy(target, source, np.arange(source.layout.size_bits), 0, 0)


def broadcast(target: Register, source: Register, width: int) -> None:
    """Makes every row of `target` a copy of `source`. Rows are padded to `width`, and lie end to end."""
    row_qubits = range(source.num_qubits, target.num_qubits)
    source.grow(max(width, LEAST_READ_BITS))
    bits = source.layout.address_bits()[:width]
    wires = np.arange(width) + len(row_qubits) * (np.arange(width) >= source.num_qubits)
    target.layout = Layout([*wires[bits.argsort()].tolist(), *row_qubits])
    rows = np.arange(1 << len(row_qubits))
    pairing = pair_up(1 << np.arange(width), 1 << np.sort(bits), width, len(rows))
    target.state.mix(source.state, pairing, Mixture(0j, rows << width, *Terms.one_each(0 * rows)))


def copy_above(register: Register) -> None:
    """Wakes the next wire, with a copy of the state where it is 1."""
    size_bits = register.layout.size_bits
    _copy(register, register, np.arange(size_bits), 0, 1 << size_bits)
    register.layout.size_bits += 1


def drop_qubit(register: Register, qubit: int) -> None:
    """Keeps the half where it is 0, and puts it to sleep. The top address bit stays on top."""
    layout = register.layout
    place, top = int(layout.address_bits()[qubit]), layout.size_bits - 1
    if place != top - 1:
        _copy(register, register, np.delete(np.arange(top + 1), [place, top - 1]), 1 << top - 1, 1 << place)
    _copy(register, register, np.arange(top - 1), 1 << top, 1 << top - 1)
    destinations = np.arange(len(layout.positions))
    destinations[top - 1], destinations[top] = place, top - 1
    destinations[place] = top
    layout.positions, layout.size_bits = destinations[layout.positions], top


def _copy(target: Register, source: Register, bits: Integers, origin: int, destination: int) -> None:
    """Copies the amplitudes at every value of some address bits from one offset to another."""
    mixture = Mixture(0j, np.array([destination]), *Terms.one_each(np.array([origin])))
    target.state.mix(source.state, pair_up(1 << bits, 1 << bits, len(bits), 1), mixture)


def fill_rows(target: Register, source: Register, width: int, terms: Terms) -> None:
    """Replaces all of `target`. Rows without terms become zero, and qubits that are asleep stay so."""
    bits = source.grow(LEAST_READ_BITS)
    is_awake = bits < source.layout.size_bits
    if int(np.bitwise_or.reduce(terms.origins)) & int((1 << np.flatnonzero(~is_awake)).sum()):
        bits, is_awake = source.materialise(), np.ones_like(is_awake)
    shared = np.flatnonzero(is_awake[:width])
    shared = shared[bits[shared].argsort()]
    target.layout = Layout([*shared.tolist(), *range(width, target.num_qubits)])
    num_rows = 1 << target.num_qubits - width
    starts = np.append(terms.starts, np.full(num_rows + 1 - len(terms.starts), terms.starts[-1]))
    pairing = pair_up(1 << np.arange(len(shared)), 1 << bits[shared], len(shared), num_rows)
    offsets = addresses_at(address_map(1 << bits), terms.origins)
    mixture = Mixture(0j, np.arange(num_rows) << len(shared), starts, offsets, terms.factors)
    target.state.mix(source.state, pairing, mixture)
    target.grow(LEAST_READ_BITS)


def add_to_rows(target: Register, source: Register, width: int, rows: Integers, keep: complex, terms: Terms) -> None:
    """Each of `rows` becomes `keep` times itself plus its terms."""
    own, other = target.columns(), source.columns()
    own_offsets, offsets = addresses_at(address_map(own[width:]), rows), addresses_at(address_map(other), terms.origins)
    mixture = Mixture(complex(keep), own_offsets, terms.starts, offsets, terms.factors)
    target.state.mix(source.state, pair_up(own[:width], other[:width], width, len(rows)), mixture)


def compare(register: Register, other: Register, own_columns: Integers, columns: Integers, width: int) -> Differences:
    """Walks both by their columns. The lowest `width` of those are summed over, and the others number the results."""
    row_bits = min(width, COMPARED_ROW_BITS)
    whole = pair_up(own_columns, columns, width, 1 << len(columns) - width)
    pairing = whole._replace(row_bits=row_bits, num_rows=whole.num_rows << width - row_bits)
    sums = register.state.compare(other.state, pairing).reshape(-1, 1 << width - row_bits, 4)
    real, imaginary, squares = sums[..., :3].sum(axis=1).T
    return Differences(real + 1j * imaginary, squares, sums[..., 3].max(axis=1))
