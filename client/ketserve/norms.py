"""Tells whether a job's state can stray from norm 1 by more than rounding."""

from ketserve.jobs import CheckedJob
from ketserve.ops import OPS_BY_NAME
from ketserve.program import Combine, Program, SetAmplitudes
from ketserve.states import ProductState


def keeps_norm(job: CheckedJob, program: Program) -> bool:
    """If so it can always be sampled, however far a deep circuit in single precision drifts."""
    return (
        job.qureg is None
        and isinstance(job.initial_state, ProductState | None)
        and not any(OPS_BY_NAME[group.name].is_raw for group in job.circuit.groups)
        and not any(isinstance(instruction, SetAmplitudes | Combine) for instruction in program.instructions)
    )
