"""Encodes the terms of a pass as paulis.cu reads them. Whatever is decided here saves every thread the work."""

import numpy as np

from ketserve_kernels.backend import IMAGINARY
from ketserve_kernels.jit import Records, jit

OWN_BITS = 4
LANE_BITS = 5
TERM = np.dtype([("weight", np.float64), ("signs", np.uint32), ("code", np.uint32)])
# The fields of a code, above the flips:
IS_IMAGINARY, OWN_SIGNS, IDLE_WARPS, NEW_PRODUCTS, NEW_SUM, ENDS_SLOT = 12, 13, 17, 25, 26, 27


def encode_terms(terms: Records, tile_bits: int, halves: bool) -> Records:
    """With `halves`, only half of the warps take a string that flips a bit of their number. One more ends the list."""
    encoded = np.zeros(len(terms) + 1, TERM)
    _encode(terms, tile_bits - OWN_BITS, halves, encoded)
    return encoded


@jit
def _encode(terms: Records, thread_bits: int, halves: bool, encoded: Records) -> None:
    flips = own_signs = -1
    half = side = idle_warps = 0
    for index in range(len(terms)):
        term, code = terms[index], 0
        if term.flips != flips:
            flips, own_signs, code = term.flips, -1, 1 << NEW_PRODUCTS
            warp_flips = halves * (flips & (1 << thread_bits) - 1) >> LANE_BITS
            half = warp_flips & -warp_flips
            side, idle_warps = side ^ half, 0  # The halves take turns.
            for warp in range(1 << thread_bits - LANE_BITS):
                idle_warps |= ((warp ^ side) & half != 0) << warp
        if term.signs >> thread_bits & (1 << OWN_BITS) - 1 != own_signs:
            own_signs, code = term.signs >> thread_bits & (1 << OWN_BITS) - 1, code | 1 << NEW_SUM
        code |= flips & IMAGINARY - 1 | (flips >= IMAGINARY) << IS_IMAGINARY | own_signs << OWN_SIGNS
        encoded[index].code = code | idle_warps << IDLE_WARPS | (term.slot >= 0) << ENDS_SLOT
        encoded[index].signs = term.signs & (1 << thread_bits) - 1 | term.signs >> thread_bits + OWN_BITS << thread_bits
        encoded[index].weight = term.weight * (2 if half else 1)
    encoded[len(terms)].code = 1 << NEW_PRODUCTS
