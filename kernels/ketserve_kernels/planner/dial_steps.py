"""Writes dials as steps. Turns of one pair merge, so that XX and YY together are one exchange."""

from ketserve.values import Integers
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.operator_lists import PHASE_DIAL, TURN_DIAL
from ketserve_kernels.planner.steps import MERGED, add_step, add_target
from ketserve_kernels.stage import EXCHANGE_TURN, NO_DIAL, PHASE, TURN

LOOKBACK = 128


@jit_helper
def write_dial(
    steps: Records, tape: Record, kind: int, source: int, entry: complex, targets: Integers, controls: int, values: int
) -> None:
    step = add_step(
        steps, tape, PHASE if kind == PHASE_DIAL else TURN if kind == TURN_DIAL else EXCHANGE_TURN, controls, values
    )
    step.source = step.dial = source
    step.numbers[0], step.numbers[1] = 1, entry
    for target in targets:
        add_target(step, tape.wires[target], True)
    if len(targets) == 2:
        _merge_backwards(steps[max(tape.length - LOOKBACK, 0) : tape.length - 1], step)


@jit_helper
def _merge_backwards(earlier: Records, step: Record) -> None:
    for index in range(len(earlier) - 1, -1, -1):
        other = earlier[index]
        if not (other.moved | other.read) & step.moved:
            continue
        if other.kind not in (TURN, EXCHANGE_TURN) or other.moved != step.moved or other.targets[0] != step.targets[0]:
            return
        if other.kind == step.kind:
            if other.numbers[1] == step.numbers[1].conjugate():
                other.kind, other.moved, other.dial = MERGED, 0, NO_DIAL
            other.numbers[1] = -2  # It is no longer one formula, and so cannot cancel.
            step.kind, step.moved, step.dial = MERGED, 0, other.dial
            return
