"""Checks requests for outputs against the circuit, and fills in their defaults."""

from typing import assert_never

import numpy as np

from ketserve import schema
from ketserve.circuit import Circuit
from ketserve.context import Context, Need
from ketserve.gradients import check_differentiable, read_wrt
from ketserve.observables import read_observables
from ketserve.operators import Observable
from ketserve.output_types import (
    Amplitudes,
    Comparison,
    DensityMatrix,
    Expectation,
    Gradient,
    MostLikely,
    Output,
    Probabilities,
    Purity,
    Shots,
    TotalProbability,
    Variance,
)
from ketserve.problems import Budget, Problem, at, check_limit, show
from ketserve.result_sizes import LEAST_RESULT_BYTES, Setting, result_bytes, shot_bytes
from ketserve.steps import Tally
from ketserve.validation import output_place
from ketserve.values import Integers, bit_mask, check_index

MAX_NAME_LENGTH = 128


def read_outputs(
    requests: dict[str, schema.OutputRequest],
    circuit: Circuit,
    tally: Tally,
    parameters: tuple[str, ...],
    context: Context,
) -> dict[str, Output]:
    reader = _OutputReader(circuit, bool(tally.written_clbits), parameters, context)
    outputs = {}
    for name, request in requests.items():
        with at(place := output_place(name)):
            _check_name(name)
            outputs[name] = reader.read(request, place)
    return outputs


def check_result_sizes(outputs: dict[str, Output], setting: Setting, budget: Budget) -> None:
    for name, output in outputs.items():
        with at(output_place(name)):
            records = setting.tally.records.get(name, 1)
            budget.spend("max_result_bytes", max(result_bytes(output, records, setting), LEAST_RESULT_BYTES))
            check_limit(budget.limits, "max_shot_bytes", shot_bytes(output) * records)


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
    def __init__(self, circuit: Circuit, measures: bool, parameters: tuple[str, ...], context: Context) -> None:
        self.num_qubits = context.state_qubits(circuit.num_qubits)
        self._circuit = circuit
        self._num_clbits = circuit.num_clbits
        self._parameters = parameters
        self._known_parameters: set[str] = set()
        """Filled by the first gradient."""
        self._measures = measures
        self._context = context

    def read(self, request: schema.OutputRequest, place: str) -> Output:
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
                return Expectation(*self._observables(request, refusal), is_complex)
            case "variance":
                refusal = "Only a Hermitian observable has a variance, so correct it"
                return Variance(*self._observables(request, refusal))
            case "gradient":
                if not self._known_parameters:
                    check_differentiable(self._circuit, place, self._context)
                    self._known_parameters.update(self._parameters)
                refusal = "A gradient is that of a real expectation, so correct it"
                observed = self._observables(request, refusal)
                return Gradient(*observed, read_wrt(request, self._parameters, self._known_parameters))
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

    def _observables(
        self, request: schema.ObservingRequest, refusal: str | None
    ) -> tuple[tuple[Observable, ...], bool]:
        is_list, budget = "observables" in request, self._context.budget
        if is_list and "observable" in request:
            raise Problem("both observable and observables are given. Keep one of them.")
        if not is_list and "observable" not in request:
            raise Problem("this field is required, unless observables lists several.", "observable")
        written = request["observables"] if is_list else [request["observable"]]
        key = id(request), self.num_qubits
        return budget.share(key, lambda: read_observables(written, is_list, self.num_qubits, refusal, budget)), is_list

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
