"""Upper estimates of the size of results, as arrays and as JSON together."""

import math
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ketserve.output_types import (
    Amplitudes,
    DensityMatrix,
    Expectation,
    Gradient,
    MostLikely,
    Output,
    Probabilities,
    Shots,
    Variance,
)
from ketserve.sizing import AMPLITUDE_BYTES
from ketserve.states import StateShape
from ketserve.steps import Tally

MAX_INLINE_ENTRIES = 65_536
"""A longer array is only offered for download."""
LEAST_RESULT_BYTES = 1024
"""For a result's name, address and description."""
_JSON_NUMBER_BYTES = 26
_JSON_COMPLEX_BYTES = 2 * _JSON_NUMBER_BYTES + 2


class Setting(NamedTuple):
    """What the sizes of a job's results depend on."""

    shape: StateShape
    tally: Tally
    sweep_shape: tuple[int, ...]
    is_estimated: bool
    has_readout_error: bool


def result_bytes(output: Output, num_records: int, setting: Setting) -> int:
    num_qubits, times = setting.shape.num_qubits, num_records * math.prod(setting.sweep_shape)
    # Short axes make more brackets than numbers. The innermost list is that of the records.
    nesting_bytes = sum(accumulate(setting.sweep_shape, mul, initial=len("[],")))
    if not num_records:
        return nesting_bytes

    def array(entries: int, entry_bytes: int, json_bytes: int, has_stderr: bool = setting.is_estimated) -> int:
        file_bytes = entries * times * (entry_bytes + has_stderr * 8)
        if entries * times > MAX_INLINE_ENTRIES:
            return file_bytes
        text_bytes = entries * times * (json_bytes + has_stderr * _JSON_NUMBER_BYTES)
        return file_bytes + text_bytes + (1 + has_stderr) * (nesting_bytes + times * len("[],"))

    match output:
        case Probabilities(qubits, indices):
            return array(1 << len(qubits or ()) if indices is None else len(indices), 8, _JSON_NUMBER_BYTES)
        case Amplitudes(indices):
            entries = 1 << num_qubits if indices is None else len(indices)
            return array(entries, AMPLITUDE_BYTES[setting.shape.precision], _JSON_COMPLEX_BYTES)
        case DensityMatrix(qubits, indices):
            return array(4 ** len(qubits or ()) if indices is None else len(indices), 16, _JSON_COMPLEX_BYTES)
        case Shots("samples", shots, bits):
            return array(shots, len(bits), len(bits) + len('"",'), has_stderr=False)
        case Shots(_, shots, bits):
            bitstrings = min(shots, 1 << _free_bits(output, setting))
            return nesting_bytes + times * (bitstrings * (len(bits) + len(f'"":{shots},')) + len("{},"))
        case MostLikely(k):
            return nesting_bytes + times * (k * (num_qubits + len('"":') + _JSON_NUMBER_BYTES) + len("{},"))
        case Gradient(observables, _, wrt):
            name_bytes = len("".join(wrt).encode()) + len(wrt) * len('"":')
            return name_bytes + array(len(observables) * len(wrt), 8, _JSON_NUMBER_BYTES + -(-name_bytes // len(wrt)))
        case Expectation(observables, complex=False) | Variance(observables):
            return array(len(observables), 8, _JSON_NUMBER_BYTES)
        case Expectation(observables):
            return array(len(observables), 16, _JSON_COMPLEX_BYTES)
        case _:
            return array(1, 16, _JSON_COMPLEX_BYTES)


def shot_bytes(output: Output) -> int:
    """What one evaluation holds, however few bitstrings it counts."""
    return output.shots * 8 * -(-len(output.bits) // 64) if isinstance(output, Shots) else 0


def _free_bits(output: Shots, setting: Setting) -> int:
    tally = setting.tally
    written = len(tally.written_clbits.intersection(output.bits)) if output.of_clbits else len(output.bits)
    # Without readout error, all final measurements of one qubit agree.
    return written if setting.has_readout_error else min(written, setting.shape.num_qubits + tally.mid_circuit_qubits)
