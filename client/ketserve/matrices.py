"""Gate matrices, with the first qubit as the least significant bit. Functions give one matrix for each angle."""

import numpy as np

from ketserve.values import Complexes, Reals


def _fixed(*rows: list[complex]) -> Complexes:
    return np.array(rows, np.complex128)


_ROOT_HALF = 0.5**0.5
_IDENTITIES = {size: np.eye(size) for size in (2, 4)}
IDENTITY = _fixed([1, 0], [0, 1])
X = _fixed([0, 1], [1, 0])
Y = _fixed([0, -1j], [1j, 0])
Z = _fixed([1, 0], [0, -1])
H = _ROOT_HALF * _fixed([1, 1], [1, -1])
S = _fixed([1, 0], [0, 1j])
T = _fixed([1, 0], [0, _ROOT_HALF * (1 + 1j)])
SX = _fixed([1 + 1j, 1 - 1j], [1 - 1j, 1 + 1j]) / 2
SWAP = _fixed([1, 0, 0, 0], [0, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 1])
ISWAP = _fixed([1, 0, 0, 0], [0, 0, 1j, 0], [0, 1j, 0, 0], [0, 0, 0, 1])
SQRT_SWAP = _fixed([2, 0, 0, 0], [0, 1 + 1j, 1 - 1j, 0], [0, 1 - 1j, 1 + 1j, 0], [0, 0, 0, 2]) / 2
DCX = _fixed([1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0], [0, 0, 1, 0])
ECR = _ROOT_HALF * _fixed([0, 1, 0, 1j], [1, 0, -1j, 0], [0, 1j, 0, 1], [-1j, 0, 1, 0])


def pair(first: Complexes, second: Complexes) -> Complexes:
    """One matrix on the first qubit and another on the second."""
    return np.asarray(np.kron(second, first), np.complex128)


def phase(angles: Reals) -> Complexes:
    """e^(i angle), exact at the floats nearest to small multiples of pi/2, so that the planner sees true zeros."""
    factors: Complexes = np.exp(1j * angles)
    quarters = angles / (np.pi / 2)
    if np.count_nonzero(whole := quarters == np.rint(quarters)):
        np.rint(factors, out=factors, where=whole & (np.abs(quarters) <= 16))
    return factors


def _cos_sin_of_half(angles: Reals) -> tuple[Reals, Reals]:
    factors = phase(angles / 2)
    return factors.real, factors.imag


def _two_by_two(*entries: Reals | Complexes | complex) -> Complexes:
    matrices = np.empty((np.broadcast(*entries).size, 4), np.complex128)
    for index, entry in enumerate(entries):
        matrices[:, index] = entry
    return matrices.reshape(-1, 2, 2)


def _on_two_states(low: int, high: int, blocks: Complexes) -> Complexes:
    """Two-qubit matrices that mix two basis states and leave the others alone."""
    matrices = np.tile(np.eye(4, dtype=np.complex128), (len(blocks), 1, 1))
    matrices[:, [[low], [high]], [low, high]] = blocks
    return matrices


def rotation(generator: Complexes, theta: Reals) -> Complexes:
    """e^(-i theta G / 2) for one generator or for one an angle. Each must square to the identity."""
    cos, sin = _cos_sin_of_half(theta[:, None, None])
    return np.asarray(cos * _IDENTITIES[generator.shape[-1]] - 1j * sin * generator, np.complex128)


def p(lam: Reals) -> Complexes:
    return _two_by_two(1, 0, 0, phase(lam))


def r(theta: Reals, phi: Reals) -> Complexes:
    turn = phase(phi)
    return rotation(_two_by_two(0, turn.conj(), turn, 0), theta)


def u(theta: Reals, phi: Reals, lam: Reals) -> Complexes:
    cos, sin = _cos_sin_of_half(theta)
    # Phases are multiplied because the sum of two finite angles can overflow.
    after, before = phase(phi), phase(lam)
    return _two_by_two(cos, -before * sin, after * sin, after * before * cos)


def u2(phi: Reals, lam: Reals) -> Complexes:
    return p(phi) @ (H @ Z) @ p(lam)


def phased_u(theta: Reals, phi: Reals, lam: Reals, gamma: Reals) -> Complexes:
    return phase(gamma)[:, None, None] * u(theta, phi, lam)


def xx_plus_yy(theta: Reals, beta: Reals) -> Complexes:
    return _on_two_states(1, 2, r(theta, beta))


def xx_minus_yy(theta: Reals, beta: Reals) -> Complexes:
    return _on_two_states(0, 3, r(theta, beta))


def fsim(theta: Reals, phi: Reals) -> Complexes:
    turn = phase(theta[:, None, None])
    matrices = _on_two_states(1, 2, turn.real * IDENTITY - turn.imag * (1j * X))
    matrices[:, 3, 3] = phase(-phi)
    return matrices
