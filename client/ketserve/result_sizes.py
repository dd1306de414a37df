"""Upper estimates of the size of results, as arrays and as JSON together."""

from ketserve.operators import Precision
from ketserve.output_types import Amplitudes, DensityMatrix, MostLikely, Output, Probabilities, Shots
from ketserve.sizing import AMPLITUDE_BYTES
from ketserve.steps import Tally

MAX_INLINE_ENTRIES = 65_536
"""A longer array is only offered for download."""
_JSON_NUMBER_BYTES = 26
_JSON_COMPLEX_BYTES = 2 * _JSON_NUMBER_BYTES + 2


def result_bytes(output: Output, num_qubits: int, precision: Precision, tally: Tally) -> int:
    """For one evaluation of the output."""
    match output:
        case Probabilities(qubits, indices):
            entries = 1 << len(qubits or ()) if indices is None else len(indices)
            return _array_bytes(entries, 8, _JSON_NUMBER_BYTES)
        case Amplitudes(indices):
            entries = 1 << num_qubits if indices is None else len(indices)
            return _array_bytes(entries, AMPLITUDE_BYTES[precision], _JSON_COMPLEX_BYTES)
        case DensityMatrix(qubits, indices):
            entries = 4 ** len(qubits or ()) if indices is None else len(indices)
            return _array_bytes(entries, AMPLITUDE_BYTES["double"], _JSON_COMPLEX_BYTES)
        case Shots("samples", shots, bits):
            return _array_bytes(shots, len(bits), len(bits) + len('"",'))
        case Shots(_, shots, bits, of_clbits):
            free_bits = len(tally.written_clbits.intersection(bits)) if of_clbits else len(bits)
            bitstrings = min(shots, 1 << min(free_bits, num_qubits + tally.mid_circuit_qubits))
            return bitstrings * (len(bits) + len(f'"":{shots},'))
        case MostLikely(k):
            return k * (num_qubits + len('"":') + _JSON_NUMBER_BYTES)
        case _:
            return _JSON_COMPLEX_BYTES


def shot_bytes(output: Output) -> int:
    """What one evaluation holds, however few bitstrings it counts."""
    return output.shots * 8 * -(-len(output.bits) // 64) if isinstance(output, Shots) else 0


def _array_bytes(entries: int, entry_bytes: int, json_bytes: int) -> int:
    return entries * (entry_bytes + (json_bytes if entries <= MAX_INLINE_ENTRIES else 0))
