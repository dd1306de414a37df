"""Batches: all or none, in order, and once."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from ketserve.results import Batch
from ketserve_store import jobs
from tests.service.qureg_support import create, describe, gate, job_on
from tests.service.support import (
    BELL_JOB,
    ScriptedWorker,
    assert_problem,
    complete,
    eventually,
    gate_on_each,
    job_keys,
    listed,
    open_api,
    read,
    record_calls,
    submit,
)

KEYED = {"Idempotency-Key": "k"}
LARGE_JOB = {"circuit": gate_on_each("h", [0], 28)}


def post(api, *batch, wait=0, headers=None, **defaults):
    return api.post(f"/v1/batches?wait={wait}", json={"defaults": defaults, "jobs": batch}, headers=headers)


def ids_of(response, status=202):
    assert response.status_code == status, response.text
    return [job and job["id"] for job in response.json()["items"]]


def basis_state(index, num_qubits=10):
    return {"circuit": gate_on_each("x", [bit for bit in range(num_qubits) if index >> bit & 1], num_qubits)}


def watched(api):
    return api.app.state.service.store._waiters._events


def test_a_thousand_jobs_come_back_in_order(live_api):
    response = post(live_api, *map(basis_state, range(1000)), wait=60, outputs={"c": {"type": "counts", "shots": 3}})

    assert response.status_code == 200
    items = Batch.model_validate_json(response.content).items
    assert [job.results["c"].value for job in items] == [{f"{index:010b}": 3} for index in range(1000)]
    assert len({job.seed for job in items}) == 1000
    assert read(live_api, items[7].id) == response.json()["items"][7]


def test_a_shared_seed_gives_independent_shots_that_repeat(live_api):
    job = {"circuit": gate_on_each("h", range(8), 8), "outputs": {"s": {"type": "samples", "shots": 20}}}
    first, again = (post(live_api, *[job] * 5, wait=60, seed=7).json()["items"] for _ in range(2))

    def shots(one):
        return tuple(one["results"]["s"]["value"])

    assert list(map(shots, first)) == list(map(shots, again)) and len(set(map(shots, first))) == 5
    assert shots(complete(live_api, job | {"seed": first[3]["seed"]})) == shots(first[3])


def test_a_job_that_fails_spares_the_others(live_api):
    impossible = {"circuit": {"num_qubits": 1, "ops": [gate("collapse", 0, outcomes=[1])]}}
    response = post(live_api, BELL_JOB, impossible, BELL_JOB, wait=60)
    assert response.status_code == 200
    assert [job["status"] for job in response.json()["items"]] == ["completed", "failed", "completed"]


def test_jobs_on_a_qureg_take_effect_in_the_order_listed(tidy_api):
    qureg, ops = create(tidy_api), [gate("x", 0), gate("cx", 0, 1), gate("x", 0), gate("swap", 0, 1)]
    batch = [job_on(qureg, op, if_version=version) for version, op in enumerate(ops)]
    items = post(tidy_api, *batch, wait=60, outputs={"top": {"type": "most_likely"}}).json()["items"]

    assert [job["results"]["top"]["value"] for job in items] == [{bits: 1} for bits in ("01", "11", "10", "01")]
    assert [job["qureg_version"] for job in items] == [1, 2, 3, 4]


def test_a_body_large_enough_for_its_own_process(api, scripted):
    long = {"circuit": gate_on_each("x", [0] * 400, 1)}
    assert ids_of(post(api, *[long] * 120)) == scripted.queue()
    assert "jobs[120]" in assert_problem(post(api, *[long] * 120, {"circuit": {}}), 422, "invalid_request")


def test_jobs_are_spread_over_the_workers_that_fit_them(api, redis_url):
    small, large = ScriptedWorker(redis_url, "a"), ScriptedWorker(redis_url, "b", 8 << 30)
    ids = ids_of(post(api, LARGE_JOB, LARGE_JOB, *[BELL_JOB] * 4))
    assert (small.queue(), large.queue()) == (ids[2:5], [*ids[:2], ids[5]])
    assert listed(api) == ids[::-1]


def snapshot(stored):
    return {key: stored.dump(key) for key in job_keys(stored)}


@pytest.mark.parametrize(
    ("last", "status", "code"),
    [
        (lambda _: {"circuit": gate_on_each("x", [1], 1)}, 422, "invalid_request"),
        (lambda _: BELL_JOB | {"timeout_s": 10**6}, 422, "limit_exceeded"),
        (lambda _: LARGE_JOB, 422, "too_many_qubits"),
        (lambda _: {"circuit": gate_on_each("h", [0], 25)}, 503, "no_room"),
        (lambda _: job_on("0" * 32), 404, "qureg_not_found"),
        (lambda qureg: job_on(qureg, if_version=3), 409, "version_conflict"),
    ],
)
def test_one_refused_job_is_named_and_leaves_nothing_behind(api, scripted, stored, last, status, code):
    qureg = create(api, 24)
    before = snapshot(stored)
    response = post(api, BELL_JOB, job_on(qureg, gate("x", 0)), last(qureg), headers=KEYED)

    assert assert_problem(response, status, code).startswith("jobs[2]")
    assert snapshot(stored) == before and describe(api, qureg)["pending_jobs"] == 1


def test_without_a_worker_or_room_in_redis_nothing_is_accepted(api, redis_url, stored):
    assert_problem(post(api, BELL_JOB), 503, "no_worker")
    ScriptedWorker(redis_url)
    stored.config_set("maxmemory", stored.info("memory")["used_memory"] + (6 << 20))

    assert_problem(post(api, *[{}] * 2000, **BELL_JOB), 503, "storage_full")
    assert job_keys(stored) == set()
    assert len(ids_of(post(api, *[BELL_JOB] * 10))) == 10


def test_the_limit_on_pending_jobs_counts_a_whole_batch_and_one_key(redis_url, scripted):
    with open_api(redis_url, ("first", "second"), max_pending_jobs=3) as api:
        api.headers["Authorization"] = "Bearer first"
        assert "max_pending_jobs" in assert_problem(post(api, *[BELL_JOB] * 4), 422, "limit_exceeded")
        ids = ids_of(post(api, BELL_JOB, BELL_JOB, headers=KEYED))
        claim = scripted.take()

        refused = post(api, BELL_JOB, BELL_JOB)
        assert "2 jobs queued or running" in assert_problem(refused, 429, "too_many_pending_jobs")
        assert refused.headers["retry-after"] and listed(api) == ids[::-1]
        submit(api)
        assert_problem(api.post("/v1/jobs", json=BELL_JOB), 429, "too_many_pending_jobs")
        assert ids_of(post(api, BELL_JOB, BELL_JOB, headers=KEYED)) == ids
        assert ids_of(post(api, *[BELL_JOB] * 3, headers={"Authorization": "Bearer second"}))
        assert create(api)

        scripted.complete(claim)
        assert submit(api)


def test_one_key_sees_nothing_of_anothers_batch(redis_url, scripted):
    with open_api(redis_url, ("first", "second")) as api:
        api.headers["Authorization"] = "Bearer first"
        ids, qureg = ids_of(post(api, BELL_JOB, BELL_JOB, headers=KEYED)), create(api)

        api.headers["Authorization"] = "Bearer second"
        assert listed(api) == []
        for rest in ("", "/results/p", "/results/p/stderr"):
            assert_problem(api.get(f"/v1/jobs/{ids[0]}{rest}"), 404, "job_not_found")
        assert_problem(post(api, BELL_JOB, job_on(qureg)), 404, "qureg_not_found")
        assert set(ids).isdisjoint(ids_of(post(api, BELL_JOB, BELL_JOB, headers=KEYED)))


def test_racing_repeats_make_one_batch(api, scripted):
    with ThreadPoolExecutor(8) as pool:
        (ids,) = set(pool.map(lambda _: tuple(ids_of(post(api, *[BELL_JOB] * 60, headers=KEYED))), range(16)))
    assert scripted.queue() == list(ids)

    assert_problem(post(api, *[BELL_JOB] * 59, headers=KEYED), 409, "idempotency_conflict")
    assert_problem(api.post("/v1/jobs", json=BELL_JOB, headers=KEYED), 409, "idempotency_conflict")


def test_a_repeat_never_runs_a_removed_job_again(api, scripted, stored):
    def repeat():
        return post(api, *[BELL_JOB] * 3, headers=KEYED)

    first, second, third = ids_of(repeat())
    api.delete(f"/v1/jobs/{first}")
    assert ids_of(repeat()) == [None, second, third] and scripted.queue() == [second, third]
    assert_problem(post(api, BELL_JOB, headers=KEYED), 409, "idempotency_conflict")

    scripted.complete(scripted.take())
    api.delete(f"/v1/jobs/{third}")
    assert (repeat().status_code, repeat().json()) == (200, {"items": [None, read(api, second), None]})

    api.delete(f"/v1/jobs/{second}")
    assert job_keys(stored) == set()
    assert ids_of(repeat()) == scripted.queue()


def test_a_submission_whose_reply_was_lost_is_not_made_twice(api, scripted, monkeypatch):
    store = api.app.state.service.store
    call = store.call

    async def twice(*arguments):
        if arguments[0] == "submit":
            await call(*arguments)
        return await call(*arguments)

    monkeypatch.setattr(store, "call", twice)
    assert ids_of(post(api, BELL_JOB, BELL_JOB)) == scripted.queue()


def test_a_repeat_that_a_full_redis_refuses_does_not_say_that_nothing_was_accepted(api, scripted, stored, monkeypatch):
    store = api.app.state.service.store
    script = store._script

    async def accept_and_lose_the_reply(args):
        monkeypatch.setattr(store, "_script", script)
        await script("submit")(args=args)
        stored.config_set("maxmemory", 1)
        raise redis.ConnectionError

    monkeypatch.setattr(store, "_script", lambda name: accept_and_lose_the_reply if name == "submit" else script(name))
    assert "may or may not" in assert_problem(post(api, BELL_JOB), 503, "no_redis")
    assert len(listed(api)) == 1


def test_a_wait_ends_with_the_last_job_wherever_it_is_listed(api, redis_url, monkeypatch):
    monkeypatch.setattr(jobs, "_POLL_S", 3600)
    workers = ScriptedWorker(redis_url, "a"), ScriptedWorker(redis_url, "b")
    calls = record_calls(monkeypatch, api.app.state.service.store, "call")
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(post, api, *[BELL_JOB] * 200, wait=60)
        eventually(lambda: watched(api))
        first, second = (worker.queue() for worker in workers)
        for _ in second:
            workers[1].complete(workers[1].take())
        for half in (first[:50], first[50:]):  # A page holds 100 jobs.
            eventually(lambda half=half: list(watched(api)) == half[-1:])
            for _ in half:
                workers[0].complete(workers[0].take())
        assert len(ids_of(answer.result(timeout=30), 200)) == 200
    assert calls.count("read") + calls.count("count_to_last_pending") < 20


def test_a_wait_that_runs_out_gives_the_results_so_far(api, scripted):
    ids = ids_of(post(api, BELL_JOB, BELL_JOB, headers=KEYED))
    scripted.complete(scripted.take())
    response = post(api, BELL_JOB, BELL_JOB, wait=0.05, headers=KEYED)

    assert ids_of(response) == ids
    assert [(job["status"], job["results"]) for job in response.json()["items"]] == [
        ("completed", {}),
        ("queued", None),
    ]


def test_a_wait_outlasts_a_delete(api, scripted):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(post, api, BELL_JOB, BELL_JOB, wait=60)
        first, second = eventually(scripted.queue)
        api.delete(f"/v1/jobs/{second}")
        scripted.complete(scripted.take())
        assert ids_of(answer.result(timeout=30), 200) == [first, None]


def test_an_outage_during_the_wait_still_gives_the_ids(api, redis_server, scripted):
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(post, api, BELL_JOB, BELL_JOB, wait=60)
        eventually(lambda: watched(api))
        ids = scripted.queue()
        redis_server.kill()
        assert ids_of(answer.result(timeout=60)) == ids


def test_results_beyond_what_the_api_holds_are_streamed(live_api, monkeypatch):
    monkeypatch.setattr(jobs, "_HELD_RESULT_BYTES", 1000)
    monkeypatch.setattr(jobs, "_READ_AT_ONCE", 2)
    wide = {"circuit": gate_on_each("t", range(15), 15), "initial_state": {"type": "plus"}}
    batch = [BELL_JOB, wide | {"outputs": {"a": {"type": "amplitudes"}}}] * 3
    response = post(live_api, *batch, wait=60)

    assert int(response.headers["content-length"]) == len(response.content) > 3 << 20
    assert json.loads(response.content)["items"] == [read(live_api, job_id) for job_id in ids_of(response, 200)]


def test_the_results_of_a_batch_are_limited_together(redis_url, scripted):
    job = {"circuit": gate_on_each("h", [0], 10), "outputs": {"p": {"type": "probabilities"}}}
    with open_api(redis_url, max_result_bytes=100_000) as api:
        assert ids_of(post(api, job, job))
        assert "max_result_bytes" in assert_problem(post(api, job, job, job), 422, "limit_exceeded")


def test_the_registers_that_an_answer_would_list_are_limited(api, scripted):
    wide = {"qasm": "OPENQASM 2.0; qreg q[1]; creg c[4096];"}
    assert ids_of(post(api, *[{}] * 10, circuit=wide))
    assert "max_batch_description_bytes" in assert_problem(
        post(api, *[{}] * 10_000, circuit=wide), 422, "limit_exceeded"
    )


def test_a_missing_qureg_in_the_defaults_is_named_there(api, scripted):
    assert assert_problem(post(api, {}, qureg="0" * 32), 404, "qureg_not_found").startswith("defaults: ")
