"""NVIDIA's cuStateVec Ex with its own gate fusion, through its C interface."""

import ctypes
import time
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np
from cuda.pathfinder import load_nvidia_dynamic_lib
from numpy.typing import NDArray

from benchmarks.peer import WINDOW, Gate
from ketserve.operators import Precision
from ketserve_kernels.backend import AMPLITUDE_TYPES

# From custatevecEx.h and library_types.h.
DATA_TYPES = {"single": 4, "double": 5}
DENSE, DIAGONAL, ANTI_DIAGONAL = 1, 2, 4
ROW_MAJOR = 1
DENSE_FUSION_SIZE = 1


class ConfigItem(ctypes.Structure):
    _fields_ = (("name", ctypes.c_int32), ("_alignment", ctypes.c_longdouble * 0), ("value", ctypes.c_int32 * 8))


def _pointer(array: NDArray[Any]) -> ctypes.c_void_p:
    return array.ctypes.data_as(ctypes.c_void_p)


def _sparsest_form(matrix: NDArray[Any]) -> tuple[int, NDArray[Any]]:
    if np.array_equal(matrix, np.diag(matrix.diagonal())):
        return DIAGONAL, matrix.diagonal()
    return (ANTI_DIAGONAL, np.ones(2)) if np.array_equal(matrix, [[0, 1], [1, 0]]) else (DENSE, matrix)


class CuStateVec:
    settings: Sequence[int | None] = (None, 4, 5, 6)
    """The width of dense fusion. None is the library's own choice."""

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
        item = ConfigItem(name=DENSE_FUSION_SIZE, value=(setting or 0,))
        items = (None, 0) if setting is None else (ctypes.byref(item), 1)
        config = self._create("ConfigureSVUpdater", self._data_type, *items)
        updater = self._create("SVUpdaterCreate", config, None)
        for gate in gates:
            form, entries = _sparsest_form(gate.matrix)
            matrix = _pointer(np.ascontiguousarray(entries, self._amplitude_type)), self._data_type, form, ROW_MAJOR, 0
            targets, controls = np.array(gate.targets, np.int32), np.array(gate.controls, np.int32)
            wires = _pointer(targets), len(targets), _pointer(controls), _pointer(np.ones_like(controls)), len(controls)
            self._call("SVUpdaterEnqueueMatrix", updater, *matrix, *wires)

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

    def close(self) -> None:
        self._call("StateVectorDestroy", self._state)

    def _call(self, name: str, *arguments: Any) -> None:
        status = self._library[f"custatevecEx{name}"](*arguments)
        if status != 0:
            raise RuntimeError(f"custatevecEx{name} failed with status {status}")

    def _create(self, name: str, *arguments: Any) -> ctypes.c_void_p:
        handle = ctypes.c_void_p()
        self._call(name, ctypes.byref(handle), *arguments)
        return handle
