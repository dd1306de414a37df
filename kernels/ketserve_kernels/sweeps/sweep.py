"""Runs a job whose circuit is only gates and records, for all its points."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from itertools import chain

import numpy as np

from ketserve.jobs import CheckedJob
from ketserve.norms import keeps_norm
from ketserve.ops import OPS_BY_NAME
from ketserve.output_types import Gradient, Shots
from ketserve.program import Apply, Program, Record
from ketserve.unrolling import unroll
from ketserve.values import Reals
from ketserve_kernels.backend import Backend, Stop
from ketserve_kernels.operator_lists import find_channels
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.histories import Histories
from ketserve_kernels.runs.readings import Reader
from ketserve_kernels.runs.shots import collectors_for, point_seed
from ketserve_kernels.runs.tree import Visit
from ketserve_kernels.runs.values import Report, Stack, Value
from ketserve_kernels.sweeps.adjoint import Adjoint, split_observable
from ketserve_kernels.sweeps.rows import LargeRow, Rows, SmallRows, split_at_records
from ketserve_kernels.system import System

MOST_DROPPED = 6
WAY_BACK_COST = 3
"""In runs of the circuit. It only paces the progress."""


def program_with_dials(backend: Backend, job: CheckedJob) -> Program | None:
    """None for a job whose points are better run one by one, or have to be."""
    if job.num_states == 1 and (job.points.count == 1 or not _is_small(backend, job)):
        return None
    if any(group.formulas is not None and OPS_BY_NAME[group.name].is_channel for group in job.circuit.groups):
        return None
    program = unroll(job.circuit)
    for one in dict.fromkeys(program.instructions):
        if one.when or not isinstance(one, Apply | Record):
            return None
        if isinstance(one, Apply) and job.shape.kind == "statevector" and len(find_channels(one.operators)):
            return None
    return program


def _is_small(backend: Backend, job: CheckedJob) -> bool:
    return job.shape.index_bits <= backend.row_limits(job.precision, 0).most_width


def _most_dropped(backend: Backend, job: CheckedJob) -> int:
    """A state that is nearly small enough for a batch costs less than planning a piece of the way back."""
    if job.initial_state or _is_small(backend, job):
        return 0
    return min(job.num_qubits - backend.row_limits(job.precision, 0).most_width + 2, MOST_DROPPED)


class Sweep:
    def __init__(self, job: CheckedJob, program: Program, seed: int, quregs: Mapping[str, System], stop: Stop) -> None:
        self._job, self._program, self._seed, self._quregs, self._stop = job, program, seed, quregs, stop
        self._legs, self._reader = split_at_records(program, job.ending(program)), Reader(quregs)
        self._checks_norm = not keeps_norm(job, program)
        self._parts = {
            name: [list(split_observable(observable)) for observable in output.observables]
            for name, output in job.outputs.items()
            if isinstance(output, Gradient)
        }
        self._rows: Rows
        self._adjoint: Adjoint
        self._leg_reached: int | None = None

    def run(self, backend: Backend, report: Report, progress: Advance) -> None:
        job, points = self._job, range(self._job.points.count)
        with ExitStack() as resources:
            if _is_small(backend, job):
                outputs = [job.outputs[name] for leg in self._legs for name in leg.record.outputs]
                shots = sum(output.shots for output in outputs if isinstance(output, Shots))
                self._rows = SmallRows(backend, job, self._legs, shots, self._quregs, self._stop, resources)
            else:
                self._rows = LargeRow(backend, job, self._quregs, self._stop, resources)
            self._adjoint = Adjoint(self._rows, self._legs, _most_dropped(backend, job))
            size = 1 << self._rows.system.row_bits
            for batch in (points[start : start + size] for start in points[::size]):
                advance = part_of(progress, batch.start, batch.stop, len(points))
                for name, value in self._run_batch(batch, advance):
                    report(name, value)
                    self._stop()

    def _run_batch(self, points: range, advance: Advance) -> Iterator[tuple[str, Value]]:
        rows, legs = self._rows, self._legs
        gradients = [
            (place, name) for place, leg in enumerate(legs) for name in leg.record.outputs if name in self._parts
        ]
        total = len(legs) * (1 + WAY_BACK_COST * len(gradients))
        found: defaultdict[str, list[Stack | list[Value]]] = defaultdict(list)
        rows.choose(points)
        rows.restart()
        for place in range(len(legs)):
            rows.follow(place, part_of(advance, place, place + 1, total))
            for name, values in self._read(place, points):
                found[name].append(values)
        self._leg_reached = len(legs) - 1
        for done, (place, name) in enumerate(reversed(gradients)):
            start = len(legs) * (1 + WAY_BACK_COST * done)
            own_advance = part_of(advance, start, start + WAY_BACK_COST * len(legs), total)
            found[name].insert(0, Stack(self._gradient(place, name, points, own_advance)))
        for name, by_record in found.items():
            yield from ((name, value) for value in _point_by_point(by_record))

    def _read(self, leg: int, points: range) -> Iterator[tuple[str, Stack | list[Value]]]:
        job, system, record = self._job, self._rows.system, self._legs[leg].record
        outputs = {name: job.outputs[name] for name in record.outputs}
        for name, output in outputs.items():
            if not isinstance(output, Shots | Gradient):
                yield name, self._reader.read_rows(output, system, len(points))
        seed, batch = point_seed(self._seed, points.start), Batch(system, num_rows=len(points))
        for shots, collector in collectors_for(job, outputs, self._checks_norm, seed, self._quregs).items():
            histories = Histories.one_a_row(len(points), shots, self._program.num_clbits)
            collector.add_shots(Visit(leg, record, batch, histories, True, False))
            for name, bitstrings in collector.values(shuffles=False, num_rows=len(points)):
                yield name, [bitstrings._replace(words=words) for words in np.split(bitstrings.words, len(points))]

    def _gradient(self, leg: int, name: str, points: range, advance: Advance) -> Reals:
        output, by_observable, job_points = self._job.outputs[name], self._parts[name], self._job.points
        assert isinstance(output, Gradient)
        gradient = np.empty((len(points), len(by_observable), len(output.wrt)))
        for place, parts in enumerate(by_observable):
            slopes = np.zeros((len(points), job_points.num_formulas))
            for part in parts if self._adjoint.has_dials(leg) else ():
                self._reach(leg)
                own_advance = part_of(advance, place, place + 1, len(by_observable))
                slopes += self._adjoint.slopes(leg, part, own_advance)[: len(points)]
            gradient[:, place] = job_points.chain(points.start, points.stop, slopes, output.wrt)
        return gradient if output.is_list else gradient[:, 0]

    def _reach(self, leg: int) -> None:
        """Puts the rows at the end of a leg, to be spent."""
        if self._leg_reached != leg:
            self._rows.restart()
            for earlier in range(leg + 1):
                self._rows.follow(earlier, lambda _: None)
        self._leg_reached = None


def _point_by_point(by_record: list[Stack | list[Value]]) -> Iterator[Value]:
    if stacks := [values.values for values in by_record if isinstance(values, Stack)]:
        yield Stack(stacks[0] if len(stacks) == 1 else np.stack(stacks, axis=1).reshape(-1, *stacks[0].shape[1:]))
    else:
        yield from chain.from_iterable(zip(*by_record, strict=True))
