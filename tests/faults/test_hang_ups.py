"""Callers who leave in mid-request. test_qureg_restarts.py has more on uploads and downloads."""

import json
import socket
import struct
from contextlib import ExitStack

import psutil
import pytest

from tests.faults.model import QUBITS
from tests.service.qureg_support import NPY, describe, npy_bytes, random_state
from tests.service.support import eventually, listed

JSON = "application/json"


def start_request(api, line, media_type=JSON, body=b"", withheld_bytes=0, key="a key"):
    connection = socket.create_connection((api.base_url.host, api.base_url.port))
    head = f"{line} HTTP/1.1\r\nHost: localhost\r\nContent-Type: {media_type}\r\nContent-Length: {len(body)}\r\n"
    connection.sendall(f"{head}Idempotency-Key: {key}\r\n\r\n".encode() + body[: len(body) - withheld_bytes])
    return connection


@pytest.fixture(params=["closes", "resets"])
def hang_up(request, stack):
    """Returns once the API has let go of the connection too."""
    api = psutil.Process(stack.apis[0].process.pid)

    def hang_up(connection):
        address = connection.getsockname()

        def is_open():
            return any(known.raddr == address for known in api.net_connections("tcp"))

        eventually(is_open)
        if request.param == "resets":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()
        eventually(lambda: not is_open())

    return hang_up


def test_a_body_that_is_cut_short_is_not_acted_on(stack, user, hang_up):
    qureg = user.create()
    job = json.dumps(user.job(qureg).request).encode() + b" "  # Valid JSON even without its last byte.
    hang_up(start_request(user.api, "POST /v1/jobs", JSON, job, withheld_bytes=1))

    state = npy_bytes(random_state(1 << QUBITS))
    uploading = start_request(user.api, f"PUT /v1/quregs/{qureg.id}/state", NPY, state, withheld_bytes=1)
    eventually(stack.state_files)
    hang_up(uploading)
    eventually(lambda: not stack.state_files())
    assert not listed(user.api)


def test_a_job_outlives_those_who_waited_for_it(stack, user, hang_up):
    job = user.job(user.create(), "hold")
    body = json.dumps(job.request).encode()
    with start_request(user.api, "POST /v1/jobs?wait=60", JSON, body) as poster, ExitStack() as connections:
        stack.cues.await_run(job.name)
        (job.id,) = listed(user.api)
        waiters = [connections.enter_context(start_request(user.api, f"GET /v1/jobs/{job.id}?wait=60")) for _ in "123"]
        for connection in (poster, *waiters[1:]):
            hang_up(connection)
        stack.cues.release(job.name)
        assert waiters[0].recv(100).startswith(b"HTTP/1.1 200")

    repeat = user.api.post("/v1/jobs", content=body, headers={"Content-Type": JSON, "Idempotency-Key": "a key"})
    assert repeat.json()["id"] == job.id
    user.assert_completed(job)


@pytest.mark.parametrize("method", ["PUT", "GET"])
def test_a_transfer_is_withdrawn_if_its_caller_leaves_before_its_turn(stack, user, hang_up, method):
    qureg, blocker = user.create(), user.post(user.job(cue="hold"))
    stack.cues.await_run(blocker.name)
    body = npy_bytes(random_state(1 << QUBITS)) if method == "PUT" else b""
    connection = start_request(user.api, f"{method} /v1/quregs/{qureg.id}/state", NPY, body)
    eventually(lambda: describe(user.api, qureg.id)["pending_jobs"])

    hang_up(connection)
    eventually(lambda: not describe(user.api, qureg.id)["pending_jobs"])
    stack.cues.release(blocker.name)
    user.assert_completed(blocker)
