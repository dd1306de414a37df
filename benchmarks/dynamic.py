"""Counts from circuits that measure or reset before their end, beside Aer with shot branching."""

import argparse
import json
import statistics
import time
from collections import Counter
from collections.abc import Iterator

import numpy as np
from qiskit import QuantumCircuit, transpile
from qiskit_aer import AerSimulator

from benchmarks.circuits import MOST_DEVIATIONS
from benchmarks.tables import print_header, print_row
from ketserve.errors import InvalidRequest
from ketserve.jobs import CheckedJob, check_job
from ketserve.program import Measure, Reset
from ketserve_kernels import Backend, run_stateless
from ketserve_store.records import RESULTS_BLOB
from ketserve_worker.encoding import ResultWriter

SHOTS = 100_000
TARGET = 2.0


def _run_aer(text: str, seed: int, repeats: int) -> Iterator[tuple[float, Counter[str]]]:
    """Transpiling does not count."""
    circuit = QuantumCircuit.from_qasm_str(text)
    for samples_at_the_end in (True, False):
        options = {"shot_branching_enable": True, "shot_branching_sampling_enable": samples_at_the_end}
        simulator = AerSimulator(method="statevector", **options)
        native = transpile(circuit, simulator, optimization_level=0)
        for _ in range(repeats):
            start = time.perf_counter()
            counts = simulator.run(native, shots=SHOTS, seed_simulator=seed).result().get_counts()
            yield time.perf_counter() - start, Counter({bits.replace(" ", ""): hits for bits, hits in counts.items()})


def _run_ours(backend: Backend, job: CheckedJob, seed: int) -> tuple[float, Counter[str]]:
    """Reading the file does not count. Lowering, planning and writing the JSON do."""
    start, writer = time.perf_counter(), ResultWriter(job)
    run_stateless(backend, job, seed, writer.add, spare_bytes=backend.free_bytes() // 2)
    results = b"".join(writer.blobs("")[RESULTS_BLOB])
    return time.perf_counter() - start, Counter(json.loads(results)["counts"]["value"])


def _deviations(first: Counter[str], second: Counter[str]) -> float:
    """How far two samples' chi-squared is above its mean, in standard deviations. Rare outcomes are pooled."""
    common = [bits for bits, hits in (first + second).items() if hits >= 20]
    x, y = (np.array([*(hits := [side[bits] for bits in common]), SHOTS - sum(hits)]) for side in (first, second))
    return float((((x - y) ** 2 / np.maximum(x + y, 1)).sum() - len(common)) / np.sqrt(2 * len(x) + 8))


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    print(f"\n{backend.name}, {SHOTS:,} shots, double, seed {arguments.seed}\n")
    print_header("Circuit", "Qubits", "Aer, ms", "Ketserve, ms", "Ratio", "Counts agree")
    ratios, all_agree = [], True
    for file in arguments.files:
        text = file.read_text(encoding="utf-8-sig")
        try:
            job = check_job({"circuit": {"qasm": text}, "outputs": {"counts": {"type": "counts", "shots": SHOTS}}})
        except InvalidRequest as refusal:
            print_row(file.stem, "", "", "", "", f"refused: {refusal.code}")
            continue
        if not any(isinstance(instruction, Measure | Reset) for instruction in job.program().instructions):
            continue
        theirs, expected = min(_run_aer(text, arguments.seed, arguments.repeats), key=lambda one: one[0])
        runs = (_run_ours(backend, job, arguments.seed) for _ in range(arguments.repeats))
        ours, found = min(runs, key=lambda one: one[0])
        agrees = _deviations(found, expected) < MOST_DEVIATIONS
        all_agree &= agrees
        ratios.append(theirs / ours)
        print_row(file.stem, job.num_qubits, f"{1e3 * theirs:.1f}", f"{1e3 * ours:.1f}", f"{ratios[-1]:.1f}", agrees)
    if not ratios:
        print("\nName some dynamic circuits with --files.")
        return False
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.1f}; lowest {min(ratios):.1f}; target {TARGET}.")
    return all_agree and min(ratios) >= TARGET
