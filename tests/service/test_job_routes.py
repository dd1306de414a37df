"""Submitting, waiting, listing, cancelling and deleting, with the worker's steps chosen by the test."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ketserve_store import jobs
from ketserve_store.scripts import FORMAT
from tests.service.support import (
    BELL,
    BELL_JOB,
    ROOT,
    SteppedWorker,
    assert_problem,
    eventually,
    finished,
    job_keys,
    listed,
    open_api,
    read,
    submit,
)


def test_a_job_goes_from_queued_through_running_to_completed(api, scripted):
    response = api.post("/v1/jobs?wait=0.01", json=BELL_JOB)
    queued = response.json()
    assert (response.status_code, response.headers["location"]) == (202, f"/v1/jobs/{queued['id']}")
    assert (queued["status"], queued["progress"], queued["backend"], queued["results"]) == ("queued", 0, None, None)

    claim = scripted.take()
    running = read(api, queued["id"])
    assert (running["status"], running["backend"]["name"], running["timings"]["run_s"]) == ("running", "scripted", None)
    assert_problem(api.get(f"/v1/jobs/{queued['id']}/results/p"), 409, "no_results")

    assert scripted.complete(claim)
    done = read(api, queued["id"])
    assert (done["status"], done["progress"], done["timings"]["run_s"], done["results"]) == ("completed", 1, 0.5, {})
    assert_problem(api.get(f"/v1/jobs/{queued['id']}/results/p"), 404, "result_not_found")


def test_many_waiters_share_one_subscription(api, scripted, stored, monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_S", 3600)
    job_id, waiters = submit(api), 150
    watching = api.app.state.service.store._waiters._events
    with ThreadPoolExecutor(waiters) as pool:
        answers = [pool.submit(api.get, f"/v1/jobs/{job_id}?wait=60") for _ in range(waiters)]
        eventually(lambda: len(watching.get(job_id, ())) == waiters)
        assert stored.pubsub_numsub("ketserve:finished") == [(b"ketserve:finished", 1)]
        scripted.complete(scripted.take())
        assert {answer.result(timeout=30).json()["status"] for answer in answers} == {"completed"}
    assert not watching


def test_a_wait_polls_when_no_message_comes(api, scripted, monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_S", 0.05)
    waiters = api.app.state.service.store._waiters
    monkeypatch.setattr(waiters, "_wake", lambda job_id: None)
    job_id = submit(api)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(api.get, f"/v1/jobs/{job_id}?wait=60")
        eventually(lambda: job_id in waiters._events)
        scripted.complete(scripted.take())
        assert answer.result(timeout=30).json()["status"] == "completed"


def test_a_shutdown_survives_a_swallowed_cancellation(redis_url, monkeypatch):
    cancellations = []

    async def swallow_the_first(waiters):
        for _ in range(2):
            try:
                await asyncio.sleep(10)
            except asyncio.CancelledError as cancellation:
                cancellations.append(cancellation)

    monkeypatch.setattr(jobs.Waiters, "listen", swallow_the_first)
    with open_api(redis_url) as api:
        assert api.get("/healthz").is_success
    assert len(cancellations) == 2


def test_pages_stay_in_step_while_jobs_come_and_go(api, scripted):
    ids = [submit(api) for _ in range(5)]
    first = api.get("/v1/jobs?limit=2").json()
    assert [job["id"] for job in first["items"]] == [ids[4], ids[3]]
    assert "results" not in first["items"][0]

    submit(api)
    api.delete(f"/v1/jobs/{ids[3]}")
    second = api.get(f"/v1/jobs?limit=3&cursor={first['next']}").json()
    assert ([job["id"] for job in second["items"]], second["next"]) == ([ids[2], ids[1], ids[0]], None)


def test_listing_by_status(api, scripted):
    ids = {status: submit(api) for status in ("completed", "failed", "cancelled", "running", "queued")}
    scripted.complete(scripted.take())
    scripted.store.fail(scripted.take(), "timeout", "Too slow.")
    api.post(f"/v1/jobs/{ids['cancelled']}/cancel")
    scripted.take()

    assert {status: listed(api, f"status={status}") for status in ids} == {status: [ids[status]] for status in ids}
    assert read(api, ids["failed"])["error"] == {"code": "timeout", "detail": "Too slow."}


def test_cancelling_a_queued_job_takes_it_off_the_queue(api, scripted):
    first, second = submit(api), submit(api)
    assert api.post(f"/v1/jobs/{first}/cancel").json()["status"] == "cancelled"
    assert scripted.queue() == [second]


def test_cancel_and_completion_compete_for_one_status(api, scripted):
    cancelled, completed = submit(api), submit(api)
    claim = scripted.take()
    api.post(f"/v1/jobs/{cancelled}/cancel")
    assert not scripted.store.holds(claim) and not scripted.complete(claim)
    assert (read(api, cancelled)["status"], read(api, cancelled)["results"]) == ("cancelled", None)

    scripted.complete(scripted.take())
    late = api.post(f"/v1/jobs/{completed}/cancel").json()
    assert (late["status"], late["results"]) == ("completed", {})


def test_deleting_leaves_nothing_behind(api, scripted, stored):
    ids = [submit(api, headers={"Idempotency-Key": key}) for key in "abc"]
    scripted.complete(scripted.take())
    claim, large = scripted.take(), {"large": [bytes(3 << 20)]}
    scripted.store.stage(claim, large)

    for job_id in ids:
        assert api.delete(f"/v1/jobs/{job_id}").status_code == 204
        assert_problem(api.get(f"/v1/jobs/{job_id}"), 404, "job_not_found")
    assert not scripted.complete(claim, large)
    assert job_keys(stored) == set()


def test_a_finished_job_expires(redis_url, scripted, stored):
    with open_api(redis_url, retention_s=1) as api:
        job_id = submit(api, headers={"Idempotency-Key": "k"})
        scripted.complete(scripted.take())
        eventually(lambda: api.get(f"/v1/jobs/{job_id}").status_code == 404)
        assert job_keys(stored) == set()


def test_only_time_in_the_queue_counts_towards_the_longest_wait(redis_url, scripted):
    with open_api(redis_url, max_queue_s=1) as api:
        running = submit(api)
        scripted.take()
        assert finished(api, submit(api))["error"]["code"] == "queue_timeout"
        assert read(api, running)["status"] == "running"


def test_an_idempotency_key_returns_the_first_job(api, scripted):
    key = {"Idempotency-Key": "any text: {*}"}
    with ThreadPoolExecutor(8) as pool:
        (job_id,) = set(pool.map(lambda _: submit(api, headers=key), range(16)))
    assert scripted.queue() == [job_id]
    other = api.post("/v1/jobs", json=BELL_JOB | {"seed": 1}, headers=key)
    assert job_id in assert_problem(other, 409, "idempotency_conflict")

    scripted.complete(scripted.take())
    scripted.store.leave()
    repeat = api.post("/v1/jobs", json=BELL_JOB, headers=key)
    assert (repeat.status_code, repeat.json()) == (200, read(api, job_id))


def test_the_query_of_a_qasm_post_is_part_of_its_identity(api, scripted):
    post = {
        "content": "OPENQASM 2.0; qreg q[1];",
        "headers": {"Content-Type": "application/qasm", "Idempotency-Key": "k"},
    }
    assert api.post("/v1/jobs?shots=1", **post).json() == api.post("/v1/jobs?shots=1&wait=0.01", **post).json()
    assert_problem(api.post("/v1/jobs?shots=2", **post), 409, "idempotency_conflict")


@pytest.mark.parametrize("call", ["GET {}", "DELETE {}", "POST {}/cancel", "GET {}/results/p"])
def test_an_unknown_job(api, call):
    assert_problem(api.request(*call.format("/v1/jobs/no:such*job").split()), 404, "job_not_found")


def test_a_record_in_a_later_format_is_not_misread(api, scripted, stored):
    job_id = submit(api)
    stored.hset(f"ketserve:job:{job_id}", "format", FORMAT + 1)
    assert f"format {FORMAT + 1}" in assert_problem(api.get(f"/v1/jobs/{job_id}"), 500, "unknown_format")


def test_a_path_with_two_ids_names_no_job(api, scripted):
    assert_problem(api.get(f"/v1/jobs/{submit(api)}%20{submit(api)}"), 404, "job_not_found")


def restore(stored, redis_url, format_version):
    """Loads what an earlier release left in Redis, and runs its queue."""
    stored.delete("ketserve:format")
    for command in (ROOT / f"tests/service/fixtures/redis_format_{format_version}.jsonl").read_text().splitlines():
        stored.execute_command(*json.loads(command))
    SteppedWorker(redis_url, "earlier").drain()


def test_jobs_quregs_and_keys_stored_in_the_second_format_still_work(api, redis_url, stored):
    restore(stored, redis_url, 2)

    jobs = [read(api, job_id) for job_id in listed(api)]
    assert [job["name"] for job in jobs] == ["queued", "on the qureg", "completed"]
    for job in jobs:
        assert (job["progress"], job["warnings"], job["backend"]["trajectories"]) == (1, [], None)
        assert job["results"]["p"]["value"] == pytest.approx([0.5, 0, 0, 0.5])
        assert job["results"]["zz"] == {"value": pytest.approx(1)}

    outputs = {"p": {"type": "probabilities"}, "zz": {"type": "expectation", "observable": [{"pauli": "Z0 Z1"}]}}
    repeat = {
        "content": json.dumps({"name": "queued", "circuit": BELL, "outputs": outputs}),
        "headers": {"Content-Type": "application/json", "Idempotency-Key": "kept"},
    }
    assert api.post("/v1/jobs", **repeat).json() == jobs[0]
    api.delete(f"/v1/jobs/{jobs[0]['id']}")
    assert api.post("/v1/jobs", **repeat).json()["status"] == "queued"


def test_jobs_stored_in_the_first_format_still_open_and_run(api, redis_url, stored):
    restore(stored, redis_url, 1)

    jobs = [read(api, job_id) for job_id in listed(api)]
    assert [job["name"] for job in jobs] == ["queued", "completed"]
    for job in jobs:
        assert (job["status"], job["qureg"], job["backend"]["method"]) == ("completed", None, "statevector")
        assert job["results"]["p"]["value"] == pytest.approx([0.5, 0, 0, 0.5])
