"""A Heisenberg expectation at many points, beside a loop over cuStateVec Ex on a GPU and over qsim on a CPU."""

import argparse
import time
from contextlib import closing

import numpy as np
from pydantic_core import to_json

from benchmarks.circuits import LARGEST_DIFFERENCE, open_peer, precisions_with_peer
from benchmarks.jobs import as_numbers, time_job
from benchmarks.observables import as_output, heisenberg
from benchmarks.tables import hardware, milliseconds, print_header, print_row
from benchmarks.variational import Parametrised, layered_ops
from ketserve.jobs import read_job
from ketserve.limits import Limits
from ketserve.operators import Precision
from ketserve_kernels import Backend

TARGETS = {("H100", 16, "ansatz", 10_000): 20.0}
TRIAL_POINTS = 20


def compare(backend: Backend, num_qubits: int, precision: Precision, arguments: argparse.Namespace) -> bool:
    seed, count, terms, passed = arguments.seed, arguments.points, heisenberg(num_qubits), True
    peer_count = min(arguments.peer_points or count, count)
    trial_count = min(arguments.trial or TRIAL_POINTS, peer_count)
    with closing(open_peer(backend, num_qubits, precision)) as peer:
        print(f"\n{backend.name}, {num_qubits} qubits, {count:,} points, {precision}, seed {seed}")
        scaled = f", and it is timed on {peer_count:,} and scaled up" * (peer_count < count)
        print(f"The peer's setting is chosen on {trial_count} points{scaled}.\n")
        titles = f"{peer.name}, ms", "Without Python, ms", "Its best fusion", "Ketserve, ms", "Ratio", "Without Python"
        print_header("Family", "Parameters", *titles, "Target", "Difference", "Request, MB", "Reading it, ms")
        for name in arguments.families or ["ansatz"]:
            rng = np.random.default_rng(seed)
            circuit = Parametrised(layered_ops(name, num_qubits, rng, arguments.layers), num_qubits)
            points = rng.uniform(0, 2 * np.pi, (count, len(circuit.names)))
            request = circuit.request("sweep", points) | {"outputs": {"energy": as_output(terms)}}
            body = to_json(request | {"precision": precision})
            start = time.perf_counter()
            job = read_job(body, Limits())
            reading = time.perf_counter() - start
            ours, values = time_job(backend, job, seed, arguments.repeats)

            gates = list(circuit.gates(points[:trial_count]))
            trials = {one: peer.loop(gates, trial_count, terms, one).native_seconds for one in peer.loop_settings}
            setting = min(trials, key=trials.__getitem__)
            loop = peer.loop(list(circuit.gates(points[:peer_count])), peer_count, terms, setting)
            theirs, native = (seconds * count / peer_count for seconds in (loop.seconds, loop.native_seconds))

            error = as_numbers(values)[:peer_count] - loop.expectations
            difference = float(np.linalg.norm(error) / np.linalg.norm(loop.expectations))
            target = TARGETS.get((hardware(backend.name, backend.device), num_qubits, name, count), 0)
            passed &= difference <= LARGEST_DIFFERENCE[precision] and native / ours >= target
            times = milliseconds(theirs), milliseconds(native), setting, milliseconds(ours)
            ratios = f"{theirs / ours:.1f}", f"{native / ours:.1f}", target or ""
            request_cells = f"{len(body) / 1e6:.1f}", milliseconds(reading)
            print_row(name, len(circuit.names), *times, *ratios, f"{difference:.0e}", *request_cells)
    return passed


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    precisions = precisions_with_peer(backend, arguments.precisions)
    passed = [compare(backend, size, one, arguments) for size in arguments.qubits or [16] for one in precisions]
    return all(passed)
