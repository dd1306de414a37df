"""Selects, joins and trims `Operators` without a loop over them."""

from collections.abc import Sequence

import numpy as np

from ketserve.operators import Kind, Operators
from ketserve.values import Integers

_FIXED_SIZES = {Kind.MATRIX: 0, Kind.DIAGONAL: 0, Kind.PARITY: 2, Kind.POWER_XOR: 3}
_SIZE_BY_KIND = np.array([_FIXED_SIZES.get(kind, 1) for kind in Kind])
_TABLE_RANK_BY_KIND = np.array([{Kind.MATRIX: 2, Kind.KRAUS: 2, Kind.DIAGONAL: 1}.get(kind, 0) for kind in Kind])


def starts_of(lengths: Integers) -> Integers:
    """Where stretches of these lengths begin when laid end to end, and then where the last one ends."""
    starts = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=starts[1:])
    return starts


def gather_ranges(sources: Integers, lengths: Integers) -> tuple[Integers, Integers]:
    """The new starts of some stretches of an array, and the indices that lay them end to end."""
    starts = starts_of(lengths)
    return starts, np.arange(starts[-1]) + (sources - starts[:-1]).repeat(lengths)


def take(operators: Operators, rows: Integers) -> Operators:
    """The operators at some rows, which share all of `data`."""
    kinds, target_starts, targets, masks, values, data_starts, data = operators
    firsts = target_starts[rows]
    starts, indices = gather_ranges(firsts, target_starts[rows + 1] - firsts)
    return Operators(kinds[rows], starts, targets[indices], masks[rows], values[rows], data_starts[rows], data)


def join(parts: Sequence[Operators]) -> Operators:
    """Operators that share their `data`, one after another, with only the targets that they use."""
    kinds, target_starts, targets, masks, values, data_starts, data = zip(*parts, strict=True)
    return Operators(
        np.concatenate(kinds),
        starts_of(np.concatenate([starts[1:] - starts[:-1] for starts in target_starts])),
        np.concatenate([pool[starts[0] : starts[-1]] for starts, pool in zip(target_starts, targets, strict=True)]),
        np.concatenate(masks),
        np.concatenate(values),
        np.concatenate(data_starts),
        data[0],
    )


def trim_data(operators: Operators) -> Operators:
    """Drops the entries of `data` that no operator reads. Shared entries stay shared."""
    kinds, data = operators.kinds, operators.data
    ranks = _TABLE_RANK_BY_KIND[kinds]
    tables = np.minimum(ranks, 1)
    is_kraus = kinds == Kind.KRAUS
    tables[is_kraus] = data[operators.data_starts[is_kraus]].real
    sizes = _SIZE_BY_KIND[kinds] + (tables << ranks * np.diff(operators.target_starts))
    sources, shared = np.unique(operators.data_starts, return_inverse=True)
    lengths = np.zeros_like(sources)
    np.maximum.at(lengths, shared, sizes)
    starts, indices = gather_ranges(sources, lengths)
    return operators._replace(data_starts=starts[shared], data=data[indices])
