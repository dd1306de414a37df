"""NVIDIA's cuStateVec Ex with its own gate fusion, through its C interface."""

import ctypes
import time
from collections.abc import Callable, Iterator, Sequence
from importlib import metadata
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray

from benchmarks.observables import Term, weights_of
from benchmarks.peer import WINDOW, Fusion, Gate, Loop
from ketserve.operators import Precision
from ketserve.values import Reals
from ketserve_kernels.backend import AMPLITUDE_TYPES

# From custatevecEx.h and library_types.h.
DATA_TYPES = {"single": 4, "double": 5}
DENSE, DIAGONAL, ANTI_DIAGONAL = 1, 2, 4
ROW_MAJOR = 1
HOST_THREADS, DENSE_FUSION_SIZE = 0, 1
PAULIS = "IXYZ"

Call = tuple[Callable[..., int], tuple[Any, ...]]


class ConfigItem(ctypes.Structure):
    _fields_ = (("name", ctypes.c_int32), ("_alignment", ctypes.c_longdouble * 0), ("value", ctypes.c_int32 * 8))


def _pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def _integers(values: Sequence[int]) -> ctypes.c_void_p:
    return _pointer(np.array(values, np.int32))


def _sparsest_form(matrix: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    """Takes one matrix, or one for each point."""
    diagonal = matrix.diagonal(0, -2, -1)
    if np.count_nonzero(matrix) == np.count_nonzero(diagonal):
        return DIAGONAL, diagonal
    if np.array_equal(matrix, [[0, 1], [1, 0]]):
        return ANTI_DIAGONAL, np.ones(2)
    return DENSE, matrix.reshape(*matrix.shape[:-2], -1)


class Strings:
    """Pauli strings as the arguments of one readout, which fills `values`."""

    def __init__(self, terms: list[Term]) -> None:
        self.values = np.zeros(len(terms))
        # The tables hold bare addresses, so what they point to is kept here.
        self._letters = [_integers([PAULIS.index(letter) for letter in term.letters.values()]) for term in terms]
        self._wires = [_integers(list(term.letters)) for term in terms]
        letters, wires = ((ctypes.c_void_p * len(terms))(*rows) for rows in (self._letters, self._wires))
        lengths = _integers([len(term.letters) for term in terms])
        self.arguments = _pointer(self.values), letters, len(terms), wires, lengths


class CuStateVec:
    settings: Sequence[int | None] = (None, 4, 5, 6)
    """The width of dense fusion. None is the library's own choice."""
    loop_settings: Sequence[Fusion | str] = (
        *(Fusion(width, threads) for width in (None, 2, 3, 4, 5, 6) for threads in (None, 1, 4)),
        "no updater",
    )

    def __init__(self, num_qubits: int, precision: Precision) -> None:
        wheel = metadata.distribution("custatevec-cu13")
        self.name = f"cuStateVec Ex {wheel.version}"
        load_nvidia_dynamic_lib("cublasLt")
        load_nvidia_dynamic_lib("cublas")
        self._library = ctypes.CDLL(str(wheel.locate_file("cuquantum/lib/libcustatevec.so.1")))
        self._data_type, self._amplitude_type = DATA_TYPES[precision], AMPLITUDE_TYPES[precision]
        config = self._create("ConfigureStateVectorSingleDevice", self._data_type, num_qubits, num_qubits, 0, 0)
        self._state = self._create("StateVectorCreateSingleProcess", config, None, 0, None)

    def run(self, gates: list[Gate], setting: int | None, windows: list[int]) -> tuple[float, NDArray[Any]]:
        updater = self._create_updater(Fusion(setting))
        for gate in gates:
            form, entries = _sparsest_form(gate.matrix)
            entries = np.ascontiguousarray(entries, self._amplitude_type)
            self._call("SVUpdaterEnqueueMatrix", updater, *self._gate_arguments(gate, form, entries))

        self._call("StateVectorSynchronize", self._state)
        start = time.perf_counter()
        self._call("StateVectorSetZeroState", self._state)
        self._call("SVUpdaterApply", updater, self._state, None, 0)
        self._call("StateVectorSynchronize", self._state)
        seconds = time.perf_counter() - start

        amplitudes = np.empty((len(windows), WINDOW), self._amplitude_type)
        for row, first in zip(amplitudes, windows, strict=True):
            limits = ctypes.c_int64(first), ctypes.c_int64(first + WINDOW)
            self._call("StateVectorGetState", self._state, _pointer(row), self._data_type, *limits, 1)
        self._call("StateVectorSynchronize", self._state)
        self._call("SVUpdaterDestroy", updater)
        return seconds, amplitudes.ravel()

    def loop(self, gates: list[Gate], points: int, terms: list[Term], setting: Fusion | str) -> Loop:
        """All arguments are made beforehand. They point into `current`, which takes each point's matrices in turn."""
        forms, entries = zip(*(_sparsest_form(gate.matrix) for gate in gates), strict=True)
        columns = [part[:points] if part.ndim == 2 else np.broadcast_to(part, (points, len(part))) for part in entries]
        table = np.concatenate(columns, axis=1, dtype=self._amplitude_type)
        current, strings = table[0].copy(), Strings(terms)
        parts = np.split(current, np.cumsum([column.shape[1] for column in columns[:-1]]))
        arguments = list(map(self._gate_arguments, gates, forms, parts))

        updater = self._create_updater(setting) if isinstance(setting, Fusion) else None
        calls = [self._bind("StateVectorSetZeroState", self._state)]
        if updater:
            calls.append(self._bind("SVUpdaterClear", updater))
            calls += (self._bind("SVUpdaterEnqueueMatrix", updater, *one) for one in arguments)
            calls.append(self._bind("SVUpdaterApply", updater, self._state, None, 0))
        else:
            calls += (self._bind("ApplyMatrix", self._state, *one) for one in arguments)
        calls.append(self._bind("ComputeExpectationOnPauliBasis", self._state, *strings.arguments))
        calls.append(self._bind("StateVectorSynchronize", self._state))

        def time_calls(calls: list[Call], rows: NDArray[Any]) -> tuple[float, Reals, set[int]]:
            values, statuses, start = np.empty((len(rows), len(terms))), set(), time.perf_counter()
            for point, row in enumerate(rows):
                current[:] = row
                statuses.update([function(*arguments) for function, arguments in calls])
                values[point] = strings.values
            return time.perf_counter() - start, values, statuses

        time_calls(calls, table[:1])  # The first use of a kernel loads it.
        seconds, values, statuses = time_calls(calls, table)
        if statuses != {0}:
            raise RuntimeError(f"a call to cuStateVec Ex failed with status {max(statuses)}, at the setting {setting}")
        # Python's share is the same loop with a C function that returns at once.
        idle, sample = ctypes.CDLL(None).abs, table[:200]
        python_seconds = min(time_calls([(idle, call[1]) for call in calls], sample)[0] for _ in range(2))
        if updater:
            self._call("SVUpdaterDestroy", updater)
        return Loop(seconds, seconds - python_seconds * points / len(sample), values @ weights_of(terms))

    def time_readouts(self, gates: list[Gate], terms: list[Term]) -> Iterator[tuple[float, Reals]]:
        self.run(gates, None, [])
        strings = Strings(terms)
        while True:
            start = time.perf_counter()
            self._call("ComputeExpectationOnPauliBasis", self._state, *strings.arguments)
            self._call("StateVectorSynchronize", self._state)
            yield time.perf_counter() - start, strings.values.copy()

    def close(self) -> None:
        self._call("StateVectorDestroy", self._state)

    def _create_updater(self, fusion: Fusion) -> ctypes.c_void_p:
        chosen = {DENSE_FUSION_SIZE: fusion.width, HOST_THREADS: fusion.host_threads}
        items = [ConfigItem(name=name, value=(value,)) for name, value in chosen.items() if value]
        array = (ConfigItem * len(items))(*items) if items else None
        config = self._create("ConfigureSVUpdater", self._data_type, array, len(items))
        return self._create("SVUpdaterCreate", config, None)

    def _gate_arguments(self, gate: Gate, form: int, entries: NDArray[Any]) -> tuple[Any, ...]:
        matrix = _pointer(entries), self._data_type, form, ROW_MAJOR, 0
        controls = _integers(gate.controls), _integers([1] * len(gate.controls)), len(gate.controls)
        return *matrix, _integers(gate.targets), len(gate.targets), *controls

    def _bind(self, name: str, *arguments: Any) -> Call:
        return self._library[f"custatevecEx{name}"], arguments

    def _call(self, name: str, *arguments: Any) -> None:
        status = self._library[f"custatevecEx{name}"](*arguments)
        if status != 0:
            raise RuntimeError(f"custatevecEx{name} failed with status {status}")

    def _create(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(name, ctypes.byref(handle), *arguments)
        return handle
