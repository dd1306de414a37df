"""Where quregs and their jobs go, in what order, for how long and for whom."""

from concurrent.futures import ThreadPoolExecutor
from unittest.mock import AsyncMock

import numpy as np
import pytest

from ketserve.sizing import WORKSPACE_BYTES
from ketserve_store import reaper
from ketserve_store.quregs import QuregStore
from tests.service.qureg_support import (
    NPY,
    combine,
    copy_of,
    create,
    describe,
    gate,
    job_on,
    npy_bytes,
    put,
    state_files,
    state_of,
    upload,
)
from tests.service.support import (
    BELL_JOB,
    ScriptedWorker,
    assert_problem,
    eventually,
    gate_on_each,
    open_api,
    read,
    submit,
)

MIB = 1 << 20


@pytest.fixture(autouse=True)
def prompt_reaper(monkeypatch):
    monkeypatch.setattr(reaper, "LEASE_S", 0)
    monkeypatch.setattr(reaper, "_REAP_EVERY_S", 0.02)


def the_worker(api):
    (worker,) = api.get("/v1/info").json()["workers"]
    return worker


def assert_no_room(response):
    assert int(response.headers["retry-after"]) > 0
    return assert_problem(response, 503, "no_room")


def test_memory_is_reserved_at_creation_and_a_refusal_gives_the_figures(api, stepped):
    first = create(api, 25)
    stepped.drain()
    worker = the_worker(api)
    assert (worker["reserved_bytes"], worker["free_bytes"]) == (512 * MIB, 512 * MIB)
    assert (worker["max_qubits"]["double"], worker["max_density_matrix_qubits"]) == (23, {"double": 11, "single": 12})

    detail = assert_no_room(api.post("/v1/quregs", json={"num_qubits": 24}))
    assert all(part in detail for part in (f"{256 * MIB + WORKSPACE_BYTES:,}", f"{512 * MIB:,}", "23 qubits", "Delete"))
    assert_no_room(api.post("/v1/jobs", json={"circuit": gate_on_each("h", [0], 24)}))
    never = api.post("/v1/quregs", json={"num_qubits": 13, "kind": "density_matrix"})
    assert "12 qubits in double" in assert_problem(never, 422, "too_many_qubits")
    for path, request in (
        ("/v1/quregs", {"num_qubits": 25, "near": first}),
        ("/v1/jobs", {"circuit": gate_on_each("h", [0], 25), "initial_state": copy_of(first)}),
    ):
        assert "beside the quregs" in assert_problem(api.post(path, json=request), 422, "too_many_qubits")

    api.delete(f"/v1/quregs/{first}")
    assert the_worker(api)["free_bytes"] == 1024 * MIB and create(api, 24)


def test_a_pending_job_keeps_its_room(api, scripted):
    large = submit(api, {"circuit": gate_on_each("h", [0], 25)})
    assert_no_room(api.post("/v1/quregs", json={"num_qubits": 24}))
    api.post(f"/v1/jobs/{large}/cancel")
    assert create(api, 24)


def test_racing_creations_cannot_overbook(api, scripted):
    with ThreadPoolExecutor(8) as pool:
        statuses = list(pool.map(lambda _: api.post("/v1/quregs", json={"num_qubits": 23}).status_code, range(16)))
    assert (statuses.count(201), statuses.count(503)) == (5, 11)


def test_quregs_used_together_must_share_a_worker(api, redis_url, scripted):
    other = ScriptedWorker(redis_url, "the-other")
    first, apart = create(api), create(api)
    near, copy = create(api, near=apart), create(api, initial_state=copy_of(apart))
    workers = [describe(api, qureg)["worker"] for qureg in (first, apart, near, copy)]
    assert workers == ["scripted", "the-other", "the-other", "the-other"]

    assert "near" in assert_problem(api.post("/v1/jobs", json=job_on(first, combine(1, apart, 1))), 409, "quregs_apart")
    torn = {"num_qubits": 2, "near": first, "initial_state": copy_of(apart)}
    assert_problem(api.post("/v1/quregs", json=torn), 409, "quregs_apart")
    pinned = [submit(api, job_on(near, combine(1, apart, 1))), submit(api, BELL_JOB | {"initial_state": copy_of(copy)})]
    assert other.queue()[-2:] == pinned


