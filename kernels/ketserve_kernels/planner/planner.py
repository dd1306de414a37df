"""Plans stages one at a time, so that planning overlaps a GPU's work."""

from collections.abc import Iterator

import numpy as np

from ketserve_kernels.planner.fusion import Fused
from ketserve_kernels.planner.layout import Layout
from ketserve_kernels.planner.rounds import WRITER, write_rounds
from ketserve_kernels.planner.tiles import next_tile
from ketserve_kernels.stage import Prepare, Shape, Stage, Work


def plan_stages(fused: Fused, shape: Shape, layout: Layout, prepare: Prepare) -> Iterator[tuple[Work, float]]:
    """Yields each stage's work, and the share of the steps that are done after it. `layout` is then as it leaves it."""
    steps = fused.steps
    layout.wires = fused.wires
    if not len(steps) and fused.scale == 1:
        return
    queue = np.stack([steps["moved"], steps["read"], np.arange(len(steps))], axis=1)
    writers = np.empty(1, WRITER)
    writer = writers[0]
    writer["scale"], writer["num_waiting"] = fused.scale, 0

    awake = layout.wires_below(layout.size_bits)
    # Until a first stage has run, any wire can take the lowest addresses.
    tile, count = next_tile(queue, shape, layout.wires_below(shape.low_bits) if awake else -1, awake, layout.positions)
    while tile:
        stored_bits = layout.size_bits
        if tile & ~awake:
            layout.wake(tile)
            awake |= tile
        now, queue = queue[:count], queue[count:]
        following, count = next_tile(queue, shape, tile, awake, layout.positions) if len(queue) else (0, 0)
        keep = tile & (following or tile)
        writer["positions"][: len(layout.positions)] = layout.positions
        write_rounds(writers, steps, now, shape, tile, keep, layout.size_bits, not following)
        stage = Stage(
            layout.addresses_of(tile),
            layout.addresses_of(keep),
            stored_bits,
            layout.size_bits,
            writer["instructions"][: writer["num_instructions"]],
            writer["operands"][: writer["num_operands"]],
        )
        work, destinations = prepare(shape, stage)
        layout.positions = destinations[layout.positions]
        yield work, 1 - len(queue) / max(len(steps), 1)
        tile = following
