"""What a job reports: requests for outputs, checked against the circuit and with their defaults filled in."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from ketserve import schema
from ketserve.circuit import Circuit
from ketserve.observables import read_observable
from ketserve.operators import Observable, Precision
from ketserve.problems import Budget, Problem, at, check_limit, plural, show
from ketserve.sizing import AMPLITUDE_BYTES
from ketserve.validation import output_place
from ketserve.values import Integers, bit_mask

MAX_NAME_LENGTH = 128
MAX_INLINE_ENTRIES = 65_536
"""A longer array is only offered for download."""
_JSON_NUMBER_BYTES = 26


@dataclass(frozen=True)
class Probabilities:
    """Exactly one of the fields is set."""

    qubits: tuple[int, ...] | None
    indices: Integers | None


@dataclass(frozen=True)
class Amplitudes:
    indices: Integers | None
    """None for the whole state."""


@dataclass(frozen=True)
class Shots:
    kind: Literal["counts", "samples"]
    shots: int
    sources: tuple[int | None, ...]
    """The qubit that each result bit reads, least significant first. None is a clbit never written, which is 0."""


@dataclass(frozen=True)
class Expectation:
    observable: Observable
    complex: bool


Output = Probabilities | Amplitudes | Shots | Expectation


def read_outputs(
    requests: dict[str, schema.OutputRequest], circuit: Circuit, precision: Precision, budget: Budget
) -> dict[str, Output]:
    with at("outputs"):
        check_limit(budget.limits, "max_outputs", len(requests))
    outputs = {}
    for name, request in requests.items():
        with at(output_place(name)):
            _check_name(name)
            outputs[name] = _read_output(request, circuit, budget)
            budget.spend("max_result_bytes", _result_bytes(outputs[name], circuit.num_qubits, precision))
    return outputs


def _check_name(name: str) -> None:
    # Servers and clients rewrite slashes and dot segments, escaped or not.
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or "/" in name or name in (".", ".."):
        rule = f"1 to {MAX_NAME_LENGTH} printable characters without '/', other than '.' and '..'"
        raise Problem(f"an output's name is part of its URL, so it must be {rule}. Rename it.")


def _read_output(request: schema.OutputRequest, circuit: Circuit, budget: Budget) -> Output:
    num_qubits = circuit.num_qubits
    for alternative in ("indices", "clbits"):
        if "qubits" in request and alternative in request:
            raise Problem(f"both qubits and {alternative} are given. Keep one of them.")
    if request["type"] == "expectation":
        is_complex = request.get("complex", False)
        return Expectation(read_observable(request["observable"], num_qubits, not is_complex, budget), is_complex)
    if request["type"] == "amplitudes":
        return Amplitudes(_indices(request["indices"], num_qubits) if "indices" in request else None)
    if request["type"] == "probabilities":
        if "indices" in request:
            return Probabilities(None, _indices(request["indices"], num_qubits))
        return Probabilities(_qubits(request.get("qubits"), num_qubits), None)
    shots = request.get("shots", schema.DEFAULT_SHOTS)
    with at("shots"):
        check_limit(budget.limits, "max_shots", shots)
    return Shots(request["type"], shots, _sources(request, circuit))


def _qubits(listed: list[int] | None, num_qubits: int) -> tuple[int, ...]:
    bit_mask(listed or (), num_qubits, "qubits")
    return tuple(listed or range(num_qubits))


def _indices(listed: list[int], num_qubits: int) -> Integers:
    if (largest := max(listed)) >> num_qubits:
        extent = f"{plural(num_qubits, 'qubit')}, whose indices run from 0 to {(1 << num_qubits) - 1}"
        raise Problem(f"there is no index {show(largest)} in a state of {extent}.", f"indices[{listed.index(largest)}]")
    return np.array(listed, np.int64)


def _sources(request: schema.ShotsRequest, circuit: Circuit) -> tuple[int | None, ...]:
    if "clbits" in request:
        bit_mask(request["clbits"], circuit.num_clbits, "clbits", "clbit")
        return tuple(map(circuit.measured.get, request["clbits"]))
    if circuit.measured and "qubits" not in request:
        return tuple(map(circuit.measured.get, range(circuit.num_clbits)))
    return _qubits(request.get("qubits"), circuit.num_qubits)


def _result_bytes(output: Output, num_qubits: int, precision: Precision) -> int:
    """An upper estimate of the output's array and JSON together."""
    match output:
        case Probabilities(qubits, indices):
            entries = 1 << len(qubits or ()) if indices is None else len(indices)
            return _array_bytes(entries, 8, _JSON_NUMBER_BYTES)
        case Amplitudes(indices):
            entries = 1 << num_qubits if indices is None else len(indices)
            return _array_bytes(entries, AMPLITUDE_BYTES[precision], 2 * _JSON_NUMBER_BYTES + 2)
        case Shots("samples", shots, sources):
            return _array_bytes(shots, len(sources), len(sources) + len('"",'))
        case Shots(_, shots, sources):
            bitstrings = min(shots, 1 << len(set(sources) - {None}))
            return bitstrings * (len(sources) + len(f'"":{shots},'))
        case _:
            return 2 * _JSON_NUMBER_BYTES


def _array_bytes(entries: int, entry_bytes: int, json_bytes: int) -> int:
    return entries * (entry_bytes + (json_bytes if entries <= MAX_INLINE_ENTRIES else 0))
