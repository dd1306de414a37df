"""The expectation of a Hamiltonian in a finished state, beside cuStateVec Ex on a GPU and qsim on a CPU."""

import argparse
import time
from contextlib import closing
from itertools import islice

import numpy as np

from benchmarks.circuits import LARGEST_DIFFERENCE, open_peer, precisions_with_peer
from benchmarks.families import entangled_input
from benchmarks.observables import Term, all_zz, as_output, heisenberg, molecular, random_weight_4, weights_of
from benchmarks.peer import gates_of
from benchmarks.tables import hardware, milliseconds, print_header, print_row
from ketserve.jobs import check_job
from ketserve.operators import Precision
from ketserve.output_types import Expectation
from ketserve_kernels import Backend, Register

TARGETS = {("H100", 30, name): 4.0 for name in ("Heisenberg", "all ZZ", "random weight 4")}
LONGEST_REPEATED_S = 2.0
"""A readout of the peer's that takes longer is timed once."""


def _read_ours(register: Register, terms: list[Term]) -> tuple[float, complex]:
    """Planning counts."""
    job = check_job({"circuit": {"num_qubits": register.num_qubits, "ops": []}, "outputs": {"e": as_output(terms)}})
    output = job.outputs["e"]
    assert isinstance(output, Expectation)
    start = time.perf_counter()
    value = register.expectation(output.observables[0])
    return time.perf_counter() - start, value


def compare(backend: Backend, num_qubits: int, precision: Precision, arguments: argparse.Namespace) -> bool:
    rng, passed = np.random.default_rng(arguments.seed), True
    job = check_job({"circuit": {"num_qubits": num_qubits, "ops": list(entangled_input(num_qubits, rng))}})
    hamiltonians = {
        "Heisenberg": heisenberg(num_qubits),
        "all ZZ": all_zz(num_qubits, rng),
        "random weight 4": random_weight_4(num_qubits, rng),
        "molecular": molecular(num_qubits, rng, arguments.terms),
    }
    with (
        closing(open_peer(backend, num_qubits, precision)) as peer,
        Register(backend, num_qubits, precision) as register,
    ):
        print(f"\n{backend.name}, {num_qubits} qubits, {precision}, seed {arguments.seed}\n")
        print_header("Hamiltonian", "Terms", f"{peer.name}, ms", "Ketserve, ms", "Ratio", "Target", "Difference")
        register.apply(job.operators())
        register.state.finish()
        for name, terms in hamiltonians.items():
            readouts = peer.time_readouts(list(gates_of(job.operators())), terms)
            theirs, values = next(readouts)
            if theirs < LONGEST_REPEATED_S:
                theirs = min([theirs, *(seconds for seconds, _ in islice(readouts, arguments.repeats - 1))])
            ours, found = min((_read_ours(register, terms) for _ in range(arguments.repeats)), key=lambda run: run[0])
            # Relative to the terms and not to their sum, in which they may cancel.
            parts = weights_of(terms) * values
            difference = float(abs(found - parts.sum()) / np.linalg.norm(parts))
            target = TARGETS.get((hardware(backend.name, backend.device), num_qubits, name), 0)
            passed &= difference <= LARGEST_DIFFERENCE[precision] and theirs / ours >= target
            times = milliseconds(theirs), milliseconds(ours), f"{theirs / ours:.2f}"
            print_row(name, len(terms), *times, target or "", f"{difference:.0e}")
    return passed


def run(backend: Backend, arguments: argparse.Namespace) -> bool:
    sizes = arguments.qubits or [30 if backend.device == "cuda" else 24]
    precisions = precisions_with_peer(backend, arguments.precisions)
    passed = [compare(backend, size, precision, arguments) for size in sizes for precision in precisions]
    return all(passed)
