"""One-gate jobs on a warm qureg, through HTTP, beside one bare pass over a state of that size."""

import argparse
import importlib
import statistics
import time
from collections.abc import Callable
from typing import Any

import httpx
import numpy as np

from benchmarks.circuits import LARGEST_DIFFERENCE
from benchmarks.families import Op, entangled_input, haar_random, op
from benchmarks.tables import hardware, print_header, print_row
from ketserve.operators import Precision
from ketserve_kernels import Backend
from ketserve_kernels.backend import AMPLITUDE_TYPES

TARGETS = {("H100", 30): 1.3}
JOBS = 30


def bare_pass_s(backend: Backend, num_qubits: int, precision: Precision) -> float:
    """Scales an array in place, with CuPy or NumPy."""
    arrays = importlib.import_module("cupy" if backend.device == "cuda" else "numpy")
    state, times = arrays.ones(AMPLITUDE_TYPES[precision].itemsize << num_qubits >> 4, complex), []
    for _ in range(8):
        start = time.perf_counter()
        state *= 0.5
        state[0].item()  # Waits for a GPU.
        times.append(time.perf_counter() - start)
    del state
    if backend.device == "cuda":
        arrays.get_default_memory_pool().free_all_blocks()
    return min(times)


def compare(client: httpx.Client, backend: Backend, num_qubits: int, precision: Precision, seed: int) -> bool:
    rng, bare = np.random.default_rng(seed), bare_pass_s(backend, num_qubits, precision)
    created = client.post("/v1/quregs", json={"num_qubits": num_qubits, "precision": precision})
    qureg = created.raise_for_status().json()["id"]

    def run_job(ops: list[Op], **fields: Any) -> tuple[float, Any]:
        start, request = time.perf_counter(), {"qureg": qureg, "circuit": {"ops": ops}, **fields}
        job = client.post("/v1/jobs?wait=60", json=request).raise_for_status().json()
        return time.perf_counter() - start, job

    gates: dict[str, Callable[[int, int], Op]] = {
        "h": lambda first, second: op("h", first),
        "rz": lambda first, second: op("rz", first, params=(rng.normal(),)),
        "cx": lambda first, second: op("cx", first, second),
        "two-qubit unitary": lambda first, second: haar_random(rng, first, second),
    }
    print(f"\n{backend.name}, {num_qubits} qubits, {precision}; a bare pass takes {1e3 * bare:.2f} ms\n")
    print_header("Gate", "Median run_s, ms", "Ratio", "Largest, ms", "Median round trip, ms")
    target, passed = TARGETS.get((hardware(backend.name, backend.device), num_qubits), np.inf), True
    try:
        history = list(entangled_input(num_qubits, rng))
        run_job(history)
        for name, gate in gates.items():
            ops = [gate(*rng.permutation(num_qubits)[:2].tolist()) for _ in range(JOBS)]
            history += ops
            trips, jobs = zip(*(run_job([one]) for one in ops), strict=True)
            times = [job["timings"]["run_s"] for job in jobs]
            median = statistics.median(times)
            passed &= median <= target * bare
            milliseconds = (f"{1e3 * seconds:.2f}" for seconds in (max(times), statistics.median(trips)))
            print_row(name, f"{1e3 * median:.2f}", f"{median / bare:.2f}", *milliseconds)
        undoing = [one | {"inverse": True} for one in reversed(history)]
        _, job = run_job(undoing, outputs={"zero": {"type": "amplitudes", "indices": [0]}})
    finally:
        client.delete(f"/v1/quregs/{qureg}")
    error = abs(complex(*job["results"]["zero"]["value"][0]) - 1)
    print(f"\nUndoing every gate gives the first state to {error:.0e}." + f" Target {target}." * (target < np.inf))
    return passed and error <= LARGEST_DIFFERENCE[precision]


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    sizes = arguments.qubits or [30 if backend.device == "cuda" else 24]
    with httpx.Client(base_url=arguments.url or "http://127.0.0.1:8000", timeout=90) as client:
        passed = [compare(client, backend, size, one, arguments.seed) for size in sizes for one in arguments.precisions]
    return all(passed)
