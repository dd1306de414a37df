"""The parts of the OpenAPI document that FastAPI cannot derive, since routes read and write their own bodies."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI
from fastapi.routing import APIRoute
from pydantic import TypeAdapter
from starlette.routing import BaseRoute

from ketserve import __version__
from ketserve.ops import describe_ops
from ketserve.results import Batch, Job, Problem
from ketserve.schema import BatchRequest, JobRequest, QuregRequest
from ketserve_api.media_types import CSV_TYPE, JSON_TYPE, NPY_TYPE, QASM_TYPE, VERSION_HEADER
from ketserve_api.problems import MEDIA_TYPE, problem
from ketserve_api.settings import ServiceLimits
from ketserve_store.errors import no_such_job, no_worker

Responses = dict[int | str, dict[str, Any]]

DESCRIPTION = """\
Post a quantum circuit, and get back probabilities, amplitudes, counts, samples, expectation values or gradients.
One job can sweep a circuit's parameters, and one batch can hold thousands of jobs. Or create a qureg, a register
that stays in memory, and run one job after another on it.

Qubit 0 is the least significant bit of a state index, and bitstrings print the most significant bit first, as in
Qiskit. A complex number is `[re, im]`. Unknown fields are refused. Errors are `application/problem+json`.
"""

_SCHEMAS = "#/components/schemas/"
_JOB_ID = "5f0c3a52e8d14b7f9a61c2d7b04e8f13"
_QUEUED: dict[str, Any] = {
    "id": _JOB_ID,
    "name": None,
    "status": "queued",
    "progress": 0.0,
    "seed": 8731,
    "num_qubits": 2,
    "registers": None,
    "qureg": None,
    "qureg_version": None,
    "clbits": None,
    "created_at": "2027-01-02T09:00:00.000000Z",
    "started_at": None,
    "finished_at": None,
    "expires_at": None,
    "backend": None,
    "timings": {"queue_s": None, "run_s": None},
    "warnings": [],
    "error": None,
}
_COMPLETED = _QUEUED | {
    "status": "completed",
    "progress": 1.0,
    "started_at": "2027-01-02T09:00:00.001000Z",
    "finished_at": "2027-01-02T09:00:00.003000Z",
    "expires_at": "2027-01-03T09:00:00.003000Z",
    "backend": {
        "device": "cuda",
        "name": "NVIDIA H100",
        "precision": "double",
        "method": "statevector",
        "trajectories": None,
    },
    "timings": {"queue_s": 0.001, "run_s": 0.002},
}
_RESULTS = {
    "p": {"value": [0.5, 0, 0, 0.5], "url": f"/v1/jobs/{_JOB_ID}/results/p", "shape": [4], "dtype": "float64"},
    "energy": {"value": 0.5},
}
_WORKER = {
    "id": "node1-cuda0",
    "device": "cuda",
    "name": "NVIDIA H100",
    "memory_bytes": 84_000_000_000,
    "reserved_bytes": 0,
    "free_bytes": 84_000_000_000,
    "max_qubits": {"single": 33, "double": 32},
    "max_density_matrix_qubits": {"single": 16, "double": 16},
    "pending_jobs": 0,
}
_QUREG = {
    "id": "9b1de07c44a2486f8c35d6e1f07a92b4",
    "num_qubits": 30,
    "kind": "statevector",
    "precision": "double",
    "version": 0,
    "worker": "node1-cuda0",
    "memory_bytes": 1 << 34,
    "pending_jobs": 0,
    "ttl_s": 86_400,
    "created_at": "2027-01-02T09:00:00.000000Z",
    "expires_at": "2027-01-03T09:00:00.002000Z",
}
_BELL_QASM = """\
OPENQASM 2.0;
include "qelib1.inc";
qreg q[2];
creg c[2];
h q[0];
cx q[0], q[1];
measure q -> c;
"""
_PROBLEMS = {
    401: ("A missing or unknown key.", "invalid_key", "The API key is not one of this service's keys."),
    403: ("A foreign Host or Origin, on a service with no keys.", "foreign_host", "Host 'a.example' is not loopback."),
    404: ("Unknown, expired or someone else's.", no_such_job().code, no_such_job().detail),
    406: ("Accept rules out both forms of a state.", "not_acceptable", "Accept is 'text/xml'."),
    408: ("The body stopped arriving.", "upload_stalled", "The body fell 30 s (max_stall_s) behind."),
    409: ("It conflicts with a stored job or qureg.", "no_results", "The job's status is running."),
    413: ("The body is over `max_body_bytes`.", "body_too_large", "The body has at least 200,000,000 bytes."),
    415: ("The route does not take this Content-Type.", "unsupported_media_type", "Content-Type is 'text/xml'."),
    422: ("Invalid, or too large for every worker.", "invalid_request", "circuit.ops[1].op: unknown op 'hadamard'."),
    429: ("The key is at a quota. See Retry-After.", "too_many_pending_jobs", "This key has 100,000 jobs."),
    503: ("No Redis, no worker or no room now. See Retry-After.", no_worker().code, no_worker().detail),
}


def _json(description: str, example: object) -> dict[str, Any]:
    return {"description": description, "content": {JSON_TYPE: {"example": example}}}


def _json_body(shape: type) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {JSON_TYPE: {"schema": {"$ref": _SCHEMAS + shape.__name__}}}}}


def _header(name: str, description: str) -> dict[str, Any]:
    return {"headers": {name: {"description": description, "schema": {"type": "string"}}}}


_LOCATION = _header("Location", "The job's path.")
A_JOB: Responses = {200: _json("The job.", _COMPLETED | {"results": _RESULTS})}
SUBMITTED: Responses = {
    200: A_JOB[200] | _LOCATION | {"description": "The job has ended."},
    202: _json("The job is queued or running.", _QUEUED | {"results": None}) | _LOCATION | {"model": Job},
}
A_BATCH: Responses = {
    200: _json("Every job has ended.", {"items": [_COMPLETED | {"results": _RESULTS}]}),
    202: _json("Some job is queued or running.", {"items": [_QUEUED | {"results": None}]}) | {"model": Batch},
}
A_PAGE: Responses = {200: _json("One page of jobs.", {"items": [_COMPLETED], "next": "41"})}
_NPY_FILE = {NPY_TYPE: {"schema": {"type": "string", "format": "binary"}}}
AN_ARRAY: Responses = {200: {"description": "A `.npy` file.", "content": _NPY_FILE}}
A_QUREG: Responses = {200: _json("The qureg.", _QUREG)}
CREATED: Responses = {201: _json("The new qureg.", _QUREG) | _header("Location", "The qureg's path.")}
A_QUREG_PAGE: Responses = {200: _json("One page of quregs.", {"items": [_QUREG], "next": None})}
_STATE_FILE = _NPY_FILE | {CSV_TYPE: {"schema": {"type": "string"}, "example": "0.6, 0.0\n0.0, -0.8\n"}}
_VERSION = _header(VERSION_HEADER, "The qureg's version with this state.")
A_STATE: Responses = {200: {"description": "The whole state.", "content": _STATE_FILE} | _VERSION}
UPLOADED: Responses = {204: {"description": "The state is in the qureg, and on disk."} | _VERSION}
THE_INFO: Responses = {
    200: _json(
        "The service.",
        {
            "version": __version__,
            "workers": [_WORKER],
            "limits": ServiceLimits().describe(),
            "usage": {"pending_jobs": 0, "stored_bytes": 2048, "qureg_bytes": 0},
            "ops": describe_ops()[:2],
        },
    )
}
THE_METRICS: dict[int | str, dict[str, Any]] = {
    200: {
        "description": "Prometheus's text format.",
        "content": {"text/plain": {"example": 'ketserve_jobs_pending{status="queued"} 3.0\n'}},
    }
}
HEALTHY: Responses = {200: _json("All is well.", {"status": "ok"})}
JOB_REQUEST_BODY = {
    "requestBody": {
        "required": True,
        "content": {
            JSON_TYPE: {"schema": {"$ref": f"{_SCHEMAS}JobRequest"}},
            QASM_TYPE: {"schema": {"type": "string"}, "example": _BELL_QASM},
        },
    }
}
BATCH_REQUEST_BODY = _json_body(BatchRequest)
QUREG_REQUEST_BODY = _json_body(QuregRequest)
STATE_REQUEST_BODY = {"requestBody": {"required": True, "content": _STATE_FILE}}


def problems(*statuses: int) -> Responses:
    responses: Responses = {}
    for status in statuses:
        description, code, detail = _PROBLEMS[status]
        content = {"schema": {"$ref": f"{_SCHEMAS}Problem"}, "example": problem(status, code, detail).model_dump()}
        responses[status] = {"description": description, "content": {MEDIA_TYPE: content}}
        if status in (429, 503):
            responses[status] |= _header("Retry-After", "Seconds to wait before trying again.")
    return responses


def complete_document(app: FastAPI, routes: Sequence[BaseRoute]) -> None:
    derive = app.openapi

    def document() -> dict[str, Any]:
        derived = derive()
        for shape in (JobRequest, BatchRequest, QuregRequest, Problem):
            schema = TypeAdapter(shape).json_schema(ref_template=_SCHEMAS + "{model}")
            derived["components"]["schemas"] |= schema.pop("$defs", {}) | {shape.__name__: schema}
        for route in routes:
            if isinstance(route, APIRoute):
                _restore_examples(route, derived["paths"][route.path])
        return derived

    app.openapi = document  # type: ignore[method-assign]  # FastAPI's documented way to extend it.


def _restore_examples(route: APIRoute, operations: dict[str, Any]) -> None:
    """FastAPI drops every null from the document, which leaves examples without their required fields."""
    for method in route.methods or ():
        for status, response in route.responses.items():
            for media_type, content in response.get("content", {}).items():
                operations[method.lower()]["responses"][str(status)]["content"][media_type] |= content
