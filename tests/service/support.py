"""Requests, processes and waiting, shared by the service's tests."""

import io
import os
import re
import subprocess
import sys
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import httpx
import numpy as np
import psutil
from fastapi.testclient import TestClient

from ketserve.results import WorkerInfo
from ketserve_api.app import create_app
from ketserve_api.settings import ApiSettings, ServiceLimits
from ketserve_kernels import open_backend, warm_up
from ketserve_store.records import RESULTS_BLOB
from ketserve_store.workers import Ending, WorkerStore
from ketserve_worker.attempt import Shutdown
from ketserve_worker.monitor import Monitor
from ketserve_worker.runner import Runner

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"
KEY = "a-test-key"
PATIENCE_S = 600
"""Long enough for a first compilation on a slow machine. Only a failing test waits this long."""

BELL = {"num_qubits": 2, "ops": [{"op": "h", "qubits": [0]}, {"op": "cx", "qubits": [0, 1]}]}
BELL_JOB = {"circuit": BELL, "outputs": {"p": {"type": "probabilities"}}}
QASM_HEADER = 'OPENQASM 2.0;\ninclude "qelib1.inc";\n'


def gate_on_each(op, qubits, num_qubits):
    return {"num_qubits": num_qubits, "ops": [{"op": op, "qubits": [qubit]} for qubit in qubits]}


def long_job(num_qubits=24, **fields):
    """A deep circuit that entangles every qubit, and runs for far longer than any test waits on it."""
    wires = ",".join(f"a{qubit}" for qubit in range(num_qubits))
    layer = " ".join(
        f"u3({0.1 + qubit},0.7,0.3) a{qubit}; cx a{qubit},a{(qubit + 7) % num_qubits};" for qubit in range(num_qubits)
    )
    call = f"block {','.join(f'q[{qubit}]' for qubit in range(num_qubits))};\n"
    definitions = f"gate layer {wires} {{ {layer} }}\ngate block {wires} {{ {f'layer {wires}; ' * 50} }}\n"
    return {"circuit": {"qasm": f"{QASM_HEADER}{definitions}qreg q[{num_qubits}];\n{call * 40}"}, **fields}


def rotation_job(num_qubits=1, **fields):
    """Turns qubit 0 by the parameter t, after which its Z has the expectation cos t."""
    return {"circuit": {"num_qubits": num_qubits, "ops": [{"op": "ry", "qubits": [0], "params": ["t"]}]}, **fields}


def on_z(kind="expectation", **fields):
    return {"type": kind, "observable": [{"pauli": "Z0"}], **fields}


def read_manual():
    return "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))


def eventually(condition, process=None):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        assert process is None or process.poll() is None, f"{process.args} exited"
        time.sleep(0.02)
    return found


def submit(api, job=BELL_JOB, **settings):
    response = api.post("/v1/jobs", json=job, **settings)
    assert response.status_code == 202, response.text
    return response.json()["id"]


def submit_each(api, jobs):
    return [job["id"] for job in api.post("/v1/batches", json={"jobs": jobs}).json()["items"]]


def read(api, job_id):
    response = api.get(f"/v1/jobs/{job_id}")
    assert response.status_code == 200, response.text
    return response.json()


def listed(api, query=""):
    return [job["id"] for job in api.get(f"/v1/jobs?{query}").json()["items"]]


def job_keys(stored):
    lasting = (b"worker", b"lease", b"sequence", b"format", b"metrics")
    return {key for key in stored.scan_iter() if not any(word in key for word in lasting)}


def finished(api, job_id):
    eventually(lambda: api.get(f"/v1/jobs/{job_id}?wait=5").json()["status"] not in ("queued", "running"))
    return read(api, job_id)


def start_running(api, job):
    job_id = submit(api, job)
    eventually(lambda: read(api, job_id)["status"] != "queued")
    assert read(api, job_id)["status"] == "running"
    return job_id


def complete(api, job):
    done = finished(api, submit(api, job))
    assert (done["status"], done["error"]) == ("completed", None)
    return done


def download(api, result):
    response = api.get(result["url"])
    assert int(response.headers["content-length"]) == len(response.content)
    array = np.load(io.BytesIO(response.content))
    assert (list(array.shape), array.dtype.name) == (result["shape"], result["dtype"])
    return array


def assert_problem(response, status, code):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert problem["title"] and problem["detail"]
    return problem["detail"]


