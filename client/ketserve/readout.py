"""Checks a request's readout error."""

import numpy as np

from ketserve.problems import Problem, plural
from ketserve.values import Reals


def read_readout_error(written: list[float] | list[list[float]], num_qubits: int) -> Reals | None:
    """For each qubit, the chances of reading 1 for 0 and 0 for 1. None if all are 0."""
    chances = np.array(written, np.float64)
    if chances.ndim == 2 and len(chances) != num_qubits:
        finding = f"{plural(len(chances), 'pair')} for a state of {plural(num_qubits, 'qubit')}"
        raise Problem(
            f"{finding}. Give a pair for each qubit, or one pair for all, as in [0.01, 0.03].", "readout_error"
        )
    for index in np.argwhere((chances < 0) | (chances > 1))[:1]:
        place = "readout_error" + "".join(f"[{step}]" for step in index)
        raise Problem(f"a probability must be from 0 to 1; received {float(chances[tuple(index)])!r}.", place)
    return np.broadcast_to(chances, (num_qubits, 2)).copy() if chances.any() else None
