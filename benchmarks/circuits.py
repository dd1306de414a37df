"""Times the engine beside a peer on the same circuits, and checks that their answers agree."""

import argparse
import statistics
import time
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.families import FAMILIES
from benchmarks.memory import report_peak_memory
from benchmarks.peer import WINDOW, Peer, gates_of
from benchmarks.tables import hardware, print_header, print_row
from ketserve.jobs import CheckedJob, check_job
from ketserve.operators import Precision
from ketserve_kernels import Backend, Register

TARGETS: dict[tuple[str, int, Precision], float] = {
    ("H100", 30, "single"): 2.0,
    ("H100", 30, "double"): 1.9,
    ("cpu", 24, "single"): 1.5,
}
LARGEST_DIFFERENCE: dict[Precision, float] = {"single": 1e-4, "double": 1e-12}
MOST_DEVIATIONS = 6
"""For answers that are random."""


def open_peer(backend: Backend, num_qubits: int, precision: Precision) -> Peer:
    if backend.device == "cuda":
        from benchmarks.custatevec import CuStateVec

        return CuStateVec(num_qubits, precision)
    from benchmarks.qsim import Qsim

    return Qsim(num_qubits)


def precisions_with_peer(backend: Backend, wanted: list[Precision]) -> list[Precision]:
    return wanted if backend.device == "cuda" else ["single"]  # qsim's wheel has only single.


def run_ours(backend: Backend, job: CheckedJob, indices: NDArray[np.int64]) -> tuple[float, NDArray[Any]]:
    """Lowering, planning and reading the amplitudes all count."""
    start = time.perf_counter()
    with Register(backend, job.num_qubits, job.precision, is_alone=True) as register:
        register.apply(job.operators())
        amplitudes = register.amplitudes(indices)
    return time.perf_counter() - start, amplitudes


def compare(backend: Backend, num_qubits: int, precision: Precision, seed: int, repeats: int) -> bool:
    """Prints a table, and returns whether the answers agree and any target is met."""
    ratios, agrees = [], True
    with closing(open_peer(backend, num_qubits, precision)) as peer:
        print(f"\n{backend.name}, {num_qubits} qubits, {precision}, seed {seed}\n")
        print_header("Family", "Gates", f"{peer.name}, ms", "Its best fusion", "Ketserve, ms", "Ratio", "Difference")
        for name, family in FAMILIES.items():
            rng = np.random.default_rng(seed)
            circuit = {"num_qubits": num_qubits, "ops": list(family(num_qubits, rng))}
            job = check_job({"circuit": circuit, "precision": precision})
            gates = list(gates_of(job.operators()))
            # Half the windows are drawn from the state itself, so that they are not all zeros.
            with Register(backend, num_qubits, precision) as register:
                register.apply(job.operators())
                starts = np.append(register.sample(8, rng), rng.integers(1 << num_qubits, size=8)) & -WINDOW
            indices = (starts[:, None] + np.arange(WINDOW)).ravel()

            runs = [(*peer.run(gates, one, starts.tolist()), one) for one in peer.settings for _ in range(repeats)]
            theirs, expected, setting = min(runs, key=lambda run: run[0])
            ours, amplitudes = min((run_ours(backend, job, indices) for _ in range(repeats)), key=lambda run: run[0])
            difference = float(np.linalg.norm(amplitudes - expected) / np.linalg.norm(expected))
            agrees &= difference <= LARGEST_DIFFERENCE[precision]
            ratios.append(theirs / ours)
            cells = name, len(gates), f"{1e3 * theirs:.1f}", setting or "default", f"{1e3 * ours:.1f}"
            print_row(*cells, f"{ratios[-1]:.2f}", f"{difference:.0e}")
    mean, target = (
        statistics.geometric_mean(ratios),
        TARGETS.get((hardware(backend.name, backend.device), num_qubits, precision), 0),
    )
    print(f"\nGeometric mean {mean:.2f}" + (f"; target {target}." if target else "."))
    if not agrees:
        print(f"The answers differ by more than {LARGEST_DIFFERENCE[precision]}.")
    return agrees and mean >= target


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    on_gpu = backend.device == "cuda"
    sizes = arguments.qubits or [30 if on_gpu else 24]
    precisions = precisions_with_peer(backend, arguments.precisions)
    # Memory comes first, while the peer holds none.
    passed = [report_peak_memory(backend, max(sizes), precision) for precision in precisions if on_gpu]
    for num_qubits in sizes:
        passed += [compare(backend, num_qubits, one, arguments.seed, arguments.repeats) for one in precisions]
    return all(passed)
