"""Gradients by the adjoint method, in two states.

With λ = Hψ carried back through the circuit beside ψ, the derivative by the angle of e^(iaG) is -2 Im<λ|G|ψ>.
That is half the difference of <G> between ψ - iλ and ψ + iλ. Those two are held instead, as rows that never meet,
so the way back is an ordinary plan whose dials also sum their generators.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ketserve.operator_arrays import join, take
from ketserve.operators import DiagonalTerm, Kind, Observable, Operators
from ketserve.paulis import decompose_diagonal
from ketserve.values import Reals
from ketserve_kernels.operator_lists import find_dials, inverted, one_operator
from ketserve_kernels.progress import Advance
from ketserve_kernels.readouts.paulis import mix_with_image
from ketserve_kernels.register_pairs import copy_above
from ketserve_kernels.sweeps.plans import Plan
from ketserve_kernels.sweeps.rows import Leg, Rows

MOST_DECOMPOSED_QUBITS = 6
MOST_KEPT_PLANS = 16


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
    def __init__(self, rows: Rows, legs: Sequence[Leg]) -> None:
        self._rows, self._legs, self._register = rows, legs, rows.system.register
        self._way_back = lru_cache(MOST_KEPT_PLANS)(self._new_way_back)
        self._plan = lru_cache(MOST_KEPT_PLANS if rows.keeps_layouts else 0)(self._new_plan)

    def has_dials(self, leg: int) -> bool:
        return self._way_back(leg) is not None

    def slopes(self, leg: int, part: Part, advance: Advance) -> Reals:
        """The derivatives by each formula, in each row. The rows must be at the end of `leg`, and are spent."""
        register, values, row_bits = self._register, self._rows.values, self._rows.system.row_bits
        register.materialise()
        size_bits = register.layout.size_bits
        if part.table:
            self._scale_a_copy(part.table)
        address_bits = register.layout.address_bits()[: register.num_qubits]
        mix_with_image(register.state, address_bits, size_bits, row_bits, part.strings, is_started=bool(part.table))
        register.layout.size_bits = size_bits + 1

        plan = self._plan(leg, register.layout.positions.tobytes())
        plan.run(np.tile(plan.dials(values), (2, 1)), advance, sums=True)
        plus, minus = np.split(register.state.dial_sums(), 2)
        # The way back has the opposite angles, which gives the sign.
        return plan.slopes((plus - minus) * (part.size / 2), values.shape[1])

    def _scale_a_copy(self, table: DiagonalTerm) -> None:
        register = self._register
        copy_mask = np.array([1 << register.layout.size_bits])
        copy_above(register)
        scaling = one_operator(Kind.DIAGONAL, *table)._replace(control_masks=copy_mask, control_values=copy_mask)
        plan = Plan(register, [scaling], self._rows.system.row_bits + 1)
        plan.run(plan.dials(np.empty((1, 0))), lambda _: None)

    def _new_plan(self, leg: int, _layout: bytes) -> Plan:
        operators = self._way_back(leg)
        assert operators
        return Plan(self._register, [operators], self._rows.system.row_bits + 1)

    def _new_way_back(self, leg: int) -> Operators | None:
        """Back as far as the first dial that matters. Those on the whole state do not."""
        gates = [gate.operators for one in self._legs[: leg + 1] for gate in one.gates]
        if not gates:
            return None
        operators = join(gates)
        operators = take(
            operators, np.flatnonzero((operators.kinds != Kind.PHASE_DIAL) | (operators.control_masks != 0))
        )
        dials = find_dials(operators)
        return inverted(operators.part(dials[0], len(operators.kinds))) if len(dials) else None
