"""Adds up the sums that blocks publish, for each row of a state, without waiting for the device."""

from collections.abc import Iterator

import numpy as np

from ketserve.values import Reals
from ketserve_kernels.backend import STRIP_BITS
from ketserve_kernels.cuda.driver import Driver, Kernel

MOST_PART_BITS = 21


class RowSums:
    def __init__(self, driver: Driver, add_parts: Kernel, num_rows: int, num_slots: int) -> None:
        self._driver, self._add_parts = driver, add_parts
        self._num_rows, self._num_slots = num_rows, num_slots
        self._totals = driver.allocate(8 * num_rows * num_slots)

    def launches(self, row_blocks: int, slots: range, most_bits: int) -> Iterator[tuple[int, int, int]]:
        """Yields each launch that the caller is to make: its first block, its size, and where it publishes."""
        size = 1 << min(MOST_PART_BITS - (len(slots) - 1).bit_length(), most_bits)
        parts, total = min(size, row_blocks), self._num_rows * row_blocks
        for first in range(0, total, size):
            blocks = min(size, total - first)
            published = self._driver.allocate(8 * blocks * len(slots))
            yield first, blocks, published.ptr
            row, is_started = divmod(first, row_blocks)
            totals = self._totals.ptr + 8 * (slots.start * self._num_rows + row)
            arguments = published.ptr, parts, blocks // parts, len(slots), self._num_rows, is_started, totals
            threads = blocks // parts * len(slots) * min(parts, 1 << STRIP_BITS)
            self._driver.launch(self._add_parts, -(-threads >> STRIP_BITS), 1 << STRIP_BITS, [*np.array(arguments)], 0)

    def fetch(self) -> Reals:
        totals = np.empty((self._num_slots, self._num_rows))
        self._driver.download(self._totals, totals)
        return totals.T
