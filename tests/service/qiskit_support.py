"""Channels in Aer's form, and a comparison of counts."""

from functools import reduce
from itertools import product

import numpy as np
from qiskit.circuit.library import get_standard_gate_name_mapping
from qiskit_aer import noise
from scipy.stats import hypergeom

from tests.random_circuits import random_channel

SHOTS = 20_000
STANDARD_GATES = get_standard_gate_name_mapping()
TOLERANCES = {"single": 1e-5, "double": 1e-10}
SMALLEST_TAIL = 1e-14
"""Two tails of 64 outcomes in fewer than 500 comparisons give a false alarm less than once in 10^9 runs."""


def weak_channel(rng, name, qubits):
    """Strong noise would leave every outcome as likely as any other, whatever the order of the bits."""
    op = random_channel(rng, name, qubits)
    return op | {"params": [chance / 4 for chance in op["params"]]} if "params" in op else op


def aer_channel(op):
    width, params = len(op["qubits"]), op.get("params")
    match op["op"]:
        case "kraus":
            return noise.kraus_error(list(np.array(op["matrices"]) @ [1, 1j]))
        case "depolarize":
            # Aer's parameter is the chance of a uniformly random string, which may be the identity.
            return noise.depolarizing_error(params[0] / (1 - 4.0**-width), width)
        case "dephase":
            identity, *errors = map("".join, product("IZ", repeat=width))
            return noise.pauli_error([(identity, 1 - params[0]), *((one, params[0] / len(errors)) for one in errors)])
        case "amplitude_damp":
            on_each = noise.amplitude_damping_error(*params)
        case "phase_damp":
            on_each = noise.phase_damping_error(*params)
        case "bit_flip" | "pauli_channel":
            on_each = noise.pauli_error([("I", 1 - sum(params)), *zip("XYZ", params, strict=False)])
    return reduce(noise.QuantumError.tensor, [on_each] * width)


def agree(counts, other):
    """Fisher's exact test on each outcome: if the sources are alike, its shots fall in either sample at random."""
    outcomes = counts.keys() | other.keys()
    first, second = (np.array([sample.get(bits, 0) for bits in outcomes]) for sample in (counts, other))
    assert first.sum() == second.sum() == SHOTS
    return hypergeom.cdf(np.minimum(first, second), 2 * SHOTS, first + second, SHOTS).min() > SMALLEST_TAIL
