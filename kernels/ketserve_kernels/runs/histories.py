"""The classical side of many runs: what each has measured, and which state it is in."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.operator_arrays import gather_ranges, starts_of
from ketserve.values import Integers, Reals
from ketserve_kernels.runs.failures import too_many_branches

WORD_BITS = 32
MOST_WEIGHTED_WORDS = 1 << 22


class Histories(NamedTuple):
    """Each entry stands for the runs that agree so far."""

    rows: Integers
    """The row of the batch that holds their state."""
    amounts: NDArray[Any]
    """How many shots they are, or in an exact average their probability."""
    clbits: NDArray[np.uint32]
    """A row of words for each entry."""
    exponent: int = 0
    """Probabilities are in units of 2 to this power, since a long series of collapses would make them underflow."""

    @classmethod
    def first(cls, amount: float, num_clbits: int) -> "Histories":
        return cls(np.zeros(1, np.int64), np.array([amount]), np.zeros((1, count_words(num_clbits)), np.uint32))

    @classmethod
    def one_a_row(cls, num_rows: int, shots: int, num_clbits: int) -> "Histories":
        rows = np.arange(num_rows)
        return cls.first(shots, num_clbits).take(0 * rows)._replace(rows=rows)

    def take(self, chosen: Integers) -> "Histories":
        return Histories(self.rows[chosen], self.amounts[chosen], self.clbits.take(chosen, axis=0), self.exponent)

    def followed_by(self, others: "Histories") -> "Histories":
        rows, amounts = np.append(self.rows, others.rows), np.append(self.amounts, others.amounts)
        return Histories(rows, amounts, np.concatenate([self.clbits, others.clbits]), self.exponent)

    def rescaled(self) -> "Histories":
        """The same probabilities, in units that bring the largest near 1."""
        _, shift = math.frexp(self.amounts.max(initial=0))
        return self._replace(amounts=np.ldexp(self.amounts, -shift), exponent=self.exponent + shift)

    def read(self, clbit: int) -> Integers:
        return (self.clbits[:, clbit // WORD_BITS] >> clbit % WORD_BITS & 1).astype(np.int64)

    def write(self, clbits: Sequence[int], values: NDArray[Any]) -> None:
        """Bit i of each value goes to the i-th of `clbits`."""
        narrow = values.astype(np.uint32)
        for place, clbit in enumerate(clbits):
            word, shift = self.clbits[:, clbit // WORD_BITS], clbit % WORD_BITS
            word ^= ((word >> shift ^ narrow >> place) & 1) << shift

    def kept_clbits(self, mask: int) -> NDArray[np.uint32]:
        words: NDArray[np.uint32] = np.frombuffer(mask.to_bytes(4 * self.clbits.shape[1], "little"), "<u4")
        return self.clbits & words

    def split(self, chances: Reals, keys: Integers, rng: np.random.Generator | None) -> tuple["Histories", Integers]:
        """Divides each entry among the outcomes in row `keys[entry]` of `chances`, and returns each part's outcome.

        Shots are divided at random, and without `rng` probabilities are divided exactly. Rows need not sum to 1.
        """
        if rng is None:
            origins, outcomes = _list_outcomes(chances, keys, MOST_WEIGHTED_WORDS // self.clbits.shape[1])
            amounts = self.amounts[origins] * chances[keys[origins], outcomes] / chances.sum(axis=1)[keys[origins]]
        else:
            origins, outcomes, amounts = _draw_outcomes(chances, keys, self.amounts, rng)
        return self.take(origins)._replace(amounts=amounts), outcomes


class TotalWeight:
    """The probability of the batches seen so far."""

    def __init__(self) -> None:
        self._total, self._exponent = 0.0, 0

    def add(self, histories: Histories) -> float:
        """Returns their share of the new total."""
        exponent = max(self._exponent, histories.exponent) if self._total else histories.exponent
        added = math.ldexp(histories.amounts.sum(), histories.exponent - exponent)
        self._total, self._exponent = math.ldexp(self._total, self._exponent - exponent) + added, exponent
        return added / self._total


def count_words(num_clbits: int) -> int:
    return num_clbits // WORD_BITS + 1


def _list_outcomes(chances: Reals, keys: Integers, most: int) -> tuple[Integers, Integers]:
    sizes = np.count_nonzero(chances, axis=1)
    counts = sizes[keys]
    if counts.sum() > most:
        raise too_many_branches()
    _, places = gather_ranges(starts_of(sizes)[keys], counts)
    return np.arange(len(keys)).repeat(counts), np.nonzero(chances)[1][places]


def _draw_outcomes(
    chances: Reals, keys: Integers, shots: Integers, rng: np.random.Generator
) -> tuple[Integers, Integers, Integers]:
    """One bit at a time, highest first, so that the work follows the outcomes drawn and not those possible."""
    shares, sums = [], chances.ravel()
    while len(sums) > len(chances):
        ones, sums = sums[1::2], sums[0::2] + sums[1::2]
        shares.append(ones / np.where(sums, sums, 1))
    origins, nodes = np.arange(len(keys)), keys
    for share in reversed(shares):
        chance = share[nodes]
        nodes = 2 * nodes + (rng.random(len(nodes)) < chance)
        several = np.flatnonzero(shots > 1)
        drawn = rng.binomial(shots[several], chance[several])
        is_all = drawn == shots[several]
        nodes[several] = nodes[several] & ~1 | is_all
        divides = np.flatnonzero((drawn > 0) & ~is_all)
        if len(divided := several[divides]):
            origins, nodes = np.append(origins, origins[divided]), np.append(nodes, nodes[divided] + 1)
            shots = np.append(shots, drawn[divides])
            shots[divided] -= drawn[divides]
    return origins, nodes & chances.shape[1] - 1, shots
