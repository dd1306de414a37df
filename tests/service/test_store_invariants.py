"""Random calls by callers and workers, in any order. After each, the store's indexes must agree with its records."""

import random
from collections import Counter

import pytest

from ketserve_store.scripts import BlockingScripts
from ketserve_store.workers import Ending, hand_over
from tests.service.qureg_support import gate, job_on
from tests.service.support import BELL_JOB, ScriptedWorker, gate_on_each, job_keys, listed

BUDGETS = {"a": 1 << 30, "b": 1 << 30, "large": 8 << 30}
WIDE_JOB, LARGE_JOB = ({"circuit": gate_on_each("h", [0], num_qubits)} for num_qubits in (20, 28))


class World:
    def __init__(self, api, redis_url, seed):
        self.api, self.redis_url, self.rng = api, redis_url, random.Random(seed)
        self.workers = {name: ScriptedWorker(redis_url, name, budget) for name, budget in BUDGETS.items()}
        self.call = BlockingScripts(redis_url)
        self.jobs, self.quregs, self.completions = [], [], Counter()
        self.held = []
        """Claims with their workers. Many have lapsed, and some are of processes that were replaced."""

    def any_worker(self):
        return self.rng.choice(list(self.workers.values()))

    def submit(self):
        kinds = [BELL_JOB] * 4 + [WIDE_JOB, LARGE_JOB] + [job_on(qureg, gate("x", 0)) for qureg in self.quregs[-2:]]
        answer = self.api.post("/v1/batches", json={"jobs": self.rng.choices(kinds, k=self.rng.randint(1, 6))})
        assert answer.status_code in (202, 404, 422, 503)
        self.jobs += [job["id"] for job in answer.json().get("items", ())]

    def create(self):
        if (answer := self.api.post("/v1/quregs", json={"num_qubits": 2})).is_success:
            self.quregs.append(answer.json()["id"])

    def cancel_or_delete(self):
        calls = [f"POST /v1/jobs/{job}/cancel" for job in self.jobs[-9:]]
        calls += [f"DELETE /v1/jobs/{job}" for job in self.jobs[-9:]] + [f"DELETE /v1/quregs/{q}" for q in self.quregs]
        if calls:
            assert self.api.request(*self.rng.choice(calls).split()).status_code in (200, 204, 404)

    def pop(self):
        (worker := self.any_worker()).store.prepare_queue()
        if worker.queue() and (claim := worker.take()):
            self.held.append((worker, [claim]))

    def commit(self):
        if self.held:
            worker, claims = self.held.pop(self.rng.randrange(len(self.held)))
            commit = worker.store.complete([Ending(claim, [], 0) for claim in claims], self.rng.randrange(5))
            self.completions.update(commit.completed.keys())
            self.held += [(worker, commit.next_claims)] * bool(commit.next_claims)

    def give_up(self):
        if self.held:
            worker, claims = self.rng.choice(self.held)
            if self.rng.random() < 0.5:
                worker.store.fail(claims[0], "timeout", "Too slow.")
            else:
                worker.store.hand_back(*claims)

    def restart(self):
        name = self.any_worker().info.id
        self.workers[name] = ScriptedWorker(self.redis_url, name, BUDGETS[name])

    def fall_silent(self):
        self.any_worker().store.end_lease()
        self.call("rescue_jobs", 500, 0)

    def renew(self):
        (worker := self.any_worker()).store.renew(worker.info, accepting=self.rng.random() < 0.9)

    def hand_over(self):
        hand_over(self.redis_url, ["large"])

    def step(self):
        weights = {"submit": 5, "create": 1, "cancel_or_delete": 3, "pop": 6, "commit": 10, "give_up": 1, "renew": 4}
        weights |= {"restart": 1, "fall_silent": 1, "hand_over": 0.2}
        getattr(self, *self.rng.choices(list(weights), list(weights.values())))()


def records(stored, kind):
    with stored.pipeline() as together:
        for key in stored.keys(f"ketserve:{kind}:*"):
            together.hgetall(key)
        return [{name.decode(): value.decode() for name, value in found.items()} for found in together.execute()]


def assert_consistent(world, stored):
    def members(command, key):
        return [member.decode() for member in command(key, 0, -1)]

    jobs, quregs = records(stored, "job"), records(stored, "qureg")
    for name, budget in BUDGETS.items():
        own = {job["id"]: job for job in jobs if job["worker"] == name and job["status"] in ("queued", "running")}
        popped, waiting = (members(stored.lrange, f"rq:queue:{name}{part}") for part in (":intermediate", ""))
        assert sorted(popped + waiting) == sorted(own) == sorted(members(stored.zrange, f"ketserve:needs:{name}"))
        assert all(own[job_id]["status"] == "queued" for job_id in waiting)
        assert all(int(job["memory_bytes"]) <= budget for job in own.values())
        movable = [job_id for job_id, job in own.items() if job["status"] == "queued" and "quregs" not in job]
        assert sorted(members(stored.zrange, f"ketserve:movable:{name}")) == sorted(movable)
        for qureg in (qureg for qureg in quregs if qureg["worker"] == name):
            in_line = [own[job_id] for job_id in popped + waiting if own[job_id].get("qureg") == qureg["id"]]
            order = [int(job["sequence"]) for job in in_line if "task" not in job]
            assert len(in_line) == int(qureg["pending_jobs"]) and order == sorted(order)

    mine = [job for job in jobs if "task" not in job]
    assert world.api.get("/v1/info").json()["usage"] == {
        "pending_jobs": sum(job["status"] in ("queued", "running") for job in mine),
        "stored_bytes": sum(int(job["stored_bytes"]) for job in mine)
        + sum(int(qureg["journal_bytes"]) for qureg in quregs),
        "qureg_bytes": sum(int(qureg["memory_bytes"]) for qureg in quregs),
    }
    assert all(world.completions[job["id"]] == (job["status"] == "completed") for job in jobs)


@pytest.mark.parametrize("seed", range(4))
def test_no_order_of_calls_loses_a_job_or_a_byte(api, redis_url, stored, scripted, seed):
    scripted.store.end_lease()
    world = World(api, redis_url, seed)
    for _ in range(250):
        world.step()
        assert_consistent(world, stored)
    assert len(world.completions) > 10

    for job_id in listed(api, "limit=1000"):
        api.delete(f"/v1/jobs/{job_id}")
    for qureg in world.quregs:
        api.delete(f"/v1/quregs/{qureg}")
    for task in records(stored, "job"):
        world.call("delete", task["owner"], task["id"])
    assert job_keys(stored) <= {b"ketserve:folder"}
