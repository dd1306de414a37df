"""SIGTERM to each role. tests/service/test_serve.py sends it to `serve`."""

from concurrent.futures import ThreadPoolExecutor

from tests.faults.model import QUBITS
from tests.faults.proxy import REPLY
from tests.service.qureg_support import describe, npy_bytes, put, random_state
from tests.service.support import BELL_JOB, PATIENCE_S, assert_problem, eventually, read


def test_a_worker_finishes_its_job_and_takes_no_other(stack, user):
    qureg, worker, api = user.create(), stack.workers[0], stack.client()
    running, *queued = user.post_batch([user.job(qureg, "hold"), user.job(), user.job(qureg)])
    stack.cues.await_run(running.name)

    worker.process.terminate()
    eventually(lambda: not api.get("/readyz").is_success)
    assert_problem(api.post("/v1/jobs", json=BELL_JOB), 503, "no_worker")
    stack.cues.release(running.name)
    assert worker.process.wait(PATIENCE_S) == 0
    user.assert_completed(running)
    assert [read(api, job.id)["status"] for job in queued] == ["queued"] * 2

    stack.start(worker)
    user.assert_completed(*queued)


def test_drains_are_no_crashes_and_leave_no_job_running(stack, user):
    worker, small = stack.workers[0], [user.job() for _ in range(20)]
    held = user.job(cue="hold")
    jobs = user.post_batch([*small[:10], held, *small[10:]])
    for count in (1, 2):
        stack.cues.await_run(held.name, count)
        assert worker.terminate() == 0
        assert "running" not in {read(user.api, job.id)["status"] for job in jobs}
        worker.start()
    stack.cues.release(held.name)
    user.assert_completed(*jobs)


def test_a_worker_stops_although_redis_is_down(stack, user):
    job = user.post(user.job(user.create(), "hold"))
    stack.cues.await_run(job.name)
    stack.redis.kill()
    stack.cues.release(job.name)

    assert stack.workers[0].terminate() == 0
    stack.start(stack.redis, stack.workers[0])
    user.assert_completed(job)


def test_the_api_answers_everyone_who_waits(stack, user):
    qureg, job, api = user.create(), user.post(user.job(cue="hold")), stack.client()
    stack.cues.await_run(job.name)
    with ThreadPoolExecutor() as pool:
        first_look = stack.apis[0].proxy.hold("read", REPLY)
        waiting = pool.submit(api.get, f"/v1/jobs/{job.id}?wait=60")
        first_look.wait()
        first_look.release()
        uploading = pool.submit(put, api, qureg.id, npy_bytes(random_state(1 << QUBITS)))
        eventually(lambda: describe(api, qureg.id)["pending_jobs"])

        assert stack.apis[0].terminate() == 0
        assert waiting.result().json()["status"] == "running"
        assert_problem(uploading.result(), 503, "shutting_down")
    stack.cues.release(job.name)
    stack.start(stack.apis[0])
    user.assert_completed(job)


def test_redis_stops_and_returns_under_a_running_job(stack, user):
    job = user.post(user.job(user.create(), "hold"))
    stack.cues.await_run(job.name)

    assert stack.redis.terminate() == 0
    assert_problem(stack.client().get(f"/v1/jobs/{job.id}"), 503, "no_redis")
    stack.cues.release(job.name)
    stack.start(stack.redis)
    user.assert_completed(job)
    assert len(stack.cues.runs()[job.name]) == 1
