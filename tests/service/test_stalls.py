"""Callers who send slowly, stop sending, stop reading or hang up."""

import asyncio
import http.client
import json
import socket
from contextlib import ExitStack, closing, suppress

import psutil
import pytest

from ketserve_api.intake import SHORT_BYTES, TINY_BYTES
from tests.service.api_processes import (
    MIB,
    headers_of,
    is_asked,
    is_readable,
    padded_bell,
    status_and_code,
)
from tests.service.support import (
    BELL_JOB,
    PATIENCE_S,
    eventually,
    submit,
)


def test_stalled_requests_are_ended(start_api):
    api = start_api("--max-stall-s", 1)
    with api.begin(b'{"num_qubits": 1}', call="POST /v1/quregs") as creation:
        qureg = json.loads(creation.getresponse().read())["id"]
    with (
        api.begin(b"", 128 * MIB) as silent,
        api.begin(b"{", 100) as cut_short,
        api.begin(b"1, 0\n", 10, media_type="text/csv", call=f"PUT /v1/quregs/{qureg}/state") as upload,
        api.begin(b"", 100, key="unknown") as refused,
        socket.create_connection(("127.0.0.1", api.client.base_url.port), PATIENCE_S) as in_headers,
    ):
        in_headers.sendall(b"POST /v1/jobs HTTP/1.1\r\n")
        assert status_and_code(refused) == (401, "invalid_key")
        with suppress(ConnectionError):
            refused.sock.sendall(b" ")  # This stops uvicorn's own timer.
            assert refused.sock.recv(1) == b""
        assert in_headers.recv(1) == b""
        for connection in (silent, cut_short, upload):
            assert status_and_code(connection) == (408, "upload_stalled")
    # The silent one had most of its key's room.
    with api.begin(padded_bell(65 * MIB)) as connection:
        assert connection.getresponse().status == 202


def begin_chunked(api, size_bytes, **headers):
    """Sends that much of a body, and leaves it open."""
    connection = api.connect()
    connection.putrequest("POST", "/v1/jobs")
    for name, value in (headers_of("a") | {"Transfer-Encoding": "chunked"} | headers).items():
        connection.putheader(name, value)
    connection.endheaders(b"%x\r\n%b\r\n" % (size_bytes, padded_bell(size_bytes)))
    return closing(connection)


def test_a_chunked_body_may_outgrow_a_stated_length(capped):
    with begin_chunked(capped, 100 * MIB, **{"Content-Length": 70 * MIB}) as connection:
        connection.send(b"0\r\n\r\n")
        assert connection.getresponse().status == 202


def test_unfinished_uploads_leave_room_for_their_keys_other_requests(start_api):
    api = start_api("--max-stall-s", PATIENCE_S)
    with ExitStack() as unfinished:
        for size_bytes in [16 * MIB, *[MIB] * 8, *[8 * TINY_BYTES] * 30]:
            unfinished.enter_context(begin_chunked(api, size_bytes))
        for size_bytes in (2 * TINY_BYTES, MIB, 2 * SHORT_BYTES):
            assert api.post(padded_bell(size_bytes)).status_code == 202


def test_a_body_that_finds_no_room_and_a_download_that_nobody_reads_are_ended(start_api):
    api = start_api("--max-stall-s", 1, "--max-body-bytes", 8 * MIB)
    qureg = api.client.post("/v1/quregs", json={"num_qubits": 22}).json()["id"]

    def open_states():
        return [file for file in psutil.Process(api.process.pid).open_files() if "/states/" in file.path]

    frozen, body = api.freeze_idle_checker(), padded_bell(8 * MIB)
    with api.begin(b"", call=f"GET /v1/quregs/{qureg}/state") as unread, api.begin(body):
        eventually(lambda: is_asked(frozen) and open_states())
        with api.begin(b"", len(body)) as waiting:
            assert status_and_code(waiting) == (429, "too_many_bodies")
        eventually(lambda: not open_states())
        with pytest.raises((http.client.IncompleteRead, ConnectionError)):
            unread.getresponse().read()


def test_endless_headers_are_not_held(capped):
    with (
        socket.create_connection(("127.0.0.1", capped.client.base_url.port), PATIENCE_S) as connection,
        pytest.raises(ConnectionError),
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"a" * (64 * MIB))


def test_a_trickle_counts_as_a_stall(start_api):
    with start_api("--max-stall-s", 1).begin(b"", 10**8) as trickle:
        with suppress(ConnectionError):
            eventually(lambda: trickle.sock.sendall(b" ") or is_readable(trickle.sock))
        assert status_and_code(trickle) == (408, "upload_stalled")


@pytest.mark.parametrize("call", ["POST /v1/jobs", "POST /v1/batches", "GET /v1/jobs/{id}"])
def test_a_caller_who_hangs_up_leaves_no_waiter(api, scripted, call):
    method, path = call.format(id=submit(api)).split()
    body = {"POST /v1/jobs": BELL_JOB, "POST /v1/batches": {"jobs": [BELL_JOB]}}.get(call)
    waiters = api.app.state.service.store._waiters._events
    seen = []

    async def ask_and_leave():
        messages = [{"type": "http.request", "body": json.dumps(body).encode() if body else b""}]

        async def receive():
            while not messages and not waiters:
                await asyncio.sleep(0.01)
            return messages.pop() if messages else {"type": "http.disconnect"}

        async def send(message):
            seen.append(message.get("status"))

        headers = [(b"host", b"127.0.0.1"), (b"content-type", b"application/json")]
        scope = {"type": "http", "method": method, "path": path, "query_string": b"wait=60", "headers": headers}
        await api.app(scope, receive, send)

    api.portal.call(ask_and_leave)
    assert seen[0] == 400 and not waiters
    assert len(scripted.queue()) == 1 + bool(body)
