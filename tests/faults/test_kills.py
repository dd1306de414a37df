"""kill -9 of the worker, the API, Redis or all three, in mid-job and in mid-commit, and jobs that end their worker."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.faults.proxy import REPLY, REQUEST
from tests.service.support import PATIENCE_S, eventually, read

VICTIMS = ["worker", "api", "redis", "all"]


def kill_and_restart(stack, victims, hold=None):
    roles = {"worker": [stack.workers[0]], "api": [stack.apis[0]], "redis": [stack.redis]}
    chosen = roles.get(victims) or [role for (role,) in roles.values()]
    for role in chosen:
        role.kill()
    if hold:
        hold.drop()
    stack.start(*chosen)


@pytest.mark.parametrize("victims", VICTIMS)
def test_in_mid_job(stack, user, victims):
    qureg = user.create()
    user.run(user.job(qureg, measures=True))
    interrupted, *queued = user.post_batch([user.job(qureg, "hold"), user.job(), user.job(qureg)])
    stack.cues.await_run(interrupted.name)

    kill_and_restart(stack, victims)
    stack.cues.release(interrupted.name)
    user.assert_completed(interrupted, *queued)
    assert len(stack.cues.runs()[interrupted.name]) == (2 if victims in ("worker", "all") else 1)


@pytest.mark.parametrize("moment", [REQUEST, REPLY])
@pytest.mark.parametrize("victims", VICTIMS)
def test_in_the_commit_of_a_job_on_a_qureg(stack, user, victims, moment):
    qureg = user.create()
    hold = stack.workers[0].proxy.hold("complete", moment)
    jobs = user.post_batch([user.job(qureg, measures=True), user.job(qureg)])
    hold.wait()

    kill_and_restart(stack, victims, hold)
    user.assert_completed(*jobs)
    must_repeat = moment == REQUEST and victims in ("worker", "all")
    assert len(stack.cues.runs()[jobs[0].name]) == 1 + must_repeat


@pytest.mark.parametrize("moment", [REQUEST, REPLY])
@pytest.mark.parametrize("victims", ["worker", "all"])
def test_in_a_commit_amid_small_jobs(stack, user, victims, moment):
    hold = stack.workers[0].proxy.hold("complete", moment)
    jobs = user.post_batch([user.job() for _ in range(100)])
    hold.wait()

    kill_and_restart(stack, victims, hold)
    user.assert_completed(*jobs)


@pytest.mark.parametrize("victims", ["worker", "redis"])
def test_between_the_pieces_of_a_large_result(stack, user, victims):
    hold = stack.workers[0].proxy.hold("stage_piece", REPLY)
    job = user.post(user.large_job())
    hold.wait()
    assert user.api.get(f"/v1/jobs/{job.id}/results/state").status_code == 409

    kill_and_restart(stack, victims, hold)
    user.assert_completed(job)


@pytest.mark.parametrize("moment", [REQUEST, REPLY])
def test_in_the_commit_of_a_checkpoint(stack, user, moment):
    qureg = user.create()
    other = user.copy(qureg)
    user.upload(qureg)
    hold = stack.workers[0].proxy.hold("complete", moment)
    job = user.post(user.combination(qureg, other))
    hold.wait()

    kill_and_restart(stack, "all", hold)
    user.assert_completed(job)
    eventually(lambda: len(stack.state_files()) == 2)
    user.run(user.job(qureg))


@pytest.mark.parametrize("moment", [REQUEST, REPLY])
@pytest.mark.parametrize("victims", ["api", "redis"])
def test_in_a_submission_that_the_caller_repeats(stack, user, victims, moment):
    qureg = user.create()
    hold = stack.apis[0].proxy.hold("submit", moment)
    with ThreadPoolExecutor() as pool:
        posting = pool.submit(user.post_batch, [user.job(qureg), user.job()])
        hold.wait()
        kill_and_restart(stack, victims, hold)
        user.assert_completed(*posting.result())


def test_of_the_api_while_an_upload_waits_for_its_turn(stack, user):
    qureg, blocker = user.create(), user.post(user.job(cue="hold"))
    stack.cues.await_run(blocker.name)
    hold = stack.apis[0].proxy.hold("submit", REPLY)
    with ThreadPoolExecutor() as pool:
        uploading = pool.submit(user.upload, qureg)
        hold.wait()
        kill_and_restart(stack, "api", hold)
        stack.cues.release(blocker.name)
        uploading.result()
    user.assert_completed(blocker)
    user.run(user.job(qureg))


def test_a_job_that_kills_every_worker_fails_and_spares_the_others(stack, user):
    qureg, worker = user.create(), stack.workers[0]
    small = [user.job() for _ in range(20)]
    killers = [user.job(cue="crash"), user.job(qureg, "crash")]
    jobs = user.post_batch([*small[:10], killers[0], *small[10:], user.job(qureg), killers[1], user.job(qureg)])

    deaths = set()

    def have_ended():
        if not worker.is_running:
            deaths.add(worker.process.pid)
            worker.start()
        return all(read(user.api, job.id)["finished_at"] for job in reversed(jobs))

    eventually(have_ended)
    assert [user.check(job) for job in jobs] == ["worker_crashed" if job in killers else "completed" for job in jobs]
    assert len(deaths) == 4


@pytest.mark.parametrize("end", ["timeout", "cancelled"])
def test_a_job_that_will_not_stop_ends_its_worker_and_has_no_effect(stack, user, end):
    qureg, worker = user.create(), stack.workers[0]
    stuck = user.job(qureg, "hang")
    stuck.request["timeout_s"] = 1 if end == "timeout" else PATIENCE_S
    jobs = user.post_batch([stuck, user.job(qureg)])
    stack.cues.await_run(stuck.name)
    if end == "cancelled":
        user.cancel(stuck)

    assert worker.process.wait(PATIENCE_S) == os.EX_SOFTWARE
    worker.start()
    assert [user.check(job) for job in jobs] == [end, "completed"]
