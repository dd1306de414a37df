"""Checks a request's shape against the schema, and words pydantic's findings for the caller."""

from codecs import BOM_UTF8
from collections.abc import Sequence
from typing import Any, Generic, TypeVar, get_args

import numpy as np
from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails, from_json

from ketserve import schema
from ketserve.limits import LONG_TEXT, Limits
from ketserve.ops import find_op
from ketserve.problems import Problem, at, check_limit, show, suggestion

_MOST_ERRORS_READ = 10_000
_PIECE_BYTES = 1 << 18
_JSON_WORDS = {"dict_type": "Input should be an object", "list_type": "Input should be a valid array"}
_Request = TypeVar("_Request")
Path = Sequence[int | str]


class Form(Generic[_Request]):
    def __init__(self, shape: type[_Request]) -> None:
        self.shape = shape
        self.adapter = TypeAdapter(shape)


JOB = Form(schema.JobRequest)
BATCH = Form(schema.BatchRequest)
QUREG = Form(schema.QuregRequest)


def _by_type(union: object) -> dict[str, type]:
    return {name: shape for shape in get_args(union) for name in get_args(shape.__annotations__["type"])}


_OUTPUT_SHAPES, _STATE_SHAPES = _by_type(schema.AnyOutput), _by_type(schema.AnyState)


def decode_body(body: bytes, limits: Limits, code: str) -> str:
    check_limit(limits, "max_body_bytes", len(body))
    try:
        return body.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Problem(f"The body is not UTF-8 text: see line {line}. Save it as UTF-8.", code=code) from None


def validate_json(body: bytes, limits: Limits, form: Form[_Request]) -> _Request:
    check_limit(limits, "max_body_bytes", len(body))
    if len(body) > min(LONG_TEXT, limits.max_json_marks):
        _check_counts(body, limits)
    try:
        # Parsing first takes less time and memory than the adapter's own validate_json, which builds a larger tree.
        parsed = from_json(body.removeprefix(BOM_UTF8))
    except ValueError as error:
        decode_body(body, limits, "invalid_json")
        raise Problem(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    return validate_python(parsed, form)


def _check_counts(body: bytes, limits: Limits) -> None:
    """Refuses from the bytes alone what would take seconds and gigabytes to parse."""
    data = np.frombuffer(body, np.uint8)
    pieces = np.split(data, range(_PIECE_BYTES, len(data), _PIECE_BYTES))
    counts = {chr(mark): sum(int(np.count_nonzero(piece == mark)) for piece in pieces) for mark in b",[{"}
    check_limit(limits, "max_json_marks", sum(counts.values()))
    if counts["{"] > limits.max_ops:
        # Only ops and noise rules have this field with a text in it, and each rule has one of the other two.
        named = sum(body.count(key) for key in (b'"op":"', b'"op": "'))
        if named > limits.max_ops:
            check_limit(limits, "max_ops", named - body.count(b'"before"') - body.count(b'"after"'))


def validate_python(request: object, form: Form[_Request]) -> _Request:
    try:
        return form.adapter.validate_python(request)
    except ValidationError as failure:
        raise _explain(_first_error(failure), request, form.shape) from None


def output_place(name: str) -> str:
    return _place(("outputs", name))


def _first_error(failure: ValidationError) -> ErrorDetails:
    if failure.error_count() > _MOST_ERRORS_READ:
        raise Problem(f"The request has {failure.error_count():,} unknown or invalid fields. See /docs for its shape.")
    # An unknown field is often a misspelling of the one that is reported missing.
    errors = failure.errors(include_url=False)
    return min(errors, key=lambda error: (error["type"] != "extra_forbidden", _is_other_form_of_sweep(error)))


def _is_other_form_of_sweep(error: ErrorDetails) -> bool:
    """A sweep is tried as an object and as a list, and only the form that it has can say what is wrong."""
    return error["type"] in ("dict_type", "list_type") and error["loc"][-2:-1] == ("sweep",)


def _explain(error: ErrorDetails, request: Any, root: type) -> Problem:
    path, kind, received = error["loc"], error["type"], error["input"]
    if root is schema.BatchRequest and len(path) > (depth := 2 if path[:1] == ("jobs",) else 1):
        job = request["jobs"][path[1]] if depth == 2 else request["defaults"]
        with at(_place(path[:depth])):
            raise _explain({**error, "loc": path[depth:]}, job, schema.JobRequest)
    _check_op_names(path, request)
    place = _place(path)
    if kind == "extra_forbidden":
        return _unknown_field(path, root)
    if kind == "missing":
        return Problem("this field is required.", place)
    if kind in ("union_tag_invalid", "union_tag_not_found"):
        return _unknown_type(received.get("type"), is_output=path[0] == "outputs").under(place)
    if kind.startswith("recursion_"):
        return Problem("the ops are nested too deeply. Flatten them.", "circuit.ops", "limit_exceeded")
    message = _JSON_WORDS.get(kind) or error["msg"].replace(" after validation", "")
    return Problem(f"{message[0].lower()}{message[1:]}; received {show(received)}.", place or "request")


def _check_op_names(path: Path, request: Any) -> None:
    """The fields of an op that does not exist are beside the point."""
    holder = request["circuit"] if path[:2] == ("circuit", "ops") else None
    for end in range(3, len(path), 2):
        if holder is None or path[end - 2] != "ops":
            return
        holder = holder["ops"][path[end - 1]]
        if isinstance(name := holder.get("op"), str):
            with at(_place(path[:end])):
                find_op(name)


def _unknown_field(path: Path, root: type) -> Problem:
    shape: type
    match path[:-1]:
        case ():
            shape = root
        case ("outputs", _, str(output_type)):
            shape = _OUTPUT_SHAPES[output_type]
        case ("initial_state", str(state_type)):
            shape = _STATE_SHAPES[state_type]
        case ("noise", _):
            shape = schema.NoiseRuleRequest
        case ("circuit",):
            shape = schema.CircuitRequest
        case (*_, "ops", _):
            shape = schema.OpRequest
        case (*_, "when"):
            shape = schema.ConditionRequest
        case (*_, "terms", _):
            shape = schema.SummandRequest
        case _:
            shape = schema.TermRequest
    name, known = str(path[-1]), shape.__annotations__
    return Problem(f"unknown field.{suggestion(name, known)} The fields here are {', '.join(known)}.", _place(path))


def _unknown_type(received: object, is_output: bool) -> Problem:
    noun, shapes = ("output", _OUTPUT_SHAPES) if is_output else ("state", _STATE_SHAPES)
    remedy = f"Use one of {', '.join(shapes)}"
    finding = "this field is required" if received is None else f"unknown {noun} type {show(received)}"
    return Problem(f"{finding}. {remedy}.", "type")


def _place(path: Path) -> str:
    if path and (depth := {"outputs": 2, "initial_state": 1, "sweep": 1}.get(str(path[0]))):
        path = (*path[:depth], *path[depth + 1 :])  # pydantic puts the member of the union there.
    steps = (
        f".{step}" if isinstance(step, str) and step.isidentifier() and len(step) <= 60 else f"[{show(step)}]"
        for step in path
    )
    return "".join(steps).removeprefix(".")
