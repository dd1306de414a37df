"""The memory of the API and the worker after a tenth of a long run of mixed jobs, and after all of it."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import httpx
import numpy as np
from numpy.random import Generator

from benchmarks.families import op
from benchmarks.serving import Role, own_service
from benchmarks.small_circuits import OUTPUTS, SmallCircuit, endless_job, random_circuit
from benchmarks.tables import print_header, print_row

TARGET_GROWTH = 0.10
JOBS_A_ROUND = 1000
ROLES: tuple[Role, ...] = ("api", "worker")
_CALLERS = 4
_MIB = 1 << 20


def check(is_right: bool, job: Any) -> None:
    if not is_right:
        raise SystemExit(f"A wrong or missing answer: {job}")


def post(client: httpx.Client, path: str, body: Any = None, **headers: str) -> Any:
    return client.post(path, json=body, headers=headers).raise_for_status().json()


def varied_job(rng: Generator) -> tuple[SmallCircuit, dict[str, Any]]:
    circuit = random_circuit(rng, int(rng.integers(2, 11)), int(rng.integers(10, 80)))
    return circuit, circuit.job(rng.choice(list(OUTPUTS)), as_qasm=rng.random() < 0.2)


def run_singles(client: httpx.Client, rng: Generator, count: int) -> None:
    def run_one(circuit: SmallCircuit, request: dict[str, Any], key: str) -> None:
        job = post(client, "/v1/jobs?wait=60", request, **{"Idempotency-Key": key})
        check(circuit.agrees_with(job), job)
        if array := job["results"].get("probabilities"):
            client.get(array["url"]).raise_for_status()
            client.delete(f"/v1/jobs/{job['id']}").raise_for_status()

    with ThreadPoolExecutor(_CALLERS) as pool:
        for posted in [pool.submit(run_one, *varied_job(rng), rng.bytes(16).hex()) for _ in range(count)]:
            posted.result()


def run_batch(client: httpx.Client, rng: Generator, count: int) -> None:
    circuits, requests = zip(*(varied_job(rng) for _ in range(count)), strict=True)
    for circuit, job in zip(circuits, post(client, "/v1/batches?wait=60", {"jobs": requests})["items"], strict=True):
        check(circuit.agrees_with(job), job)


def run_on_qureg(client: httpx.Client, rng: Generator, count: int) -> None:
    qureg = post(client, "/v1/quregs", {"num_qubits": 8})["id"]
    steps = [random_circuit(rng, 8, 5) for _ in range(count)]
    for step in steps:
        job = post(client, "/v1/jobs?wait=60", step.job("probabilities") | {"qureg": qureg})
    check(SmallCircuit(8, [one for step in steps for one in step.ops]).agrees_with(job), job)
    client.get(f"/v1/quregs/{qureg}/state").raise_for_status()
    client.delete(f"/v1/quregs/{qureg}").raise_for_status()


def run_failures(client: httpx.Client, rng: Generator, count: int) -> None:
    """Each comes with a request that is refused, which is no job."""
    for _ in range(count):
        ops = [op("rz", 0, params=(rng.normal(),)), {"op": "collapse", "qubits": [0], "outcomes": [1]}]
        job = post(client, "/v1/jobs?wait=60", {"circuit": {"num_qubits": 2, "ops": ops}})
        check(job["status"] == "failed", job)
        refusal = client.post("/v1/jobs", json={"circuit": {"num_qubits": 2, "ops": [op(rng.bytes(4).hex(), 0)]}})
        check(refusal.status_code == httpx.codes.UNPROCESSABLE_ENTITY, refusal.text)


def run_cancels(client: httpx.Client, rng: Generator, count: int) -> None:
    """One while it runs, and the others while they are queued behind it."""
    ids = [post(client, "/v1/jobs", endless_job())["id"]]
    while client.get(f"/v1/jobs/{ids[0]}").raise_for_status().json()["status"] == "queued":
        time.sleep(0.01)
    ids += [post(client, "/v1/jobs", varied_job(rng)[1])["id"] for _ in range(count - 1)]
    for job_id in reversed(ids):
        job = post(client, f"/v1/jobs/{job_id}/cancel")
        check(job["status"] == "cancelled", job)


ROUND = (
    (run_cancels, 20),
    (run_failures, 30),
    (run_on_qureg, 50),
    (run_batch, 700),
    (run_batch, 50),
    (run_singles, 150),
)
assert sum(count for _, count in ROUND) == JOBS_A_ROUND


def run(arguments: argparse.Namespace) -> bool:
    rng, levels = np.random.default_rng(arguments.seed), []
    rounds_a_row = max(1, arguments.jobs // JOBS_A_ROUND // 10)
    with own_service(arguments.device):  # A worker that has just compiled has freed enough memory to hide a leak in.
        pass
    with own_service(arguments.device) as service, service.client() as client:
        parents = [service.processes(role)[0] for role in ROLES]
        print(f"{', '.join(service.worker_names())}; seed {arguments.seed}\n")
        print_header("Jobs", "API and its children, MiB", "Worker, MiB", "API's open files", "Worker's open files")
        for row in range(1, 11):
            for run_jobs, count in ROUND * rounds_a_row:
                run_jobs(client, rng, count)
            if not all(parent.is_running() for parent in parents):
                raise SystemExit("A process was restarted, which would hide a leak.")
            levels.append([service.resident_bytes(role) for role in ROLES])
            sizes = (f"{size / _MIB:.1f}" for size in levels[-1])
            print_row(f"{row * rounds_a_row * JOBS_A_ROUND:,}", *sizes, *(parent.num_fds() for parent in parents))
    api, worker = np.divide(levels[-1], levels[0]) - 1
    print(f"\nSince the first row: the API {api:+.1%}, the worker {worker:+.1%}. The target is {TARGET_GROWTH:+.0%}.")
    return bool(max(api, worker) <= TARGET_GROWTH)
