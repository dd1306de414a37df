"""Several workers on one card."""

import os

import pytest

from ketserve_kernels.cuda.driver import CupyDriver
from tests.cluster.work import assert_turned, turn_qureg, turned_job
from tests.service.qureg_support import create, describe
from tests.service.support import eventually, long_job, read, serving, start_running, submit


@pytest.mark.gpu
def test_two_workers_share_one_card(tmp_path):
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    free_bytes = CupyDriver(0).free_bytes()
    with serving(tmp_path, "--device", "cuda", "--workers", 2, CUDA_VISIBLE_DEVICES=card) as served:
        api = served.api
        eventually(lambda: len(api.get("/v1/info").json()["workers"]) == 2, served.process)
        workers = api.get("/v1/info").json()["workers"]
        assert [worker["device"] for worker in workers] == ["cuda"] * 2
        assert min(budgets := [worker["memory_bytes"] for worker in workers]) > free_bytes / 3
        assert sum(budgets) <= free_bytes

        # The second goes to the other worker, since two this large do not fit one.
        num_qubits = min(worker["max_qubits"]["double"] for worker in workers)
        quregs = [create(api, num_qubits) for _ in workers]
        assert {describe(api, qureg)["worker"] for qureg in quregs} == {worker["id"] for worker in workers}
        for angle, qureg in enumerate(quregs, 1):
            assert_turned(api, submit(api, turn_qureg(qureg, angle)), angle)
            api.delete(f"/v1/quregs/{qureg}")

        blocker = start_running(api, long_job(min(num_qubits, 30)))
        assert assert_turned(api, submit(api, turned_job(1, layers=10)), 1)["backend"]["device"] == "cuda"
        assert read(api, blocker)["status"] == "running"
        api.delete(f"/v1/jobs/{blocker}")
