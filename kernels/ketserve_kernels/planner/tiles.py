"""Chooses the wires of each stage."""

from ketserve.values import Integers
from ketserve_kernels.bits import count_bits, fill_up
from ketserve_kernels.jit import jit, jit_helper
from ketserve_kernels.planner.search import MOVED, Quota, choose, take
from ketserve_kernels.stage import Shape

LOOKAHEAD = 2048
"""A stage takes its steps from this many, which keeps planning linear in the length of the circuit."""
WIDEST_BEAM = 32


@jit_helper
def beam_for(size_bits: int, shape: Shape) -> int:
    """Searches harder where a pass costs more."""
    return min(1 << max(size_bits - shape.cheap_bits - 1, 0), WIDEST_BEAM)


@jit_helper
def _best_wires(queue: Integers, shape: Shape, previous: int, awake: int) -> int:
    """Maximises steps for the cost of the pass, which doubles with each wire that leaves |0>."""
    newcomers = Quota(~previous, shape.tile_bits - shape.low_bits)
    size_bits = count_bits(awake)
    best, best_rate, most_woken = 0, 0.0, shape.tile_bits
    while most_woken >= 0:
        beam = beam_for(size_bits, shape)
        chosen, gain = choose(queue, shape.tile_bits, newcomers, Quota(~awake, most_woken), beam)
        woken = count_bits(chosen & ~awake)
        rate = gain / ((1 << size_bits + woken) + (1 << shape.cheap_bits))
        if rate > best_rate:
            best, best_rate = chosen, rate
        if size_bits + woken <= max(shape.cheap_bits, shape.tile_bits):
            break
        most_woken = woken // 2 if woken else -1
    return best


@jit
def next_tile(queue: Integers, shape: Shape, previous: int, awake: int, positions: Integers) -> tuple[int, int]:
    """Picks a tile that shares enough wires with `previous`, and brings its steps to the front of the queue.

    Returns the tile and the number of those steps.
    """
    queue = queue[:LOOKAHEAD]
    tile = _best_wires(queue, shape, previous, awake)
    if not tile:
        # Either nothing moves, or a wide gate needs more new wires than one stage can bring in.
        for row in range(len(queue)):
            moved = queue[row, MOVED]
            if moved:
                tile = moved & previous | fill_up(0, shape.tile_bits - shape.low_bits, moved & ~previous)
                break
    tile = fill_up(tile, shape.tile_bits, previous & awake)
    for position in range(len(positions)):  # Low addresses make longer runs, and sleeping wires come last.
        for wire in range(len(positions)):
            if positions[wire] == position and count_bits(tile) < shape.tile_bits:
                tile |= 1 << wire
    return tile, take(queue, tile)
