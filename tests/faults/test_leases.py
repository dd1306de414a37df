"""Workers that fall silent, and those that only seem to."""

import time

from ketserve_store.scripts import LEASE_S, SOCKET_TIMEOUT_S
from tests.faults.proxy import REPLY, REQUEST
from tests.service.qureg_support import get
from tests.service.support import assert_problem, eventually, read


def await_reaper(stack):
    reaping = stack.apis[0].proxy.hold("rescue_jobs", REPLY)
    reaping.release()
    reaping.wait()


def test_a_dead_workers_jobs_go_to_another_and_its_quregs_wait_for_it(stack, user):
    qureg, (dead, other) = user.create(), stack.workers
    running, queued, on_qureg = user.post_batch([user.job(cue="hold"), user.job(), user.job(qureg)])
    stack.cues.await_run(running.name)
    stack.start(other)

    dead.kill()
    died = time.monotonic()
    assert stack.cues.await_run(running.name, 2) == other.process.pid
    print(f"The job ran again {time.monotonic() - died:.1f} s after its worker died.")
    stack.cues.release(running.name)
    user.assert_completed(running, queued)
    assert [worker["id"] for worker in user.api.get("/v1/info").json()["workers"]] == [other.name]
    assert read(user.api, on_qureg.id)["status"] == "queued"
    assert_problem(get(stack.client(), qureg.id), 503, "no_worker")

    stack.start(dead)
    user.assert_completed(on_qureg)


def test_workers_that_resume_after_their_leases_have_their_commits_refused(stack, user):
    qureg = user.create()
    commits = [worker.proxy.hold("complete", REQUEST) for worker in stack.workers]
    jobs = user.post_batch([user.job(qureg, measures=True), user.job(qureg)])
    commits[0].wait()
    stack.start(stack.workers[1])
    jobs.append(user.post(user.large_job()))
    commits[1].wait()

    for worker in stack.workers:
        worker.pause()
    eventually(lambda: all(read(user.api, job.id)["status"] == "queued" for job in jobs))
    for worker, commit in zip(stack.workers, commits, strict=True):
        refusal = worker.proxy.hold("complete", REPLY)
        refusal.release()
        commit.release()
        refusal.wait()
    for _ in range(2):  # A refused commit may claim its job again, which must not count as another crash.
        await_reaper(stack)
    assert not any(read(user.api, job.id)["finished_at"] for job in jobs)

    for worker in stack.workers:
        worker.resume()
    user.assert_completed(*jobs)
    assert all(worker.is_running for worker in stack.workers)


def test_a_worker_that_resumes_in_mid_job_leaves_the_job_to_its_new_worker(stack, user):
    job, (paused, other) = user.post(user.job(cue="hold")), stack.workers
    stack.cues.await_run(job.name)
    stack.start(other)

    paused.pause()
    assert stack.cues.await_run(job.name, 2) == other.process.pid
    paused.resume()
    stack.start()
    user.run(next_job := user.job())
    assert stack.cues.runs()[next_job.name] == [paused.process.pid]
    stack.cues.release(job.name)
    user.assert_completed(job)
    assert len(stack.cues.runs()[job.name]) == 2


def test_a_stall_of_redis_too_short_for_an_error_costs_a_live_worker_nothing(stack, user):
    """The lease runs out meanwhile, and the reaper is heard before the worker is."""
    job, worker = user.post(user.job(cue="hold")), stack.workers[0]
    stack.cues.await_run(job.name)
    started_at = read(user.api, job.id)["started_at"]
    renewal = worker.proxy.hold("renew", REQUEST)
    renewal.wait()

    stack.redis.pause()
    time.sleep(min(LEASE_S, SOCKET_TIMEOUT_S) - 0.8)
    stack.redis.resume()
    time.sleep(1.5)
    renewal.release()
    stack.cues.release(job.name)
    user.assert_completed(job)
    assert read(user.api, job.id)["started_at"] == started_at