def test_quregs_and_their_jobs_wait_for_a_silent_worker(api, redis_url, stepped):
    qureg = create(api)
    stepped.drain()
    pinned = [submit(api, job_on(qureg, gate("x", 0))), submit(api, BELL_JOB | {"initial_state": copy_of(qureg)})]
    free = submit(api)
    stale_claim, other = stepped.take(), ScriptedWorker(redis_url, "other")
    stepped.store.end_lease()

    assert eventually(other.queue) == [free]
    pinned.append(submit(api, job_on(qureg, gate("x", 1))))
    assert stepped.queue() == pinned and not stepped.complete(stale_claim)
    assert "scripted" in assert_problem(put(api, qureg, npy_bytes(np.ones(4))), 503, "no_worker")
    assert stepped.during(state_of, api, qureg).tolist() == [0, 0, 0, 1]


def test_a_job_cannot_overtake_one_that_a_dying_process_popped(api, scripted, stored):
    qureg = create(api)
    later = submit(api, job_on(qureg, gate("x", 0)))
    first = scripted.pop()
    stored.lmove("rq:queue:scripted", "rq:queue:scripted:intermediate")

    assert scripted.store.claim(later) is None
    assert scripted.queue() == [first, later]


def test_jobs_and_transfers_take_effect_in_the_order_accepted(api, stepped):
    qureg = create(api)
    with ThreadPoolExecutor() as pool:

        def accept(call, *arguments):
            pending = len(stepped.queue())
            answer = pool.submit(call, api, qureg, *arguments)
            eventually(lambda: len(stepped.queue()) > pending)
            return answer

        submit(api, job_on(qureg, gate("x", 0)))
        before, uploading = accept(state_of), accept(upload, np.arange(4))
        last_job = submit(api, job_on(qureg, gate("x", 1)))
        after = accept(state_of)
        assert len(api.get("/v1/jobs").json()["items"]) == 2
        stepped.drain()

        assert (before.result().tolist(), uploading.result(), after.result().tolist()) == (
            [0, 1, 0, 0],
            None,
            [2, 3, 0, 1],
        )
    assert read(api, last_job)["qureg_version"] == 3


def test_if_version_stops_the_jobs_that_counted_on_a_cancelled_one(api, stepped):
    qureg = create(api)
    chain = [submit(api, job_on(qureg, gate("x", 0), if_version=version)) for version in range(3)]
    regardless = submit(api, job_on(qureg, gate("x", 1)))
    api.post(f"/v1/jobs/{chain[1]}/cancel")
    stepped.drain()

    assert [read(api, job)["status"] for job in (*chain, regardless)] == [
        "completed",
        "cancelled",
        "failed",
        "completed",
    ]
    assert read(api, chain[2])["error"]["code"] == "version_conflict"
    for hopeless in (1, 3):
        response = api.post("/v1/jobs", json=job_on(qureg, gate("x", 0), if_version=hopeless))
        assert "at version 2" in assert_problem(response, 409, "version_conflict")


def test_work_accepted_before_a_delete_still_runs_and_nothing_is_left(api, redis_url, stepped, stored):
    source, key = create(api), {"Idempotency-Key": "flip"}
    flip = job_on(source, gate("x", 0), outputs={"p": {"type": "probabilities"}})
    job_id = submit(api, flip, headers=key)
    copy = create(api, initial_state=copy_of(source))
    assert api.delete(f"/v1/quregs/{source}").status_code == 204
    assert_problem(api.delete(f"/v1/quregs/{source}"), 404, "qureg_not_found")
    assert the_worker(api)["reserved_bytes"] == 2 * MIB

    assert stepped.during(state_of, api, copy).tolist() == [0, 1, 0, 0]
    assert the_worker(api)["reserved_bytes"] == MIB
    repeat = api.post("/v1/jobs", json=flip, headers=key).json()
    assert (repeat["id"], repeat["results"]["p"]["value"]) == (job_id, [0, 1, 0, 0])
    assert_problem(api.post("/v1/jobs", json=flip | {"seed": 1}, headers=key), 409, "idempotency_conflict")

    api.delete(f"/v1/quregs/{copy}")
    eventually(lambda: not state_files(redis_url))
    kinds = {key.split(b":")[1] for key in stored.scan_iter()}
    assert not kinds & {
        b"qureg",
        b"journal",
        b"qureg_index",
        b"quregs_due",
        b"residents",
        b"reserved",
        b"files",
        b"needs",
    }


