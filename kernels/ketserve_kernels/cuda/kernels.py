"""Compiles the kernels, with tiles that suit the device."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from ketserve.operators import Precision
from ketserve_kernels.backend import AMPLITUDE_TYPES, MOST_SUMS
from ketserve_kernels.cuda.driver import Driver, Kernel
from ketserve_kernels.cuda.launch import PROGRAM_CELLS, PROGRAM_CONSTANTS
from ketserve_kernels.cuda.pauli_terms import OWN_BITS
from ketserve_kernels.stage import Shape

PASSES = {
    "passes.cu": ("clear", "power_xor", "sum_squares", "add_parts", "sum_image_squares"),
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
        "MOST_SUMS": MOST_SUMS,
    }


class Compiled(NamedTuple):
    kernel: Kernel
    threads: int
    shared_bytes: int


class Kernels:
    """Every kernel, in one precision."""

    def __init__(self, driver: Driver, precision: Precision) -> None:
        tuning = tuning_for(driver.shared_bytes, precision)
        tile_bits, defines = tuning.held_bits + tuning.thread_bits, defines_for(tuning, precision)
        self.amplitude_type = AMPLITUDE_TYPES[precision]
        self.shape = Shape(tile_bits, tuning.held_bits, tuning.low_bits, tuning.low_bits, cheap_bits=24)
        self.pauli_tile_bits = tuning.thread_bits + OWN_BITS
        threads, size = 1 << tuning.thread_bits, self.amplitude_type.itemsize
        stage_bytes, pauli_bytes = tile_bytes(tuning, precision), size << self.pauli_tile_bits
        tallies = MOST_SUMS * threads // 32

        def build(source: str, name: str, shared_bytes: int, **more: int) -> Compiled:
            return Compiled(driver.compile(source, name, defines | more, shared_bytes), threads, shared_bytes)

        self.passes = {name: driver.compile(file, name, defines, 0) for file in PASSES for name in PASSES[file]}
        self.sum_paulis = build("paulis.cu", "sum_paulis", pauli_bytes + 8 * tallies)
        self.add_image = build("paulis.cu", "add_image", pauli_bytes)
        # These take many seconds, during which Numba can compile the planner.
        pool, dial_bytes = ThreadPoolExecutor(), stage_bytes + MOST_SUMS * size + tallies * size // 2
        self.stage = pool.submit(build, "stage.cu", "run_stage", stage_bytes, HAS_DIALS=0)
        self.stage_with_dials = pool.submit(build, "stage.cu", "run_stage", dial_bytes, HAS_DIALS=1)
        pool.shutdown(wait=False)
