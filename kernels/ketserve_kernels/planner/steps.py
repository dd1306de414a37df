"""Steps: gates after fusion, sorted by the structure of their matrix.

A step acts on wires. A swap changes which wire carries a qubit, and so costs nothing.
"""

import numpy as np

from ketserve.sizing import MAX_QUBITS
from ketserve_kernels.bits import move_bits
from ketserve_kernels.jit import Record, Records, jit_helper
from ketserve_kernels.stage import NO_DIAL

NEGLIGIBLE = 1e-15
"""A matrix entry below this is rounding error."""

MERGED = -1
"""A kind of step that does nothing, because its dial has become part of another's or has cancelled."""

STEP = np.dtype(
    [
        ("kind", np.int64),  # As in ketserve_kernels.stage.
        ("moved", np.int64),  # Wires along which amplitudes mix.
        ("read", np.int64),  # Wires that only select a factor. Steps that share only such wires commute.
        ("controls", np.int64),
        ("values", np.int64),
        ("table", np.int64),
        ("is_parity", np.int64),
        ("source", np.int64),  # The operator that it stands for, if that is a dial.
        ("dial", np.int64),  # At first the same. Once it has joined another step, that step's source.
        ("num_targets", np.int64),
        ("targets", np.int64, (MAX_QUBITS,)),
        # PHASE: the factor. ROTATE: cosine, sine, the phase before, the phase after. AVERAGE: the share of the state
        # that is kept. Otherwise a matrix.
        ("numbers", np.complex128, (16,)),
    ]
)

TAPE = np.dtype([("length", np.int64), ("scale", np.complex128), ("wires", np.int64, (MAX_QUBITS,))])
"""How many steps are written, a factor on the whole state, and the wire that now carries each qubit."""


@jit_helper
def add_step(steps: Records, tape: Record, kind: int, controls: int, values: int) -> Record:
    step = steps[tape.length]
    tape.length += 1
    step.kind = kind
    step.moved = step.num_targets = step.table = step.is_parity = 0
    step.source = step.dial = NO_DIAL
    step.controls = step.read = move_bits(controls, tape.wires)
    step.values = move_bits(values, tape.wires)
    return step


@jit_helper
def add_target(step: Record, wire: int, moves: bool) -> None:
    step.targets[step.num_targets] = wire
    step.num_targets += 1
    if moves:
        step.moved |= 1 << wire
    else:
        step.read |= 1 << wire
