"""Small jobs that a worker claims and commits together."""

import math

import pytest

from ketserve_store.workers import Ending
from ketserve_worker import groups, work
from tests.service.qureg_support import create, gate, job_on
from tests.service.support import (
    BELL_JOB,
    ScriptedWorker,
    eventually,
    gate_on_each,
    listed,
    read,
    record_calls,
    submit_each,
)

PASSING_MEMORY = ("mem_not_counted_for_evict", "mem_clients_normal")


@pytest.fixture(autouse=True)
def at_any_pace(monkeypatch):
    monkeypatch.setattr(groups, "_AIM_S", 1e9)
    monkeypatch.setattr(groups, "_LATE_AFTER_S", math.inf)


def basis_states(count):
    """Jobs whose results tell them apart."""
    flipped = ([qubit for qubit in range(8) if index >> qubit & 1] for index in range(count))
    return [{"circuit": gate_on_each("x", qubits, 8)} for qubits in flipped]


def assert_right(api, ids):
    for index, job_id in enumerate(ids):
        assert read(api, job_id)["results"]["counts"]["value"] == {f"{index:08b}": 1024}


def claim_group(worker, most=10):
    return worker.store.complete([], most).next_claims


def ids_of(claims):
    return [claim.job_id for claim in claims]


def before_each_run(monkeypatch, action):
    """`action` gets the number of the run, from 0."""
    runs, run_stateless = [], work.run_stateless

    def run(*arguments, **settings):
        runs.append(None)
        action(len(runs) - 1, settings["stop"])
        run_stateless(*arguments, **settings)

    monkeypatch.setattr(work, "run_stateless", run)


def test_a_busy_worker_makes_one_call_a_group(api, stepped, monkeypatch):
    ids = submit_each(api, basis_states(201))
    stepped.runner.tend()
    calls = record_calls(monkeypatch, stepped.store, "_call")
    stepped.step(goes_on=True)

    assert calls[calls.index("claim") :] == ["claim", *["complete"] * 3]
    assert_right(api, ids)


def test_a_group_ends_at_a_job_that_is_large_or_on_a_qureg(api, stepped):
    qureg = create(api)
    stepped.drain()
    wide = {"circuit": gate_on_each("h", [0], 17)}
    bulky = {"circuit": gate_on_each("h", [0], 15), "outputs": {"a": {"type": "amplitudes"}}}
    on_qureg = job_on(qureg, gate("x", 0))
    submit_each(api, [BELL_JOB, BELL_JOB, wide, BELL_JOB, bulky, on_qureg, on_qureg, BELL_JOB, BELL_JOB])

    sizes, claims = [], claim_group(stepped)
    while claims:
        sizes.append(len(claims))
        claims = stepped.store.complete([Ending(claim, [], 0) for claim in claims], 10).next_claims
    assert sizes == [2, 1, 1, 1, 1, 1, 2]


def test_a_failure_and_cancels_leave_the_rest_of_the_group_alone(api, stepped, monkeypatch):
    impossible = {"circuit": {"num_qubits": 1, "ops": [{"op": "collapse", "qubits": [0], "outcomes": [1]}]}}
    jobs = basis_states(3)
    first, done, failing, second, waiting, third = submit_each(
        api, [jobs[0], BELL_JOB, impossible, jobs[1], BELL_JOB, jobs[2]]
    )

    def cancel(number, stop):
        if number == 3:
            assert {api.post(f"/v1/jobs/{one}/cancel").json()["status"] for one in (done, waiting)} == {"cancelled"}

    before_each_run(monkeypatch, cancel)
    stepped.step(goes_on=True)
    assert (listed(api, "status=cancelled"), listed(api, "status=failed")) == ([waiting, done], [failing])
    assert_right(api, [first, second, third])


