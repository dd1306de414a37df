"""How ops become operators. A rule handles all the uses of its op at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve import matrices
from ketserve.circuit import OpGroup
from ketserve.operators import Kind
from ketserve.values import Complexes, Integers


class Batch(NamedTuple):
    """Operators of one kind and width, made for one group. A plain number stands for the same value throughout."""

    kind: Kind
    uses: Integers
    """The use of the op that each operator belongs to."""
    targets: NDArray[np.integer]
    data: Complexes
    """Distinct matrices or tables, along the first axis."""
    data_rows: Integers | int
    steps: Integers | int = 0
    """The order of the operators within one use. Those with equal steps must commute."""
    own_controls: Integers | int = 0
    """The mask of qubits that must be 1, besides the controls that the request adds."""
    controllable: bool = True
    """False for a change of basis, which is undone whether or not the controls hold."""


Rule = Callable[[OpGroup], Iterable[Batch]]


def _batch(kind: Kind, group: OpGroup, data: Complexes, controls: int = 0) -> Batch:
    """One operator a use, whose first qubits are `controls`. `data` has one row for each use, or one for all."""
    uses = np.arange(len(group.positions))
    mask = (1 << group.qubits[:, :controls]).sum(axis=1) if controls else 0
    return Batch(kind, uses, group.qubits[:, controls:], data, uses if len(data) > 1 else 0, own_controls=mask)


def nothing(group: OpGroup) -> list[Batch]:
    return []


def gate(matrix: Complexes | Callable[..., Complexes], controls: int = 0) -> Rule:
    """The rule for a fixed matrix, or a function of the parameters, on the qubits after the first `controls`."""

    def rule(group: OpGroup) -> list[Batch]:
        data = matrix(*group.params.T) if callable(matrix) else matrix[None]
        return [_batch(Kind.MATRIX, group, data, controls)]

    return rule


def rotation(generator: Complexes, controls: int = 0) -> Rule:
    return gate(lambda theta: matrices.rotation(generator, theta), controls)


def relative_phase_toffoli(first: Complexes) -> Rule:
    """`first` on the target under all controls but the last, then iX under all of them."""

    def rule(group: OpGroup) -> Iterator[Batch]:
        controls = group.qubits.shape[1] - 1
        flip = _batch(Kind.MATRIX, group, 1j * matrices.X[None], controls)
        yield flip._replace(data=first[None], own_controls=flip.own_controls ^ 1 << group.qubits[:, -2])
        yield flip._replace(steps=1)

    return rule


def unitary(group: OpGroup) -> list[Batch]:
    return [_batch(Kind.MATRIX, group, group.fields["matrix"])]


def diagonal(group: OpGroup) -> list[Batch]:
    return [_batch(Kind.DIAGONAL, group, group.fields["values"])]


def global_phase(group: OpGroup) -> list[Batch]:
    return [_batch(Kind.DIAGONAL, group, matrices.phase(group.params))]


def rotate(group: OpGroup) -> list[Batch]:
    generators = np.tensordot(group.fields["axis"], np.array([matrices.X, matrices.Y, matrices.Z]), 1)
    return [_batch(Kind.MATRIX, group, matrices.rotation(generators, group.params[:, 0]))]


def pow_mod(group: OpGroup) -> list[Batch]:
    numbers = np.stack([group.fields[name] for name in ("base", "modulus", "input_count")], axis=1)
    return [_batch(Kind.POWER_XOR, group, numbers.astype(np.complex128))]


def qft_size(width: int) -> int:
    return width * (width + 1) // 2 + width // 2


def qft(group: OpGroup) -> Iterator[Batch]:
    count, width = group.qubits.shape

    def in_every_use(slots: Integers, data: Complexes, steps: Integers) -> Batch:
        """`slots` has a row for each operator of one use, with the places of its targets in the op's qubits."""
        targets = group.qubits[:, slots].reshape(-1, slots.shape[1])
        return Batch(Kind.MATRIX, np.arange(count).repeat(len(slots)), targets, data, 0, np.tile(steps, count))

    slots = np.arange(width)
    yield in_every_use(slots[:, None], matrices.H[None], 2 * (width - slots))
    high, low = np.tril_indices(width, -1)
    phases = in_every_use(high[:, None], matrices.p(np.pi / 2.0**slots), 2 * (width - high) + 1)
    yield phases._replace(data_rows=np.tile(high - low, count), own_controls=1 << group.qubits[:, low].ravel())
    mirrored = np.stack([slots, slots[::-1]], axis=1)[: width // 2]
    yield in_every_use(mirrored, matrices.SWAP[None], np.full(width // 2, 2 * width + 1))