def traced_peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def record_calls(monkeypatch, holder, method):
    calls, call = [], getattr(holder, method)
    monkeypatch.setattr(holder, method, lambda function, *others: calls.append(function) or call(function, *others))
    return calls


def data_dir_of(redis_url):
    """Each test's Redis has a directory of its own, which its API and workers share."""
    return Path(unquote(redis_url.removeprefix("unix://"))).parent


def open_api(redis_url, keys=(), **limits):
    settings = ApiSettings(redis_url, data_dir_of(redis_url), keys, ServiceLimits(**limits))
    return TestClient(create_app(settings), base_url="http://127.0.0.1")


def ketserve_command(*arguments, **variables):
    """Arguments for subprocess, with none of the developer's own settings but the cache of compiled code."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("KETSERVE_") or name == "KETSERVE_CACHE_DIR"
    }
    command = [sys.executable, "-m", "ketserve_cli", *map(str, arguments)]
    return {"args": command, "env": inherited | variables, "text": True}


@contextmanager
def background(**settings):
    with subprocess.Popen(**settings) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def worker_process(api, redis_url, *arguments, device="cpu"):
    shared = {"KETSERVE_REDIS_URL": redis_url, "KETSERVE_DATA_DIR": str(data_dir_of(redis_url))}
    command = ketserve_command("worker", "--device", device, *arguments, **shared)
    with background(**command) as process:
        eventually(lambda: api.get("/readyz").is_success, process)
        yield process


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Served(NamedTuple):
    process: subprocess.Popen
    api: httpx.Client

    def descendants(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def serving(data_dir, *arguments, **variables):
    command = ketserve_command("serve", "--port", 0, "--data-dir", data_dir, "--device", "cpu", *arguments, **variables)
    with background(**command, stdout=subprocess.PIPE) as process:
        url = re.search(r"http://\S+\d", process.stdout.readline())[0]
        with httpx.Client(base_url=url, timeout=PATIENCE_S, trust_env=False) as api:
            yield Served(process, api)


class ScriptedWorker:
    """The store's side of a worker, driven step by step, so that a test chooses the order of events."""

    def __init__(self, redis_url, worker_id="scripted", memory_bytes=1 << 30, device="cpu"):
        self.store = WorkerStore(redis_url, worker_id)
        self.info = WorkerInfo(
            id=worker_id, device=device, name=worker_id, memory_bytes=memory_bytes, free_bytes=0, max_qubits={}
        )
        self.store.join(self.info)

    def queue(self):
        key = f"rq:queue:{self.info.id}"
        with self.store.redis.pipeline() as together:
            popped, waiting = together.lrange(f"{key}:intermediate", 0, -1).lrange(key, 0, -1).execute()
        return [job_id.decode() for job_id in popped + waiting]

    def pop(self):
        self.store.prepare_queue()
        key = f"rq:queue:{self.info.id}"
        return self.store.redis.lmove(key, f"{key}:intermediate").decode()

    def take(self):
        return self.store.claim(self.pop())

    def complete(self, claim, blobs=None):
        """Whether the claim still held."""
        staged = self.store.stage(claim, blobs or {RESULTS_BLOB: [b"{}"]})
        return claim.job_id in self.store.complete([Ending(claim, staged, 0.5)]).completed


@cache
def cpu_backend():
    """Warm, since loading it in a job could outlast a stepped worker's lease."""
    warm_up(backend := open_backend("cpu"))
    return backend


class SteppedWorker(ScriptedWorker):
    """A real runner and simulator in the test's process, which work only when told to. A new one is a restart."""

    def __init__(self, redis_url, worker_id="scripted", memory_bytes=1 << 30):
        backend = cpu_backend()
        super().__init__(redis_url, worker_id, memory_bytes)
        self.shutdown = Shutdown()
        self.monitor = Monitor(self.store, self.info, self.shutdown)
        self.runner = Runner(backend, self.info, self.store, data_dir_of(redis_url), self.monitor, self.shutdown)

    def step(self, goes_on=False):
        self.store.renew(self.info, accepting=True)
        self.runner.run_job(self.pop(), goes_on=goes_on)

    def drain(self):
        while self.queue():
            self.step()

    def during(self, call, *arguments, **settings):
        """Makes a call that waits for the worker."""
        self.store.renew(self.info, accepting=True)
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(call, *arguments, **settings)
            while not wait([answer], 0.002).done:
                self.drain()
            return answer.result()
