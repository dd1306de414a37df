"""A thousand requests that wait at once, each on a connection of its own."""

import argparse
import asyncio
import json
import resource
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from typing import Any, NamedTuple

import httpx
import numpy as np

from benchmarks.serving import Service, any_service
from benchmarks.small_circuits import SmallCircuit, endless_job, random_circuit
from benchmarks.tables import milliseconds, print_header, print_row
from ketserve_cli.listening import allow_many_connections

WAITERS = 1000
HELD_S = 5
"""Long enough for every request to be read, and to go through the API's polling twice."""
USUAL_OPEN_FILES = 1024


class Wait(NamedTuple):
    request_line: str
    body: bytes
    circuit: SmallCircuit


class Answer(NamedTuple):
    at: float
    content: bytes


async def ask(service: Service, wait: Wait, sent: asyncio.Barrier) -> Answer:
    """HTTP by hand, because a client library takes longer over a thousand answers than the service does."""
    url = httpx.URL(service.url)
    headers = service.headers | {"Host": url.netloc.decode(), "Content-Length": str(len(wait.body))}
    head = [f"{wait.request_line}?wait=60 HTTP/1.1", "Connection: close", *map(": ".join, headers.items())]
    try:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        writer.write("\r\n".join([*head, "", ""]).encode() + wait.body)
    finally:
        await sent.wait()
    with closing(writer):
        content = await reader.read()
        return Answer(time.time(), content)


async def ask_all(service: Service, waits: list[Wait], release: Callable[[], None]) -> list[Answer | BaseException]:
    sent = asyncio.Barrier(len(waits) + 1)
    answers = asyncio.gather(*(ask(service, wait, sent) for wait in waits), return_exceptions=True)
    await sent.wait()
    await asyncio.sleep(HELD_S)
    await asyncio.to_thread(release)
    return await answers


@contextmanager
def busy_workers(service: Service, client: httpx.Client) -> Iterator[Callable[[], None]]:
    """Gives the call that frees them."""
    ids = [client.post("/v1/jobs", json=endless_job()).raise_for_status().json()["id"] for _ in service.worker_names()]

    def release() -> None:
        while ids:
            if client.post(f"/v1/jobs/{ids.pop()}/cancel").raise_for_status().json()["status"] != "cancelled":
                raise SystemExit("A job that was to keep its worker busy ended by itself.")

    try:
        yield release
    finally:
        release()


def report(name: str, waits: list[Wait], answers: list[Answer | BaseException]) -> bool:
    errors, delays = Counter[str](), []
    for wait, answer in zip(waits, answers, strict=True):
        if isinstance(answer, BaseException):
            errors[repr(answer)] += 1
        elif not answer.content.startswith(b"HTTP/1.1 200"):
            errors[repr(answer.content.partition(b"\r\n")[0])] += 1
        elif not wait.circuit.agrees_with(job := _job_in(answer)):
            errors["a wrong result"] += 1
        else:
            delays.append(answer.at - datetime.fromisoformat(job["finished_at"]).timestamp())
    print_row(name, f"{len(waits):,}", errors.total(), *map(milliseconds, np.percentile(delays or [np.nan], [50, 100])))
    for error, count in errors.items():
        print(f"{count} times: {error}")
    return not errors


def _job_in(answer: Answer) -> Any:
    return json.loads(answer.content.partition(b"\r\n\r\n")[2])


def run(arguments: argparse.Namespace) -> bool:
    rng = np.random.default_rng(arguments.seed)
    circuits = [random_circuit(rng) for _ in range(WAITERS)]
    # The service starts as it would from a login shell, and has to raise this limit for itself.
    resource.setrlimit(resource.RLIMIT_NOFILE, (USUAL_OPEN_FILES, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    with any_service(arguments) as service, service.client() as client:
        allow_many_connections()
        print(f"{', '.join(service.worker_names())}; seed {arguments.seed}. Delays run from a job's end.\n")
        print_header("Requests", "Waiters", "Errors", "Median delay, ms", "Longest delay, ms")
        with busy_workers(service, client) as release:
            job_id = client.post("/v1/jobs", json=circuits[0].job("counts")).raise_for_status().json()["id"]
            waits = [Wait(f"GET /v1/jobs/{job_id}", b"", circuits[0])] * WAITERS
            passed = report("GET, all for one job", waits, asyncio.run(ask_all(service, waits, release)))
        with busy_workers(service, client) as release:
            waits = [Wait("POST /v1/jobs", json.dumps(one.job("counts")).encode(), one) for one in circuits]
            passed &= report("POST, each with its own job", waits, asyncio.run(ask_all(service, waits, release)))
    return passed
