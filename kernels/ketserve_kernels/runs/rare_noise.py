"""Describes the channels in a list of operators, and finds the stretches in which they are rare."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.operators import Kind, Operators
from ketserve.values import Integers, Reals
from ketserve_kernels.operator_lists import entries_of, find_channels, measure_batch, targets_of
from ketserve_kernels.runs.kraus_maps import KrausMap

DRAW_BITS = 53
MOST_DRAWN_QUBITS = 16
"""One uniform number picks a channel's whole Pauli string."""
MOST_ERRORS_A_SITE = 32
"""In one batch. Beyond that, a step of its own for the channel is faster."""
MOST_ERRORS = 1 << 21
"""Expected in all the runs of one stretch, which bounds its memory."""
MOST_STOPS_A_SITE = 0.5
"""Where the state decides, an error stops its batch, and takes a row even if it then turns out to be none."""
SMALL_SHARE_OF_A_BATCH = 1 / 32
"""So few rows cost less than a step's overhead."""
FEWEST_ROWS_TO_SHARE = 4
PIECES, SHORTEST_PIECE = 16, 128
"""With fewer in a batch, stretches are cut into pieces, so that runs share their start through forks."""


class Sampling(NamedTuple):
    shots: int
    most_rows: int
    most_rows_alone: int
    """In a batch that needs no other beside it."""
    lets_state_decide: bool
    """Whether a stretch may have channels whose chances depend on the state."""


class Sites:
    """Each channel does its usual thing, or with its chance has an error, whose draw then tells which."""

    def __init__(self, operators: Operators, kraus_map: Callable[[bytes, int], KrausMap]) -> None:
        self.operators, self.places = operators, find_channels(operators)
        kinds, starts = operators.kinds[self.places], operators.data_starts[self.places]
        self.widths = np.diff(operators.target_starts)[self.places]
        self._strings = np.where(kinds == Kind.DEPOLARIZE, 4.0, 2.0) ** self.widths
        kraus = np.flatnonzero(kinds == Kind.KRAUS)
        _, firsts, numbers = np.unique(starts[kraus], return_index=True, return_inverse=True)
        self._maps = [
            kraus_map(entries_of(operators, self.places[site]).tobytes(), self.widths[site]) for site in kraus[firsts]
        ]
        self._numbers = np.full(len(kinds), -1)
        self._numbers[kraus] = numbers

        def by_site(values: list[float], for_paulis: float) -> NDArray[Any]:
            return np.array([*values, for_paulis]).take(self._numbers)

        self.chances = np.where(
            self._numbers < 0, operators.data[starts].real, by_site([1 - one.sure_chance for one in self._maps], 0)
        )
        self.needs_state = by_site([one.fixed_chances is None for one in self._maps], False)
        self.is_idle = by_site([one.does_nothing[0] and one.fixed_chances is not None for one in self._maps], True)
        self.matrices = np.concatenate([np.empty(0, complex), *(one.usual_and_errors.ravel() for one in self._maps)])
        self.offsets = by_site(np.cumsum([0, *(one.matrices.size for one in self._maps)])[:-1].tolist(), -1).astype(int)

    def channel_at(self, site: int) -> tuple[KrausMap, tuple[int, ...]]:
        return self._maps[self._numbers[site]], tuple(targets_of(self.operators, self.places[site]).tolist())

    def draw(self, sites: Integers, uniform: Reals) -> Integers:
        """A Pauli string or the number of a matrix. Where the state decides, the uniform number itself."""
        draws = np.where(
            self.needs_state[sites], np.ldexp(uniform, DRAW_BITS), 1 + uniform * (self._strings[sites] - 1)
        )
        numbers = self._numbers[sites]
        for number in np.unique(numbers[(numbers >= 0) & ~self.needs_state[sites]]).tolist():
            chances, own = self._maps[number].fixed_chances, numbers == number
            assert chances is not None
            sums = chances[1:].cumsum()
            draws[own] = 1 + sums[:-1].searchsorted(uniform[own] * sums[-1], "right")
        return draws.astype(np.int64)

    def frequent(self, sampling: Sampling) -> Integers:
        """The places of the channels that need a step of their own."""
        chances, (shots, most_rows, _, lets_state_decide) = self.chances, sampling
        is_rare = (chances <= 0.5) & (self.widths <= MOST_DRAWN_QUBITS) & (chances * shots <= MOST_ERRORS)
        is_rare &= chances * min(shots, most_rows) <= MOST_ERRORS_A_SITE
        batches = shots * -np.expm1(-chances.sum()) / most_rows  # Of the runs that have an error.
        is_cheap = (chances * shots <= MOST_STOPS_A_SITE * max(batches, 1)) | (batches <= SMALL_SHARE_OF_A_BATCH)
        is_rare &= ~self.needs_state | (lets_state_decide & is_cheap)
        return self.places[~is_rare]

    def cut(self, start: int, stop: int, sampling: Sampling) -> Iterator[tuple[int, int, bool]]:
        """Pieces of operators with only rare channels, and whether each has any."""
        longest = stop - start
        if sampling.shots > 1 and sampling.most_rows_alone < FEWEST_ROWS_TO_SHARE:
            longest = max(-(-longest // PIECES), SHORTEST_PIECE)
        while start < stop:
            end = measure_batch(self.operators, start, min(start + longest, stop))[0]
            first, last = self.places.searchsorted([start, end])
            affordable = first + max(self.chances[first:last].cumsum().searchsorted(MOST_ERRORS / sampling.shots), 1)
            end = int(self.places[affordable]) if affordable < last else end
            yield start, end, first < last
            start = end
