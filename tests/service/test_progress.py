"""A running job's progress, and stopping a long sweep."""

import threading

import numpy as np
import pytest

from ketserve_kernels import SimulationFailure
from ketserve_worker import work
from tests.service.support import BELL_JOB, ScriptedWorker, complete, eventually, finished, on_z, read, submit


def long_sweep(**fields):
    """A million points of 16 qubits, which take far longer than any test waits."""
    turns = [{"op": "ry", "qubits": [qubit], "params": ["ab"[qubit % 2]]} for qubit in range(16)]
    ladder = [{"op": "cx", "qubits": [qubit, qubit + 1]} for qubit in range(15)]
    axis = np.linspace(0, 1, 1000).tolist()
    circuit = {"num_qubits": 16, "ops": (turns + ladder) * 4}
    return {"circuit": circuit, "sweep": [{"a": axis}, {"b": axis}], "outputs": {"z": on_z()}, **fields}


def test_a_long_sweep_shows_its_progress_and_can_be_cancelled(live_api):
    job_id, seen = submit(live_api, long_sweep()), []
    eventually(lambda: seen.append(read(live_api, job_id)["progress"]) or len(set(seen)) > 3)
    cancelled = live_api.post(f"/v1/jobs/{job_id}/cancel").json()

    assert seen == sorted(seen) and seen[-1] <= cancelled["progress"] < 1
    assert live_api.post("/v1/jobs?wait=30", json=BELL_JOB).json()["progress"] == 1
    assert read(live_api, job_id) == cancelled and cancelled["status"] == "cancelled"


def test_a_sweep_that_times_out_keeps_its_progress(live_api):
    complete(live_api, long_sweep(sweep={"a": [0] * 64, "b": [0] * 64}))  # Loading its kernels takes time too.
    job = finished(live_api, submit(live_api, long_sweep(timeout_s=2)))
    assert job["error"]["code"] == "timeout" and 0 < job["progress"] < 1


def test_progress_needs_the_claim_and_starts_again_with_the_job(api, redis_url, scripted, stored):
    job_id, first = submit(api), scripted.take()
    published = stored.info("commandstats").get("cmdstat_publish")
    assert scripted.store.report_progress(first, 0.25) and read(api, job_id)["progress"] == 0.25
    assert stored.info("commandstats").get("cmdstat_publish") == published

    scripted.store.hand_back(first)
    assert not scripted.store.report_progress(first, 0.5) and read(api, job_id)["progress"] == 0

    scripted.store.report_progress(scripted.take(), 0.75)
    ScriptedWorker(redis_url).take()
    assert (read(api, job_id)["status"], read(api, job_id)["progress"]) == ("running", 0)


@pytest.mark.parametrize(("last_share", "kept"), [(0.1, 0.5), (0.6, 0.6), (1.0, 0.999)])
def test_progress_never_falls_nor_reaches_1_and_is_written_only_as_it_rises(
    api, stepped, monkeypatch, last_share, kept
):
    job_id, written, checks = submit(api), [], threading.Semaphore(0)
    report, holds = stepped.store.report_progress, stepped.store.holds
    monkeypatch.setattr(
        stepped.store, "report_progress", lambda claim, share: written.append(share) or report(claim, share)
    )

    def simulate(*arguments, progress, **settings):
        progress(0.5)
        eventually(lambda: read(api, job_id)["progress"] == 0.5)
        progress(0.2)
        monkeypatch.setattr(stepped.store, "holds", lambda claim: checks.release() or holds(claim))
        assert all(checks.acquire(timeout=60) for _ in range(8)) and written == [0.5]
        progress(last_share)
        raise SimulationFailure("not_finite", "The value is not finite.")

    monkeypatch.setattr(work, "run_stateless", simulate)
    with stepped.monitor.running():
        stepped.step()
    assert (read(api, job_id)["error"]["code"], read(api, job_id)["progress"]) == ("not_finite", kept)
