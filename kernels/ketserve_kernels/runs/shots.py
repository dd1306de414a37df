"""Draws shots, and reads counts and samples from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ketserve.jobs import CheckedJob
from ketserve.output_types import Output, Shots
from ketserve.program import Record
from ketserve.values import Integers, Reals, mask_of
from ketserve_kernels.addressing import ADDRESS_BYTES, address_map, addresses_at
from ketserve_kernels.backend import CHUNK_BITS
from ketserve_kernels.readouts.chances import invert_sums
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.failures import check_normalised
from ketserve_kernels.runs.histories import WORD_BITS, Histories, TotalWeight
from ketserve_kernels.runs.misreading import Reading, misread
from ketserve_kernels.runs.tree import Visit
from ketserve_kernels.runs.values import Bitstrings
from ketserve_kernels.system import System

BRANCHES, QUBITS, ORDER, MISREADS, TRAJECTORIES = range(5)
"""Each use of chance has a stream of its own, so that what one output needs cannot change another."""
STATE_WORD = -1
AMPLITUDES_A_PICK = 32
"""A device picks a shot in the time that the host takes to sum this many chances."""


def stream(seed: int, shots: int, use: int, number: int = 0) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(shots, use, number))


def point_seed(seed: int, point: int) -> int:
    """No seed of a job is this large, so a later point's streams are its own."""
    return seed | point << 64


class _Drawn(NamedTuple):
    """For each shot, its basis state under STATE_WORD and words of clbits under their numbers, if they are read."""

    record: Record
    pieces: list[dict[int, NDArray[np.integer]]]


class ShotCollector:
    """Gathers the shots of all the outputs that have one number of them."""

    def __init__(
        self,
        outputs: Mapping[str, Shots],
        shots: int,
        seed: int,
        checks_norm: bool,
        ignores_layout: bool,
        readout_error: Reals | None,
    ) -> None:
        self._outputs, self._shots, self._seed, self._checks_norm = outputs, shots, seed, checks_norm
        self._ignores_layout, self._readout_error = ignores_layout, readout_error
        self._drawn: dict[int, _Drawn] = {}
        self._weights: defaultdict[int, TotalWeight] = defaultdict(TotalWeight)
        self._generators: dict[tuple[int, int], np.random.Generator] = {}

    @property
    def read_clbits(self) -> int:
        return mask_of({bit for output in self._outputs.values() if output.of_clbits for bit in output.bits})

    def add_shots(self, visit: Visit) -> None:
        """For histories that hold shots."""
        if wanted := self._wanted(visit.record):
            piece = self._draw(visit, visit.histories, wanted)
            self._drawn.setdefault(visit.position, _Drawn(visit.record, [])).pieces.append(piece)

    def add_weighted(self, visit: Visit) -> None:
        """For histories that hold probabilities, whose total is not yet known. They take over their share of shots."""
        if not (wanted := self._wanted(visit.record)):
            return
        rng, weights = self._generator(ORDER, visit.position), visit.histories.amounts
        share = self._weights[visit.position].add(visit.histories)
        replaced = rng.choice(self._shots, rng.binomial(self._shots, share), replace=False)
        if not len(replaced):
            return
        shots = rng.multinomial(len(replaced), weights / weights.sum())
        piece = self._draw(visit, visit.histories._replace(amounts=shots).take(np.flatnonzero(shots)), wanted)
        for word, kept in self._drawn.setdefault(visit.position, _Drawn(visit.record, [piece])).pieces[0].items():
            kept[replaced] = piece[word].copy()

    def values(self, shuffles: bool, num_rows: int = 1) -> Iterator[tuple[str, Bitstrings]]:
        """Empties the collector. Shots that came branch by branch need to be shuffled.

        Each of the `num_rows` points of a sweep has its own shots, one after another.
        """
        for position in sorted(self._drawn):
            record, pieces = self._drawn.pop(position)
            order = self._generator(ORDER, position).permutation(self._shots) if shuffles else slice(None)
            words = {word: np.concatenate([piece[word] for piece in pieces])[order] for word in pieces[0]}
            for name, output in self._wanted(record).items():
                picked = _pick(words, _sources(output, record), self._shots * num_rows)
                if self._readout_error is not None:
                    seed = stream(self._seed, self._shots, MISREADS, position)
                    misread(picked, _readings(output, record), self._readout_error, seed)
                yield name, Bitstrings(output.kind, picked, len(output.bits))
        self._generators.clear()

    def _wanted(self, record: Record) -> dict[str, Shots]:
        return {name: self._outputs[name] for name in record.outputs if name in self._outputs}

    def _generator(self, use: int, position: int) -> np.random.Generator:
        if (use, position) not in self._generators:
            self._generators[use, position] = np.random.default_rng(stream(self._seed, self._shots, use, position))
        return self._generators[use, position]

    def _draw(self, visit: Visit, histories: Histories, wanted: Mapping[str, Shots]) -> dict[int, NDArray[np.integer]]:
        words = {word for output in wanted.values() for word, _ in _sources(output, visit.record)}
        if self._checks_norm:
            check_normalised(visit.batch.chances(())[:, 0], visit.batch.shape.precision)
        piece: dict[int, NDArray[np.integer]] = {
            word: histories.clbits[:, word].repeat(histories.amounts) for word in words - {STATE_WORD}
        }
        if STATE_WORD in words:
            piece[STATE_WORD] = _sample(
                visit.batch, histories, self._generator(QUBITS, visit.position), self._ignores_layout
            )
        return piece


