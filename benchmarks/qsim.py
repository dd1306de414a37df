"""Google's qsim through its native call, which leaves out the time that Cirq takes to translate a circuit."""

import time
from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import qsimcirq
from numpy.typing import NDArray

from benchmarks.peer import WINDOW, Gate


def _with_controls_inside(gate: Gate) -> NDArray[np.complex128]:
    """qsim fuses plain matrices, but not controlled gates."""
    matrix = np.eye(len(gate.matrix) << len(gate.controls), dtype=np.complex128)
    matrix[-len(gate.matrix) :, -len(gate.matrix) :] = gate.matrix
    return matrix


class Qsim:
    settings: Sequence[int] = (2, 3, 4, 5)
    """The width of fusion."""

    def __init__(self, num_qubits: int) -> None:
        self.name = f"qsim {qsimcirq.__version__}"
        self._num_qubits = num_qubits

    def run(self, gates: list[Gate], setting: int, windows: list[int]) -> tuple[float, NDArray[Any]]:
        circuit = qsimcirq.qsim.Circuit()
        circuit.num_qubits = self._num_qubits
        busy_until = [0] * self._num_qubits
        moments = []
        for gate in gates:
            qubits = gate.targets + gate.controls
            moments.append(max(busy_until[qubit] for qubit in qubits))
            for qubit in qubits:
                busy_until[qubit] = moments[-1] + 1
        for moment, gate in sorted(zip(moments, gates, strict=True), key=lambda pair: pair[0]):
            entries = _with_controls_inside(gate).view(np.float64).ravel().tolist()
            qsimcirq.qsim.add_matrix_gate(moment, (gate.targets + gate.controls)[::-1], entries, circuit)

        indices = (first + offset for first in windows for offset in range(WINDOW))
        bitstrings = "\n".join(f"{index:0{self._num_qubits}b}"[::-1] for index in indices)
        threads = numba.config.NUMBA_NUM_THREADS
        options = qsimcirq.QSimOptions(max_fused_gate_size=setting, cpu_threads=threads, denormals_are_zeros=True)
        start = time.perf_counter()
        amplitudes = qsimcirq.qsim.qsim_simulate({**options.as_dict(), "c": circuit, "i": bitstrings, "s": 0})
        return time.perf_counter() - start, np.array(amplitudes)

    def close(self) -> None:
        """qsim keeps nothing between calls."""
