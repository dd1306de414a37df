"""Checks that an op in a request has the fields, qubits and parameters that the table gives it."""

from collections.abc import Sequence

from ketserve.ops import Op
from ketserve.problems import Problem, plural, show
from ketserve.schema import OpRequest


def check_field_names(op: Op, request: OpRequest) -> None:
    for field in request:
        if field not in op.accepted_fields:
            raise Problem(f"{op.name} does not take this field. Remove it.", field)
    for field in op.required:
        if field not in request:
            raise Problem(f"{op.name} requires this field.", field)


def check_width(op: Op, qubits: Sequence[int]) -> None:
    if op.num_qubits is None and (qubits or op.name == "barrier"):
        return
    wanted = "1 qubit or more" if op.num_qubits is None else plural(op.num_qubits, "qubit")
    raise Problem(f"{op.name} takes {wanted} in this field; received {show(list(qubits))}.", "qubits")


def check_param_count(op: Op, written: Sequence[float | str]) -> None:
    if len(written) != len(op.params):
        wanted = plural(len(op.params), "parameter") + (f" ({', '.join(op.params)})" if op.params else "")
        raise Problem(f"{op.name} takes {wanted}; received {show(written)}.", "params")
