"""Which worker gets a job, and what becomes of it when that worker goes away."""

import pytest

from ketserve_store import reaper
from ketserve_store.scripts import BlockingScripts
from ketserve_store.workers import Ending
from tests.service.qureg_support import copy_of, create, gate, job_on
from tests.service.support import (
    BELL_JOB,
    ScriptedWorker,
    assert_problem,
    eventually,
    gate_on_each,
    job_keys,
    open_api,
    read,
    submit,
    submit_each,
)

LARGE_JOB = {"circuit": gate_on_each("h", [0], 28)}


@pytest.fixture(autouse=True)
def prompt_reaper(monkeypatch):
    monkeypatch.setattr(reaper, "LEASE_S", 0)
    monkeypatch.setattr(reaper, "_REAP_EVERY_S", 0.02)


def test_a_job_goes_to_the_least_busy_worker_that_fits(api, redis_url):
    cpu, gpu = ScriptedWorker(redis_url, "a"), ScriptedWorker(redis_url, "b", 8 << 30, "cuda")
    tie, second, large, fourth = submit(api), submit(api), submit(api, LARGE_JOB), submit(api)

    assert (gpu.queue(), cpu.queue()) == ([tie, large], [second, fourth])
    assert [worker["pending_jobs"] for worker in api.get("/v1/info").json()["workers"]] == [2, 2]


def test_a_draining_worker_keeps_its_job_but_gets_no_more(api, redis_url, scripted):
    draining = ScriptedWorker(redis_url, "draining", 8 << 30)
    submit(api, LARGE_JOB)
    claim = draining.take()
    draining.store.renew(draining.info, accepting=False)

    assert_problem(api.post("/v1/jobs", json=LARGE_JOB), 503, "no_worker")
    assert [submit(api), submit(api), submit(api)] == scripted.queue()
    assert draining.complete(claim)


def test_a_silent_workers_jobs_move_in_order_and_its_claim_lapses(api, redis_url, scripted):
    ids = [submit(api) for _ in range(3)]
    stale_claim = scripted.take()
    other = ScriptedWorker(redis_url, "other")
    scripted.store.end_lease()

    assert eventually(other.queue) == ids
    claim = other.take()
    assert not scripted.complete(stale_claim) and other.complete(claim)
    assert read(api, ids[0])["backend"]["name"] == "other"


def test_with_nowhere_to_go_a_job_waits_queued_for_its_worker(api, redis_url, scripted):
    job_id = submit(api)
    scripted.take()
    scripted.store.end_lease()
    eventually(lambda: read(api, job_id)["status"] == "queued")

    restarted = ScriptedWorker(redis_url)
    assert restarted.complete(restarted.take())
    assert read(api, job_id)["status"] == "completed"


def test_two_crashes_fail_the_job_and_spare_the_next(api, redis_url, scripted):
    poison, innocent = submit(api), submit(api)
    assert scripted.take().job_id == poison
    assert ScriptedWorker(redis_url).take().job_id == poison

    third = ScriptedWorker(redis_url)
    assert third.take().job_id == innocent
    assert read(api, poison)["error"]["code"] == "worker_crashed"


def test_lost_replies_and_drains_are_no_crashes_and_keep_the_order(api, redis_url, scripted):
    first, second = submit(api), submit(api)
    assert scripted.pop() == first
    claims = [scripted.take() for _ in range(3)]
    assert [scripted.store.holds(claim) for claim in claims] == [False, False, True]

    scripted.store.hand_back(claims[-1])
    for _ in range(3):
        restarted = ScriptedWorker(redis_url)
        restarted.store.hand_back(restarted.take())
    assert restarted.queue() == [first, second]


def test_a_replaced_process_can_neither_claim_nor_end_its_successors_lease(api, redis_url, scripted):
    job_id = submit(api)
    ScriptedWorker(redis_url)

    assert scripted.store.claim(job_id) is None
    assert not scripted.store.renew(scripted.info, accepting=True)
    scripted.store.leave()
    assert api.get("/readyz").status_code == 200


