"""Passes over the state other than stages. Each takes the range of tasks that one thread is to run."""

import numpy as np

from ketserve.values import Reals
from ketserve_kernels.backend import (
    CHUNK_BITS,
    STRIP_BITS,
    Amplitudes,
    HermitianSum,
    PowerXor,
    Reduction,
)
from ketserve_kernels.bits import count_bits, count_subsets, deposit, next_subset, xor_columns
from ketserve_kernels.jit import jit, jit_helper, jit_kernel, jit_sum

STRIP, CHUNK = 1 << STRIP_BITS, 1 << CHUNK_BITS
STRIP_SIGNS = 1 - 2 * (np.bitwise_count(np.arange(STRIP)[:, None] & np.arange(STRIP)) & 1).astype(np.int8)


@jit_helper
def chance(amplitude: complex) -> float:
    return float(np.float64(amplitude.real) ** 2 + np.float64(amplitude.imag) ** 2)


@jit_kernel
def power_xor(state: Amplitudes, permutation: PowerXor, start: int, stop: int) -> None:
    """A task is a strip. The lower address of each pair makes the swap."""
    powers, flips, modulus = permutation.powers, permutation.flips, np.uint64(permutation.modulus)
    for strip in range(start, stop):
        upper = np.uint64(1)
        for byte in range(1, len(powers)):
            upper = upper * np.uint64(powers[byte, strip >> 8 * (byte - 1) & 255]) % modulus
        for address in range(strip * STRIP, (strip + 1) * STRIP):
            if address & permutation.controls == permutation.values:
                result, partner = np.int64(upper * np.uint64(powers[0, address & 255]) % modulus), address
                for byte in range(len(flips)):
                    partner ^= flips[byte, result >> 8 * byte & 255]
                if partner > address:
                    state[address], state[partner] = state[partner], state[address]


@jit
def sum_squares(state: Amplitudes, reduction: Reduction, sums: Reals, start: int, stop: int) -> None:
    within, totals = np.empty(STRIP, np.int64), np.empty(STRIP)
    for index in range(STRIP):
        within[index] = xor_columns(reduction.columns[:STRIP_BITS], index)
    for task in range(start, stop):
        origin, offset = reduction.base | deposit(task, reduction.apart), 0
        totals[:] = 0
        for _ in range(count_subsets(reduction.looped)):
            strip = state[origin | offset :]
            if reduction.largest:
                for index in range(STRIP):
                    totals[index] = max(totals[index], chance(strip[index]))
            else:
                for index in range(STRIP):
                    totals[index] += chance(strip[index])
            offset = next_subset(offset, reduction.looped)
        first = xor_columns(reduction.columns, origin)
        for index in range(STRIP):
            at = first ^ within[index]
            sums[at] = max(sums[at], totals[index]) if reduction.largest else sums[at] + totals[index]


@jit_helper
def _add_strip_image(state: Amplitudes, operator: HermitianSum, origin: int, work: Reals) -> None:
    """Leaves the real and imaginary parts of one strip of the image in the first two rows of `work`."""
    real, imaginary, real_factors, imaginary_factors = work[0], work[1], work[2], work[3]
    for index in range(STRIP):
        factor, first = 0.0, 0
        for table in range(len(operator.bit_starts) - 1):
            bits, entry = operator.bits[operator.bit_starts[table] : operator.bit_starts[table + 1]], 0
            for place in range(len(bits)):
                entry |= (origin + index >> bits[place] & 1) << place
            factor += operator.tables[first + entry]
            first += 1 << len(bits)
        real[index], imaginary[index] = factor * state[origin + index].real, factor * state[origin + index].imag
    for group in range(len(operator.flips)):
        for index in range(STRIP):
            real_factors[index] = imaginary_factors[index] = 0
        for term in range(operator.starts[group], operator.starts[group + 1]):
            signs = operator.signs[term]
            row, weight = (
                STRIP_SIGNS[signs & STRIP - 1],
                operator.weights[term] * (1 - 2 * (count_bits(signs & origin) & 1)),
            )
            for index in range(STRIP):
                real_factors[index] += row[index] * weight.real
                imaginary_factors[index] += row[index] * weight.imag
        flipped = origin ^ operator.flips[group]
        for index in range(STRIP):
            amplitude = state[np.uint64(flipped ^ index)]
            real[index] += real_factors[index] * amplitude.real - imaginary_factors[index] * amplitude.imag
            imaginary[index] += real_factors[index] * amplitude.imag + imaginary_factors[index] * amplitude.real


@jit_sum
def sum_image_squares(
    state: Amplitudes, operator: HermitianSum, work: Reals, sums: Reals, start: int, stop: int
) -> None:
    """A task is a chunk."""
    for chunk in range(start, stop):
        total = 0.0
        for origin in range(chunk * CHUNK, (chunk + 1) * CHUNK, STRIP):
            _add_strip_image(state, operator, origin, work)
            for index in range(STRIP):
                total += work[0, index] ** 2 + work[1, index] ** 2
        sums[chunk] = total
