"""Reads each output from the final state."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple, assert_never

import numpy as np
from numpy.typing import NDArray

from ketserve.outputs import Amplitudes, Expectation, Output, Probabilities, Shots
from ketserve_kernels import Register


class DrawnShots(NamedTuple):
    request: Shots
    states: NDArray[np.int64]


Value = float | complex | NDArray[np.inexact] | DrawnShots


class Readout:
    def __init__(self, register: Register, seed: int) -> None:
        self._register = register
        self._seed = seed
        self._drawn: NDArray[np.int64] = np.empty(0, np.int64)

    def read_all(self, outputs: Mapping[str, Output]) -> Iterator[tuple[str, Value]]:
        """Outputs that share their shots come together, so that only the latest draw needs to be kept."""
        for name, output in sorted(outputs.items(), key=lambda item: getattr(item[1], "shots", 0)):
            yield name, self._read(output)

    def _read(self, output: Output) -> Value:
        match output:
            case Probabilities(qubits=tuple(qubits)):
                return self._register.probabilities(qubits)
            case Probabilities():
                amplitudes = self._register.amplitudes(output.indices).astype(np.complex128)
                return amplitudes.real**2 + amplitudes.imag**2
            case Amplitudes():
                return self._register.amplitudes(output.indices)
            case Shots():
                return DrawnShots(output, self._draw(output.shots))
            case Expectation():
                value = self._register.expectation(output.observable)
                return value if output.complex else value.real
            case _:
                assert_never(output)

    def _draw(self, shots: int) -> NDArray[np.int64]:
        """Each number of shots has its own stream, so adding or reordering outputs changes no other output."""
        if shots != len(self._drawn):
            generator = np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=(shots,)))
            self._drawn = self._register.sample(shots, generator)
        return self._drawn
