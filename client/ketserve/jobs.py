"""Reads job requests. Whatever can be known to fail is refused here, so a checked job always lowers."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ketserve import stored
from ketserve.circuit import Circuit
from ketserve.errors import InvalidRequest
from ketserve.json_circuit import read_ops
from ketserve.limits import Limits
from ketserve.lowering import lower
from ketserve.operators import Operators, Precision
from ketserve.outputs import Output, read_outputs
from ketserve.problems import Budget, Problem, at, check_limit, show
from ketserve.qasm.reader import read_qasm
from ketserve.schema import DEFAULT_SHOTS, CircuitRequest, JobRequest, OutputRequest
from ketserve.validation import validate_json, validate_python

_DEFAULT_LIMITS = Limits()
_DEFAULT_OUTPUTS: dict[str, OutputRequest] = {"counts": {"type": "counts"}}


@dataclass(frozen=True, eq=False)
class CheckedJob:
    circuit: Circuit
    outputs: dict[str, Output]
    precision: Precision
    seed: int | None
    name: str | None
    timeout_s: float | None

    @property
    def num_qubits(self) -> int:
        return self.circuit.num_qubits

    @property
    def num_clbits(self) -> int:
        return self.circuit.num_clbits

    @property
    def registers(self) -> dict[str, list[int]] | None:
        """The clbits of each classical register of a QASM circuit."""
        return self.circuit.registers

    def operators(self) -> Operators:
        return lower(self.circuit)

    def to_bytes(self) -> bytes:
        settings = {"precision": self.precision, "seed": self.seed, "name": self.name, "timeout_s": self.timeout_s}
        return stored.encode(self.circuit, self.outputs, settings)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Opens what `to_bytes` wrote, without checking it again."""
        circuit, outputs, settings = stored.decode(data)
        return cls(circuit, outputs, **settings)


def read_job(body: bytes, limits: Limits) -> CheckedJob:
    """Checks a JSON request."""
    with _refusing():
        return _check(validate_json(_decode(body, limits, "invalid_json")), limits)


def read_qasm_job(body: bytes, limits: Limits, *, shots: int | None = None, seed: int | None = None) -> CheckedJob:
    """Checks an OpenQASM file, as a job whose one output is `counts`."""
    with _refusing():
        circuit = {"qasm": _decode(body, limits, "invalid_qasm")}
        counts = {"type": "counts", "shots": DEFAULT_SHOTS if shots is None else shots}
        return _check(validate_python({"circuit": circuit, "outputs": {"counts": counts}, "seed": seed}), limits)


def check_job(request: Mapping[str, Any], limits: Limits = _DEFAULT_LIMITS) -> CheckedJob:
    """Checks a request that is already parsed. It must hold only what JSON can: lists, say, and not tuples."""
    with _refusing():
        return _check(validate_python(request), limits)


@contextmanager
def _refusing() -> Iterator[None]:
    try:
        # The checks refuse whatever overflows, so NumPy need not warn of it.
        with np.errstate(all="ignore"):
            yield
    except Problem as problem:
        detail = f"{problem.place}: {problem.message}" if problem.place else problem.message
        raise InvalidRequest(problem.code, detail) from None


def _decode(body: bytes, limits: Limits, code: str) -> str:
    check_limit(limits, "max_body_bytes", len(body))
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(f"The body is not UTF-8 text: see line {line}. Save it as UTF-8.", code=code) from None


def _check(request: JobRequest, limits: Limits) -> CheckedJob:
    budget = Budget(limits)
    with at("circuit"):
        circuit = _read_circuit(request["circuit"], budget)
    precision = request.get("precision", "double")
    outputs = read_outputs(request.get("outputs", _DEFAULT_OUTPUTS), circuit, precision, budget)
    return CheckedJob(circuit, outputs, precision, request.get("seed"), request.get("name"), request.get("timeout_s"))


def _read_circuit(request: CircuitRequest, budget: Budget) -> Circuit:
    if request.keys() == {"qasm"}:
        with at("qasm"):
            return read_qasm(request["qasm"], budget)
    if request.keys() - {"num_clbits"} != {"num_qubits", "ops"}:
        raise Problem(f"give either num_qubits and ops, or qasm alone; received the fields {show(list(request))}.")
    return read_ops(request["ops"], request["num_qubits"], request.get("num_clbits"), budget)
