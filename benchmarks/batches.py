"""Distinct small circuits a second through batches, from the first byte sent to the last result parsed."""

import argparse
import json
import os
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import Any, NamedTuple

import httpx
import numpy as np
from numpy.random import Generator

from benchmarks.serving import Service, any_service, own_service
from benchmarks.small_circuits import random_circuit
from benchmarks.tables import print_header, print_row

TARGET_A_SECOND = 1000


class Case(NamedTuple):
    circuits: int = 1000
    num_qubits: int = 5
    num_gates: int = 30
    output: str = "counts"
    as_qasm: bool = False
    callers: int = 1
    batches_each: int = 1


HEADLINE = Case()
SEVERAL_CALLERS = Case(callers=3, batches_each=3)
"""One caller leaves the worker idle while its batch is checked, and the API while it runs."""
OTHER_CASES = (
    Case(num_qubits=2, num_gates=10),
    Case(num_qubits=10, num_gates=100),
    Case(circuits=100),
    Case(circuits=10_000),
    Case(as_qasm=True),
    Case(output="expectation"),
)


def measure_rate(client: httpx.Client, case: Case, rng: Generator) -> float:
    batches = [
        [random_circuit(rng, case.num_qubits, case.num_gates) for _ in range(case.circuits)]
        for _ in range(case.callers * case.batches_each)
    ]
    requests = ({"jobs": [one.job(case.output, as_qasm=case.as_qasm) for one in batch]} for batch in batches)
    bodies = [json.dumps(request).encode() for request in requests]

    def send(body: bytes) -> Any:
        return client.post("/v1/batches?wait=60", content=body).raise_for_status().json()["items"]

    with ThreadPoolExecutor(case.callers) as callers:
        start = time.perf_counter()
        answers = list(callers.map(send, bodies))
        seconds = time.perf_counter() - start
    for circuit, job in zip(chain(*batches), chain(*answers), strict=True):
        if not circuit.agrees_with(job):
            raise SystemExit(f"A wrong or missing answer: {job}")
    return len(batches) * case.circuits / seconds


def report(service: Service, case: Case, rng: Generator, repeats: int) -> float:
    """The median rate. Every batch has new circuits, so none can use another's plan."""
    with service.client() as client:
        first, *rates = (measure_rate(client, case, rng) for _ in range(1 + repeats))
    shape = (case.num_qubits, case.num_gates, "QASM" if case.as_qasm else "JSON", case.output)
    figures = (f"{rate:,.0f}" for rate in (first, statistics.median(rates), max(rates)))
    print_row(f"{case.circuits:,}", *shape, case.callers, len(service.worker_names()), *figures)
    return statistics.median(rates)


def run(arguments: argparse.Namespace) -> bool:
    rng = np.random.default_rng(arguments.seed)
    with any_service(arguments) as service:
        print(f"{', '.join(service.worker_names())}; seed {arguments.seed}. Circuits a second:\n")
        print_header("Batch", "Qubits", "Gates", "Format", "Output", "Callers", "Workers", "First", "Median", "Best")
        headline = report(service, HEADLINE, rng, arguments.repeats)
        for case in (SEVERAL_CALLERS,) if arguments.headline else (SEVERAL_CALLERS, *OTHER_CASES):
            report(service, case, rng, arguments.repeats)
    if not (arguments.url or arguments.headline):
        threads = str(max(1, (os.cpu_count() or 1) // arguments.workers))
        with own_service(arguments.device, f"--workers={arguments.workers}", NUMBA_NUM_THREADS=threads) as service:
            while len(service.worker_names()) < arguments.workers:
                time.sleep(0.1)
            for case in (HEADLINE, SEVERAL_CALLERS):
                report(service, case, rng, arguments.repeats)
    print(f"\nEvery answer agrees with the reference. The target is a median of {TARGET_A_SECOND:,} in the first row.")
    return headline >= TARGET_A_SECOND
