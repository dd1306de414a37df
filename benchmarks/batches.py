"""Distinct small circuits a second through batches, from the first byte sent to the last result parsed."""

import argparse
import json
import os
import statistics
import time
from typing import NamedTuple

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


HEADLINE = Case()
OTHER_CASES = (
    Case(num_qubits=2, num_gates=10),
    Case(num_qubits=10, num_gates=100),
    Case(circuits=100),
    Case(circuits=10_000),
    Case(as_qasm=True),
    Case(output="expectation"),
)


def measure_rate(client: httpx.Client, case: Case, rng: Generator) -> float:
    circuits = [random_circuit(rng, case.num_qubits, case.num_gates) for _ in range(case.circuits)]
    body = json.dumps({"jobs": [circuit.job(case.output, as_qasm=case.as_qasm) for circuit in circuits]}).encode()
    start = time.perf_counter()
    jobs = client.post("/v1/batches?wait=60", content=body).raise_for_status().json()["items"]
    seconds = time.perf_counter() - start
    for circuit, job in zip(circuits, jobs, strict=True):
        if not circuit.agrees_with(job):
            raise SystemExit(f"A wrong or missing answer: {job}")
    return case.circuits / seconds


def report(service: Service, case: Case, rng: Generator, repeats: int) -> float:
    """The median rate. Every batch has new circuits, so none can use another's plan."""
    with service.client() as client:
        first, *rates = (measure_rate(client, case, rng) for _ in range(1 + repeats))
    shape = (case.num_qubits, case.num_gates, "QASM" if case.as_qasm else "JSON", case.output)
    figures = (f"{rate:,.0f}" for rate in (first, statistics.median(rates), max(rates)))
    print_row(f"{case.circuits:,}", *shape, len(service.worker_names()), *figures)
    return statistics.median(rates)


def run(arguments: argparse.Namespace) -> bool:
    rng = np.random.default_rng(arguments.seed)
    with any_service(arguments) as service:
        print(f"{', '.join(service.worker_names())}; seed {arguments.seed}. Circuits a second:\n")
        print_header("Batch", "Qubits", "Gates", "Format", "Output", "Workers", "First batch", "Median", "Best")
        headline = report(service, HEADLINE, rng, arguments.repeats)
        for case in () if arguments.headline else OTHER_CASES:
            report(service, case, rng, arguments.repeats)
    if not (arguments.url or arguments.headline):
        threads = str(max(1, (os.cpu_count() or 1) // 2))
        with own_service(arguments.device, "--workers=2", NUMBA_NUM_THREADS=threads) as service:
            while len(service.worker_names()) < 2:
                time.sleep(0.1)
            report(service, HEADLINE, rng, arguments.repeats)
    print(f"\nEvery answer agrees with the reference. The target is a median of {TARGET_A_SECOND:,} in the first row.")
    return headline >= TARGET_A_SECOND
