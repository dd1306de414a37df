"""The quantum side of many runs: their distinct states, as the rows of one register.

A gate reaches every row in one pass, so many small states cost what one larger state does.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ketserve.matrices import X
from ketserve.operators import Kind, Operators, Precision
from ketserve.program import Apply, SetAmplitudes
from ketserve.sizing import MAX_QUBITS, state_bytes
from ketserve.states import Change, StateShape
from ketserve.values import Complexes, Integers, Reals, mask_of
from ketserve_kernels.backend import Backend
from ketserve_kernels.bits import bits_of
from ketserve_kernels.operator_lists import ENTRIES_A_BATCH, join, measure_batch, on_each, one_operator
from ketserve_kernels.progress import part_of
from ketserve_kernels.register import LEAST_READ_BITS
from ketserve_kernels.register_pairs import Terms, add_to_rows, clone, fill_rows
from ketserve_kernels.system import System

BATCH_BITS = 22
"""Three batches of this size fit in a job's workspace."""
MOST_WIDENED_ROW_BITS = 6
MOST_STRETCHED_ROW_BITS = 8
MOST_WAITING = 4096
ROUNDING_ERRORS: dict[Precision, float] = {"single": 2**-23, "double": 2**-52}


def most_rows(shape: StateShape) -> int:
    return 1 << max(BATCH_BITS - shape.index_bits, 0)


def most_rows_alone(backend: Backend, shape: StateShape) -> int:
    """For a route that never holds two batches at once, and so can give one as much room as a sweep's."""
    row_bits = backend.row_limits(shape.precision, 0).most_size - shape.index_bits
    return max(most_rows(shape), 1 << min(row_bits, MOST_STRETCHED_ROW_BITS) if row_bits > 1 else 1)


