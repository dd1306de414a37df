"""`serve` while its children die and while it is stopped. tests/service/test_serve.py covers the rest."""

from tests.faults.model import audit
from tests.faults.stack import children, serving_with_cues
from tests.service.support import BELL_JOB, PATIENCE_S, eventually, is_alive


def test_each_child_restarts_and_a_job_that_kills_workers_does_no_other_harm(tmp_path):
    with serving_with_cues(tmp_path, tmp_path / "data") as (served, cues, user):
        qureg = user.create()
        for role in ("redis", "api", "worker"):
            job = user.post(user.job(qureg, "hold"))
            cues.await_run(job.name)
            children(served, role)[0].kill()
            cues.release(job.name)
            user.assert_completed(job)

        jobs = user.post_batch([user.job(qureg), user.job(qureg, "crash"), user.job(qureg)])
        assert [user.check(job) for job in jobs] == ["completed", "worker_crashed", "completed"]
        audit(user.api, [user])


def start_checking_process(served):
    padded = BELL_JOB | {"circuit": {"num_qubits": 2, "ops": [{"op": "h", "qubits": [0]}] * 50_000}}
    job_id = served.api.post("/v1/jobs", json=padded).json()["id"]
    served.api.delete(f"/v1/jobs/{job_id}")
    (api,) = children(served, "api")
    return api, eventually(api.children)


def test_a_checking_process_outlives_neither_the_api_nor_serve(tmp_path):
    """Each is paused, as if in a long check, since an idle one would notice by itself."""
    with serving_with_cues(tmp_path, tmp_path / "data") as (served, _, _):
        for victim in ("api", "serve"):
            api, checkers = start_checking_process(served)
            for checker in checkers:
                checker.suspend()
            doomed = checkers if victim == "api" else served.descendants()
            (api if victim == "api" else served.process).kill()
            eventually(lambda doomed=doomed: not any(map(is_alive, doomed)))


def test_sigterm_lets_the_running_job_finish_and_keeps_the_queue(tmp_path):
    with serving_with_cues(tmp_path, tmp_path / "data") as (served, cues, user):
        qureg = user.create()
        start_checking_process(served)
        jobs = user.post_batch([user.job(qureg, "hold"), user.job(qureg), user.job()])
        cues.await_run(jobs[0].name)

        descendants = served.descendants()
        served.process.terminate()
        eventually(lambda: not served.api.get("/readyz").is_success)
        cues.release(jobs[0].name)
        assert served.process.wait(PATIENCE_S) == 0
        eventually(lambda: not any(map(is_alive, descendants)))

    with serving_with_cues(tmp_path, tmp_path / "data") as (_, cues, successor):
        user.api = successor.api
        user.assert_completed(*jobs)
        assert cues.runs().keys() == {job.name for job in jobs[1:]}
        audit(user.api, [user])
