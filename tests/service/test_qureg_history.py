"""Journals, checkpoints and rebuilds, with the worker's steps and the disk's faults chosen by the test."""

import errno
import itertools
import os
import shutil
import time
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

from ketserve_kernels import System
from ketserve_store import files, janitor, quregs
from ketserve_store.compaction import Compactor
from ketserve_store.errors import QuregLost
from ketserve_store.scripts import BlockingScripts
from ketserve_worker import history
from tests.service.qureg_support import (
    assert_close,
    combine,
    copy_of,
    create,
    describe,
    gate,
    get,
    job_on,
    npy_bytes,
    put,
    random_state,
    state_files,
    state_of,
    upload,
)
from tests.service.support import SteppedWorker, assert_problem, data_dir_of, eventually, open_api, read, submit

PROBABILITIES = {"p": {"type": "probabilities"}}


def run(api, worker, job):
    job_id = submit(api, job)
    worker.drain()
    return read(api, job_id)


def probabilities(api, worker, qureg):
    return run(api, worker, job_on(qureg, outputs=PROBABILITIES))["results"]["p"]["value"]


def record(worker, qureg):
    return next(found for found in worker.store.list_residents() if found.id == qureg)


@pytest.fixture
def rebuilds(monkeypatch):
    """The ids of the quregs rebuilt so far."""
    ids, rebuild = [], history.History.rebuild
    monkeypatch.setattr(history.History, "rebuild", lambda *call: (ids.append(call[1].id), rebuild(*call)))
    return ids


def test_a_job_on_a_warm_qureg_touches_no_file_and_calls_redis_twice(api, redis_url, stepped, rebuilds, monkeypatch):
    qureg = create(api)
    run(api, stepped, job_on(qureg, gate("x", 0)))
    submit(api, job_on(qureg, gate("x", 1)))
    job_id, calls, call = stepped.pop(), [], stepped.store._call
    monkeypatch.setattr(stepped.store, "_call", lambda *arguments: calls.append(arguments[0]) or call(*arguments))
    stepped.runner.run_job(job_id)

    assert (calls, rebuilds, state_files(redis_url)) == (["claim", "complete"], [qureg], [])
    assert probabilities(api, stepped, qureg) == [0, 0, 0, 1]


def test_a_commit_whose_reply_is_lost_takes_effect_once(api, stepped, monkeypatch):
    qureg, complete = create(api), stepped.store.complete
    stepped.drain()
    with monkeypatch.context() as patch:
        patch.setattr(
            stepped.store,
            "complete",
            lambda *arguments, **settings: complete(*arguments, **settings) and complete(*arguments, **settings),
        )
        assert run(api, stepped, job_on(qureg, gate("x", 0)))["qureg_version"] == 1
    assert probabilities(api, stepped, qureg) == [0, 1, 0, 0]


def test_a_new_initial_state_drops_the_history(api, redis_url, stepped):
    qureg = create(api)
    stepped.during(upload, api, qureg, np.ones(4))
    for _ in range(3):
        run(api, stepped, job_on(qureg, gate("x", 1), initial_state={"type": "basis", "index": 1}))

    assert (record(stepped, qureg).base, record(stepped, qureg).journal_entries) == (None, 1)
    eventually(lambda: not state_files(redis_url))
    assert probabilities(api, SteppedWorker(redis_url), qureg) == [0, 0, 0, 1]


@pytest.mark.parametrize(("name", "value"), [("_REPLAYS_A_SAVE", 0), ("LARGEST_JOURNAL_BYTES", 0)])
def test_a_slow_or_large_journal_gives_way_to_a_checkpoint(api, redis_url, stepped, monkeypatch, name, value):
    qureg = create(api)
    monkeypatch.setattr(history, name, value)
    for qubit in (0, 1):
        run(api, stepped, job_on(qureg, gate("x", qubit)))
    saved = record(stepped, qureg)

    assert (saved.version, saved.journal_entries) == (2, 0)
    eventually(lambda: [path.name for path in state_files(redis_url)] == [saved.base])
    assert probabilities(api, SteppedWorker(redis_url), qureg) == [0, 0, 0, 1]


def test_one_slow_sync_of_a_small_state_does_not_stop_checkpoints(api, stepped, monkeypatch):
    qureg, minutes = create(api), itertools.count(step=60)
    monkeypatch.setattr(history, "time", SimpleNamespace(monotonic=lambda: next(minutes)))
    stepped.during(state_of, api, qureg)
    monkeypatch.setattr("ketserve_worker.work.time", history.time)
    run(api, stepped, job_on(qureg, gate("x", 0)))
    assert record(stepped, qureg).journal_entries == 0


def test_a_shutdown_puts_a_checkpoint_off(api, redis_url, stepped, monkeypatch):
    qureg = create(api)
    monkeypatch.setattr(history, "_REPLAYS_A_SAVE", 0)
    stepped.shutdown.request(within_s=600)
    assert run(api, stepped, job_on(qureg, gate("x", 0)))["status"] == "completed"
    assert (record(stepped, qureg).journal_entries, state_files(redis_url)) == (2, [])


