"""A real worker process under cancels, timeouts, signals and outages."""

import json
import signal
import subprocess

import numpy as np
import psutil
import pytest

from ketserve_kernels import DeviceFault
from ketserve_store.workers import WorkerStore
from ketserve_worker import work
from tests.reference import simulate
from tests.service.qureg_support import assert_close, copy_of, create, gate, job_on, random_state, state_of, upload
from tests.service.support import (
    BELL_JOB,
    PATIENCE_S,
    ScriptedWorker,
    complete,
    eventually,
    finished,
    gate_on_each,
    long_job,
    read,
    start_running,
    submit,
    traced_peak_bytes,
    worker_process,
)


def assert_free_for_the_next_job(api):
    job = api.post("/v1/jobs?wait=30", json=BELL_JOB).json()
    assert job["status"] == "completed"
    assert job["results"]["p"]["value"] == pytest.approx([0.5, 0, 0, 0.5])


@pytest.mark.parametrize("call", ["POST /v1/jobs/{}/cancel", "DELETE /v1/jobs/{}"])
def test_a_running_job_is_stopped(live_api, call):
    job_id = start_running(live_api, long_job())
    assert live_api.request(*call.format(job_id).split()).is_success
    assert_free_for_the_next_job(live_api)
    assert live_api.get(f"/v1/jobs/{job_id}").json()["status"] in ("cancelled", 404)


def test_a_timeout_counts_running_time_only(live_api):
    slow, waiting = submit(live_api, long_job(timeout_s=1.5)), submit(live_api, BELL_JOB | {"timeout_s": 1})

    assert finished(live_api, slow)["error"]["code"] == "timeout"
    assert finished(live_api, waiting)["status"] == "completed"


def test_a_killed_workers_job_runs_again_after_the_restart(api, redis_url):
    with worker_process(api, redis_url):
        job_id = start_running(api, long_job())
        first_start, queued = read(api, job_id)["started_at"], submit(api)
    with worker_process(api, redis_url) as worker:
        eventually(lambda: read(api, job_id)["started_at"] not in (first_start, None), worker)
        assert (read(api, job_id)["status"], read(api, queued)["status"]) == ("running", "queued")
        api.delete(f"/v1/jobs/{job_id}")
        assert finished(api, queued)["status"] == "completed"


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_sends_a_long_job_back_to_the_queue(api, redis_url, stop):
    with worker_process(api, redis_url, "--drain-s", "0.1") as worker:
        job_id = start_running(api, long_job())
        worker.send_signal(stop)
        assert worker.wait(PATIENCE_S) == 0
    assert read(api, job_id)["status"] == "queued"
    assert api.get("/readyz").status_code == 503


def test_a_worker_outlives_redis_dying_and_filling_up(api, redis_server, stored):
    with worker_process(api, redis_server.url) as worker:
        qureg = create(api)
        done = complete(api, job_on(qureg, gate("x", 1)))
        interrupted = start_running(api, long_job(timeout_s=1))
        redis_server.kill()
        with pytest.raises(subprocess.TimeoutExpired):
            worker.wait(1.5)
        redis_server.start()
        assert read(api, done["id"]) == done
        assert finished(api, interrupted)["error"]["code"] == "timeout"
        assert state_of(api, qureg).tolist() == [0, 0, 1, 0]

        stored.config_set("maxmemory", stored.info("memory")["used_memory"] + (6 << 20))
        large = {"circuit": gate_on_each("h", [0], 20), "outputs": {"a": {"type": "amplitudes"}}}
        assert finished(api, submit(api, large))["error"]["code"] == "storage_full"
        eventually(lambda: stored.info("memory")["lazyfree_pending_objects"] == 0)
        assert_free_for_the_next_job(api)


def test_a_worker_runs_only_our_task_and_yields_its_id_to_a_newer_one(api, redis_url, stored, scripted, tmp_path):
    job_id, marker = submit(api), tmp_path / "marker"
    stored.hset(f"rq:job:{job_id}", "data", json.dumps(["os.mkdir", None, [str(marker)], {}]))
    with worker_process(api, redis_url, "--worker-id", "scripted") as worker:
        eventually(lambda: read(api, job_id)["status"] == "completed", worker)
        assert not marker.exists()

        ScriptedWorker(redis_url)
        assert worker.wait(PATIENCE_S) == 1


def run_with_broken_device(stepped, monkeypatch, error):
    def fail(*arguments, **settings):
        raise error

    monkeypatch.setattr(work, "run_stateless", fail)
    stepped.step()


@pytest.mark.parametrize(("error", "code"), [(MemoryError(), "out_of_memory"), (KeyError("private"), "internal_error")])
def test_an_error_in_the_simulator_fails_only_the_job(api, stepped, monkeypatch, error, code):
    job_id = submit(api)
    run_with_broken_device(stepped, monkeypatch, error)

    failure = read(api, job_id)["error"]
    assert failure["code"] == code and "private" not in failure["detail"]