def test_an_idle_worker_takes_the_older_half_of_what_waits_behind_a_busy_one(api, redis_url, scripted):
    running, *waiting = submit_each(api, [BELL_JOB] * 6)
    claim, idle = scripted.take(), ScriptedWorker(redis_url, "idle")
    idle.store.prepare_queue()
    assert (idle.queue(), scripted.queue()) == (waiting[:3], [running, *waiting[3:]])

    for job_id in waiting:
        assert idle.complete(idle.take())
        assert read(api, job_id)["backend"]["name"] == "idle"
    idle.store.prepare_queue()
    assert idle.queue() == [] and scripted.complete(claim)


def test_an_idle_worker_leaves_what_needs_a_qureg_or_more_memory(api, redis_url, scripted):
    large = ScriptedWorker(redis_url, "large", 8 << 30)
    scripted.store.renew(scripted.info, accepting=False)
    qureg = create(api)
    fixed = [job_on(qureg, gate("x", 0)), BELL_JOB | {"initial_state": copy_of(qureg)}, LARGE_JOB] * 400
    *staying, movable = submit_each(api, [*fixed, BELL_JOB])
    scripted.store.prepare_queue()
    assert scripted.queue() == [], "a draining worker takes nothing"

    scripted.store.renew(scripted.info, accepting=True)
    scripted.store.prepare_queue()
    assert (scripted.queue(), large.queue()[1:]) == ([movable], staying)


def test_a_commit_that_empties_the_queue_brings_anothers_job(api, redis_url, scripted):
    other = ScriptedWorker(redis_url, "other")
    _, own, behind = submit_each(api, [BELL_JOB] * 3)
    other.take()
    commit = scripted.store.complete([Ending(scripted.take(), [], 0)], most_next=5)
    assert (list(commit.completed), [claim.job_id for claim in commit.next_claims]) == ([own], [behind])


def test_a_moved_job_can_be_cancelled_and_leaves_no_trace_on_either_worker(api, redis_url, scripted, stored):
    job_id, idle = submit(api), ScriptedWorker(redis_url, "idle")
    idle.store.prepare_queue()
    assert api.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    api.delete(f"/v1/jobs/{job_id}")
    assert job_keys(stored) == set()


def test_the_reaper_moves_a_long_queue_whole(api, redis_url, scripted):
    ids, other = submit_each(api, [BELL_JOB] * 1200), ScriptedWorker(redis_url, "other")
    scripted.store.end_lease()
    eventually(lambda: not scripted.queue())
    assert other.queue() == ids


@pytest.mark.parametrize("by_commit", [False, True])
def test_a_claim_that_comes_before_the_renewal_is_not_taken_for_a_second_crash(api, redis_url, scripted, by_commit):
    job_id = submit(api)
    scripted.take()
    scripted.store.end_lease()
    eventually(lambda: read(api, job_id)["status"] == "queued")

    claim = scripted.store.complete([], 1).next_claims[0] if by_commit else scripted.take()
    BlockingScripts(redis_url)("rescue_jobs", 500, 0)
    assert scripted.complete(claim)


def test_a_rescued_job_does_not_wait_for_its_turn_again(api, redis_url, scripted):
    interrupted = submit(api)
    scripted.take()
    scripted.store.renew(scripted.info, accepting=False)
    other = ScriptedWorker(redis_url, "other")
    later = submit_each(api, [BELL_JOB] * 3)
    scripted.store.end_lease()
    eventually(lambda: not scripted.queue())
    assert other.queue() == [interrupted, *later]


def test_a_worker_that_returns_smaller_passes_on_what_no_longer_fits_it(api, redis_url):
    ScriptedWorker(redis_url, "shrinking", 8 << 30)
    large, small = submit(api, LARGE_JOB), submit(api)
    other, shrunk = ScriptedWorker(redis_url, "other", 8 << 30), ScriptedWorker(redis_url, "shrinking")
    shrunk.store.prepare_queue()
    assert (shrunk.queue(), other.queue()) == ([small], [large])


def test_expiry_far_back_in_a_long_queue_comes_in_short_calls(redis_url, scripted, stored):
    with open_api(redis_url) as api:
        ids = submit_each(api, [BELL_JOB] * 5000)
    stored.zadd("ketserve:due", dict.fromkeys(ids[-450:], 0))
    call = BlockingScripts(redis_url)
    (has_more, first), (has_still_more, rest) = call("expire_due", 500), call("expire_due", 500)
    assert has_more and not has_still_more and rest
    assert sorted(job_id.decode() for job_id in first + rest) == sorted(ids[-450:])
