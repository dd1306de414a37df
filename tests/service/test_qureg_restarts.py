"""Quregs in a real `ketserve serve`, under kill -9 and callers who hang up."""

import socket

import numpy as np

from tests.reference import simulate
from tests.service.qureg_support import (
    NPY,
    assert_close,
    combine,
    copy_of,
    create,
    describe,
    gate,
    job_on,
    npy_bytes,
    random_state,
    state_of,
    upload,
)
from tests.service.support import (
    complete,
    eventually,
    finished,
    is_alive,
    long_job,
    read,
    serving,
    start_running,
    submit,
)


def fill_quregs(api):
    """One with each kind of history, and the states that they should have."""
    measured, uploaded, source = create(api), create(api), create(api)
    ops = [gate("h", 0), gate("cx", 0, 1), gate("measure", 0), gate("h", 1)]
    outcome = int(complete(api, job_on(measured, *ops))["clbits"])

    upload(api, uploaded, given := random_state(4))
    complete(api, job_on(uploaded, gate("s", 1)))

    upload(api, source, other := random_state(4, seed=1))
    combined = create(api, initial_state=copy_of(source))
    complete(api, job_on(source, gate("x", 0)))
    complete(api, job_on(combined, combine(2, source, -1)))
    api.delete(f"/v1/quregs/{source}")
    return {
        measured: simulate(2, ops[3:], np.eye(4)[3 * outcome]),
        uploaded: simulate(2, [gate("s", 1)], given),
        combined: 2 * other - simulate(2, [gate("x", 0)], other),
    }


def assert_states(api, expected):
    for qureg, state in expected.items():
        complete(api, job_on(qureg, gate("y", 0), gate("y", 0)))  # Or a download could come from a file alone.
        assert_close(state_of(api, qureg), state)


def test_states_survive_a_killed_worker_and_a_killed_service_that_returns_smaller(tmp_path):
    with serving(tmp_path, "--workers", 2, "--worker-id", "before", "--memory-limit", "1GiB") as served:
        api = served.api
        eventually(lambda: len(api.get("/v1/info").json()["workers"]) == 2)
        wide = create(api, 20)
        expected = fill_quregs(api)
        assert {describe(api, qureg)["worker"] for qureg in (wide, *expected)} == {"before-0", "before-1"}

        complete(api, job_on(wide, gate("x", 0), num_qubits=20))
        interrupted = start_running(api, long_job(20, qureg=wide))
        first_start, queued = (
            read(api, interrupted)["started_at"],
            submit(api, job_on(wide, gate("x", 1), num_qubits=20)),
        )
        for child in served.descendants():
            if child.cmdline()[-1] == "worker":
                child.kill()
        eventually(lambda: read(api, interrupted)["started_at"] not in (first_start, None))
        assert_states(api, expected)

        expected |= fill_quregs(api)
        children = served.descendants()
        served.process.kill()
        eventually(lambda: not any(map(is_alive, children)))

    with serving(tmp_path, "--worker-id", "after") as served:
        assert finished(served.api, interrupted)["error"]["code"] == "worker_crashed"
        assert finished(served.api, queued)["qureg_version"] == 2
        assert np.flatnonzero(state_of(served.api, wide)).tolist() == [3]
        assert_states(served.api, expected)
        (worker,) = served.api.get("/v1/info").json()["workers"]
        assert (worker["id"], worker["reserved_bytes"]) == ("after-0", (16 + len(expected)) << 20)


def start_upload(api, qureg, body, sent_bytes):
    connection = socket.create_connection((api.base_url.host, api.base_url.port))
    head = f"PUT /v1/quregs/{qureg}/state HTTP/1.1\r\nHost: localhost\r\nContent-Type: {NPY}\r\n"
    connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body[:sent_bytes])
    return connection


def test_a_caller_who_hangs_up_leaves_nothing_behind(tmp_path):
    def state_files():
        return list(tmp_path.glob("states/*/*"))

    with serving(tmp_path) as served:
        api, body = served.api, npy_bytes(np.ones(1 << 21, complex))
        qureg = create(api, 21)
        with start_upload(api, qureg, npy_bytes(np.ones(1 << 10)), 128) as wrong:
            assert b" 422 " in wrong.recv(100)

        expiry = describe(api, qureg)["expires_at"]
        with start_upload(api, qureg, body, len(body) // 2):
            eventually(lambda: state_files() and describe(api, qureg)["expires_at"] > expiry)
        eventually(lambda: not state_files())

        blocker = start_running(api, long_job(20))
        with start_upload(api, qureg, body, len(body)):
            eventually(lambda: describe(api, qureg)["pending_jobs"])
        eventually(lambda: not state_files() and not describe(api, qureg)["pending_jobs"])
        api.delete(f"/v1/jobs/{blocker}")

        with api.stream("GET", f"/v1/quregs/{qureg}/state") as abandoned:
            assert abandoned.headers["qureg-version"] == "0"
        eventually(
            lambda: not any("states" in file.path for child in served.descendants() for file in child.open_files())
        )
        assert np.flatnonzero(state_of(api, qureg)).tolist() == [0]
