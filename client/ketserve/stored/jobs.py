"""Checked jobs, as the fields of `CheckedJob`."""

from collections.abc import Mapping
from typing import Any

from ketserve import output_types
from ketserve.operators import DiagonalTerm, Observable
from ketserve.output_types import Output
from ketserve.states import StateShape
from ketserve.stored.circuits import pack_circuit, unpack_circuit
from ketserve.stored.documents import Document, decode_array, dump, load
from ketserve.stored.migrations import from_format_1
from ketserve.stored.states import pack_state, unpack_state

FORMAT_VERSION = 2
_OUTPUT_TYPES: dict[str, type[Output]] = {
    "probabilities": output_types.Probabilities,
    "amplitudes": output_types.Amplitudes,
    "shots": output_types.Shots,
    "most_likely": output_types.MostLikely,
    "expectation": output_types.Expectation,
    "variance": output_types.Variance,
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
        "outputs": {
            name: {"type": _OUTPUT_NAMES[type(output)], **vars(output)} for name, output in job["outputs"].items()
        },
        "recorded": sorted(job["recorded"]),
    }
    return dump(FORMAT_VERSION, {**job, **packed})


def decode_job(stored: bytes) -> dict[str, Any]:
    job = load(stored, "job", FORMAT_VERSION)
    if job.pop("format") == 1:
        job = from_format_1(job)
    return job | {
        "circuit": unpack_circuit(job["circuit"]),
        "shape": StateShape(*job["shape"]),
        "initial_state": job["initial_state"] and unpack_state(job["initial_state"]),
        "outputs": {name: _unpack_output(output) for name, output in job["outputs"].items()},
        "recorded": frozenset(job["recorded"]),
        "quregs_read": tuple(job["quregs_read"]),
    }


def _unpack_output(stored: Document) -> Output:
    shape = _OUTPUT_TYPES[stored.pop("type")]
    return shape(**{name: _unpack_output_field(name, value) for name, value in stored.items()})


def _unpack_output_field(name: str, value: Any) -> Any:
    if name == "observable":
        x_masks, z_masks, coefficients = map(decode_array, value[:3])
        diagonals = tuple(DiagonalTerm(tuple(qubits), decode_array(values)) for qubits, values in value[3])
        return Observable(x_masks, z_masks, coefficients, diagonals)
    if isinstance(value, dict):
        return decode_array(value)
    return tuple(value) if isinstance(value, list) else value
