"""The gradient of a Heisenberg expectation, beside that expectation alone and, on a CPU, PennyLane Lightning."""

import argparse
import os

import numba
import numpy as np

from benchmarks.jobs import as_numbers, time_job
from benchmarks.memory import MIB, PeakMemory
from benchmarks.observables import as_output, heisenberg
from benchmarks.tables import hardware, milliseconds, print_header, print_row
from benchmarks.variational import LAYERED, Parametrised, layered_ops
from ketserve.jobs import CheckedJob, check_job
from ketserve.operators import Precision
from ketserve.sizing import state_bytes
from ketserve.values import Reals
from ketserve_kernels import Backend

MOST_EXPECTATIONS = 6.0
MOST_STATES = 3.0
LEAST_JUDGED_BYTES = 1 << 30
"""Beside a smaller state, the memory that does not depend on it is too large for a count of states to mean much."""
TARGETS = {("cpu", 20): 2.0}
LARGEST_DIFFERENCE: dict[Precision, float] = {"single": 1e-3, "double": 1e-6}
STEP = 2e-6


def _job(circuit: Parametrised, kind: str, precision: Precision, shift: Reals | float = 0.0) -> CheckedJob:
    outputs = {kind: as_output(heisenberg(circuit.num_qubits), kind)}
    if kind == "gradient":
        outputs[kind]["wrt"] = circuit.names
    request = circuit.request("parameters", circuit.angles + shift)
    return check_job(request | {"outputs": outputs, "precision": precision})


def _circuit(family: str, num_qubits: int, arguments: argparse.Namespace) -> Parametrised:
    rng = np.random.default_rng(arguments.seed)
    return Parametrised(layered_ops(family, num_qubits, rng, arguments.layers), num_qubits)


def _slope(backend: Backend, circuit: Parametrised, direction: Reals) -> float:
    """By a central difference, in double precision."""
    jobs = (_job(circuit, "expectation", "double", step * direction) for step in (STEP, -STEP))
    above, below = (as_numbers(time_job(backend, job, 0, 1)[1]).item() for job in jobs)
    return float(above - below) / (2 * STEP)


def report_peak_memory(backend: Backend, circuit: Parametrised, precision: Precision) -> bool:
    job, state = _job(circuit, "gradient", precision), state_bytes(circuit.num_qubits, precision)
    memory = PeakMemory(backend)
    time_job(backend, job, 0, 1, memory.look)
    memory.look()
    states, is_judged = memory.bytes / state, state >= LEAST_JUDGED_BYTES
    subject = f"{circuit.num_qubits} qubits, {len(circuit.names)} parameters, {precision}"
    target = f"; target {MOST_STATES}" * is_judged
    print(f"Peak memory of a gradient ({subject}): {memory.bytes / MIB:,.0f} MiB, or {states:.2f} states{target}.")
    return states <= MOST_STATES or not is_judged


def compare(backend: Backend, num_qubits: int, families: list[str], arguments: argparse.Namespace) -> bool:
    seed, repeats, peer, passed = arguments.seed, arguments.repeats, None, True
    titles = ["Family", "Precision", "Parameters", "Expectation, ms", "Gradient, ms", "Expectations", "Slope error"]
    if backend.device == "cpu" and not arguments.no_peer:
        os.environ.setdefault("OMP_NUM_THREADS", str(numba.config.NUMBA_NUM_THREADS))
        from benchmarks import lightning

        peer = lightning.Lightning(num_qubits, heisenberg(num_qubits))
        titles += f"{lightning.NAME}, ms", "Its best form", "Ratio", "Difference"
    target = TARGETS.get((hardware(backend.name, backend.device), num_qubits), 0) if peer else 0
    print(f"\n{backend.name}, {num_qubits} qubits, seed {seed}\n")
    print_header(*titles)
    for name in families:
        circuit = _circuit(name, num_qubits, arguments)
        direction = np.random.default_rng(seed).normal(size=len(circuit.names))
        slope = _slope(backend, circuit, direction)
        for precision in arguments.precisions:
            alone, _ = time_job(backend, _job(circuit, "expectation", precision), seed, repeats)
            ours, values = time_job(backend, _job(circuit, "gradient", precision), seed, repeats)
            gradient = as_numbers(values)
            error = float(abs(gradient @ direction - slope) / np.linalg.norm(gradient))
            passed &= ours / alone <= MOST_EXPECTATIONS and error <= LARGEST_DIFFERENCE[precision]
            cells = [milliseconds(alone), milliseconds(ours), f"{ours / alone:.2f}", f"{error:.0e}"]
            if peer:
                theirs, expected, form = min(peer.gradients(circuit, precision, repeats), key=lambda run: run[0])
                difference = float(np.linalg.norm(gradient - expected) / np.linalg.norm(expected))
                passed &= theirs / ours >= target and difference <= LARGEST_DIFFERENCE[precision]
                cells += milliseconds(theirs), form, f"{theirs / ours:.2f}", f"{difference:.0e}"
            print_row(name, precision, len(circuit.names), *cells)
    print(f"\nTarget: at most {MOST_EXPECTATIONS} expectations" + (f", and a ratio of {target}." if target else "."))
    return passed


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    sizes, families = arguments.qubits or [30 if backend.device == "cuda" else 20], arguments.families or list(LAYERED)
    # Memory is measured once and first, before any job has left a buffer idle.
    passed = [report_peak_memory(backend, _circuit(families[0], max(sizes), arguments), arguments.precisions[0])]
    passed += [compare(backend, size, families, arguments) for size in sizes]
    return all(passed)
