"""Gives a tile's bits to threads and registers, so that global memory coalesces and shared memory has no conflicts."""

import numpy as np

from ketserve.values import Integers
from ketserve_kernels.bits import count_bits, deposit, fill_up, lowest_bit
from ketserve_kernels.cuda.launch import OPCODES, REGISTERS, RUN_BITS, begin, put_pair
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.stage import EXCHANGE, MATRIX_2


@jit_helper
def bits_in_slots(launch: Record, start: int, stop: int) -> int:
    bits = 0
    for slot in range(start, stop):
        bits |= 1 << launch.layout[slot]
    return bits


@jit_helper
def held_now(launch: Record) -> int:
    return bits_in_slots(launch, launch.thread_bits, launch.thread_bits + launch.held_bits)


@jit_helper
def _fill(layout: Integers, slot: int, bits: int) -> int:
    while bits:
        layout[slot] = lowest_bit(bits)
        slot, bits = slot + 1, bits & bits - 1
    return slot


@jit_helper
def layout_for(launch: Record, tile: int, held: int, lanes_first: int, upcoming: Records) -> Integers:
    """Pairs get registers in the order of their first use. Most rounds then run the same few copies of the large
    two-qubit code, which stay in the instruction cache."""
    layout = np.empty(launch.thread_bits + launch.held_bits, np.int64)
    slot = _fill(layout, _fill(layout, 0, tile & ~held & lanes_first), tile & ~held & ~lanes_first)
    left = held
    for index in range(len(upcoming)):
        instruction = upcoming[index]
        if instruction.held != held or not left:
            break
        if instruction.kind in (MATRIX_2, EXCHANGE):
            pair = left & (1 << instruction.first | 1 << instruction.second)
            slot, left = _fill(layout, slot, pair), left & ~pair
    _fill(layout, slot, left)
    return layout


@jit_helper
def wide_layout(launch: Record, tile: int, targets: Records) -> tuple[Integers, Integers]:
    """The slots after `multiply_wide`, and the order in which it wants the tile in shared memory."""
    thread_bits, tile_bits = launch.thread_bits, launch.thread_bits + launch.held_bits
    others = tile
    for place in range(len(targets)):
        others &= ~targets[place].mask
    columns = fill_up(fill_up(0, launch.held_bits - 3, others & held_now(launch)), launch.held_bits - 3, others)
    layout, order, count = np.empty(tile_bits, np.int64), np.empty(tile_bits, np.int64), 0
    for slot in range(tile_bits):
        if (others & ~columns) >> launch.layout[slot] & 1:
            layout[count] = order[count] = launch.layout[slot]
            count += 1
    _fill(layout, thread_bits + 3, columns)
    first_target = _fill(order, count, columns)
    for place in range(len(targets)):
        bit = lowest_bit(targets[place].mask)
        layout[thread_bits + place if place < 3 else count + place - 3] = order[first_target + place] = bit
    return layout, order


@jit_helper
def adopt(launch: Record, layout: Integers) -> None:
    for slot in range(len(layout)):
        launch.layout[slot] = layout[slot]
        launch.slots[layout[slot]] = slot if slot < launch.thread_bits else REGISTERS + slot - launch.thread_bits


@jit_helper
def shared_columns(launch: Record, order: Integers) -> Integers:
    """The byte offset of each address bit, for a tile stored in shared memory in this order."""
    columns = np.zeros(len(launch.slots), np.int64)
    for place in range(len(order)):
        columns[order[place]] = (8 if launch.is_single else 16) << place
    return columns


@jit_helper
def put_columns(launch: Record, columns: Integers) -> None:
    for slot in range(0, launch.thread_bits + launch.held_bits, 2):
        put_pair(launch, columns[launch.layout[slot]], columns[launch.layout[slot + 1]])


@jit_helper
def transpose(launch: Record, layout: Integers, flips: Records) -> None:
    """`flips` are X gates that follow it, each with one held control. They only change where a register is read from.

    The lanes that share a 128-byte access must differ in its banks. They do so for the readers by construction,
    and each writing lane that is not also a reading lane borrows the bank bit of one that is not a writing lane.
    """
    columns, bank_bits = shared_columns(launch, layout), 4 if launch.is_single else 3
    writers, readers = bits_in_slots(launch, 0, bank_bits), 0
    for slot in range(bank_bits):
        readers |= 1 << layout[slot]
    writers, readers = writers & ~readers, readers & ~writers
    while writers:
        columns[lowest_bit(writers)] ^= columns[lowest_bit(readers)]
        writers, readers = writers & writers - 1, readers & readers - 1
    begin(launch, OPCODES.transpose, 0)
    put_columns(launch, columns)
    adopt(launch, layout)
    for index in range(len(flips)):
        columns[lowest_bit(flips[index].controls)] ^= columns[flips[index].first]
    put_columns(launch, columns)


@jit_helper
def place_in_state(launch: Record, placement: Record, addresses: Integers) -> None:
    """`addresses` has the address bit of each slot."""
    for slot in range(launch.thread_bits):
        placement.thread_bits[slot] = 1 << addresses[slot] >> RUN_BITS
    for bit in range(launch.held_bits):
        for register in range(1 << bit):
            offset = 1 << addresses[launch.thread_bits + bit] >> RUN_BITS
            placement.registers[(1 << bit) + register] = placement.registers[register] | offset


@jit_helper
def sorted_bits(tile: int) -> Integers:
    bits = np.empty(count_bits(tile), np.int64)
    _fill(bits, 0, tile)
    return bits


@jit_helper
def top_bits(mask: int, count: int) -> int:
    return deposit(-1 << count_bits(mask) - count, mask)
