"""The arguments of one launch of the stage kernel, laid out as in program.cuh."""

from typing import NamedTuple

import numpy as np

from ketserve_kernels.jit import Record, jit_helper

RUN_BITS = 3
PROGRAM_CELLS = 1024
PROGRAM_CONSTANTS = 512


class Opcodes(NamedTuple):
    transpose: int = 0
    phase_where: int = 1
    matrix_2_where: int = 2
    wide: int = 3
    lookup: int = 4
    parity: int = 5
    rotate: int = 8
    flip: int = 16
    matrix_1: int = 24
    phase: int = 32
    matrix_2: int = 64
    exchange: int = 96
    average: int = 128
    channel: int = 144
    turn: int = 176
    exchange_turn: int = 208
    dial_phase: int = 240


OPCODES = Opcodes()

PLACEMENT = np.dtype([("thread_bits", np.uint32, (16,)), ("registers", np.uint32, (32,))])
PROGRAM = np.dtype(
    [
        ("from_bit", np.uint32, (16,)),
        ("load", PLACEMENT),
        ("store", PLACEMENT),
        ("asleep_threads", np.uint32),
        ("asleep_registers", np.uint32),
        ("num_instructions", np.int32),
        ("unused", np.int32),
        ("cells", np.int64, (PROGRAM_CELLS,)),
    ]
)

DIALS = np.dtype(
    [
        ("table", np.int64),
        ("parts", np.int64),
        ("row_length", np.uint32),
        ("count", np.uint32),
        ("first_block", np.uint32),
        ("row_shift", np.uint32),
    ]
)
"""As in dials.cuh."""

REGISTERS = 32
"""In `Launch.slots`, registers start here. So a mask moved to slots has the thread's place in its low 32 bits."""

LAUNCH = np.dtype(
    [
        ("program", PROGRAM),
        ("constants", np.complex128, (PROGRAM_CONSTANTS,)),
        ("num_cells", np.int64),
        ("num_constants", np.int64),
        ("first_dial", np.int64),
        ("num_dials", np.int64),
        ("is_single", np.int64),
        ("thread_bits", np.int64),
        ("held_bits", np.int64),
        ("layout", np.int64, (16,)),  # The address bit in each slot of the tile: threads, then registers.
        ("slots", np.int64, (48,)),  # The slot of each address bit.
    ]
)


@jit_helper
def put_cell(launch: Record, cell: int) -> None:
    launch.program.cells[launch.num_cells] = cell
    launch.num_cells += 1


@jit_helper
def put_pair(launch: Record, first: int, second: int) -> None:
    put_cell(launch, first & 0xFFFFFFFF | second << 32)


@jit_helper
def put_number(launch: Record, number: complex) -> None:
    if launch.is_single:
        put_pair(launch, int(np.float32(number.real).view(np.int32)), int(np.float32(number.imag).view(np.int32)))
    else:
        put_cell(launch, int(np.float64(number.real).view(np.int64)))
        put_cell(launch, int(np.float64(number.imag).view(np.int64)))


@jit_helper
def put_constant(launch: Record, number: complex) -> None:
    launch.constants[launch.num_constants] = number
    launch.num_constants += 1


@jit_helper
def begin(launch: Record, opcode: int, count: int) -> None:
    launch.program.num_instructions += 1
    put_pair(launch, opcode, count)
