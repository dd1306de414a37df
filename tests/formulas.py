"""Circuits with formulas, and their values and derivatives from the reference alone."""

import math

import numpy as np

from tests.random_circuits import SHAPES
from tests.reference import expectation, simulate

PARAMETRISED_OPS = [name for name, (_, num_params) in SHAPES.items() if num_params]
TEMPLATES = ("{0}", "{0}", "-{0}/2 + 0.3", "{0}*{1}", "sin({0}) - 2*{1}")
STEP = 0.005
STENCIL = {1: 4 / 5, 2: -1 / 5, 3: 4 / 105, 4: -1 / 280}


def with_formulas(rng, ops, names, share=0.8):
    """Replaces some of the gates' parameters with formulas."""

    def param(number):
        return str(rng.choice(TEMPLATES)).format(*rng.choice(names, 2)) if rng.random() < share else number

    return [op | {"params": [*map(param, op["params"])]} if op["op"] in PARAMETRISED_OPS else op for op in ops]


def bound(ops, values):
    def number(param):
        return eval(param, {"sin": math.sin}, values) if isinstance(param, str) else param

    return [op | {"params": [*map(number, op["params"])]} if "params" in op else op for op in ops]


def points_of(sweep):
    return [dict(zip(sweep, values, strict=True)) for values in zip(*sweep.values(), strict=True)]


def gradient(num_qubits, ops, values, terms, initial_state=None):
    """By central differences of the eighth order, which are good to about 1e-11."""

    def energy(name, shift):
        state = simulate(num_qubits, bound(ops, values | {name: values[name] + shift}), initial_state)
        return expectation(state, terms).real

    return np.array(
        [
            sum(weight * (energy(name, k * STEP) - energy(name, -k * STEP)) for k, weight in STENCIL.items()) / STEP
            for name in values
        ]
    )
