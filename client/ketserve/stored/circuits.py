"""Circuits. A step is a list: its type, the number of its condition or null, and its other fields."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ketserve.circuit import Circuit, OpGroup
from ketserve.conditions import Equals, Formula
from ketserve.program import Collapse, Combine, Condition, Measure, Record, Reset, SetAmplitudes
from ketserve.steps import Repeat, Span, Step
from ketserve.stored.documents import Document, decode_array

_COLUMNS = ("positions", "qubits", "params", "control_masks", "control_values", "formulas")


def pack_circuit(circuit: Circuit) -> Document:
    numbers: dict[Condition, int] = {}
    steps = _pack_steps(circuit.steps, numbers)
    conditions = list(map(_pack_condition, numbers))
    return circuit._asdict() | pack_groups(circuit.groups) | {"steps": steps, "conditions": conditions}


def unpack_circuit(stored: Document) -> Circuit:
    conditions = dict(enumerate(map(_unpack_condition, stored.pop("conditions"))))
    steps = [_unpack_step(step, conditions) for step in stored.pop("steps")]
    groups = _unpack_groups(stored.pop("groups"), stored.pop("columns"))
    return Circuit(groups=groups, steps=steps, **stored)


def pack_groups(groups: Sequence[OpGroup]) -> Document:
    """With each column of all the groups end to end, because a short array costs far more than its numbers."""
    columns = {
        name: np.concatenate(arrays, axis=None)
        for name in _COLUMNS
        if (arrays := [array for group in groups if (array := getattr(group, name)) is not None])
    }
    outlines = [
        (one.name, one.inverse, *one.qubits.shape, one.params.shape[1], one.formulas is not None, one.fields)
        for one in groups
    ]
    return {"groups": outlines, "columns": columns}


def _unpack_groups(outlines: list[list[Any]], stored_columns: Document) -> list[OpGroup]:
    columns = {name: decode_array(column) for name, column in stored_columns.items()}
    groups = []
    uses = qubits = params = formulas = slice(0, 0)
    for name, inverse, count, width, num_params, has_formulas, fields in outlines:
        uses = slice(uses.stop, uses.stop + count)
        qubits = slice(qubits.stop, qubits.stop + count * width)
        params = slice(params.stop, params.stop + count * num_params)
        formulas = slice(formulas.stop, formulas.stop + count * num_params * has_formulas)
        groups.append(
            OpGroup(
                name,
                inverse,
                columns["positions"][uses],
                columns["qubits"][qubits].reshape(count, width),
                columns["params"][params].reshape(count, num_params),
                columns["control_masks"][uses],
                columns["control_values"][uses],
                fields and {field: decode_array(array) for field, array in fields.items()},
                columns["formulas"][formulas].reshape(count, num_params) if has_formulas else None,
            )
        )
    return groups


def _pack_condition(condition: Condition) -> Document:
    if isinstance(condition, Equals):
        # Python refuses to write very long numbers in decimal.
        return {"clbits": condition.clbits, "equals": hex(condition.value)}
    assert isinstance(condition, Formula), "only unrolling makes other conditions"
    return {"terms": condition.terms}


def _unpack_condition(stored: Document) -> Condition:
    if "terms" in stored:
        return Formula(tuple(stored["terms"]))
    return Equals(tuple(stored["clbits"]), int(stored["equals"], 16))


def _pack_steps(steps: Sequence[Step], numbers: dict[Condition, int]) -> list[tuple[Any, ...]]:
    return [_pack_step(step, numbers) for step in steps]


def _pack_step(step: Step, numbers: dict[Condition, int]) -> tuple[Any, ...]:
    when = None if step.when is None else numbers.setdefault(step.when, len(numbers))
    match step:
        case Span():
            return "span", when, step.start, step.stop, step.touched_mask, step.left_only
        case Measure():
            return "measure", when, step.qubits, step.clbits, step.is_final
        case Reset():
            return "reset", when, step.qubits
        case Repeat():
            return "repeat", when, step.times, _pack_steps(step.body, numbers)
        case Collapse():
            return "collapse", when, step.qubits, step.outcomes, step.place
        case SetAmplitudes():
            return "set_amplitudes", when, step.start, step.values
        case Combine():
            terms = [(qureg, weight.real, weight.imag) for qureg, weight in step.terms]
            return "combine", when, (step.weight.real, step.weight.imag), terms
        case Record():
            return "record", when, step.outputs


def _unpack_step(stored: list[Any], conditions: dict[int, Condition]) -> Step:
    name, number, *fields = stored
    when = conditions.get(number)
    match name:
        case "span":
            return Span(fields[0], fields[1], fields[2], fields[3], when)
        case "measure":
            return Measure(tuple(fields[0]), tuple(fields[1]), fields[2], when=when)
        case "reset":
            return Reset(tuple(fields[0]), when=when)
        case "repeat":
            return Repeat(fields[0], [_unpack_step(step, conditions) for step in fields[1]], when)
        case "collapse":
            return Collapse(tuple(fields[0]), tuple(fields[1]), fields[2], when=when)
        case "set_amplitudes":
            return SetAmplitudes(fields[0], decode_array(fields[1]), when=when)
        case "combine":
            terms = tuple((qureg, complex(*weight)) for qureg, *weight in fields[1])
            return Combine(complex(*fields[0]), terms, when=when)
        case _:
            return Record(tuple(fields[0]), {}, when=when)
