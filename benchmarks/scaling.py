"""Whether time and memory grow linearly with the number of gates, through HTTP, in each format."""

import argparse
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
import psutil

from benchmarks.oversized import HEADER, encode
from benchmarks.serving import own_service
from benchmarks.tables import print_header, print_row

MIB = 1 << 20
SIZES = (100_000, 300_000, 1_000_000)
MOST_GROWTH = 1.25
"""Of the cost of one gate, from the smallest size to the largest."""
LEAST_BYTES = 32 * MIB
"""Growth below this is lost among the memory that a process has freed but kept."""
DEFAULT_QUBITS = 12
_SAMPLE_EVERY_S = 0.005
_SETTLE_S = 1

_Gate = tuple[str, list[int], list[float]]


class Usage:
    """Samples the memory and the processor time of some processes together, from a thread. They may end meanwhile."""

    def __init__(self, processes: list[psutil.Process]) -> None:
        self._spent_s = dict.fromkeys(processes, 0.0)
        self._has_ended = threading.Event()
        self._thread = threading.Thread(target=self._watch)
        self.first_bytes = self.peak_bytes = self._sample()
        self._first_s = sum(self._spent_s.values())

    @property
    def processor_s(self) -> float:
        return sum(self._spent_s.values()) - self._first_s

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._has_ended.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._has_ended.wait(_SAMPLE_EVERY_S):
            self.peak_bytes = max(self.peak_bytes, self._sample())

    def _sample(self) -> int:
        total = 0
        for process in self._spent_s:
            with suppress(psutil.NoSuchProcess):
                total += process.memory_info().rss
                self._spent_s[process] = sum(process.cpu_times()[:2])
        return total


class Cost(NamedTuple):
    """Processor time, which other load on the machine changes less than it does the clock's."""

    api_s: float
    worker_s: float
    api_bytes: float
    worker_bytes: float


def _there_and_back(count: int, num_qubits: int, seed: int) -> Iterator[_Gate]:
    """Random gates, their inverses, and an X on qubit 0, so that the answer is known."""
    rng, half = np.random.default_rng(seed), count // 2
    names = rng.choice(["h", "rx", "rz", "cx", "cz"], half).tolist()
    firsts = rng.integers(num_qubits, size=half)
    pairs = np.stack([firsts, (firsts + rng.integers(1, num_qubits, half)) % num_qubits], axis=1).tolist()
    drawn = list(zip(names, pairs, rng.uniform(-3, 3, half).tolist(), strict=True))
    for sign, gates in ((1, drawn), (-1, drawn[::-1])):
        for name, pair, angle in gates:
            yield name, pair if name[0] == "c" else pair[:1], [sign * angle] if name[0] == "r" else []
    yield "x", [0], []


def _as_json(gates: Iterator[_Gate], num_qubits: int) -> dict[str, Any]:
    ops = [{"op": name, "qubits": qubits} | ({"params": params} if params else {}) for name, qubits, params in gates]
    return {"num_qubits": num_qubits, "ops": ops}


def _as_qasm(gates: Iterator[_Gate], num_qubits: int) -> dict[str, Any]:
    lines = (
        f"{name}{f'({params[0]})' if params else ''} {','.join(f'q[{qubit}]' for qubit in qubits)};\n"
        for name, qubits, params in gates
    )
    return {"qasm": f"{HEADER}qreg q[{num_qubits}];\n{''.join(lines)}"}


def _as_qsim(gates: Iterator[_Gate], num_qubits: int) -> dict[str, Any]:
    lines = (" ".join(map(str, (time, name, *qubits, *params))) for time, (name, qubits, params) in enumerate(gates))
    return {"qsim": "\n".join([str(num_qubits), *lines])}


FORMATS = {"JSON": _as_json, "QASM": _as_qasm, "qsim": _as_qsim}


def _measure(device: str, warm_up: bytes, body: bytes) -> Cost:
    """On a fresh service, whose processes hold no memory from an earlier size. Idle threads would spin."""
    with own_service(device, NUMBA_NUM_THREADS="1") as service, service.client() as client:
        client.post("/v1/jobs?wait=60", content=warm_up).raise_for_status()
        time.sleep(_SETTLE_S)
        with Usage(service.processes("api")) as api, Usage(service.processes("worker")) as worker:
            job = client.post("/v1/jobs", content=body).raise_for_status().json()
            while job["status"] in ("queued", "running"):
                job = client.get(f"/v1/jobs/{job['id']}?wait=60").raise_for_status().json()
    if job["status"] != "completed" or abs(job["results"]["p"]["value"][0] - 1) > 1e-8:
        raise SystemExit(f"A wrong answer: {job}")
    grown = (memory.peak_bytes - memory.first_bytes for memory in (api, worker))
    return Cost(api.processor_s, worker.processor_s, *grown)


def run(arguments: argparse.Namespace) -> bool:
    num_qubits, growths = (arguments.qubits or [DEFAULT_QUBITS])[0], []
    print(f"{num_qubits} qubits, seed {arguments.seed}; the least of {arguments.repeats} runs\n")
    print_header(
        "Format", "Gates", "Body, MiB", "API and checker, s", "Worker, s", "API and checker, MiB", "Worker, MiB"
    )
    for name, write in FORMATS.items():
        outputs = {"p": {"type": "probabilities", "indices": [1]}}
        warm_up, *bodies = (
            encode(
                {"circuit": write(_there_and_back(size, num_qubits, arguments.seed), num_qubits), "outputs": outputs}
            )
            for size in (1000, *SIZES)
        )
        costs = []
        for size, body in zip(SIZES, bodies, strict=True):
            cost = np.min([_measure(arguments.device, warm_up, body) for _ in range(arguments.repeats)], axis=0)
            times, sizes = (f"{value:.2f}" for value in cost[:2]), (f"{value / MIB:,.0f}" for value in cost[2:])
            print_row(name, f"{size:,}", f"{len(body) / MIB:.1f}", *times, *sizes)
            costs.append(np.maximum(cost, Cost(0, 0, LEAST_BYTES, LEAST_BYTES)) / size)
        growths.append(costs[-1] / costs[0])
        print_row(name, "a gate, largest to smallest", "", *(f"{growth:.2f}×" for growth in growths[-1]))
    print(f"\nThe cost of a gate grows by a factor of at most {np.max(growths):.2f}. Target: {MOST_GROWTH}.")
    return bool(np.max(growths) <= MOST_GROWTH)
