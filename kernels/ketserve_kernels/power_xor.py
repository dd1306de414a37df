"""Tables for modular exponentiation, which permutes the state in a pass of its own."""

import numpy as np

from ketserve.operators import Operators
from ketserve.values import Integers
from ketserve_kernels.addressing import ADDRESS_BYTES
from ketserve_kernels.backend import PowerXor
from ketserve_kernels.bits import move_bits
from ketserve_kernels.operator_lists import entries_of, targets_of

RESULT_BYTES = 4


def describe_power_xor(operators: Operators, index: int, address_bits: Integers) -> PowerXor:
    base, modulus, num_inputs = (int(number.real) for number in entries_of(operators, index))
    targets = address_bits[targets_of(operators, index)]
    inputs, outputs = targets[:num_inputs].tolist(), targets[num_inputs:].tolist()

    byte = np.arange(256)
    powers = np.full((ADDRESS_BYTES, 256), 1 % modulus, np.uint64)
    for place, bit in enumerate(inputs):
        row, selected = powers[bit // 8], byte >> bit % 8 & 1 == 1
        row[selected] = row[selected] * pow(base, 1 << place, modulus) % modulus
    flips = np.zeros((RESULT_BYTES, 256), np.int64)
    for place, bit in enumerate(outputs[: 8 * RESULT_BYTES]):
        flips[place // 8] |= (byte >> place % 8 & 1) << bit

    controls = move_bits(int(operators.control_masks[index]), address_bits)
    values = move_bits(int(operators.control_values[index]), address_bits)
    return PowerXor(int(controls), int(values), powers.astype(np.int64), modulus, flips)
