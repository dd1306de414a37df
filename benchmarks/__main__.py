"""Times Ketserve beside a peer, checks that their answers agree, and fails if a target is missed."""

import argparse
import importlib
import secrets
import sys
from pathlib import Path

from ketserve_kernels import open_backend, warm_up

SUITES = ("circuits", "density", "dynamic", "qureg")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suite", nargs="?", choices=SUITES, default="circuits")
    parser.add_argument("--device", choices=["auto", "cpu", "cuda"], default="auto")
    parser.add_argument("--qubits", type=int, nargs="+", help="default: the size that the suite's target is for")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6), help="default: a fresh one")
    parser.add_argument("--repeats", type=int, default=3, help="each side's best of this many runs counts")
    parser.add_argument("--files", type=Path, nargs="+", default=[], help="for dynamic: OpenQASM files")
    parser.add_argument("--url", default="http://127.0.0.1:8000", help="for qureg: a service on this machine")
    arguments = parser.parse_args()

    backend = open_backend(arguments.device)
    warm_up(backend)
    # Each suite needs only its own peer to be installed.
    return 0 if importlib.import_module(f"benchmarks.{arguments.suite}").run(backend, arguments) else 1


if __name__ == "__main__":
    sys.exit(main())
