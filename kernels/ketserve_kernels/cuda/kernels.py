"""Compiles the kernels, with tiles that suit the device."""

from typing import NamedTuple

from ketserve.operators import Precision
from ketserve_kernels.backend import AMPLITUDE_TYPES
from ketserve_kernels.cuda.driver import Driver
from ketserve_kernels.cuda.launch import PROGRAM_CELLS, PROGRAM_CONSTANTS
from ketserve_kernels.stage import Shape

PASSES = {
    "passes.cu": ("clear", "power_xor", "sum_squares", "sum_paulis", "sum_image_squares"),
    "transfers.cu": ("gather", "scatter", "pick", "mix", "compare", "gram"),
}
SHARED_BYTES_RESERVED = 1024
"""The system takes this much for each block."""


class Tuning(NamedTuple):
    held_bits: int
    thread_bits: int
    low_bits: int
    blocks_per_sm: int


TUNINGS: dict[Precision, tuple[Tuning, ...]] = {
    "single": (Tuning(5, 8, 4, 2), Tuning(5, 7, 4, 4)),
    "double": (Tuning(4, 8, 3, 2), Tuning(4, 7, 3, 4)),
}
"""Best first. Each leaves a thread 128 registers."""


def tile_bytes(tuning: Tuning, precision: Precision) -> int:
    return AMPLITUDE_TYPES[precision].itemsize << tuning.held_bits + tuning.thread_bits


def tuning_for(shared_bytes: int, precision: Precision) -> Tuning:
    """The largest tile of which two fit, so that one block can compute while another waits for memory."""
    large, small = TUNINGS[precision]
    return large if 2 * (tile_bytes(large, precision) + SHARED_BYTES_RESERVED) <= shared_bytes else small


def defines_for(tuning: Tuning, precision: Precision) -> dict[str, object]:
    return {
        "Real": "float" if precision == "single" else "double",
        "HELD_BITS": tuning.held_bits,
        "THREAD_BITS": tuning.thread_bits,
        "BLOCKS_PER_SM": tuning.blocks_per_sm,
        "PROGRAM_CELLS": PROGRAM_CELLS,
        "PROGRAM_CONSTANTS": PROGRAM_CONSTANTS,
    }


class Kernels:
    """Every kernel, in one precision."""

    def __init__(self, driver: Driver, precision: Precision) -> None:
        tuning = tuning_for(driver.shared_bytes, precision)
        tile_bits, defines = tuning.held_bits + tuning.thread_bits, defines_for(tuning, precision)
        self.amplitude_type = AMPLITUDE_TYPES[precision]
        self.shape = Shape(tile_bits, tuning.held_bits, tuning.low_bits, tuning.low_bits, cheap_bits=24)
        self.stage_threads = 1 << tuning.thread_bits
        self.stage_shared_bytes = tile_bytes(tuning, precision)
        self.stage = driver.compile("stage.cu", "run_stage", defines, self.stage_shared_bytes)
        self.passes = {name: driver.compile(source, name, defines, 0) for source in PASSES for name in PASSES[source]}
