"""A density matrix with depolarising noise after every gate, beside cuStateVec Ex on a GPU and Aer on a CPU."""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.circuits import LARGEST_DIFFERENCE
from benchmarks.families import FAMILIES
from benchmarks.peer import WINDOW, Gate, gates_of
from benchmarks.tables import hardware, print_header, print_row
from ketserve.jobs import CheckedJob, check_job
from ketserve.operators import Precision
from ketserve_kernels import Backend, run_stateless
from ketserve_kernels.runs.values import Value

CHANCE = 0.002
TARGETS = {("H100", 15, "ansatz"): 2.0, ("cpu", 12, "ansatz"): 3.0}
CHOSEN_FAMILIES = ("ansatz", "qaoa", "supremacy")

Timing = tuple[float, NDArray[Any], str]
"""Seconds, the entries compared, and the setting."""


def _superoperators(gates: list[Gate], num_qubits: int, is_folded: bool) -> Iterator[Gate]:
    """Each gate on the rows and on the columns, then its channel; or the product of those three."""
    for matrix, targets, controls in gates:
        qubits = targets + controls
        size, both_sides = 1 << len(qubits), qubits + [qubit + num_qubits for qubit in qubits]
        lost, identity = CHANCE / (1 - size**-2), np.eye(size, dtype=complex)
        channel = (1 - lost) * np.eye(size * size) + lost / size * np.outer(identity, identity)
        if is_folded:
            identity[-len(matrix) :, -len(matrix) :] = matrix
            yield Gate(channel @ np.kron(identity.conj(), identity), both_sides, [])
        else:
            yield Gate(matrix, targets, controls)
            yield Gate(matrix.conj(), *([qubit + num_qubits for qubit in side] for side in (targets, controls)))
            yield Gate(channel, both_sides, [])


def _run_custatevec(gates: list[Gate], job: CheckedJob, starts: list[int], repeats: int) -> Iterator[Timing]:
    from benchmarks.custatevec import CuStateVec

    with closing(CuStateVec(2 * job.num_qubits, job.precision)) as peer:
        for is_folded in (False, True):
            listed = list(_superoperators(gates, job.num_qubits, is_folded))
            for setting in repeats * list(peer.settings):
                yield *peer.run(listed, setting, starts), f"{setting or 'default'}{', folded' * is_folded}"


def _run_aer(ops: list[dict[str, Any]], job: CheckedJob, indices: NDArray[np.int64], repeats: int) -> Iterator[Timing]:
    from qiskit_aer import AerSimulator

    from benchmarks.aer import as_circuit, noise_after_every_gate

    circuit = as_circuit(ops, job.num_qubits)
    noise = noise_after_every_gate(circuit, "depolarize", CHANCE)
    circuit.save_density_matrix()
    settings: dict[str, dict[str, int]] = {"default": {}, "1": {"fusion_max_qubit": 1}, "3": {"fusion_max_qubit": 3}}
    for name, options in repeats * list(settings.items()):
        simulator = AerSimulator(method="density_matrix", precision=job.precision, noise_model=noise, **options)
        result = simulator.run(circuit, shots=1).result()
        yield result.results[0].time_taken, np.asarray(result.data()["density_matrix"]).T.ravel()[indices], name


def _run_ours(backend: Backend, job: CheckedJob) -> tuple[float, Any]:
    values: dict[str, Value] = {}
    start = time.perf_counter()
    run_stateless(backend, job, 0, values.__setitem__)
    return time.perf_counter() - start, values["entries"]


def compare(backend: Backend, num_qubits: int, precision: Precision, seed: int, repeats: int) -> bool:
    print(f"\n{backend.name}, a density matrix of {num_qubits} qubits, {precision}, seed {seed}\n")
    peer = "cuStateVec Ex" if backend.device == "cuda" else "Aer"
    print_header("Family", "Gates", f"{peer}, ms", "Its best fusion", "Ketserve, ms", "Ratio", "Target", "Difference")
    passed = True
    for name in CHOSEN_FAMILIES:
        rng = np.random.default_rng(seed)
        ops = list(FAMILIES[name](num_qubits, rng))
        noise = ({"op": "depolarize", "qubits": op["qubits"], "params": [CHANCE]} for op in ops)
        noisy = [op for pair in zip(ops, noise, strict=True) for op in pair]
        # Half the windows cross the diagonal.
        starts = np.append(
            rng.integers(1 << num_qubits, size=8) * (1 + (1 << num_qubits)), rng.integers(4**num_qubits, size=8)
        )
        starts &= -WINDOW
        indices = (starts[:, None] + np.arange(WINDOW)).ravel()
        entries = {"type": "density_matrix", "indices": np.stack(np.divmod(indices, 1 << num_qubits)[::-1], 1).tolist()}
        request = {"circuit": {"num_qubits": num_qubits, "ops": noisy}, "outputs": {"entries": entries}}
        job = check_job(request | {"precision": precision, "method": "density_matrix"})

        if backend.device == "cuda":
            gates = list(gates_of(check_job({"circuit": {"num_qubits": num_qubits, "ops": ops}}).operators()))
            timings = _run_custatevec(gates, job, starts.tolist(), repeats)
        else:
            timings = _run_aer(ops, job, indices, repeats)
        theirs, expected, setting = min(timings, key=lambda timing: timing[0])
        ours, found = min((_run_ours(backend, job) for _ in range(repeats)), key=lambda timing: timing[0])
        difference = np.linalg.norm(found - expected) / np.linalg.norm(expected)
        target = TARGETS.get((hardware(backend.name, backend.device), num_qubits, name), 0)
        passed &= bool(difference <= LARGEST_DIFFERENCE[precision]) and theirs / ours >= target
        times = f"{1e3 * theirs:.1f}", setting, f"{1e3 * ours:.1f}", f"{theirs / ours:.2f}"
        print_row(name, len(ops), *times, target or "", f"{difference:.0e}")
    return passed


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    sizes = arguments.qubits or [15 if backend.device == "cuda" else 12]
    seed, repeats, precisions = arguments.seed, arguments.repeats, arguments.precisions
    passed = [compare(backend, size, precision, seed, repeats) for size in sizes for precision in precisions]
    return all(passed)
