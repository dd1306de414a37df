"""The JSON form in which checked jobs are stored. Later releases must open it, so a change needs a new version."""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ketserve.circuit import Circuit, OpGroup
from ketserve.errors import KetserveError
from ketserve.operators import DiagonalTerm, Observable
from ketserve.outputs import Amplitudes, Expectation, Output, Probabilities, Shots

FORMAT_VERSION = 1


def encode(circuit: Circuit, outputs: dict[str, Output], settings: dict[str, Any]) -> bytes:
    groups = [group._asdict() for group in circuit.groups]
    document = {
        "format": FORMAT_VERSION,
        "circuit": circuit._asdict() | {"groups": groups, "measured": list(circuit.measured.items())},
        "outputs": {name: _encode_output(output) for name, output in outputs.items()},
        "settings": settings,
    }
    return json.dumps(document, default=_encode_array, separators=(",", ":")).encode()


def decode(stored: bytes) -> tuple[Circuit, dict[str, Output], dict[str, Any]]:
    document = json.loads(stored)
    if document["format"] != FORMAT_VERSION:
        detail = f"The job is stored in format {document['format']}, but this release reads format {FORMAT_VERSION}."
        raise KetserveError("unknown_format", f"{detail} Upgrade Ketserve, or submit the job again.")
    circuit = document["circuit"]
    circuit |= {"groups": [_decode_group(group) for group in circuit["groups"]], "measured": dict(circuit["measured"])}
    outputs = {name: _decode_output(output) for name, output in document["outputs"].items()}
    return Circuit(**circuit), outputs, document["settings"]


def _encode_array(array: NDArray[Any]) -> dict[str, Any]:
    """Raw bytes load many times faster than lists of numbers. Integers, never negative, take the narrowest type."""
    if array.dtype.kind == "i":
        array = array.astype(np.min_scalar_type(array.max(initial=0)))
    return {"dtype": array.dtype.str, "shape": array.shape, "base64": b64encode(array.tobytes()).decode()}


def _decode_array(stored: dict[str, Any]) -> NDArray[Any]:
    array = np.frombuffer(b64decode(stored["base64"]), stored["dtype"]).reshape(stored["shape"])
    return array.astype({"u": np.int64, "f": np.float64, "c": np.complex128}[array.dtype.kind])


def _decode_group(stored: dict[str, Any]) -> OpGroup:
    name, inverse, fields = (stored.pop(key) for key in ("name", "inverse", "fields"))
    columns, fields = ({key: _decode_array(array) for key, array in arrays.items()} for arrays in (stored, fields))
    return OpGroup(name, inverse, **columns, fields=fields)


def _encode_output(output: Output) -> dict[str, Any]:
    match output:
        case Probabilities(qubits, indices):
            return {"type": "probabilities", "qubits": qubits, "indices": indices}
        case Amplitudes(indices):
            return {"type": "amplitudes", "indices": indices}
        case Shots(kind, shots, sources):
            return {"type": kind, "shots": shots, "sources": sources}
        case Expectation(observable, is_complex):
            return {"type": "expectation", "complex": is_complex, **observable._asdict()}


def _decode_output(stored: dict[str, Any]) -> Output:
    indices = _decode_array(stored["indices"]) if stored.get("indices") else None
    match stored["type"]:
        case "probabilities":
            return Probabilities(tuple(stored["qubits"]) if indices is None else None, indices)
        case "amplitudes":
            return Amplitudes(indices)
        case "expectation":
            x_masks, z_masks, weights = (_decode_array(stored[key]) for key in ("x_masks", "z_masks", "coefficients"))
            diagonals = (DiagonalTerm(tuple(qubits), _decode_array(values)) for qubits, values in stored["diagonals"])
            return Expectation(Observable(x_masks, z_masks, weights, tuple(diagonals)), stored["complex"])
        case kind:
            return Shots(kind, stored["shots"], tuple(stored["sources"]))
