"""Seven families of circuits, as the ops of a job request."""

from collections.abc import Callable, Iterator
from itertools import pairwise
from math import pi
from typing import Any

import numpy as np
from numpy.random import Generator

Op = dict[str, Any]


def op(name: str, *qubits: int, params: tuple[float, ...] = ()) -> Op:
    return {"op": name, "qubits": list(qubits), "params": [float(param) for param in params]}


def haar_random(rng: Generator, *qubits: int) -> Op:
    size = 1 << len(qubits)
    basis, triangle = np.linalg.qr(rng.normal(size=(size, size)) + 1j * rng.normal(size=(size, size)))
    matrix = basis * np.exp(1j * np.angle(triangle.diagonal()))
    return {"op": "unitary", "qubits": list(qubits), "matrix": np.stack([matrix.real, matrix.imag], -1).tolist()}


def random_pairs(width: int, rng: Generator) -> list[list[int]]:
    pairs: list[list[int]] = rng.permutation(width)[: width & ~1].reshape(-1, 2).tolist()
    return pairs


def entangled_input(width: int, rng: Generator) -> Iterator[Op]:
    """Leaves no zeros and no product structure for a simulator to gain from."""
    yield from (haar_random(rng, qubit) for qubit in range(width))
    yield from (op("cx", *pair) for pair in pairwise(range(width)))


def volume(width: int, rng: Generator) -> Iterator[Op]:
    """Quantum volume: as many layers as qubits, of random two-qubit gates on random pairs."""
    for pairs in [random_pairs(width, rng) for _ in range(width)]:
        yield from (haar_random(rng, *pair) for pair in pairs)


def supremacy(width: int, rng: Generator) -> Iterator[Op]:
    """Twenty cycles of random square roots of X, Y and W, then fSim couplers, on a grid of five columns."""
    for cycle in range(20):
        yield from (op("r", qubit, params=(pi / 2, (0, pi / 2, pi / 4)[rng.integers(3)])) for qubit in range(width))
        pattern = "ABCDCDAB"[cycle % 8]
        for qubit in range(width):
            row, column = divmod(qubit, 5)
            neighbour = qubit + 5 if pattern in "AB" else qubit + 1 if column < 4 else width
            if neighbour < width and (row + column) % 2 == (pattern in "BD"):
                yield op("fsim", qubit, neighbour, params=(pi / 2, pi / 6))


def qft(width: int, rng: Generator) -> Iterator[Op]:
    """The Fourier transform of an entangled state, gate by gate, with its final swaps."""
    yield from entangled_input(width, rng)
    for target in range(width - 1, -1, -1):
        yield op("h", target)
        yield from (op("cp", target - gap, target, params=(pi / 2**gap,)) for gap in range(1, target + 1))
    yield from (op("swap", qubit, width - 1 - qubit) for qubit in range(width // 2))


def qaoa(width: int, rng: Generator, layers: int = 6) -> Iterator[Op]:
    """Layers of MaxCut on a ring with a random matching added."""
    edges = [[qubit, (qubit + 1) % width] for qubit in range(width)] + random_pairs(width, rng)
    yield from (op("h", qubit) for qubit in range(width))
    for cost_angle, mixer_angle in rng.uniform(0, pi, (layers, 2)):
        yield from (op("rzz", *edge, params=(cost_angle,)) for edge in edges)
        yield from (op("rx", qubit, params=(mixer_angle,)) for qubit in range(width))


def ansatz(width: int, rng: Generator, layers: int = 10) -> Iterator[Op]:
    """Layers of ry and rz on every qubit, then a ring of cx."""
    for _ in range(layers):
        for qubit in range(width):
            yield from (op(name, qubit, params=(rng.uniform(0, 2 * pi),)) for name in ("ry", "rz"))
        yield from (op("cx", qubit, (qubit + 1) % width) for qubit in range(width))


def trotter(width: int, rng: Generator, layers: int = 10) -> Iterator[Op]:
    """Steps of a Heisenberg chain in a random field, from the Neel state."""
    angle, fields = 0.2, rng.uniform(-1, 1, width)
    bonds = list(pairwise(range(width)))
    yield from (op("x", qubit) for qubit in range(0, width, 2))
    for _ in range(layers):
        for bond in bonds[0::2] + bonds[1::2]:
            yield from (op(name, *bond, params=(angle,)) for name in ("rxx", "ryy", "rzz"))
        yield from (op("rz", qubit, params=(angle * field,)) for qubit, field in enumerate(fields))


def adder(width: int, rng: Generator) -> Iterator[Op]:
    """Four ripple-carry additions on an entangled state."""
    yield from entangled_input(width, rng)
    carries = range(0, width - 3, 2)
    for _ in range(4):
        for carry in carries:
            addend, total = carry + 2, carry + 1
            yield from (op("cx", addend, total), op("cx", addend, carry), op("ccx", carry, total, addend))
        yield op("cx", carries[-1] + 2, width - 1)
        for carry in reversed(carries):
            addend, total = carry + 2, carry + 1
            yield from (op("ccx", carry, total, addend), op("cx", addend, carry), op("cx", carry, total))


FAMILIES: dict[str, Callable[[int, Generator], Iterator[Op]]] = {
    family.__name__: family for family in (volume, supremacy, qft, qaoa, ansatz, trotter, adder)
}