def test_the_shots_behind_many_counts_are_not_all_held_at_once(api, stepped):
    shots, certain = 200_000, gate_on_each("x", [0], 2)
    submit(api, {"circuit": certain})
    stepped.step()  # Loading the simulator takes memory too.
    outputs = {f"c{extra}": {"type": "counts", "shots": shots + extra} for extra in range(100)}
    job_id = submit(api, {"circuit": certain, "outputs": outputs})
    peak_bytes = traced_peak_bytes(stepped.step)

    assert read(api, job_id)["results"]["c99"] == {"value": {"01": shots + 99}}
    assert peak_bytes < 20 * shots * 8


def test_a_device_fault_ends_the_process_and_leaves_the_job_to_the_next(api, redis_url, stepped, monkeypatch):
    job_id = submit(api)
    with pytest.raises(SystemExit) as ending:
        run_with_broken_device(stepped, monkeypatch, DeviceFault("device_fault", "illegal address"))

    assert ending.value.code != 0
    assert ScriptedWorker(redis_url).take().job_id == job_id


@pytest.fixture
def gpu_api(api, redis_url):
    with worker_process(api, redis_url, device="cuda"):
        yield api


@pytest.mark.gpu
def test_a_job_on_a_gpu_names_its_device_and_is_right(gpu_api):
    ops = [{"op": "h", "qubits": [0]}, *({"op": "cx", "qubits": [qubit, qubit + 1]} for qubit in range(25))]
    outputs = {
        "ends": {"type": "probabilities", "qubits": [0, 25]},
        "corners": {"type": "amplitudes", "indices": [0, 1, 2**26 - 1]},
        "parity": {"type": "expectation", "observable": [{"pauli": " ".join(f"X{qubit}" for qubit in range(26))}]},
        "counts": {"type": "counts"},
    }
    for precision in ("single", "double"):
        job = complete(gpu_api, {"circuit": {"num_qubits": 26, "ops": ops}, "outputs": outputs, "precision": precision})
        values = {name: result["value"] for name, result in job["results"].items()}

        assert (job["backend"]["device"], job["backend"]["precision"]) == ("cuda", precision)
        assert job["backend"]["name"] == gpu_api.get("/v1/info").json()["workers"][0]["name"]
        assert values["ends"] == pytest.approx([0.5, 0, 0, 0.5], abs=1e-6)
        assert [complex(*pair) for pair in values["corners"]] == pytest.approx([0.5**0.5, 0, 0.5**0.5], abs=1e-6)
        assert values["parity"] == pytest.approx(1, abs=1e-6)
        assert values["counts"].keys() == {"0" * 26, "1" * 26}


@pytest.mark.gpu
def test_a_job_running_on_a_gpu_is_stopped(gpu_api):
    long_on_any_gpu = long_job(min(30, gpu_api.get("/v1/info").json()["workers"][0]["max_qubits"]["double"]))
    job_id = start_running(gpu_api, long_on_any_gpu)
    assert gpu_api.get(f"/v1/jobs/{job_id}?wait=2").json()["status"] == "running"
    assert gpu_api.post(f"/v1/jobs/{job_id}/cancel").json()["status"] == "cancelled"
    assert_free_for_the_next_job(gpu_api)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_quregs_move_from_a_device_to_the_cpu_with_their_workers_id(api, redis_url, device):
    state, ops = random_state(1 << 22), [gate("h", 21), gate("cx", 21, 0)]
    with worker_process(api, redis_url, "--worker-id", "kept", device=device) as worker:
        vector = create(api, 22)
        upload(api, vector, state)
        complete(api, job_on(vector, *ops, num_qubits=22))
        copy, matrix = create(api, 22, initial_state=copy_of(vector)), create(api, 11, kind="density_matrix")
        upload(api, matrix, state.reshape(2048, 2048))
        complete(api, job_on(matrix, gate("x", 10), num_qubits=11))
        worker.terminate()
        assert worker.wait(PATIENCE_S) == 0

    with worker_process(api, redis_url, "--worker-id", "kept"):
        for qureg in (vector, copy):
            assert_close(state_of(api, qureg), simulate(22, ops, state))
        assert_close(state_of(api, matrix), np.roll(state.reshape(2048, 2048), (1024, 1024), (0, 1)))


def test_a_worker_that_shares_its_device_keeps_its_budget_through_a_restart(api, redis_url):
    def budget(share):
        with worker_process(api, redis_url, "--worker-id", "kept", "--memory-share", share) as worker:
            (described,) = api.get("/v1/info").json()["workers"]
            worker.terminate()
            worker.wait(PATIENCE_S)
        return described["memory_bytes"]

    earlier, larger = ScriptedWorker(redis_url, "kept"), psutil.virtual_memory().available // 2
    earlier.store = WorkerStore(redis_url, "kept", 0.2)
    earlier.store.join(earlier.info.model_copy(update={"memory_bytes": larger}))
    earlier.store.end_lease()
    earlier.store.redis.hset("ketserve:reserved", "kept", 1)  # As a qureg would, it keeps the record.

    assert budget(0.2) == larger
    assert budget(0.25) < larger
