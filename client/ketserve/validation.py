"""Checks a request's shape against the schema, and words pydantic's findings for the caller."""

from collections.abc import Sequence
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from ketserve import schema, unsupported
from ketserve.ops import find_op
from ketserve.problems import Problem, at, not_supported, show, suggestion

_REQUEST = TypeAdapter(schema.JobRequest)
_MOST_ERRORS_READ = 10_000
_OUTPUT_SHAPES: dict[str, type] = {
    "probabilities": schema.ProbabilitiesRequest,
    "amplitudes": schema.AmplitudesRequest,
    "counts": schema.ShotsRequest,
    "samples": schema.ShotsRequest,
    "expectation": schema.ExpectationRequest,
}

Path = Sequence[int | str]


def validate_json(text: str) -> schema.JobRequest:
    try:
        return _REQUEST.validate_json(text)
    except ValidationError as failure:
        error = _first_error(failure)
    if error["type"] == "json_invalid":
        raise Problem(f"The body is not valid JSON: {error['ctx']['error']}.", code="invalid_json")
    raise _explain(error, from_json(text))


def validate_python(request: object) -> schema.JobRequest:
    try:
        return _REQUEST.validate_python(request)
    except ValidationError as failure:
        raise _explain(_first_error(failure), request) from None


def output_place(name: str) -> str:
    return _place(("outputs", name))


def _first_error(failure: ValidationError) -> ErrorDetails:
    if failure.error_count() > _MOST_ERRORS_READ:
        raise Problem(f"The request has {failure.error_count():,} unknown or invalid fields. See /docs for its shape.")
    # An unknown field is often a misspelling of the one that is reported missing.
    return min(failure.errors(include_url=False), key=lambda error: error["type"] != "extra_forbidden")


def _explain(error: ErrorDetails, request: Any) -> Problem:
    path, kind, received = error["loc"], error["type"], error["input"]
    match path:
        case ("circuit", "ops", int(index), _, *_) if isinstance(
            name := request["circuit"]["ops"][index].get("op"), str
        ):
            # The fields of an op that does not exist are beside the point.
            with at(_place(path[:3])):
                find_op(name)
    place = _place(path)
    if kind == "extra_forbidden":
        return _unknown_field(path)
    if kind == "missing":
        return Problem("this field is required.", place)
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        return _unknown_output(received).under(place)
    if path == ("method",) and isinstance(received, str) and received in unsupported.METHODS:
        return not_supported(f"the method {show(received)}", "Use 'auto' or 'statevector'", place)
    message = error["msg"].replace(" after validation", "")
    return Problem(f"{message[0].lower()}{message[1:]}; received {show(received)}.", place or "request")


def _unknown_field(path: Path) -> Problem:
    shape: type
    match path[:-1]:
        case ():
            shape, refused = schema.JobRequest, unsupported.REQUEST_FIELDS
        case ("circuit",):
            shape, refused = schema.CircuitRequest, unsupported.CIRCUIT_FIELDS
        case ("circuit", "ops", _):
            shape, refused = schema.OpRequest, unsupported.OP_FIELDS
        case ("outputs", _, str(output_type)):
            shape, refused = _OUTPUT_SHAPES[output_type], unsupported.OUTPUT_FIELDS
        case _:
            shape, refused = schema.TermRequest, set()
    name, known = str(path[-1]), shape.__annotations__
    remedy = f"The fields here are {', '.join(known)}"
    if name in refused:
        return not_supported(f"the field {show(name)}", remedy, _place(path))
    return Problem(f"unknown field.{suggestion(name, known)} {remedy}.", _place(path))


def _unknown_output(output: dict[str, object]) -> Problem:
    received, remedy = output.get("type"), f"Use one of {', '.join(_OUTPUT_SHAPES)}"
    if isinstance(received, str) and received in unsupported.OUTPUTS:
        return not_supported(f"the output type {show(received)}", remedy, "type")
    finding = "this field is required" if received is None else f"unknown output type {show(received)}"
    return Problem(f"{finding}. {remedy}.", "type")


def _place(path: Path) -> str:
    if path and path[0] == "outputs":
        path = (*path[:2], *path[3:])  # pydantic puts the output's type after its name.
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() and len(step) <= 60 else f"[{show(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")
