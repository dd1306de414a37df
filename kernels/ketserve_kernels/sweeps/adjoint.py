"""Gradients by the adjoint method, in two states.

With λ = Hψ carried back through the circuit beside ψ, the derivative by the angle of e^(iaG) is -2 Im<λ|G|ψ>.
That is half the difference of <G> between ψ - iλ and ψ + iλ. Those two are held instead, as rows that never meet,
so the way back is an ordinary plan whose dials also sum their generators.
"""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ketserve.operator_arrays import join, take
from ketserve.operators import DiagonalTerm, Kind, Observable
from ketserve.paulis import decompose_diagonal
from ketserve.program import Apply
from ketserve.values import Reals
from ketserve_kernels.operator_lists import find_dials, inverted, one_operator
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.readouts.paulis import mix_with_image
from ketserve_kernels.register_pairs import copy_above, drop_qubit
from ketserve_kernels.sweeps.light_cones import Piece, split_way_back
from ketserve_kernels.sweeps.plans import Plans
from ketserve_kernels.sweeps.rows import Leg, Rows

MOST_DECOMPOSED_QUBITS = 6
MOST_REORDERED = 1 << 16
"""In a longer circuit, hardly a gate lies outside any qubit's light cone."""


class Part(NamedTuple):
    """An observable, divided by `size` so that Hψ is about as long as ψ and neither drowns in the other's rounding."""

    strings: Observable
    table: DiagonalTerm | None
    size: float


def split_observable(observable: Observable) -> Iterator[Part]:
    """Into parts whose gradients add up. A wide diagonal term is applied to a copy of ψ, so a part has at most one."""
    tables: list[DiagonalTerm | None] = [
        term for term in observable.diagonals if len(term.qubits) > MOST_DECOMPOSED_QUBITS
    ]
    narrow = [term for term in observable.diagonals if len(term.qubits) <= MOST_DECOMPOSED_QUBITS]
    lists = [observable[:3], *(decompose_diagonal(values, qubits) for qubits, values in narrow)]
    x_masks, z_masks, weights = map(np.concatenate, zip(*lists, strict=True))
    # A constant has no gradient, and would only add rounding.
    kept = np.flatnonzero(x_masks | z_masks)
    for table in tables or [None]:
        centred = table and table._replace(values=table.values - table.values.mean())
        sizes = np.append(np.abs(weights[kept]), np.abs(centred.values).max() if centred else 0)
        if largest := sizes.max():
            # Between the length of Hψ for a random state and the most that it can be.
            size = largest * np.sqrt(np.linalg.norm(sizes / largest) * (sizes / largest).sum())
            strings = Observable(x_masks[kept], z_masks[kept], weights[kept].real / size + 0j)
            yield Part(strings, centred and centred._replace(values=centred.values / size), size)
        kept = kept[:0]


class Adjoint:
    def __init__(self, rows: Rows, legs: Sequence[Leg], most_dropped: int) -> None:
        """Qubits can be dropped only from a single row that starts in |0...0>."""
        self._most_dropped, self._way_back = most_dropped, lru_cache(1)(self._new_way_back)
        self._rows, self._legs, self._register = rows, legs, rows.system.register
        self._plans = Plans(rows.system, rows.system.row_bits + 1)

    def has_dials(self, leg: int) -> bool:
        return self._undoing[1][leg] > 0

    def slopes(self, leg: int, part: Part, advance: Advance) -> Reals:
        """The derivatives by each formula, in each row. The rows must be at the end of `leg`, and are spent."""
        register, row_bits = self._register, self._rows.system.row_bits
        register.materialise()
        size_bits = register.layout.size_bits
        if part.table:
            self._scale_a_copy(part.table)
        address_bits = register.layout.address_bits()[: register.num_qubits]
        mix_with_image(register.state, address_bits, size_bits, row_bits, part.strings, is_started=bool(part.table))
        register.layout.size_bits = size_bits + 1

        values, way_back = np.tile(self._rows.values, (2, 1)), self._way_back(leg)
        slopes = np.zeros(values.shape)
        for place, (gates, dropped) in enumerate(way_back):
            end = 1 if dropped is None else 1 - 0.5 ** (place + 1)
            self._plans.run(gates, values, part_of(advance, 1 - 0.5**place, end, 1), slopes)
            if dropped is not None:
                drop_qubit(register, dropped)
        plus, minus = np.split(slopes, 2)
        # The way back has the opposite angles, which gives the sign.
        return (plus - minus) * (part.size / 2)

    def _scale_a_copy(self, table: DiagonalTerm) -> None:
        register = self._register
        copy_mask = np.array([1 << register.layout.size_bits])
        copy_above(register)
        scaling = one_operator(Kind.DIAGONAL, *table)._replace(control_masks=copy_mask, control_values=copy_mask)
        row_bits = self._rows.system.row_bits + 1
        for work, _ in register.plan(scaling, register.layout.size_bits, row_bits, register.state.prepare):
            work()

    def _new_way_back(self, leg: int) -> list[Piece]:
        gates = [gate.operators for one in self._legs[: leg + 1] for gate in one.gates]
        if self._most_dropped and sum(len(operators.kinds) for operators in gates) <= MOST_REORDERED:
            inverse = _inverse(Apply(join(gates)), from_first_dial=False)
            assert inverse
            return split_way_back(inverse.operators, self._register.num_qubits, self._most_dropped)
        inverses, counts = self._undoing
        return [Piece(inverses[: counts[leg]][::-1], None)]

    @cached_property
    def _undoing(self) -> tuple[list[Apply], list[int]]:
        """The inverses of the gates from the first dial on, and how many of them there are by the end of each leg."""
        inverses: list[Apply] = []
        counts, invert = [], cache(_inverse)
        for leg in self._legs:
            for gate in leg.gates:
                if inverse := invert(gate, not inverses):
                    inverses.append(inverse)
            counts.append(len(inverses))
        return inverses, counts


def _inverse(gate: Apply, from_first_dial: bool) -> Apply | None:
    """Without the dials on the whole state, which have no gradient."""
    operators = gate.operators
    operators = take(operators, np.flatnonzero((operators.kinds != Kind.PHASE_DIAL) | (operators.control_masks != 0)))
    count = len(operators.kinds)
    start = int(find_dials(operators).min(initial=count)) if from_first_dial else 0
    return Apply(inverted(operators.part(start, count))) if start < count else None