def test_a_long_journal_is_replayed_whole(api, redis_url, stepped, monkeypatch):
    monkeypatch.setattr("ketserve_store.workers._ENTRIES_AT_ONCE", 2)
    qureg = create(api)
    for _ in range(6):
        run(api, stepped, job_on(qureg, gate("rx", 0, params=[0.2])))
    assert_close(probabilities(api, SteppedWorker(redis_url), qureg), [np.cos(0.6) ** 2, np.sin(0.6) ** 2, 0, 0])


def test_a_rebuild_is_free_of_the_timeout_and_can_be_cancelled(api, redis_url, stepped, monkeypatch):
    qureg, replay = create(api), System.replay
    run(api, stepped, job_on(qureg, gate("x", 0)))
    restarted, cancelled = SteppedWorker(redis_url), submit(api, job_on(qureg, gate("x", 1)))

    def cancel_after(system, change):
        replay(system, change)
        api.post(f"/v1/jobs/{cancelled}/cancel")
        system.stop.__self__.lapsed_at = 0

    monkeypatch.setattr(System, "replay", cancel_after)
    restarted.drain()

    clock = SimpleNamespace(skipped_s=0, monotonic=lambda: time.monotonic() + clock.skipped_s)

    def take_an_hour(system, change):
        replay(system, change)
        clock.skipped_s += 3600

    monkeypatch.setattr("ketserve_worker.attempt.time", clock)
    monkeypatch.setattr(System, "replay", take_an_hour)
    job = run(api, restarted, job_on(qureg, outputs=PROBABILITIES, timeout_s=600))
    assert (job["results"]["p"]["value"], clock.skipped_s) == ([0, 1, 0, 0], 7200)


def test_quregs_take_turns_when_a_restart_shrinks_the_budget(api, redis_url, stepped):
    first, second, large = create(api, 20), create(api, 20), create(api, 22)
    stepped.drain()
    smaller = SteppedWorker(redis_url, memory_bytes=(384 + 24) << 20)
    for qubit, qureg in enumerate([first, second, first, second]):
        assert run(api, smaller, job_on(qureg, gate("x", qubit), num_qubits=20))["status"] == "completed"

    assert [smaller.during(state_of, api, qureg).argmax() for qureg in (first, second)] == [0b0101, 0b1010]
    refused = api.post("/v1/jobs", json=job_on(large, gate("x", 0), num_qubits=22))
    assert "more memory" in assert_problem(refused, 422, "too_many_qubits")


def test_buffers_are_taken_again_after_a_restart_and_freed_after_a_delete(api, redis_url, stepped):
    kept, deleted = create(api), create(api)
    stepped.drain()
    runner = SteppedWorker(redis_url).runner
    runner.tend()
    assert runner._residents._by_id.keys() == {kept, deleted}

    api.delete(f"/v1/quregs/{deleted}")
    runner._store.list_residents = None  # Reading every record at each delete would take quadratic time.
    runner.tend()
    assert runner._residents._by_id.keys() == {kept}


def test_a_new_qureg_holds_its_pages_before_any_gate(api, stepped):
    qureg = create(api, 23)
    stepped.runner._backend.buffers._idle.clear()
    before = psutil.Process().memory_info().rss
    stepped.drain()
    assert psutil.Process().memory_info().rss - before > 0.9 * describe(api, qureg)["memory_bytes"]


def overwrite(path, offset):
    with path.open("r+b") as file:
        file.seek(offset, os.SEEK_SET if offset >= 0 else os.SEEK_END)
        file.write(b"\xff")