def test_a_job_that_turns_out_long_holds_up_no_other(api, redis_url, stepped, monkeypatch):
    monkeypatch.setattr(groups, "_LATE_AFTER_S", 1e9)
    ids, seen = submit_each(api, basis_states(6)), []

    def take_long(number, stop):
        if number == 3:
            stop.__self__._companions.late_at = 0
            stop()
            seen.extend(read(api, job_id)["status"] for job_id in ids)
            seen.append(stepped.queue())

    before_each_run(monkeypatch, take_long)
    stepped.step(goes_on=True)
    assert seen == [*["completed"] * 3, "running", "queued", "queued", ids[3:]]
    assert_right(api, ids)


def test_a_drain_commits_what_is_done_and_hands_the_rest_back_in_order(api, stepped, monkeypatch):
    ids = submit_each(api, basis_states(6))
    before_each_run(monkeypatch, lambda number, _: number == 3 and stepped.shutdown.request(within_s=0))
    stepped.step(goes_on=True)

    assert_right(api, ids[:3])
    assert stepped.queue() == ids[3:] == listed(api, "status=queued")[::-1]


def test_after_a_crash_each_job_runs_alone_so_that_only_its_cause_fails(api, redis_url, scripted):
    ids = submit_each(api, [BELL_JOB] * 5)
    assert ids_of(claim_group(scripted, 3)) == ids[:3]

    second = ScriptedWorker(redis_url)
    second.store.prepare_queue()
    assert listed(api, "status=running") == []
    (innocent,) = claim_group(second)
    assert ids_of(second.store.complete([Ending(innocent, [], 0)], 10).next_claims) == [ids[1]]

    third = ScriptedWorker(redis_url)
    assert third.complete(third.take())
    assert ids_of(claim_group(third)) == ids[3:]
    assert listed(api, "status=failed") == [ids[1]]


def test_claims_whose_reply_was_lost_keep_their_turn_and_count_no_crash(api, scripted):
    ids = submit_each(api, [BELL_JOB] * 3)
    for _ in range(3):
        lost = claim_group(scripted, 2)
        assert ids_of(lost) == ids[:2]
        assert claim_group(scripted) == [], "a repeat of the call claims nothing more"
        scripted.store.prepare_queue()
        assert not any(map(scripted.store.holds, lost))


def test_a_commit_claims_nothing_while_draining_or_while_redis_is_full(api, stepped, stored):
    ids = submit_each(api, [BELL_JOB] * 3)
    stored.set("ballast", bytes(32 << 20))
    stored.connection_pool.disconnect()  # Redis would free this client's buffer, as large again, in mid-test.
    eventually(lambda: all(stored.info("memory")[name] < 1 << 20 for name in PASSING_MEMORY))
    stored.config_set("maxmemory", int(stored.info("memory")["used_memory"] * 1.05))
    stepped.step(goes_on=True)
    assert listed(api, "status=queued") == [ids[2], ids[1]]

    stored.config_set("maxmemory", 0)
    stepped.shutdown.request(within_s=600)
    stepped.step(goes_on=True)
    assert listed(api, "status=queued") == [ids[2]]


def events(caplog, job_id):
    return [record.event for record in caplog.records if getattr(record, "job_id", None) == job_id]


def test_a_commit_that_is_repeated_still_reports_its_jobs_as_completed(api, stepped, monkeypatch, caplog):
    caplog.set_level("INFO", "ketserve_store")
    ids, complete = submit_each(api, [BELL_JOB] * 3), stepped.store.complete
    monkeypatch.setattr(stepped.store, "complete", lambda *arguments: complete(*arguments) and complete(*arguments))
    stepped.drain()
    assert [events(caplog, job_id) for job_id in ids] == [["accepted", "completed"]] * 3


def test_a_job_that_fails_at_its_claim_is_logged(api, stepped, caplog):
    caplog.set_level("INFO", "ketserve_store")
    _, late = submit_each(api, [job_on(create(api), gate("x", 0), if_version=0)] * 2)
    stepped.drain()
    assert events(caplog, late) == ["accepted", "failed"]