def test_a_qureg_expires_only_while_idle(api, stepped):
    idle = create(api, ttl_s=0.2)
    stepped.drain()
    busy = create(api, ttl_s=0.01)
    job_id = submit(api, job_on(busy, gate("x", 0)))
    stepped.step()
    eventually(lambda: api.get(f"/v1/quregs/{idle}").status_code == 404)
    assert (describe(api, busy)["expires_at"], describe(api, busy)["pending_jobs"]) == (None, 1)

    stepped.drain()
    eventually(lambda: api.get(f"/v1/quregs/{busy}").status_code == 404)
    assert (read(api, job_id)["status"], the_worker(api)["reserved_bytes"]) == ("completed", 0)


def test_another_keys_qureg_is_unknown_on_every_route_and_in_every_field(redis_url, scripted):
    with open_api(redis_url, keys=("mine", "theirs")) as api:
        theirs = create(api, headers={"Authorization": "Bearer theirs"})
        api.headers["Authorization"] = "Bearer mine"
        mine = create(api)
        responses = [
            *(
                api.request(*call.format(f"/v1/quregs/{theirs}").split())
                for call in ("GET {}", "DELETE {}", "GET {}/state")
            ),
            put(api, theirs, npy_bytes(np.ones(4)), NPY),
            api.post("/v1/quregs", json={"num_qubits": 2, "near": theirs}),
            api.post("/v1/quregs", json={"num_qubits": 2, "initial_state": copy_of(theirs)}),
            api.post("/v1/jobs", json=job_on(theirs, gate("x", 0))),
            api.post("/v1/jobs", json=BELL_JOB | {"initial_state": copy_of(theirs)}),
            api.post("/v1/jobs", json=job_on(mine, combine(1, theirs, 1))),
            api.post("/v1/jobs", json=job_on(mine, outputs={"f": {"type": "fidelity", "qureg": theirs}})),
            api.post("/v1/quregs", json={"num_qubits": 2, "near": f"{mine} *\0"}),
        ]
        for response in responses:
            assert_problem(response, 404, "qureg_not_found")
        assert [qureg["id"] for qureg in api.get("/v1/quregs").json()["items"]] == [mine]
        assert_problem(api.post(f"/v1/jobs/{scripted.queue()[-1]}/cancel"), 404, "job_not_found")


def test_a_repeated_creation_reserves_once_even_after_its_source_is_gone(api, stepped, stored, monkeypatch):
    source, key = create(api), {"Idempotency-Key": "once"}
    copy = create(api, headers=key, initial_state=copy_of(source))
    submit(api, headers=key)  # Jobs have keys of their own.
    with monkeypatch.context() as racing:
        racing.setattr(QuregStore, "find_repeat", AsyncMock(return_value=None))
        assert create(api, headers=key, initial_state=copy_of(source)) == copy
    api.delete(f"/v1/quregs/{source}")
    stepped.drain()

    assert create(api, headers=key, initial_state=copy_of(source)) == copy
    assert api.get("/v1/info").json()["workers"][0]["reserved_bytes"] == describe(api, copy)["memory_bytes"]
    assert copy in assert_problem(
        api.post("/v1/quregs", json={"num_qubits": 3}, headers=key), 409, "idempotency_conflict"
    )
    api.delete(f"/v1/quregs/{copy}")
    assert not stored.keys("*qureg_idempotency*")


@pytest.mark.parametrize(("method", "path"), [("POST", ""), ("GET", "/{}"), ("DELETE", "/{}")])
def test_an_unknown_query_parameter_is_refused(api, scripted, method, path):
    qureg = create(api)
    refused = api.request(method, f"/v1/quregs{path.format(qureg)}?if_version=7", json={"num_qubits": 2})
    assert "if_version" in assert_problem(refused, 422, "invalid_parameter")
    assert [item["id"] for item in api.get("/v1/quregs").json()["items"]] == [qureg]


def test_an_upload_that_cannot_succeed_is_refused_before_its_body_is_read(api, stepped):
    qureg = create(api)
    submit(api, job_on(qureg, gate("x", 0)))
    stepped.drain()
    assert "at version 1" in assert_problem(put(api, qureg, b"unread", if_version=0), 409, "version_conflict")
    api.app.state.service.store.end_waits()
    assert_problem(put(api, qureg, b"unread"), 503, "shutting_down")
