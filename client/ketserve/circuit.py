"""A checked circuit, held as arrays with all the uses of one op together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.problems import Problem, not_supported, show
from ketserve.sizing import MAX_QUBITS
from ketserve.values import Integers, Reals


class OpGroup(NamedTuple):
    """The uses of one op that agree in their number of qubits and in `inverse`. Arrays have a row for each use."""

    name: str
    inverse: bool
    positions: Integers
    """Where each use stands in the circuit."""
    qubits: Integers
    params: Reals
    control_masks: Integers
    control_values: Integers
    fields: dict[str, NDArray[Any]]
    """Whatever else the op needs, with the entries of its uses end to end."""


class Circuit(NamedTuple):
    num_qubits: int
    num_clbits: int
    groups: list[OpGroup]
    measured: dict[int, int]
    """For each clbit that is written, the qubit last measured into it."""
    registers: dict[str, list[int]] | None


def check_qubit_count(count: int) -> None:
    if count > MAX_QUBITS:
        message = f"{show(count)} qubits, but the limit is {MAX_QUBITS} whatever the memory. Use fewer qubits."
        raise Problem(message, code="limit_exceeded")


class _Columns:
    """An `OpGroup` while it grows."""

    def __init__(self) -> None:
        self.positions: list[int] = []
        self.qubits: list[int] = []
        self.params: list[float] = []
        self.controls: list[int] = []
        self.fields: defaultdict[str, list[Any]] = defaultdict(list)

    def finish(self, name: str, inverse: bool) -> OpGroup:
        count = len(self.positions)
        return OpGroup(
            name,
            inverse,
            np.array(self.positions, np.int64),
            np.array(self.qubits, np.int64).reshape(count, -1),
            np.array(self.params, np.float64).reshape(count, -1),
            np.array(self.controls[0::2], np.int64),
            np.array(self.controls[1::2], np.int64),
            {field: np.array(entries) for field, entries in self.fields.items()},
        )


class CircuitBuilder:
    """Collects ops that a reader has checked, and makes sure that every measurement is final."""

    def __init__(self) -> None:
        self.measured: dict[int, int] = {}
        self._measured_mask = 0
        self._length = 0
        self._groups: defaultdict[tuple[str, int, bool], _Columns] = defaultdict(_Columns)

    def add(
        self,
        name: str,
        qubits: Sequence[int],
        params: Sequence[float],
        touched_mask: int,
        controls: tuple[int, int] = (0, 0),
        inverse: bool = False,
        fields: Mapping[str, Sequence[Any]] | None = None,
    ) -> None:
        """Appends a unitary op. `controls` is a mask and the values wanted under it."""
        if reused := touched_mask & self._measured_mask:
            feature = (
                f"{name} acts on qubit {reused.bit_length() - 1} after it is measured, and mid-circuit measurement"
            )
            raise not_supported(feature, "Measure each qubit after its last gate")
        columns = self._groups[name, len(qubits), inverse]
        columns.positions.append(self._length)
        columns.qubits += qubits
        columns.params += params
        columns.controls += controls
        if fields:
            for field, entries in fields.items():
                columns.fields[field] += entries
        self._length += 1

    def measure(self, qubit: int, clbit: int) -> None:
        self.measured[clbit] = qubit
        self._measured_mask |= 1 << qubit

    def finish(self, num_qubits: int, num_clbits: int, registers: dict[str, list[int]] | None = None) -> Circuit:
        groups = [columns.finish(name, inverse) for (name, _, inverse), columns in self._groups.items()]
        return Circuit(num_qubits, num_clbits, groups, self.measured, registers)
