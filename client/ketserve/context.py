"""What the parts of a request are checked against, and what they turn out to need of the state."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ketserve.errors import QuregsNeeded
from ketserve.limits import Limits
from ketserve.operators import Method, Precision
from ketserve.problems import Budget, Problem, check_limit, plural, show
from ketserve.states import StateShape

KIND_NAMES: dict[Method, str] = {"statevector": "a state vector", "density_matrix": "a density matrix"}
FROM_A_COPY = 'Remove qureg, and start from a copy of it with "initial_state": {"type": "qureg", "id": …}'


class Need(NamedTuple):
    """A part of a request that works on one kind of state only."""

    kind: Method
    place: str
    subject: str
    remedy: str


@dataclass
class Context:
    budget: Budget
    precision: Precision
    quregs: Mapping[str, StateShape]
    """Every qureg that the request names."""
    own_qureg: str | None = None
    output_names: Collection[str] = ()
    needs: list[Need] = field(default_factory=list)
    """The first need for each kind of state."""
    furthest_write: tuple[int, str] = (0, "")
    """The index after the last entry that any `set_amplitudes` writes, and that op's place."""

    @property
    def own_shape(self) -> StateShape | None:
        return None if self.own_qureg is None else self.quregs[self.own_qureg]

    def state_qubits(self, circuit_qubits: int) -> int:
        """A qureg may have more qubits than a circuit that runs on it."""
        return shape.num_qubits if (shape := self.own_shape) else circuit_qubits

    def require(self, need: Need) -> None:
        if all(need.kind != known.kind for known in self.needs):
            self.needs.append(need)

    def source_kind(self, qureg: str, num_qubits: int) -> Method:
        """The kind of a qureg that must have as many qubits as the state."""
        shape = self.quregs[qureg]
        if shape.num_qubits != num_qubits:
            finding = f"qureg {show(qureg)} has {plural(shape.num_qubits, 'qubit')}, but this state has {num_qubits}"
            raise Problem(f"{finding}. Use states of one size.")
        return shape.kind

    def partner_kind(self, qureg: str, num_qubits: int) -> Method:
        """The kind of a qureg that is read side by side with the state, which takes equal precisions too."""
        kind, precision = self.source_kind(qureg, num_qubits), self.quregs[qureg].precision
        if precision != self.precision:
            finding = f"qureg {show(qureg)} has {precision} precision, but this state has {self.precision}"
            raise Problem(f"{finding}. Use one precision: a copy of a qureg may change it.")
        return kind

    def require_same_kind(self, qureg: str, num_qubits: int, place: str, action: str) -> None:
        kind = self.partner_kind(qureg, num_qubits)
        remedy = "Use states of one kind: a copy of a vector may be a density matrix"
        self.require(Need(kind, place, f"{action} qureg {show(qureg)}", remedy))


def look_up(ids: Iterable[str | None], known: Mapping[str, StateShape], limits: Limits) -> dict[str, StateShape]:
    named = [qureg for qureg in dict.fromkeys(ids) if qureg is not None]
    check_limit(limits, "max_named_quregs", len(named))
    if missing := tuple(qureg for qureg in named if qureg not in known):
        raise QuregsNeeded(missing)
    return {qureg: known[qureg] for qureg in named}
