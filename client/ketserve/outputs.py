"""Checks requests for outputs against the circuit, and fills in their defaults."""

from typing import assert_never

import numpy as np

from ketserve import schema
from ketserve.circuit import Circuit
from ketserve.context import Context, Need
from ketserve.observables import read_observable
from ketserve.output_types import (
    Amplitudes,
    Comparison,
    DensityMatrix,
    Expectation,
    MostLikely,
    Output,
    Probabilities,
    Purity,
    Shots,
    TotalProbability,
    Variance,
)
from ketserve.problems import Problem, at, check_limit, show
from ketserve.result_sizes import result_bytes, shot_bytes
from ketserve.steps import Tally
from ketserve.validation import output_place
from ketserve.values import Integers, bit_mask, check_index

MAX_NAME_LENGTH = 128


def read_outputs(
    requests: dict[str, schema.OutputRequest], circuit: Circuit, tally: Tally, context: Context
) -> dict[str, Output]:
    reader = _OutputReader(circuit, bool(tally.written_clbits), context)
    outputs = {}
    for name, request in requests.items():
        with at(place := output_place(name)):
            _check_name(name)
            outputs[name] = reader.read(request, place)
            size = result_bytes(outputs[name], reader.num_qubits, context.precision, tally)
            times = tally.records.get(name, 1)
            context.budget.spend("max_result_bytes", size * times)
            check_limit(context.budget.limits, "max_shot_bytes", shot_bytes(outputs[name]) * times)
    return outputs


def compared_qureg(request: schema.OutputRequest) -> str | None:
    match request["type"]:
        case "inner_product" | "fidelity" | "distance":
            return request["qureg"]
    return None


def _check_name(name: str) -> None:
    # Servers and clients rewrite slashes and dot segments, escaped or not.
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or "/" in name or name in (".", ".."):
        rule = f"1 to {MAX_NAME_LENGTH} printable characters without '/', other than '.' and '..'"
        raise Problem(f"an output's name is part of its URL, so it must be {rule}. Rename it.")


class _OutputReader:
    def __init__(self, circuit: Circuit, measures: bool, context: Context) -> None:
        self.num_qubits = context.state_qubits(circuit.num_qubits)
        self._num_clbits = circuit.num_clbits
        self._measures = measures
        self._context = context

    def read(self, request: schema.OutputRequest, place: str) -> Output:
        budget = self._context.budget
        for alternative in ("indices", "clbits"):
            if "qubits" in request and alternative in request:
                raise Problem(f"both qubits and {alternative} are given. Keep one of them.")
        match request["type"]:
            case "probabilities":
                if "indices" in request:
                    return Probabilities(None, self._indices(request["indices"]))
                return Probabilities(self._qubits(request.get("qubits")), None)
            case "amplitudes":
                remedy = "Ask for a density_matrix output, with indices for single entries"
                self._context.require(Need("statevector", place, "an amplitudes output", remedy))
                return Amplitudes(self._indices(request["indices"]) if "indices" in request else None)
            case "counts" | "samples":
                return self._shots(request)
            case "most_likely":
                return MostLikely(min(request.get("k", 1), 1 << self.num_qubits))
            case "expectation":
                is_complex = request.get("complex", False)
                refusal = None if is_complex else 'Correct it, or set "complex": true to get [re, im]'
                return Expectation(read_observable(request["observable"], self.num_qubits, refusal, budget), is_complex)
            case "variance":
                refusal = "Only a Hermitian observable has a variance, so correct it"
                return Variance(read_observable(request["observable"], self.num_qubits, refusal, budget))
            case "density_matrix":
                if "indices" in request:
                    return DensityMatrix(None, self._index_pairs(request["indices"]))
                return DensityMatrix(self._qubits(request.get("qubits")), None)
            case "total_probability":
                return TotalProbability()
            case "purity":
                return Purity()
            case "inner_product" | "fidelity" | "distance":
                with at("qureg"):
                    return self._comparison(request, place)
            case _:
                assert_never(request)

    def _qubits(self, listed: list[int] | None) -> tuple[int, ...]:
        bit_mask(listed or (), self.num_qubits, "qubits")
        return tuple(listed or range(self.num_qubits))

    def _indices(self, listed: list[int]) -> Integers:
        largest = max(listed)
        check_index(largest, self.num_qubits, f"indices[{listed.index(largest)}]")
        return np.array(listed, np.int64)

    def _index_pairs(self, pairs: list[list[int]]) -> Integers:
        self._indices(list(map(max, pairs)))
        return np.array(pairs, np.int64)

    def _shots(self, request: schema.ShotsRequest) -> Shots:
        shots = request.get("shots", schema.DEFAULT_SHOTS)
        with at("shots"):
            check_limit(self._context.budget.limits, "max_shots", shots)
        if "qubits" in request or not (self._measures or "clbits" in request):
            return Shots(request["type"], shots, self._qubits(request.get("qubits")), of_clbits=False)
        if self._context.own_qureg is not None:
            raise Problem(
                "a job on a qureg is one run, whose measurements are in the job's clbits field. "
                "List the qubits to sample from the state that it leaves.",
                "clbits" if "clbits" in request else "qubits",
            )
        clbits = request.get("clbits", range(self._num_clbits))
        bit_mask(clbits, self._num_clbits, "clbits", "clbit")
        return Shots(request["type"], shots, tuple(clbits), of_clbits=True)

    def _comparison(self, request: schema.OverlapRequest | schema.DistanceRequest, place: str) -> Comparison:
        kind, qureg = request["type"], request["qureg"]
        if kind != "fidelity":
            self._context.require_same_kind(qureg, self.num_qubits, place, f"the {kind} with")
        elif self._context.partner_kind(qureg, self.num_qubits) == "density_matrix":
            subject = f"the fidelity with the density matrix {show(qureg)}"
            self._context.require(
                Need("statevector", place, subject, "Compare two matrices by inner_product or distance")
            )
        return Comparison("max_distance" if request.get("norm") == "max" else kind, qureg)
