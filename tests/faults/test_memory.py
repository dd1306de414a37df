"""Redis, or a worker's device, runs out of memory."""

import subprocess
import sys
from contextlib import contextmanager

import psutil
import pytest

from tests.faults.model import User
from tests.faults.stack import open_stack
from tests.service.qureg_support import create
from tests.service.support import (
    BELL_JOB,
    assert_problem,
    background,
    complete,
    finished,
    gate_on_each,
    submit,
)

TAKE_THE_GPUS_MEMORY = """
import contextlib, sys
from cupy.cuda import runtime

taken = []
with contextlib.suppress(runtime.CUDARuntimeError):
    while runtime.memGetInfo()[0] > 1 << 30:
        taken.append(runtime.malloc(256 << 20))
print(runtime.memGetInfo()[0], flush=True)
sys.stdin.read()
"""


@contextmanager
def redis_limited(stack, room_bytes):
    usual = stack.stored.config_get("maxmemory")["maxmemory"]
    stack.stored.config_set("maxmemory", stack.stored.info("memory")["used_memory"] + room_bytes)
    try:
        yield
    finally:
        stack.stored.config_set("maxmemory", usual)


def test_a_full_redis_refuses_new_work_and_keeps_what_it_accepted(stack, user):
    qureg, api, worker = user.create(), stack.client(), stack.workers[0]
    user.run(done := user.job())
    running, unwanted, *queued = user.post_batch([user.job(qureg, "hold"), user.job(), user.job(qureg), user.job()])
    stack.cues.await_run(running.name)

    with redis_limited(stack, -(1 << 20)):
        assert_problem(api.post("/v1/jobs", json=BELL_JOB), 503, "storage_full")
        assert_problem(api.post("/v1/quregs", json={"num_qubits": 1}), 503, "storage_full")
        assert user.cancel(unwanted) == user.check(unwanted) == "cancelled"
        assert api.delete(f"/v1/jobs/{user.ended.pop(done.id)['id']}").status_code == 204
        stack.cues.release(running.name)
        user.assert_completed(running)
        assert worker.terminate() == 0
        stack.start(worker)
    user.assert_completed(*queued)


def test_results_fill_redis_and_deleting_them_lets_the_queue_move(stack, user):
    qureg, blocker = user.create(), user.post(user.job(cue="hold"))
    jobs = user.post_batch([*(user.large_job() for _ in range(8)), user.job(qureg)])
    ends = []
    with redis_limited(stack, 8 << 20):
        stack.cues.release(blocker.name)
        user.assert_completed(blocker)
        for job in jobs:
            ends.append(user.check(job))
            if "storage_full" in ends or user.api.get(f"/v1/jobs/{jobs[-1].id}?wait=0.3").json()["status"] == "queued":
                for job_id in list(user.ended):
                    user.api.delete(f"/v1/jobs/{user.ended.pop(job_id)['id']}")
    assert set(ends) <= {"completed", "storage_full"}
    assert ends[0] == ends[-1] == "completed"


def assert_only_large_work_fails(api, scarcity, num_qubits):
    user, large = User(api), {"circuit": gate_on_each("h", range(num_qubits), num_qubits)}
    user.run(user.job(qureg := user.create()))
    with scarcity:
        assert finished(api, submit(api, large))["error"]["code"] == "out_of_memory"
        assert_problem(api.post("/v1/quregs", json={"num_qubits": num_qubits}), 503, "out_of_memory")
        user.run(user.job(qureg))
        user.run(user.job())
    complete(api, large)
    api.delete(f"/v1/quregs/{create(api, num_qubits)}")
    user.check_qureg(qureg)
    assert [found["id"] for found in api.get("/v1/quregs").json()["items"]] == [qureg.id]


@contextmanager
def address_space_limited(worker, room_bytes):
    process = psutil.Process(worker.process.pid)
    usual = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + room_bytes, usual[1]))
    try:
        yield
    finally:
        process.rlimit(psutil.RLIMIT_AS, usual)


def test_a_cpu_worker_is_refused_memory(stack):
    worker = stack.workers[0]
    assert_only_large_work_fails(stack.client(), address_space_limited(worker, 128 << 20), 24)
    assert worker.is_running


def test_a_job_on_a_qureg_that_has_no_memory_for_its_results_has_no_effect(stack, user):
    qureg = user.create()
    greedy = user.job(qureg)
    greedy.request["outputs"] = greedy.request["outputs"] | {"shots": {"type": "samples", "shots": 10_000_000}}
    with address_space_limited(stack.workers[0], 16 << 20):
        assert user.check(user.post(greedy)) == "out_of_memory"
    user.run(user.job(qureg))


@contextmanager
def gpu_memory_taken():
    command = [sys.executable, "-c", TAKE_THE_GPUS_MEMORY]
    with background(args=command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert int(other.stdout.readline()) < 2 << 30
        yield


@pytest.mark.gpu
def test_another_program_takes_the_gpus_memory(tmp_path):
    with open_stack(tmp_path, device="cuda") as stack:
        stack.start(*stack.roles)
        assert_only_large_work_fails(stack.client(), gpu_memory_taken(), 28)
        assert stack.workers[0].is_running
