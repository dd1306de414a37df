"""Checked jobs, as the fields of `CheckedJob`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ketserve import output_types
from ketserve.formulas import Form
from ketserve.observables import split_observables
from ketserve.operators import DiagonalTerm, Observable
from ketserve.output_types import Output
from ketserve.points import NO_PARAMETERS, Points
from ketserve.states import StateShape
from ketserve.stored.circuits import pack_circuit, unpack_circuit
from ketserve.stored.documents import Document, decode_array, dump, load
from ketserve.stored.migrations import from_format_1, from_format_2, from_format_3
from ketserve.stored.states import pack_state, unpack_state

FORMAT_VERSION = 4
_OUTPUT_TYPES: dict[str, type[Output]] = {
    "probabilities": output_types.Probabilities,
    "amplitudes": output_types.Amplitudes,
    "shots": output_types.Shots,
    "most_likely": output_types.MostLikely,
    "expectation": output_types.Expectation,
    "variance": output_types.Variance,
    "gradient": output_types.Gradient,
    "density_matrix": output_types.DensityMatrix,
    "total_probability": output_types.TotalProbability,
    "purity": output_types.Purity,
    "comparison": output_types.Comparison,
}
_OUTPUT_NAMES = {shape: name for name, shape in _OUTPUT_TYPES.items()}


def encode_job(job: Mapping[str, Any]) -> bytes:
    packed = {
        "circuit": pack_circuit(job["circuit"]),
        "initial_state": job["initial_state"] and pack_state(job["initial_state"]),
        "outputs": {name: _pack_output(output) for name, output in job["outputs"].items()},
        "points": _pack_points(job["points"]),
        "recorded": sorted(job["recorded"]),
    }
    return dump(FORMAT_VERSION, {**job, **packed}, has_tail=True)


def decode_job(stored: bytes) -> dict[str, Any]:
    job = load(stored, "job", FORMAT_VERSION)
    for migrate in (from_format_1, from_format_2, from_format_3)[job.pop("format") - 1 :]:
        job = migrate(job)
    return job | {
        "circuit": unpack_circuit(job["circuit"]),
        "shape": StateShape(*job["shape"]),
        "initial_state": job["initial_state"] and unpack_state(job["initial_state"]),
        "outputs": {name: _unpack_output(output) for name, output in job["outputs"].items()},
        "recorded": frozenset(job["recorded"]),
        "quregs_read": tuple(job["quregs_read"]),
        "points": _unpack_points(job["points"]) if job["points"] else NO_PARAMETERS,
        "readout_error": job["readout_error"] and decode_array(job["readout_error"]),
        "warnings": tuple(job["warnings"]),
    }


def _pack_points(points: Points) -> Document | None:
    if not points.axes and not points.forms:
        return None
    return {"names": points.names, "axes": points.axes, "fixed": points.fixed, "forms": points.forms}


def _unpack_points(stored: Document) -> Points:
    forms = tuple(Form(tuple(terms), *map(decode_array, arrays)) for terms, *arrays in stored["forms"])
    return Points(
        tuple(stored["names"]), tuple(map(decode_array, stored["axes"])), decode_array(stored["fixed"]), forms
    )


def _pack_output(output: Output) -> Document:
    packed = {"type": _OUTPUT_NAMES[type(output)], **vars(output)}
    if "observables" in packed:
        packed["observables"] = _pack_observables(packed["observables"])
    return packed


def _pack_observables(observables: tuple[Observable, ...]) -> Document:
    """With their strings end to end, because an array takes longer to store than a short observable's numbers."""
    *strings, diagonals = zip(*observables, strict=True)
    return {
        "lengths": list(map(len, strings[0])),
        "strings": list(map(np.concatenate, strings)),
        "diagonals": [(owner, terms) for owner, terms in enumerate(diagonals) if terms],
    }


def _unpack_observables(stored: Document) -> tuple[Observable, ...]:
    x_masks, z_masks, weights = map(decode_array, stored["strings"])
    diagonals = {
        owner: tuple(DiagonalTerm(tuple(qubits), decode_array(values)) for qubits, values in terms)
        for owner, terms in stored["diagonals"]
    }
    return split_observables(np.cumsum([0, *stored["lengths"]]), x_masks, z_masks, weights, diagonals)


def _unpack_output(stored: Document) -> Output:
    shape = _OUTPUT_TYPES[stored.pop("type")]
    return shape(**{name: _unpack_output_field(name, value) for name, value in stored.items()})


def _unpack_output_field(name: str, value: Any) -> Any:
    if name == "observables":
        return _unpack_observables(value)
    if isinstance(value, dict):
        return decode_array(value)
    return tuple(value) if isinstance(value, list) else value
