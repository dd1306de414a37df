"""Compares two systems with the same qubits and precision."""

import numpy as np

from ketserve_kernels.register_pairs import Differences, compare
from ketserve_kernels.system import System


def inner_product(system: System, other: System) -> complex:
    return complex(_differences(system, other).products[0])


def distances(system: System, other: System) -> tuple[float, float]:
    """The norm of the difference, and its largest real or imaginary part."""
    _, squares, largest = _differences(system, other)
    return float(np.sqrt(squares[0])), float(largest[0])


def fidelity(system: System, other: System) -> float:
    """At least one is a vector. If `system` is, it may be a purification."""
    if not system.is_density and not other.is_density:
        return float((np.abs(_differences(system, other).products) ** 2).sum())
    matrix, vector = (system, other) if system.is_density else (other, system)
    count, indices = vector.shape.num_qubits, vector.register.columns()
    # Sums over the matrix's rows, which leaves a number for each column and each row of the purification.
    on_matrix = np.append(matrix.register.columns(), np.zeros(vector.row_bits, np.int64))
    on_vector = np.insert(indices, count, np.zeros(count, np.int64))
    products = compare(matrix.register, vector.register, on_matrix, on_vector, count).products
    return float((products @ vector.register.amplitudes()).real)


def _differences(system: System, other: System) -> Differences:
    columns = np.append(other.register.columns(), np.zeros(system.row_bits, np.int64))
    return compare(system.register, other.register, system.register.columns(), columns, system.shape.index_bits)
