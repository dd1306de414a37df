"""Measures Ketserve, checks its answers against a peer or a reference, and fails if a target is missed."""

import argparse
import importlib
import secrets
import sys
from pathlib import Path

from benchmarks.variational import LAYERED

SUITES = ("circuits", "density", "dynamic", "qureg", "sweep", "hamiltonians", "gradient", "trajectories")
SERVICE_SUITES = ("latency", "waiters", "batches", "soak", "scaling", "refusals")
"""These open no back end here, which would take a GPU's memory from the service that they measure."""
PRECISIONS = ("single", "double")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES + SERVICE_SUITES, default="circuits")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--qubits", type=int, nargs="+", help="default: the size that the suite's target is for")
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS, help="default: both")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    parser.add_argument("--repeats", type=int, default=3, help="the best of this many counts; for batches, the median")
    parser.add_argument("--files", type=Path, nargs="+", default=[], help="for dynamic: OpenQASM files")
    parser.add_argument("--url", help="for qureg, latency, waiters and batches: a service on this machine")
    parser.add_argument("--headline", action="store_true", help="for batches: only the first two rows")
    parser.add_argument("--workers", type=int, default=2, help="for batches: how many the last two rows have")
    parser.add_argument("--jobs", type=int, default=50_000, help="for soak, in steps of 10,000")
    group = parser.add_argument_group("for sweep, hamiltonians, gradient and trajectories")
    group.add_argument("--families", nargs="+", choices=LAYERED, help="default: ansatz, or for gradient all")
    group.add_argument("--layers", type=int, help="default: 10, or for qaoa 6")
    group.add_argument("--points", type=int, default=10_000, help="for sweep")
    group.add_argument("--peer-points", type=int, help="for sweep: time the peer on only this many, and scale")
    group.add_argument("--trial", type=int, help="the points (default 20) or shots (100) that pick the peer's setting")
    group.add_argument("--terms", type=int, default=2000, help="for hamiltonians: the size of the molecular one")
    group.add_argument("--shots", type=int, default=2000, help="for trajectories")
    group.add_argument("--channel", choices=["depolarize", "amplitude_damp"], default="depolarize")
    group.add_argument("--noise", type=float, default=0.001, help="the channel's parameter")
    group.add_argument("--no-peer", action="store_true", help="for gradient and trajectories; implied on a GPU")
    arguments = parser.parse_args()

    suite = importlib.import_module(f"benchmarks.{arguments.suite}")  # Each needs only its own peer to be installed.
    if arguments.suite in SERVICE_SUITES:
        return 0 if suite.run(arguments) else 1

    from ketserve_kernels import open_backend, warm_up

    backend = open_backend(arguments.device)
    warm_up(backend)
    return 0 if suite.run(backend, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
