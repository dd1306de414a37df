"""Reads request bodies within their limit, and sends stored results without parsing them."""

from collections.abc import AsyncIterator, Mapping
from urllib.parse import quote

from fastapi import Request, Response
from fastapi.responses import StreamingResponse

from ketserve_api.media_types import JSON_TYPE, NPY_TYPE
from ketserve_api.problems import BodyTooLarge
from ketserve_store.jobs import Blob, StoredJob


async def read_body(request: Request, max_bytes: int) -> bytes:
    def check(size: int) -> None:
        if size > max_bytes:
            raise BodyTooLarge(
                "body_too_large",
                f"The body has at least {size:,} bytes, but the limit is {max_bytes:,} (max_body_bytes). "
                "Send a smaller request.",
            )

    check(int(request.headers.get("content-length", 0)))
    chunks, received = [], 0
    async for chunk in request.stream():
        check(received := received + len(chunk))
        chunks.append(chunk)
    return b"".join(chunks)


def job_response(job: StoredJob, status_code: int = 200, headers: Mapping[str, str] = {}) -> Response:
    opening = job.record.summary().model_dump_json().encode().removesuffix(b"}") + b',"results":'
    if job.results is None:
        return Response(opening + b"null}", status_code, headers, JSON_TYPE)
    return _blob_response(job.results, JSON_TYPE, headers, before=opening, after=b"}")


def array_response(array: Blob, name: str) -> Response:
    return _blob_response(array, NPY_TYPE, {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}.npy"})


def _blob_response(
    blob: Blob, media_type: str, headers: Mapping[str, str], before: bytes = b"", after: bytes = b""
) -> Response:
    if len(blob.first) == blob.size_bytes:
        return Response(before + blob.first + after, headers=headers, media_type=media_type)

    async def pieces() -> AsyncIterator[bytes]:
        yield before + blob.first
        async for piece in blob.rest:
            yield piece
        yield after

    # With the length stated, a caller can tell when a download is cut short by a delete.
    length = {"Content-Length": str(len(before) + blob.size_bytes + len(after))}
    return StreamingResponse(pieces(), headers={**headers, **length}, media_type=media_type)
