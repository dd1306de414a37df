"""Users work at random while processes are killed and paused, and replies are lost. Run with `python -m`.

The seed fixes each user's choices and the order of the faults. Where a fault lands is left to timing.
"""

import argparse
import json
import random
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from datetime import datetime
from itertools import cycle
from pathlib import Path

from ketserve_store.scripts import LEASE_S
from tests.faults.model import User, audit, remove_everything
from tests.faults.proxy import REPLY, REQUEST
from tests.faults.stack import open_stack
from tests.service.support import eventually, read

USERS = 4
MOST_QUREGS = 4
LONGEST_DELAY_S = 1
SHARE_OF_CALLS_BROKEN = 0.001
SHARES_OF_WRITES_BROKEN = dict.fromkeys(("submit", "create_qureg", "claim", "complete", "hand_back"), 0.005)


class Saboteur:
    """Has a method for each fault."""

    def __init__(self, stack, seed):
        self._stack, self._rng, self._api = stack, random.Random(seed), stack.careful_client(len(stack.apis))
        self.counts = Counter()
        self.worker_outages = []
        """When each began and ended, and so could have counted as a crash against a job."""

    def run(self, is_done):
        faults = [
            *[self.kill_worker, self.kill_worker_in_commit, self.kill_api_in_submission, self.kill_all] * 2,
            *(self.kill_api, self.kill_redis, self.kill_redis_in_commit),
            *(self.pause_briefly, self.pause_worker_past_its_lease),
        ]
        self._rng.shuffle(faults)
        self._break_calls_at_random()
        for fault in cycle(faults):
            time.sleep(self._rng.uniform(0.3, 1.5))
            if is_done():
                break
            if fault.__name__.startswith("kill"):
                self.counts["kills"] += 1
                self.counts["kills_with_jobs_running"] += bool(self._api.get("/v1/jobs?status=running").json()["items"])
            fault()
            self.counts[fault.__name__] += 1
            assert all(role.is_running for role in self._stack.roles), "a process exited by itself"
        for role in self._proxied():
            role.proxy.heal()

    def kill_worker(self):
        self._kill([self._rng.choice(self._stack.workers)])

    def kill_api(self):
        self._kill([self._rng.choice(self._stack.apis)])

    def kill_redis(self):
        self._kill([self._stack.redis])

    def kill_all(self):
        self._kill(self._stack.roles)

    def kill_worker_in_commit(self):
        self._kill_in_commit(lambda worker: worker)

    def kill_redis_in_commit(self):
        self._kill_in_commit(lambda worker: self._stack.redis)

    def kill_api_in_submission(self):
        api = self._rng.choice(self._stack.apis)
        self._kill_during(api.proxy.hold("submit", REPLY), api)

    def pause_briefly(self):
        self._pause(self._rng.choice(self._stack.roles), self._rng.uniform(0.5, 2))

    def pause_worker_past_its_lease(self):
        began = time.time()
        self._pause(self._rng.choice(self._stack.workers), LEASE_S + 3)
        self.worker_outages.append((began, time.time()))

    def _pause(self, role, pause_s):
        role.pause()
        time.sleep(pause_s)
        role.resume()

    def _kill_in_commit(self, choose_victim):
        worker = self._rng.choice(self._stack.workers)
        self._kill_during(worker.proxy.hold("complete", self._rng.choice([REQUEST, REPLY])), choose_victim(worker))

    def _kill_during(self, hold, victim):
        self.counts["kills_in_a_held_call"] += hold.reached.wait(3)
        self._kill([victim], hold.drop)

    def _kill(self, roles, afterwards=lambda: None):
        began, workers = time.time(), [role for role in roles if role in self._stack.workers]
        for role in roles:
            role.kill()
        afterwards()
        # A dead worker's lease outlasts it, so only its successor's own call shows that it is back.
        joins = [worker.proxy.hold("join", REPLY) for worker in workers]
        for join in joins:
            join.release()
        for role in roles:
            role.start()
        for join in joins:
            join.wait()
        self._stack.start()
        self.worker_outages += [(began, time.time())] * len(workers)

    def _proxied(self):
        return [role for role in self._stack.roles if role.proxy]

    def _break_calls_at_random(self):
        rng = random.Random(self._rng.random())

        def strikes(call, count):
            is_hit = rng.random() < SHARES_OF_WRITES_BROKEN.get(call, SHARE_OF_CALLS_BROKEN)
            self.counts[count] += is_hit
            return is_hit

        for role in self._proxied():
            role.proxy.loses_reply = lambda call: strikes(call, "lost_replies")
            # A dead process's late `join` would rightly make its successor exit.
            role.proxy.delay_s = lambda call: (
                call != "join" and strikes(call, "late_requests") * rng.uniform(0, LONGEST_DELAY_S)
            )


