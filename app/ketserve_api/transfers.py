"""Streams a qureg's whole state between a caller and a file in the data directory."""

import time
from collections.abc import AsyncIterator, Iterator
from contextlib import closing, suppress
from functools import partial
from itertools import chain
from typing import Any

from anyio.to_thread import run_sync
from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from numpy.typing import NDArray
from starlette.types import Receive, Scope, Send

from ketserve_api.dependencies import Caller
from ketserve_api.hangups import steady_chunks
from ketserve_api.media_types import CSV_TYPE, NPY_TYPE, VERSION_HEADER, choose_media_type, read_media_type
from ketserve_api.state_formats.entries import Decoder
from ketserve_api.state_formats.npy import NpyDecoder, c_order, encode_header
from ketserve_api.state_formats.text import TextDecoder, encode_lines
from ketserve_store.errors import BadDataDir, QuregLost, Unavailable, shutting_down
from ketserve_store.files import StateReader, StateWriter, entry_type
from ketserve_store.quregs import Transfer
from ketserve_store.records import QuregRecord

_FORMATS = {NPY_TYPE: "a .npy file", CSV_TYPE: "'re, im' lines"}
_BATCH_BYTES = 1 << 20
_KEEP_EVERY_S = 2


async def receive_state(request: Request, caller: Caller, qureg: QuregRecord, if_version: int | None) -> Response:
    """The upload takes its place in the qureg's order once the whole body has arrived and proved sound."""
    decoder: Decoder
    if read_media_type(request, _FORMATS) == CSV_TYPE:
        decoder = TextDecoder(qureg.shape)
    else:
        stated_bytes = request.headers.get("content-length")
        decoder = NpyDecoder(qureg.shape, None if stated_bytes is None else int(stated_bytes))

    writer = await run_sync(StateWriter, caller.data_dir, qureg)
    try:

        def store(chunks: list[bytes], is_last: bool) -> None:
            writer.write(decoder.decode(b"".join(chunks), is_last=is_last))

        body = steady_chunks(request, caller.limits.max_stall_s)
        async for chunks in _batches(_while_wanted(body, caller, qureg, if_version)):
            await run_sync(store, chunks, False)
        await run_sync(store, [], True)
        saved = await run_sync(writer.seal, decoder.order)
        upload = Transfer(saved.order, if_version, saved.file)
        async with caller.quregs.transferring(caller.owner, qureg, upload, request.is_disconnected) as task:
            return Response(status_code=204, headers={VERSION_HEADER: str(task.qureg_version)})
    finally:
        await run_sync(writer.close)


async def _while_wanted(
    body: AsyncIterator[bytes], caller: Caller, qureg: QuregRecord, if_version: int | None
) -> AsyncIterator[bytes]:
    """Keeps the qureg from expiring while its upload makes progress, and ends an upload that can no longer succeed."""
    due = 0.0
    async for chunk in body:
        if caller.store.is_closing:
            raise shutting_down()
        if time.monotonic() >= due:
            with suppress(Unavailable):
                await caller.quregs.keep(caller.owner, qureg.id, if_version)
            due = time.monotonic() + min(qureg.ttl_s / 4, _KEEP_EVERY_S)
        yield chunk


async def _batches(body: AsyncIterator[bytes]) -> AsyncIterator[list[bytes]]:
    """Large enough to be worth a thread's while, but small at first, so that a bad header is refused at once."""
    chunks, received, sent = [], 0, 0
    async for chunk in body:
        chunks.append(chunk)
        received += len(chunk)
        if received - sent > min(sent, _BATCH_BYTES):
            yield chunks
            chunks, sent = [], received
    yield chunks


async def send_state(request: Request, caller: Caller, qureg: QuregRecord, if_version: int | None) -> Response:
    media_type = choose_media_type(request, _FORMATS)
    download = Transfer(c_order(qureg.shape) if media_type == NPY_TYPE else "flat", if_version)

    async def start(*, is_retry: bool) -> Response:
        async with caller.quregs.transferring(caller.owner, qureg, download, request.is_disconnected) as task:
            assert task.file and task.qureg_version is not None
            try:
                return await run_sync(_StateResponse, caller, qureg, task.file, task.qureg_version, media_type)
            except QuregLost as error:
                await caller.quregs.doubt_base(qureg.id, task.file)
                if not is_retry:
                    raise
                raise BadDataDir(
                    "bad_data_dir",
                    "The API cannot read the file that the worker has just written, but the qureg is unharmed. Their "
                    "--data-dir must be one shared directory.",
                ) from error

    with suppress(QuregLost):
        return await start(is_retry=False)
    return await start(is_retry=True)  # This time the worker writes a new file, if it still has the state.


class _StateResponse(StreamingResponse):
    """Reads the first piece before it answers, so that most faults in the file still get an error's status."""

    def __init__(self, caller: Caller, qureg: QuregRecord, file: str, version: int, media_type: str) -> None:
        self._doubt_file = partial(caller.quregs.doubt_base, qureg.id, file)
        self._reader = StateReader(caller.data_dir, qureg, file)
        pieces: Iterator[NDArray[Any]] = self._reader.pieces()
        try:
            pieces = chain([next(pieces)], pieces)
        except QuregLost:
            self._reader.close()
            raise

        extension = "npy" if media_type == NPY_TYPE else "csv"
        headers = {
            VERSION_HEADER: str(version),
            "Content-Disposition": f"attachment; filename={qureg.id}.{extension}",
            "Vary": "Accept",
        }
        body: Iterator[bytes | memoryview]
        if media_type == NPY_TYPE:
            header = encode_header(qureg.shape)
            headers["Content-Length"] = str(len(header) + (entry_type(qureg.shape).itemsize << qureg.shape.index_bits))
            body = chain([header], (piece.view("u1").data for piece in pieces))
        else:
            body = chain.from_iterable(map(encode_lines, pieces))
        super().__init__(body, headers=headers, media_type=media_type)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with closing(self._reader):
            try:
                await super().__call__(scope, receive, send)
            except QuregLost:
                await self._doubt_file()
                raise  # Breaks the connection, which is the only way left to say that the body is not whole.