DAMAGES = {
    "removed": lambda path: path.unlink(),
    "truncated": lambda path: os.truncate(path, 300),
    "header": lambda path: overwrite(path, 3),
    "entry": lambda path: overwrite(path, -9),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_file_loses_only_a_cold_qureg_and_a_new_state_revives_it(api, redis_url, stepped, damage):
    qureg, state = create(api), random_state(4)
    stepped.during(upload, api, qureg, state)
    DAMAGES[damage](*state_files(redis_url))
    assert_close(stepped.during(state_of, api, qureg), state)

    DAMAGES[damage](next(path for path in state_files(redis_url) if path.name == record(stepped, qureg).base))
    restarted = SteppedWorker(redis_url)
    assert run(api, restarted, job_on(qureg, gate("x", 0)))["error"]["code"] == "qureg_lost"
    assert qureg in assert_problem(restarted.during(get, api, qureg), 409, "qureg_lost")

    assert run(api, restarted, job_on(qureg, initial_state={"type": "plus"}))["qureg_version"] == 2
    assert_close(restarted.during(state_of, api, qureg), [0.5] * 4)


def test_damage_found_halfway_breaks_the_download_and_the_next_is_whole(api, redis_url, stepped):
    qureg, state = create(api, 19), random_state(1 << 19)
    stepped.during(upload, api, qureg, state)
    DAMAGES["entry"](*state_files(redis_url))
    with pytest.raises((QuregLost, RuntimeError)):
        get(api, qureg)
    assert np.array_equal(stepped.during(state_of, api, qureg), state)


def test_a_missing_journal_is_not_taken_for_an_empty_one(api, redis_url, stepped, stored):
    qureg = create(api)
    run(api, stepped, job_on(qureg, gate("x", 0)))
    stored.rpop(f"ketserve:journal:{qureg}")
    assert run(api, SteppedWorker(redis_url), job_on(qureg, gate("x", 1)))["error"]["code"] == "qureg_lost"


def test_a_full_disk_changes_nothing(api, redis_url, stepped, monkeypatch):
    qureg, other = create(api), create(api)
    stepped.drain()
    with monkeypatch.context() as patch:
        patch.setattr(files, "_SPARE_DISK_BYTES", 1 << 60)
        patch.setattr(history, "_REPLAYS_A_SAVE", 0)
        queued_copy = (submit(api), create(api, initial_state=copy_of(other)))[1]
        assert run(api, stepped, job_on(qureg, gate("x", 0)))["status"] == "completed"
        assert run(api, stepped, job_on(qureg, combine(1, other, 1)))["error"]["code"] == "disk_full"
        assert_problem(put(api, qureg, npy_bytes(np.ones(4))), 503, "disk_full")
        assert_problem(stepped.during(get, api, qureg), 503, "disk_full")
        patch.setattr(quregs, "_CREATION_WAIT_S", 600)
        copying = stepped.during(api.post, "/v1/quregs", json={"num_qubits": 2, "initial_state": copy_of(qureg)})
        assert_problem(copying, 503, "disk_full")

    assert (state_files(redis_url), len(api.get("/v1/quregs").json()["items"])) == ([], 3)
    assert (probabilities(api, stepped, qureg), describe(api, qureg)["version"]) == ([0, 1, 0, 0], 1)
    assert "copy" in run(api, stepped, job_on(queued_copy, gate("x", 0)))["error"]["detail"]


@pytest.mark.parametrize(
    ("number", "status", "code"), [(errno.ENOSPC, 503, "disk_full"), (errno.EROFS, 500, "bad_data_dir")]
)
def test_a_write_that_the_disk_refuses_leaves_no_file(api, redis_url, stepped, monkeypatch, number, status, code):
    def refuse(*arguments):
        raise OSError(number, os.strerror(number))

    qureg = create(api)
    stepped.during(upload, api, qureg, np.ones(4))
    before = state_files(redis_url)
    monkeypatch.setattr(os, "fsync", refuse)
    assert_problem(put(api, qureg, npy_bytes(np.zeros(4))), status, code)
    assert (state_files(redis_url), state_of(api, qureg).tolist()) == (before, [1] * 4)


def test_a_worker_with_another_data_directory_says_so(api, stepped, tmp_path):
    qureg = create(api)
    stepped.runner._history._data_dir = tmp_path / "elsewhere"
    refused = stepped.during(put, api, qureg, npy_bytes(np.ones(4)))
    assert "--data-dir" in assert_problem(refused, 500, "bad_data_dir")
    assert probabilities(api, stepped, qureg) == [1, 0, 0, 0]


def test_an_upload_is_not_bound_by_the_body_limit_and_serves_the_download(redis_url, stepped):
    with open_api(redis_url, max_body_bytes=100) as api:
        qureg, state = create(api, 8), random_state(256)
        stepped.during(upload, api, qureg, state)
        stepped.store.end_lease()
        assert np.array_equal(state_of(api, qureg), state)


def test_the_janitor_spares_held_files_open_writers_and_other_services(api, redis_url, stepped):
    qureg, data_dir = create(api), data_dir_of(redis_url)
    stepped.during(upload, api, qureg, np.ones(4))
    (held,) = state_files(redis_url)
    foreign = shutil.copytree(held.parent, held.parent.with_name("another-redis")) / held.name
    with closing(files.StateWriter(data_dir, record(stepped, qureg))) as writer:
        writer.write(np.ones(4))
        unclaimed = held.with_name(writer.seal("flat").file)
        shutil.copy(held, held.with_name("orphan"))
        call = BlockingScripts(redis_url)
        janitor._tidy(call, data_dir, Compactor(call.redis, data_dir), set())
        assert state_files(redis_url) == sorted([held, foreign, unclaimed])
    eventually(lambda: state_files(redis_url) == sorted([held, foreign]))


def test_a_worker_that_was_forgotten_frees_the_quregs_that_left_meanwhile(api, stepped, stored):
    qureg = create(api)
    stepped.drain()
    api.delete(f"/v1/quregs/{qureg}")
    stored.delete("ketserve:worker:scripted")
    stepped.runner.tend()
    assert stepped.runner._residents._held_bytes == 0
