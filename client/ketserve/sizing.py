"""Memory that a job needs on its device. Admission and the worker both use these numbers."""

from ketserve.operators import Precision
from ketserve.problems import Problem, show

AMPLITUDE_BYTES: dict[Precision, int] = {"single": 8, "double": 16}
MAX_QUBITS = 35
"""The CUDA kernel numbers runs of eight amplitudes with 32 bits."""
MAX_DENSITY_QUBITS = MAX_QUBITS // 2
SMALLEST_BUFFER_QUBITS = 16
"""Smaller states are padded to hold one whole tile."""
WORKSPACE_BYTES = 384 << 20
"""Room for gate tables and readouts, which work in pieces so as not to grow with the state."""


def check_qubit_count(count: int) -> None:
    if count > MAX_QUBITS:
        message = f"{show(count)} qubits, but the limit is {MAX_QUBITS} whatever the memory. Use fewer qubits."
        raise Problem(message, code="limit_exceeded")


def state_bytes(num_qubits: int, precision: Precision) -> int:
    return AMPLITUDE_BYTES[precision] << max(num_qubits, SMALLEST_BUFFER_QUBITS)


def job_bytes(num_qubits: int, precision: Precision, num_states: int = 1) -> int:
    """Several states are the rows of one register."""
    return state_bytes(num_qubits + (num_states - 1).bit_length(), precision) + WORKSPACE_BYTES


def max_qubits(budget_bytes: int, precision: Precision, num_states: int = 1) -> int:
    """The largest register that fits the budget, or 0 if none does."""
    return sum(job_bytes(count, precision, num_states) <= budget_bytes for count in range(1, MAX_QUBITS + 1))