class Room(NamedTuple):
    most_rows: int
    spare_bytes: int
    """For the copies that forks keep."""

    @classmethod
    def fixed(cls, shape: StateShape, spare_bytes: int) -> "Room":
        return cls(most_rows(shape), spare_bytes)

    @classmethod
    def widest(cls, shape: StateShape, spare_bytes: int) -> "Room":
        """For branches that can be summed again, but only while they share a batch. Changing rows takes two batches."""
        size = state_bytes(shape.index_bits, shape.precision)
        row_bits = min(((spare_bytes + size) // (2 * size)).bit_length() - 1, MAX_QUBITS - shape.index_bits)
        if row_bits < 1 or shape.index_bits + MOST_WIDENED_ROW_BITS <= BATCH_BITS:
            return cls.fixed(shape, spare_bytes)
        rows = max(1 << min(row_bits, MOST_WIDENED_ROW_BITS), most_rows(shape))
        return cls(rows, spare_bytes + size - 2 * rows * size)


class Batch:
    """A batch of one row is always changed in place, and `on_change` hears of each change before it is made."""

    def __init__(
        self,
        system: System,
        on_change: Callable[[Change | None], None] = lambda _: None,
        num_rows: int = 1,
        count_operators: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`count_operators` hears how many have run so far."""
        self.shape, self.num_rows = system.shape, num_rows
        self._system, self._on_change, self._count_operators = system, on_change, count_operators
        self._waiting: list[Operators] = []
        self._waiting_entries = 0
        self._depth = self._made = 0

    def close(self) -> None:
        self._system.close()

    @property
    def row_mask(self) -> int:
        return mask_of(self._system.row_qubits)

    @property
    def negligible_chance(self) -> float:
        """Each operator so far may have added the square of one rounding error."""
        return max(self._system.negligible_chance, self._depth * ROUNDING_ERRORS[self.shape.precision] ** 2)

    def settled(self) -> System:
        """Runs the operators that were waiting for others to share their passes."""
        if self._waiting:
            operators = join(self._waiting, self._waiting_entries)
            self._waiting, self._waiting_entries = [], 0
            self._make(Apply(operators))
        return self._system

    def prepare_for_copies(self) -> int:
        """Does what making a copy would, so that no result depends on whether one is made. Returns its qubits."""
        self.settled().register.grow(LEAST_READ_BITS)
        return self._system.register.num_qubits

    def copy(self) -> "Batch":
        twin = Batch(self._empty_system(self.num_rows))
        twin.num_rows, twin._depth = self.num_rows, self._depth
        with closed_on_error(twin._system):
            clone(twin._system.register, self.settled().register)
        return twin

    def chances(self, qubits: Sequence[int]) -> Reals:
        """For each row, the chance of each outcome of `qubits`."""
        return self.settled().chances_by_row(qubits)[: self.num_rows]

    def apply(self, operators: Operators, rows: Integers | None = None, left_only: bool = False) -> None:
        self._depth += len(operators.kinds)
        if rows is not None and len(rows) < self.num_rows:
            with self._gathered(Terms.one_each(rows << self.shape.index_bits)) as chosen:
                chosen.apply(operators, left_only)
                self._add(chosen, rows, 0, np.arange(len(rows)) << self.shape.index_bits, 1)
            return
        end, num_entries = measure_batch(operators, 0, len(operators.kinds))
        if left_only or end < len(operators.kinds):
            self.settled()
            self._make(Apply(operators, left_only))
            return
        self._waiting.append(operators)
        self._waiting_entries += num_entries
        if len(self._waiting) >= MOST_WAITING or self._waiting_entries >= ENTRIES_A_BATCH:
            self.settled()

    def scale(self, qubits: Sequence[int], factors: Reals | Complexes) -> None:
        """Applies a diagonal operator of its own to each row."""
        table = np.zeros((1 << self._system.row_bits, 1 << len(qubits)), complex)
        table[: len(factors)] = factors
        self.apply(one_operator(Kind.DIAGONAL, [*qubits, *self._system.row_qubits], table))

    def select(self, parents: Integers, flips: Integers | None = None) -> None:
        """Makes the rows copies of `parents`, each with X on the qubits of its mask in `flips`."""
        if len(parents) == self.num_rows == 1:
            if flips is not None and flips[0]:
                self.apply(on_each(bits_of(int(flips[0])), Kind.MATRIX, X))
            return
        origins = parents << self.shape.index_bits | (0 if flips is None else flips)
        if not np.array_equal(origins, np.arange(self.num_rows) << self.shape.index_bits):
            self.regroup(Terms.one_each(origins))

    def regroup(self, terms: Terms) -> None:
        system = self._gathered(terms)
        self._system.close()
        self._system, self.num_rows = system, len(terms.starts) - 1

    @contextmanager
    def blended(self, shares: Reals) -> Iterator[System]:
        """The mixture of the rows: their sum if they are density matrices, else a purification."""
        origins = np.arange(self.num_rows) << self.shape.index_bits
        if self.num_rows == 1:
            yield self.settled()
            return
        if self._system.is_density:
            terms = Terms(np.array([0, self.num_rows]), origins, shares.astype(complex))
        else:
            terms = Terms.one_each(origins, np.sqrt(shares))
        with self._gathered(terms) as system:
            yield system

    def set_amplitudes(self, edit: SetAmplitudes, rows: Integers) -> None:
        self.settled()
        for row in rows.tolist():
            self._make(SetAmplitudes(row << self.shape.index_bits | edit.start, edit.values))

    def combine(self, weight: complex, terms: Sequence[tuple[System, complex]], rows: Integers) -> None:
        if not terms:
            self.apply(one_operator(Kind.DIAGONAL, [], [weight]), rows, left_only=True)
        for place, (other, factor) in enumerate(terms):
            self.settled()
            self._on_change(None)
            self._add(other, rows, 1 if place else weight, np.zeros_like(rows), factor)

    def _make(self, change: Change) -> None:
        self._on_change(change)
        count = len(change.operators.kinds) if isinstance(change, Apply) else 0
        self._system.replay(change, part_of(self._count_operators, self._made, self._made + count, 1))
        self._made += count

    def _add(self, source: System, rows: Integers, keep: complex, origins: Integers, factor: complex) -> None:
        terms = Terms.one_each(origins, factor)
        add_to_rows(self._system.register, source.register, self.shape.index_bits, rows, keep, terms)

    def _empty_system(self, num_rows: int) -> System:
        return System(self._system.backend, self.shape, self._system.stop, (num_rows - 1).bit_length())

    def _gathered(self, terms: Terms) -> System:
        source = self.settled()
        with closed_on_error(system := self._empty_system(len(terms.starts) - 1)):
            fill_rows(system.register, source.register, self.shape.index_bits, terms)
        return system


@contextmanager
def closed_on_error(system: System) -> Iterator[None]:
    try:
        yield
    except BaseException:
        system.close()
        raise
