"""Why a program that passed its checks can still fail."""

import numpy as np

from ketserve.errors import KetserveError
from ketserve.operators import Precision
from ketserve.values import Reals

NORM_TOLERANCES: dict[Precision, float] = {"single": 1e-3, "double": 1e-4}


class SimulationFailure(KetserveError):
    """Ends the job as failed, with this code and detail."""


def check_finite(chances: Reals) -> None:
    if not np.isfinite(chances).all():
        raise SimulationFailure("not_finite", "The state has overflowed. Scale its raw edits down.")


def check_normalised(totals: Reals, precision: Precision) -> None:
    check_finite(totals)
    worst = totals[np.abs(totals - 1).argmax()]
    if abs(worst - 1) > NORM_TOLERANCES[precision]:
        raise SimulationFailure(
            "not_normalised",
            f"A state can be measured only if its total probability is within {NORM_TOLERANCES[precision]:g} of 1, "
            f"and this one's is {worst:.6g}. Scale it first, or ask for probabilities.",
        )


def too_many_branches(finding: str = "The runs of this circuit are too many to average exactly") -> SimulationFailure:
    remedy = 'Use "method": "density_matrix" if the qubits fit one. Without collapse, you can also set "trajectories"'
    return SimulationFailure("too_many_branches", f"{finding}. {remedy} for an estimate, or ask for counts or samples.")
