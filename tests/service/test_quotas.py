"""What one key may have. The limit on pending jobs is tested with the batches."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from ketserve_store import reaper
from ketserve_store.scripts import FORMAT
from tests.service.qureg_support import as_pairs, create, gate, job_on, random_state, state_of
from tests.service.support import (
    BELL_JOB,
    ROOT,
    assert_problem,
    eventually,
    gate_on_each,
    job_keys,
    listed,
    open_api,
    submit,
)

MIB = 1 << 20
KEYS = ("first", "second")
OTHER_KEY = {"Authorization": "Bearer second"}
TWO_MIB_JOB = {"circuit": gate_on_each("h", [0], 17), "outputs": {"a": {"type": "amplitudes"}}}


def usage(api):
    return api.get("/v1/info").json()["usage"]


@pytest.fixture
def api(redis_url, scripted):
    with open_api(redis_url, KEYS, max_stored_bytes=5 * MIB, max_qureg_bytes=3 * MIB) as client:
        client.headers["Authorization"] = "Bearer first"
        yield client


def test_results_count_before_they_exist_and_until_they_are_deleted(api, stepped):
    first, _ = submit(api, TWO_MIB_JOB), submit(api, TWO_MIB_JOB)
    for _ in ("pending", "completed"):
        refused = api.post("/v1/jobs", json=TWO_MIB_JOB)
        assert "max_stored_bytes" in assert_problem(refused, 429, "too_many_stored_bytes")
        assert refused.headers["Retry-After"]
        assert 4 * MIB < usage(api)["stored_bytes"] < 4.1 * MIB
        stepped.drain()

    submit(api, TWO_MIB_JOB, headers=OTHER_KEY)
    api.delete(f"/v1/jobs/{first}")
    submit(api, TWO_MIB_JOB)


def test_a_job_that_ends_without_results_gives_their_room_back(api):
    job_id = submit(api, TWO_MIB_JOB)
    api.post(f"/v1/jobs/{job_id}/cancel")
    assert 0 < usage(api)["stored_bytes"] < 4096


def test_a_request_counts_while_its_job_is_pending(api):
    values = [[1, 0]] + [[0, 0]] * (2**17 - 1)
    submit(api, {"circuit": gate_on_each("h", [0], 17), "initial_state": {"type": "amplitudes", "values": values}})
    assert usage(api)["stored_bytes"] > 2 * MIB


def test_racing_requests_cannot_pass_a_quota_together(api):
    with ThreadPoolExecutor(8) as pool:
        jobs = list(pool.map(lambda _: api.post("/v1/jobs", json=TWO_MIB_JOB).status_code, range(8)))
        quregs = list(pool.map(lambda _: api.post("/v1/quregs", json={"num_qubits": 2}).status_code, range(8)))
    assert (sorted(jobs), sorted(quregs)) == ([202] * 2 + [429] * 6, [201] * 3 + [429] * 5)


def test_a_repeat_is_answered_although_the_quota_is_full(api):
    keyed = {"Idempotency-Key": "once"}
    job_id, qureg = submit(api, TWO_MIB_JOB, headers=keyed), create(api, 17, keyed)
    submit(api, TWO_MIB_JOB)
    assert (submit(api, TWO_MIB_JOB, headers=keyed), create(api, 17, keyed)) == (job_id, qureg)


@pytest.mark.parametrize(
    ("path", "body", "limit"),
    [
        ("batches", {"jobs": [TWO_MIB_JOB] * 3}, "max_stored_bytes"),
        ("quregs", {"num_qubits": 18}, "max_qureg_bytes"),
    ],
)
def test_what_could_never_fit_a_quota_is_not_worth_a_retry(api, stored, path, body, limit):
    assert limit in assert_problem(api.post(f"/v1/{path}", json=body), 422, "limit_exceeded")
    assert job_keys(stored) == set()


def test_a_qureg_counts_until_its_memory_is_free(api, stepped):
    qureg = create(api, 17)
    submit(api, job_on(qureg, gate("x", 0), num_qubits=17))
    api.delete(f"/v1/quregs/{qureg}")
    assert "max_qureg_bytes" in assert_problem(
        api.post("/v1/quregs", json={"num_qubits": 17}), 429, "too_many_qureg_bytes"
    )
    create(api, 17, OTHER_KEY)

    stepped.drain()
    assert usage(api)["qureg_bytes"] == 0
    create(api, 17)


def test_a_journal_counts_until_a_file_takes_its_place(redis_url, stepped):
    given = {"num_qubits": 15, "initial_state": {"type": "amplitudes", "values": as_pairs(random_state(2**15))}}
    with open_api(redis_url, max_stored_bytes=MIB) as api:
        qureg = create(api, **given)
        stepped.drain()
        assert MIB / 2 < usage(api)["stored_bytes"] < MIB
        assert_problem(api.post("/v1/quregs", json=given), 429, "too_many_stored_bytes")

        stepped.during(state_of, api, qureg)
        assert usage(api)["stored_bytes"] == 0
        create(api, **given)


def test_expiry_leaves_no_charge(redis_url, stepped, stored, monkeypatch):
    monkeypatch.setattr(reaper, "_REAP_EVERY_S", 0.02)
    with open_api(redis_url, retention_s=1, max_queue_s=2) as api:
        create(api, ttl_s=0.1)
        submit(api, BELL_JOB)
        stepped.drain()
        submit(api, BELL_JOB)
        eventually(lambda: usage(api) == {"pending_jobs": 0, "stored_bytes": 0, "qureg_bytes": 0})


def test_what_an_earlier_release_stored_is_counted_once(redis_url, stored):
    for command in (ROOT / "tests/service/fixtures/redis_format_2.jsonl").read_text().splitlines():
        stored.execute_command(*json.loads(command))
    with open_api(redis_url) as api:
        found = usage(api)
        assert (found["pending_jobs"], found["qureg_bytes"]) == (2, MIB)
        (journal,) = stored.keys("ketserve:journal:*")
        assert found["stored_bytes"] == sum(map(len, stored.lrange(journal, 0, -1)))
        assert usage(api) == found and int(stored.get("ketserve:format")) == FORMAT
        assert stored.zcard("ketserve:movable:earlier") == 1

        for job_id in listed(api):
            api.delete(f"/v1/jobs/{job_id}")
        api.delete(f"/v1/quregs/{api.get('/v1/quregs').json()['items'][0]['id']}")
        assert set(usage(api).values()) == {0}
