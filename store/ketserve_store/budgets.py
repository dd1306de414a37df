"""What jobs and quregs take from a worker's memory budget."""

from ketserve.results import WorkerInfo
from ketserve.sizing import AMPLITUDE_BYTES, job_bytes, max_qubits, state_bytes
from ketserve.states import StateShape


def qureg_bytes(shape: StateShape) -> int:
    return state_bytes(shape.index_bits, shape.precision)


def working_bytes(shape: StateShape, num_states: int = 1, *, on_qureg: bool) -> int:
    """What a job needs beside the worker's quregs."""
    return job_bytes(shape.index_bits, shape.precision, num_states) - (qureg_bytes(shape) if on_qureg else 0)


def describe_room(worker: WorkerInfo, pending_jobs: int, reserved_bytes: int, largest_job_bytes: int) -> WorkerInfo:
    room = worker.memory_bytes - reserved_bytes
    index_bits = {precision: max_qubits(room, precision) for precision in AMPLITUDE_BYTES}
    load = {
        "pending_jobs": pending_jobs,
        "reserved_bytes": reserved_bytes,
        "free_bytes": max(0, room - largest_job_bytes),
        "max_qubits": index_bits,
        "max_density_matrix_qubits": {precision: bits // 2 for precision, bits in index_bits.items()},
    }
    return worker.model_copy(update=load)
