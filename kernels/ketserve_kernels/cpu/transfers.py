"""Passes that follow an address map, to or from the host or another state. Each takes one thread's range of tasks."""

import numpy as np

from ketserve.values import Integers, Reals
from ketserve_kernels.addressing import AddressMap, Pairing, strip_address
from ketserve_kernels.backend import Amplitudes, Draws, Mixture
from ketserve_kernels.cpu.passes import CHUNK, STRIP, chance
from ketserve_kernels.jit import jit, jit_kernel


@jit_kernel
def gather(
    state: Amplitudes, addresses: AddressMap, listed: Integers, first: int, result: Amplitudes, start: int, stop: int
) -> None:
    """A task is an entry of `result`. With none `listed`, the numbers count up from `first`."""
    strip = high = 0
    for entry in range(start, stop):
        number = listed[entry] if len(listed) else first + entry
        if number >> 8 != strip:
            strip, high = number >> 8, strip_address(addresses, number)
        result[entry] = state[np.uint64(high ^ addresses[0, number & 255])]


@jit_kernel
def scatter(state: Amplitudes, addresses: AddressMap, first: int, values: Amplitudes, start: int, stop: int) -> None:
    """A task is an entry of `values`."""
    high = strip_address(addresses, first + start)
    for number in range(first + start, first + stop):
        if not number & 255:
            high = strip_address(addresses, number)
        state[np.uint64(high ^ addresses[0, number & 255])] = values[number - first]


@jit
def pick(state: Amplitudes, addresses: AddressMap, draws: Draws, numbers: Integers, start: int, stop: int) -> None:
    """A task is a chunk."""
    sums = np.empty(CHUNK)
    for task in range(start, stop):
        first, total, place = draws.chunks[task] * CHUNK, 0.0, 0
        for strip in range(0, CHUNK, STRIP):
            high = strip_address(addresses, first + strip)
            for index in range(STRIP):
                total += chance(state[np.uint64(high ^ addresses[0, index])])
                sums[strip + index] = total
        for shot in range(draws.starts[task], draws.starts[task + 1]):
            while sums[place] <= draws.fractions[shot] * total and sums[place] < total:
                place += 1
            numbers[shot] = first + place


@jit_kernel
def mix(state: Amplitudes, other: Amplitudes, pairing: Pairing, mixture: Mixture, start: int, stop: int) -> None:
    """A task is a number. They are taken in runs that share their row and their strip."""
    run_mask, own_low, other_low = (1 << min(pairing.row_bits, 8)) - 1, pairing.own[0], pairing.other[0]
    while start < stop:
        end, row = min((start | run_mask) + 1, stop), start >> pairing.row_bits
        own = strip_address(pairing.own, start) ^ mixture.own_offsets[row]
        theirs = strip_address(pairing.other, start)
        first, last = mixture.starts[row], mixture.starts[row + 1]
        if mixture.keep == 0 and last == first + 1 and mixture.factors[first] == 1:
            theirs ^= mixture.other_offsets[first]
            for number in range(start, end):
                state[np.uint64(own ^ own_low[number & 255])] = other[np.uint64(theirs ^ other_low[number & 255])]
        else:
            for number in range(start, end):
                address, source = np.uint64(own ^ own_low[number & 255]), theirs ^ other_low[number & 255]
                total = mixture.keep * state[address] if mixture.keep != 0 else 0j
                for term in range(first, last):
                    total += mixture.factors[term] * other[np.uint64(source ^ mixture.other_offsets[term])]
                state[address] = total
        start = end


@jit_kernel
def compare(state: Amplitudes, other: Amplitudes, pairing: Pairing, sums: Reals, start: int, stop: int) -> None:
    """A task is a row."""
    run, own_low, other_low = 1 << min(pairing.row_bits, 8), pairing.own[0], pairing.other[0]
    for row in range(start, stop):
        product, squares, largest = 0j, 0.0, 0.0
        for first in range(row << pairing.row_bits, row + 1 << pairing.row_bits, run):
            own, theirs = strip_address(pairing.own, first), strip_address(pairing.other, first)
            for number in range(first, first + run):
                x = np.complex128(state[np.uint64(own ^ own_low[number & 255])])
                y = np.complex128(other[np.uint64(theirs ^ other_low[number & 255])])
                product += x * y.conjugate()
                squares += (x - y).real ** 2 + (x - y).imag ** 2
                largest = max(largest, max(abs((x - y).real), abs((x - y).imag)))
        sums[row, 0], sums[row, 1], sums[row, 2], sums[row, 3] = product.real, product.imag, squares, largest