def collectors_for(
    job: CheckedJob, outputs: Mapping[str, Output], checks_norm: bool, seed: int, quregs: Mapping[str, System]
) -> dict[int, ShotCollector]:
    """One for each number of shots."""
    by_shots: dict[int, dict[str, Shots]] = {}
    for name, output in outputs.items():
        if isinstance(output, Shots):
            by_shots.setdefault(output.shots, {})[name] = output
    ignores_layout = bool(quregs)  # A qureg's layout changes when it is rebuilt.
    return {
        shots: ShotCollector(group, shots, seed, checks_norm, ignores_layout, job.readout_error)
        for shots, group in by_shots.items()
    }


def _sample(batch: Batch, histories: Histories, rng: np.random.Generator, ignores_layout: bool) -> Integers:
    """A basis state for each shot of each history in turn, in random order within a history."""
    system, shots = batch.settled(), int(histories.amounts.sum())
    is_one_vector, width = not system.row_bits and not system.is_density, batch.shape.num_qubits
    if is_one_vector and width > CHUNK_BITS:
        return system.register.sample(shots, rng, ignores_layout)
    rows = histories.rows.repeat(histories.amounts)
    if is_one_vector:  # Fetching so small a state whole is quicker than the two passes of a device's sampler.
        amplitudes = system.register.amplitudes().astype(complex, copy=False)
        return invert_sums((amplitudes.real**2 + amplitudes.imag**2).cumsum()[np.newaxis], rows, rng.random(shots))
    if not system.is_density and width >= CHUNK_BITS and shots * AMPLITUDES_A_PICK < batch.num_rows << width:
        return system.register.sample_rows(width, rows, rng)
    return invert_sums(batch.chances(range(width)).clip(0).cumsum(axis=1), rows, rng.random(shots))


def _sources(output: Shots, record: Record) -> list[tuple[int, int]]:
    """The word and the bit that each bit of the output reads."""
    if not output.of_clbits:
        return [(STATE_WORD, qubit) for qubit in output.bits]
    measured = record.measured
    return [(STATE_WORD, measured[bit]) if bit in measured else divmod(bit, WORD_BITS) for bit in output.bits]


def _readings(output: Shots, record: Record) -> dict[int, Reading]:
    """The bits of the output that are read from the state here, and not at an earlier measurement."""
    if not output.of_clbits:
        return {place: Reading(qubit, 0) for place, qubit in enumerate(output.bits)}
    repeats: defaultdict[int, Iterator[int]] = defaultdict(count)
    readings = {clbit: Reading(qubit, next(repeats[qubit])) for clbit, qubit in sorted(record.measured.items())}
    return {place: readings[clbit] for place, clbit in enumerate(output.bits) if clbit in readings}


def _pick(words: Mapping[int, NDArray[np.integer]], sources: Sequence[tuple[int, int]], shots: int) -> Integers:
    if all(source == (STATE_WORD, place) for place, source in enumerate(sources)) and STATE_WORD in words:
        return (words[STATE_WORD].astype(np.int64, copy=False) & (1 << len(sources)) - 1)[:, np.newaxis]
    picked = np.zeros((shots, -(-len(sources) // 64)), np.int64)
    columns: dict[tuple[int, int], NDArray[np.uint64]] = defaultdict(lambda: np.zeros(8 * ADDRESS_BYTES, np.uint64))
    for place, (word, bit) in enumerate(sources):
        columns[place // 64, word][bit] |= np.uint64(1 << place % 64)
    for (target, word), moves in columns.items():
        picked[:, target] |= addresses_at(address_map(moves.view(np.int64)), words[word])
    return picked