class RandomUser(User):
    """Has a method for each thing that a user does."""

    def __init__(self, api, seed):
        super().__init__(api, seed)
        self.counts = Counter()
        self.crashed = []
        """When each piece of work that failed for two crashes began and ended."""

    def work(self, is_done):
        actions = [
            *[self.single_job, self.batch, self.jobs_on_quregs] * 4,
            *(self.large_result, self.reading_job, self.combine, self.new_qureg, self.new_copy, self.new_state),
            *(self.download, self.cancel_in_mid_job, self.failing_job),
        ]
        self.create()
        self.create(near=self.quregs[0])
        while not is_done():
            action = self.pick(actions)
            action()
            self.counts[action.__name__] += 1

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def cue(self):
        return "dawdle" if self.rng.random() < 0.03 else "plain"

    def settle(self, jobs):
        for job in jobs:
            if self.rng.random() < 0.04:
                self.cancel(job)
        for job in jobs:
            end = self.check(job)
            assert end in (job.proper_end, "cancelled", "worker_crashed"), self.ended[job.id]
            self.counts[end] += 1
            self.counts["completed_on_a_qureg"] += end == "completed" and bool(job.qureg)
            if end == "worker_crashed":
                times = (self.ended[job.id][name] for name in ("created_at", "finished_at"))
                self.crashed.append([datetime.fromisoformat(text).timestamp() for text in times])

    def single_job(self):
        self.settle([self.post(self.job(cue=self.cue()), wait=self.pick([0, 5]))])

    def batch(self):
        jobs = [self.job(cue=self.cue()) for _ in range(self.rng.integers(2, 40))]
        self.settle(self.post_batch(jobs, wait=self.pick([0, 0, 5])))

    def large_result(self):
        self.settle([self.post(self.large_job())])

    def jobs_on_quregs(self):
        quregs = [self.pick(self.quregs) for _ in range(self.rng.integers(1, 16))]
        jobs = [self.job(qureg, self.cue(), measures=self.rng.random() < 0.3) for qureg in quregs]
        self.settle(self.post_batch(jobs) if self.rng.random() < 0.5 else [self.post(job) for job in jobs])

    def reading_job(self):
        source, target = self.pick(self.quregs), self.pick([None, *self.quregs])
        self.settle(self.post_batch([self.job(source), self.job_from(source, target), self.job(source)]))

    def cancel_in_mid_job(self):
        qureg = self.pick(self.quregs)
        jobs = self.post_batch([self.job(qureg, "dawdle"), self.job(qureg)])
        eventually(lambda: read(self.api, jobs[0].id)["status"] != "queued")
        self.cancel(jobs[0])
        self.settle(jobs)

    def failing_job(self):
        qureg = self.pick(self.quregs)
        self.settle(self.post_batch([self.doomed_job(qureg), self.job(qureg)]))

    def combine(self):
        qureg = self.pick(self.quregs)
        other = self.pick([other for other in self.quregs if other is not qureg])
        self.settle([self.post(self.combination(qureg, other, self.cue()))])

    def new_qureg(self):
        self.create(near=self.quregs[0])
        self.trim()

    def new_copy(self):
        copy = self.copy(source := self.pick(self.quregs))
        self.settle([self.post(self.job(source))])
        if self.is_lost(copy):
            self.counts["copies_crashed"] += 1
            self.crashed.append([copy.created_at, time.time()])
            self.upload(copy)
        self.trim()

    def new_state(self):
        self.upload(self.pick(self.quregs))

    def download(self):
        self.check_qureg(self.pick(self.quregs))

    def trim(self):
        """A creation's late request must find its qureg still there, or it would rightly make another."""
        while len(self.quregs) > MOST_QUREGS and time.time() > self.quregs[1].created_at + 5 * LONGEST_DELAY_S:
            self.check_qureg(self.quregs[0])
            self.delete(self.quregs[0])


def run_chaos(folder, seed, jobs, kills, workers=2):
    """Goes on until both counts are reached, and returns its figures. Raises AssertionError at any wrong answer."""
    with open_stack(folder, apis=2, workers=workers) as stack:
        stack.start(*stack.roles)
        started, saboteur, has_stopped = time.monotonic(), Saboteur(stack, seed), threading.Event()
        users = [RandomUser(stack.careful_client(2), [seed, number]) for number in range(USERS)]

        def is_done():
            is_enough = sum(len(user.ended) for user in users) >= jobs and saboteur.counts["kills"] >= kills
            return is_enough or has_stopped.is_set()

        with ThreadPoolExecutor(USERS + 1) as pool:
            sabotage = pool.submit(saboteur.run, is_done)
            sabotage.add_done_callback(lambda _: has_stopped.set())
            tasks = [*(pool.submit(user.work, has_stopped.is_set) for user in users), sabotage]
            try:
                for task in wait(tasks, return_when=FIRST_EXCEPTION).done:
                    task.result()
            finally:
                has_stopped.set()

        audit(api := users[0].api, users)
        for began, ended in (span for user in users for span in user.crashed):
            outages = sum(start <= ended and began <= end for start, end in saboteur.worker_outages)
            assert outages >= 2, f"work failed as crashed twice, during {outages} outages of a worker"
        figures = sum((user.counts for user in users), saboteur.counts) | Counter(
            jobs=sum(len(user.ended) for user in users),
            jobs_run_again=sum(len(runs) > 1 for runs in stack.cues.runs().values()),
            seconds=round(time.monotonic() - started),
        )
        assert_nothing_is_left(stack, api)
        return figures


def assert_nothing_is_left(stack, api):
    remove_everything(api)
    # A transfer whose API died keeps its file for some minutes.
    kept = {(stack.stored.hget(task, "file") or b"").decode() for task in stack.stored.scan_iter("ketserve:job:*")}
    eventually(lambda: {path.name for path in stack.state_files()} <= kept)
    assert not [key for kind in ("request", "results", "qureg", "journal") for key in stack.stored.keys(f"*:{kind}:*")]
    workers = api.get("/v1/info").json()["workers"]
    assert [(worker["pending_jobs"], worker["reserved_bytes"]) for worker in workers] == [(0, 0)] * len(stack.workers)
    assert not any(api.get("/v1/info").json()["usage"].values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=10_000, help="the least number of jobs")
    parser.add_argument("--kills", type=int, default=50, help="the least number of kills")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the logs and the data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.keep or Path(scratch)
        figures = run_chaos(folder.absolute(), arguments.seed, arguments.jobs, arguments.kills, arguments.workers)
    print(json.dumps(figures, indent=2, sort_keys=True))
    print("Nothing was lost, doubled or wrong.")


if __name__ == "__main__":
    main()
