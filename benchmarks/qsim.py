"""Google's qsim through its native call, which leaves out the time that Cirq takes to translate a circuit."""

import time
from collections.abc import Iterator, Sequence
from typing import Any

import numba
import numpy as np
import qsimcirq
from numpy.typing import NDArray

from benchmarks.observables import Term, weights_of
from benchmarks.peer import WINDOW, Fusion, Gate, Loop
from ketserve.values import Reals


def _with_controls_inside(gate: Gate) -> NDArray[np.complex128]:
    """qsim fuses plain matrices, but not controlled gates."""
    matrix = np.eye(len(gate.matrix) << len(gate.controls), dtype=np.complex128)
    matrix[-len(gate.matrix) :, -len(gate.matrix) :] = gate.matrix
    return matrix


def _as_sum(term: Term) -> tuple[list[Any], int]:
    """A sum on few qubits is read without a copy of the state, so each term is a sum of its own."""
    string = qsimcirq.qsim.OpString()
    string.weight = 1
    for qubit, letter in term.letters.items():
        qsimcirq.qsim.add_gate_to_opstring(getattr(qsimcirq.qsim, f"k{letter}"), [qubit], string)
    return [string], len(term.letters)


def _read(
    task: dict[str, Any], sums: list[tuple[list[Any], int]], state: NDArray[Any] | int = 0
) -> tuple[float, Reals]:
    start = time.perf_counter()
    values = qsimcirq.qsim.qsim_simulate_expectation_values(task, sums, state)
    return time.perf_counter() - start, np.real(values)


class Qsim:
    settings: Sequence[int] = (2, 3, 4, 5)
    """The width of fusion."""
    loop_settings: Sequence[Fusion] = [Fusion(width, threads) for width in settings for threads in (None, 1)]

    def __init__(self, num_qubits: int) -> None:
        self.name = f"qsim {qsimcirq.__version__}"
        self._num_qubits = num_qubits

    def run(self, gates: list[Gate], setting: int, windows: list[int]) -> tuple[float, NDArray[Any]]:
        indices = (first + offset for first in windows for offset in range(WINDOW))
        bitstrings = "\n".join(f"{index:0{self._num_qubits}b}"[::-1] for index in indices)
        task = self._task(gates, Fusion(setting)) | {"i": bitstrings}
        start = time.perf_counter()
        amplitudes = qsimcirq.qsim.qsim_simulate(task)
        return time.perf_counter() - start, np.array(amplitudes)

    def loop(self, gates: list[Gate], points: int, terms: list[Term], setting: Fusion) -> Loop:
        sums, start, runs = [_as_sum(term) for term in terms], time.perf_counter(), []
        for point in range(points):
            bound = [gate._replace(matrix=gate.matrix[point]) if gate.matrix.ndim == 3 else gate for gate in gates]
            runs.append(_read(self._task(bound, setting), sums))
        times, values = zip(*runs, strict=True)
        return Loop(time.perf_counter() - start, sum(times), np.array(values) @ weights_of(terms))

    def time_readouts(self, gates: list[Gate], terms: list[Term]) -> Iterator[tuple[float, Reals]]:
        """qsim keeps no state between calls, so each readout includes loading it."""
        state = qsimcirq.qsim.qsim_simulate_fullstate(self._task(gates, Fusion(3)), 0)
        no_gates, sums = self._task([], Fusion(3)), [_as_sum(term) for term in terms]
        while True:
            yield _read(no_gates, sums, state)

    def close(self) -> None:
        """qsim keeps nothing between calls."""

    def _task(self, gates: list[Gate], setting: Fusion) -> dict[str, Any]:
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
        threads = setting.host_threads or numba.config.NUMBA_NUM_THREADS
        options = qsimcirq.QSimOptions(max_fused_gate_size=setting.width, cpu_threads=threads, denormals_are_zeros=True)
        return {**options.as_dict(), "c": circuit, "s": 0}
