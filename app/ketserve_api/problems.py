"""Sends every error as `application/problem+json`."""

from collections.abc import Mapping
from http import HTTPStatus

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from ketserve.errors import InvalidRequest, KetserveError
from ketserve.problems import show
from ketserve.results import Problem
from ketserve_store.errors import Conflict, NotFound, OverQuota, Unavailable

MEDIA_TYPE = "application/problem+json"


class Unauthorized(KetserveError):
    """A missing or unknown API key."""


class Forbidden(KetserveError):
    """A request to a keyless service that did not come from its own machine's user."""


class BodyTooLarge(KetserveError):
    """A body over `max_body_bytes`."""


class UploadStalled(KetserveError):
    """A body that stopped arriving."""


class WrongContentType(KetserveError):
    """A body in a form that the route does not take."""


class NotAcceptable(KetserveError):
    """An `Accept` header that rules out every form of the answer."""


_STATUSES: dict[type[KetserveError], int] = {
    Unauthorized: 401,
    Forbidden: 403,
    NotFound: 404,
    NotAcceptable: 406,
    UploadStalled: 408,
    Conflict: 409,
    BodyTooLarge: 413,
    WrongContentType: 415,
    InvalidRequest: 422,
    OverQuota: 429,
    Unavailable: 503,
    KetserveError: 500,
}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    408: {"Connection": "close"},
    429: {"Retry-After": "2"},
    503: {"Retry-After": "2"},
}


def problem(status: int, code: str, detail: str) -> Problem:
    return Problem(status=status, title=HTTPStatus(status).phrase, code=code, detail=detail)


def error_response(error: KetserveError) -> Response:
    status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
    return _respond(problem(status, error.code, error.detail), _HEADERS.get(status))


def _respond(found: Problem, headers: Mapping[str, str] | None = None) -> Response:
    return Response(found.model_dump_json(), found.status, headers, MEDIA_TYPE)


def handle_errors(app: FastAPI) -> None:
    @app.exception_handler(KetserveError)
    async def known_error(request: Request, error: KetserveError) -> Response:
        return error_response(error)

    @app.exception_handler(RequestValidationError)
    async def bad_parameter(request: Request, error: RequestValidationError) -> Response:
        first = error.errors()[0]
        source, name = first["loc"][:2]
        finding = "there is no such parameter here" if first["type"] == "extra_forbidden" else first["msg"].lower()
        detail = f"{source} parameter {show(name)}: {finding}; received {show(first['input'])}."
        return error_response(InvalidRequest("invalid_parameter", detail))

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        status = HTTPStatus(error.status_code)
        detail = f"There is no route for {request.method} {show(request.scope['path'])}. See /docs for the routes."
        return _respond(problem(status, status.name.lower(), detail), error.headers)

    @app.exception_handler(ClientDisconnect)
    async def caller_left(request: Request, error: ClientDisconnect) -> Response:
        return _respond(problem(400, "incomplete_body", "The connection closed before the whole body arrived."))

    @app.exception_handler(Exception)
    async def unexpected_error(request: Request, error: Exception) -> Response:
        return error_response(KetserveError("internal_error", "The API met an unexpected error, which its log shows."))
