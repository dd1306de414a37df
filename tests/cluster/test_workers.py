"""Workers on several hosts: who gets a job, and what happens as they come and go."""

import numpy as np

from tests.cluster.lab import worker_id
from tests.cluster.work import SECONDS_OF_LAYERS, assert_turned, turn_qureg, turned_job
from tests.service.qureg_support import assert_close, create, describe, gate, job_on, random_state, state_of, upload
from tests.service.support import (
    assert_problem,
    complete,
    eventually,
    long_job,
    read,
    start_running,
    submit,
    submit_each,
)

ANGLES = np.linspace(0.1, 3, 12).tolist()


def assert_all_turned(api, ids):
    for job_id, angle in zip(ids, ANGLES, strict=True):
        assert_turned(api, job_id, angle)


def test_a_job_goes_to_a_worker_that_fits_it_and_waits_for_that_one(lab):
    blocker = start_running(lab.front, long_job(24))
    too_large_for_small, fitting = submit_each(lab.back, [turned_job(1, num_qubits=24), turned_job(2)])

    assert_turned(lab.front, fitting, 2)
    assert [lab.host_of(job) for job in (blocker, too_large_for_small, fitting)] == ["large", "large", "small"]
    assert read(lab.front, too_large_for_small)["status"] == "queued"

    lab.back.delete(f"/v1/jobs/{blocker}")
    assert_turned(lab.front, too_large_for_small, 1)
    assert lab.host_of(too_large_for_small) == "large"
    assert_problem(lab.back.post("/v1/jobs", json=turned_job(1, num_qubits=26)), 422, "too_many_qubits")


def test_a_batch_spreads_over_the_hosts(lab):
    ids = submit_each(lab.front, [turned_job(angle, layers=100) for angle in ANGLES])

    assert_all_turned(lab.back, ids)
    assert set(map(lab.host_of, ids)) == {"small", "large"}


def test_queued_jobs_leave_a_long_job_for_a_worker_that_falls_idle(lab):
    running = lab.occupy_every_worker()
    ids = submit_each(lab.front, list(map(turned_job, ANGLES)))
    assert list(map(lab.host_of, ids)).count("large") == len(ids) // 2

    lab.back.delete(f"/v1/jobs/{running['small']}")
    assert_all_turned(lab.front, ids)
    assert set(map(lab.host_of, ids)) == {"small"}
    assert read(lab.front, running["large"])["status"] == "running"


def test_a_worker_that_joins_takes_queued_jobs_and_one_that_leaves_hands_its_job_on(lab):
    running = lab.occupy_every_worker()
    ids = submit_each(lab.front, list(map(turned_job, ANGLES)))

    lab.start_worker("spare")
    assert_all_turned(lab.back, ids)
    assert set(map(lab.host_of, ids)) == {"spare"}

    interrupted = start_running(lab.front, long_job(21))
    assert lab.host_of(interrupted) == "spare"
    lab.stop_worker("spare")
    assert lab.live_workers() == {worker_id("small"), worker_id("large")}

    lab.front.delete(f"/v1/jobs/{running['small']}")
    eventually(lambda: read(lab.back, interrupted)["status"] == "running")
    assert lab.host_of(interrupted) == "small"
    assert not lab.stored.hexists(f"ketserve:job:{interrupted}", "crashes")


def test_a_qureg_is_used_through_either_api_and_follows_its_worker_s_id_to_another_host(lab):
    state, qureg = random_state(1 << 18), create(lab.front, 18)
    upload(lab.back, qureg, state)
    complete(lab.front, job_on(qureg, gate("x", 0)))
    assert describe(lab.back, qureg)["worker"] == worker_id("large")

    lab.stop_worker("large")
    waiting = submit(lab.back, job_on(qureg, gate("x", 17), num_qubits=18))
    lab.start_worker("large", host_name="spare")

    eventually(lambda: read(lab.front, waiting)["status"] == "completed")
    for api in (lab.front, lab.back):
        assert_close(state_of(api, qureg), state[np.arange(len(state)) ^ 1 ^ 1 << 17])
    lab.stop_worker("large")


def test_a_killed_worker_s_jobs_move_and_it_is_forgotten_with_its_last_qureg(lab):
    qureg = create(lab.front)
    interrupted = lab.start_running_on("large", turned_job(1, SECONDS_OF_LAYERS))

    lab.kill_worker("large")
    on_qureg = submit(lab.back, turn_qureg(qureg, 2))
    assert_turned(lab.back, interrupted, 1)
    assert (lab.host_of(interrupted), lab.live_workers()) == ("small", {worker_id("small")})
    assert read(lab.front, on_qureg)["status"] == "queued"

    lab.front.post(f"/v1/jobs/{on_qureg}/cancel")
    lab.front.delete(f"/v1/quregs/{qureg}")
    eventually(lambda: not lab.stored.sismember("ketserve:workers", worker_id("large")))
