"""Shots of a circuit with noise after every gate, each a run of a state vector, beside Aer on a CPU."""

import argparse
import time
from typing import Any

import numba
import numpy as np

from benchmarks.circuits import MOST_DEVIATIONS
from benchmarks.families import Op
from benchmarks.jobs import time_job
from benchmarks.observables import as_output, heisenberg
from benchmarks.tables import hardware, milliseconds, print_header, print_row
from benchmarks.variational import layered_ops
from ketserve.jobs import check_job
from ketserve.operators import Precision
from ketserve.values import Integers
from ketserve_kernels import Backend, Register
from ketserve_kernels.runs.values import Estimate

TARGETS = {("cpu", 18, "ansatz", 2000, "depolarize", 0.001): 3.0}
TRIAL_SHOTS = 100
AER_FUSIONS: dict[str, dict[str, Any]] = {
    "default fusion": {},
    "no fusion": {"fusion_enable": False},
    "fusion 2": {"fusion_max_qubit": 2},
    "fusion 3": {"fusion_max_qubit": 3},
}
AER_SCHEDULES: dict[str, dict[str, Any]] = {
    "parallel shots": {},
    "one shot at a time": {"max_parallel_shots": 1},
    "shot branching": {"shot_branching_enable": True, "shot_branching_sampling_enable": True},
}


def _run_aer(
    ops: list[Op], num_qubits: int, precision: Precision, arguments: argparse.Namespace
) -> tuple[float, Integers, str]:
    """Seconds, the shots, and the setting."""
    from qiskit_aer import AerSimulator

    from benchmarks.aer import as_circuit, noise_after_every_gate

    circuit = as_circuit(ops, num_qubits)
    noise = noise_after_every_gate(circuit, arguments.channel, arguments.noise)
    circuit.measure_all()
    common = {"precision": precision, "noise_model": noise, "max_parallel_threads": numba.config.NUMBA_NUM_THREADS}

    def run(setting: tuple[str, str], shots: int) -> tuple[float, dict[str, int]]:
        simulator = AerSimulator(method="statevector", **common, **AER_FUSIONS[setting[0]], **AER_SCHEDULES[setting[1]])
        start = time.perf_counter()
        counts = simulator.run(circuit, shots=shots, seed_simulator=arguments.seed).result().get_counts()
        return time.perf_counter() - start, counts

    settings = [(fusion, schedule) for fusion in AER_FUSIONS for schedule in AER_SCHEDULES]
    best = min(settings, key=lambda setting: run(setting, min(arguments.trial or TRIAL_SHOTS, arguments.shots))[0])
    seconds, counts = run(best, arguments.shots)
    return seconds, np.repeat([int(bits, 2) for bits in counts], list(counts.values())), ", ".join(best)


def _score(backend: Backend, circuit: dict[str, Any], shots: Integers) -> tuple[float, float]:
    """The linear cross-entropy of the shots with the noiseless circuit, and its standard error.

    Nearly every shot is different, so counts cannot be compared. This falls to 0 as the noise grows.
    """
    with Register(backend, circuit["num_qubits"], "double") as register:
        register.apply(check_job({"circuit": circuit}).operators())
        scores = np.abs(register.amplitudes(shots)) ** 2 * 2.0 ** circuit["num_qubits"] - 1
    return float(scores.mean()), float(scores.std(ddof=1) / np.sqrt(len(scores)))


def compare(backend: Backend, num_qubits: int, arguments: argparse.Namespace) -> bool:
    seed, shots, channel, chance = arguments.seed, arguments.shots, arguments.channel, arguments.noise
    has_peer, passed = backend.device == "cpu" and not arguments.no_peer, True
    print(f"\n{backend.name}, {num_qubits} qubits, {shots:,} runs, {channel} of {chance}, seed {seed}\n")
    peer_titles = "Aer, ms", "Its cross-entropy", "Its best setting", "Ratio", "Target"
    other_titles = peer_titles if has_peer else ("An expectation instead, ms", "Its estimate")
    print_header("Family", "Precision", "Gates", "Ketserve, ms", "Cross-entropy", *other_titles)
    for name in arguments.families or ["ansatz"]:
        ops = layered_ops(name, num_qubits, np.random.default_rng(seed), arguments.layers)
        circuit = {"num_qubits": num_qubits, "ops": ops}
        rule = {"after": sorted({op["op"] for op in ops}), "op": channel, "params": [chance]}
        for precision in arguments.precisions:
            request = {"circuit": circuit, "noise": [rule], "method": "statevector", "precision": precision}
            job = check_job(request | {"outputs": {"counts": {"type": "counts", "shots": shots}}})
            ours, (counts,) = time_job(backend, job, seed, arguments.repeats)
            score, error = _score(backend, circuit, counts.words[:, 0])
            cells: list[object] = [name, precision, len(ops), milliseconds(ours), f"{score:.3f} ± {error:.3f}"]
            if has_peer:
                theirs, their_shots, setting = _run_aer(ops, num_qubits, precision, arguments)
                expected, spread = _score(backend, circuit, their_shots)
                key = hardware(backend.name, backend.device), num_qubits, name, shots, channel, chance
                target = TARGETS.get(key, 0)
                passed &= theirs / ours >= target and abs(score - expected) <= MOST_DEVIATIONS * np.hypot(error, spread)
                cells += milliseconds(theirs), f"{expected:.3f} ± {spread:.3f}", setting, f"{theirs / ours:.2f}"
                print_row(*cells, target or "")
            else:
                outputs = {"energy": as_output(heisenberg(num_qubits))}
                job = check_job(request | {"outputs": outputs, "trajectories": shots})
                seconds, (energy,) = time_job(backend, job, seed, arguments.repeats)
                assert isinstance(energy, Estimate)
                print_row(*cells, milliseconds(seconds), f"{energy.mean:.4f} ± {energy.stderr:.4f}")
    return passed


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    passed = [compare(backend, size, arguments) for size in arguments.qubits or [18]]
    return all(passed)
