"""Sends stored results without parsing them."""

from collections.abc import AsyncIterator, Mapping, Sequence
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import StreamingResponse

from ketserve_api.media_types import JSON_TYPE, NPY_TYPE
from ketserve_store.jobs import Blob, StoredJob

_Part = bytes | Blob


def job_response(job: StoredJob, status_code: int = 200, headers: Mapping[str, str] = {}) -> Response:
    return _response(_job_parts(job), JSON_TYPE, headers, status_code)


def batch_response(jobs: Sequence[StoredJob | None]) -> Response:
    """None stands for a job that has been removed."""
    items: list[_Part] = []
    for job in jobs:
        items += [b",", *_job_parts(job)] if job else [b",", b"null"]
    have_ended = all(job.record.is_finished for job in jobs if job)
    return _response([b'{"items":[', *items[1:], b"]}"], JSON_TYPE, {}, 200 if have_ended else 202)


def array_response(array: Blob, name: str) -> Response:
    return _response([array], NPY_TYPE, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.npy"})


def _job_parts(job: StoredJob) -> list[_Part]:
    opening = job.summary_json.removesuffix(b"}") + b',"results":'
    return [opening, job.results or b"null", b"}"]


def _response(parts: Sequence[_Part], media_type: str, headers: Mapping[str, str], status_code: int = 200) -> Response:
    """Streams the body if any of it is still in Redis, so that the API's memory does not grow with the results."""
    at_hand = [part if isinstance(part, bytes) else part.first for part in parts]
    size_bytes = sum(len(part) if isinstance(part, bytes) else part.size_bytes for part in parts)
    if sum(map(len, at_hand)) == size_bytes:
        return Response(b"".join(at_hand), status_code, headers, media_type)

    async def pieces() -> AsyncIterator[bytes]:
        sent = 0
        for count, part in enumerate(parts, 1):
            if isinstance(part, Blob) and len(part.first) < part.size_bytes:
                yield b"".join(at_hand[sent:count])
                sent = count
                async for piece in part.rest:
                    yield piece
        yield b"".join(at_hand[sent:])

    # With the length stated, a caller can tell when a download is cut short by a delete.
    return StreamingResponse(pieces(), status_code, {**headers, "Content-Length": str(size_bytes)}, media_type)
