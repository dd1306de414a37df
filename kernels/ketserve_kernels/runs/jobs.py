"""Runs a checked job, alone or on a qureg."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import NamedTuple

import numpy as np

from ketserve.jobs import CheckedJob
from ketserve.norms import keeps_norm
from ketserve.output_types import Shots
from ketserve.program import Collapse, Record
from ketserve.states import Change, CopiedState
from ketserve_kernels.backend import Backend, Stop
from ketserve_kernels.runs.batch import Batch, Room, closed_on_error
from ketserve_kernels.runs.histories import Histories, count_words
from ketserve_kernels.runs.route import Route, RoutePlanner
from ketserve_kernels.runs.shots import BRANCHES, ShotCollector, stream
from ketserve_kernels.runs.state_outputs import Averages
from ketserve_kernels.runs.tree import Tree, Visit
from ketserve_kernels.runs.values import Progress, Report, Value
from ketserve_kernels.system import System

MOST_SHOT_WORDS = 1 << 24
"""Shots with many clbits run in rounds, which bounds the memory of their histories."""


class QuregRun(NamedTuple):
    clbits: str | None
    changes: list[Change] | None
    """What to replay to get the same effect, or None if that would need another qureg."""


def run_stateless(
    backend: Backend,
    job: CheckedJob,
    seed: int,
    report: Report,
    *,
    stop: Stop = lambda: None,
    quregs: Mapping[str, System] = {},
    spare_bytes: int = 0,
    progress: Progress = lambda _: None,
) -> None:
    """`spare_bytes` is room for copies of the state, beyond `ketserve.sizing`. It never changes the shots."""
    run = _JobRun(job, seed, report, quregs, stop)
    first_random, fixed = run.planner.first_random(), Room.fixed(job.shape, spare_bytes)

    def start() -> Batch:
        with closed_on_error(system := System(backend, job.shape, stop, is_alone=first_random is None)):
            if job.initial_state:
                system.prepare(job.initial_state, quregs)
        return Batch(system)

    def explore(
        route: Route, shots: int | None, visit: Callable[[Visit], None], round_number: int = 0, room: Room = fixed
    ) -> None:
        first = Histories.first(shots or 1.0, route.num_clbits)
        streams = stream(seed, shots, BRANCHES, round_number) if shots else None
        with closing(Tree(route, start, first, streams, stop, room)) as tree:
            tree.explore(visit)

    if first_random is None:
        return explore(run.route_with_shots(), 1, run.report_one_run)
    if run.has_state_outputs:
        route = run.planner.route(run.ending, None)
        room = Room.widest(job.shape, spare_bytes) if job.shape.kind == "density_matrix" else fixed
        explore(route, None, lambda visit: run.report_all(run.averages.add(visit)), room=room)
        run.report_all(run.averages.values())
    # Post-selection reweighs the runs, so shots can be shared out only once every weight is known.
    reweighs = any(isinstance(one, Collapse) for one in run.program.instructions[first_random:])
    for shots, collector in run.collectors.items():
        if reweighs:
            explore(run.planner.route(run.ending, collector.read_clbits), None, collector.add_weighted)
        else:
            route = run.route_with_shots()
            at_once = MOST_SHOT_WORDS // count_words(route.num_clbits)
            for number, done in enumerate(range(0, shots, at_once)):
                explore(route, min(at_once, shots - done), collector.add_shots, number)
        run.report_all(collector.values(shuffles=True))


def run_on_qureg(
    system: System,
    job: CheckedJob,
    seed: int,
    report: Report,
    *,
    quregs: Mapping[str, System] = {},
    before_write: Callable[[], None] = lambda: None,
    progress: Progress = lambda _: None,
) -> QuregRun:
    """One run, in place. The state is unchanged until `before_write` is called."""
    changes: list[Change | None] = []

    def on_change(change: Change | None) -> None:
        if not changes:
            before_write()
        changes.append(change)

    run = _JobRun(job, seed, report, {**quregs, str(job.qureg): system}, system.stop)
    if job.initial_state:
        on_change(None if isinstance(job.initial_state, CopiedState) else job.initial_state)
        system.prepare(job.initial_state, quregs)
    route = run.route_with_shots()
    first = Histories.first(1, route.num_clbits)
    Tree(route, lambda: Batch(system, on_change), first, stream(seed, 0, BRANCHES), system.stop, Room(1, 0)).explore(
        run.report_one_run
    )
    system.finish()
    replayable = [change for change in changes if change]
    return QuregRun(run.clbits() if job.measures else None, replayable if len(replayable) == len(changes) else None)


class _JobRun:
    def __init__(self, job: CheckedJob, seed: int, report: Report, quregs: Mapping[str, System], stop: Stop) -> None:
        self._job, self._report, self._stop = job, report, stop
        self.program = job.program()
        self.ending = Record(tuple(name for name in job.outputs if name not in job.recorded), self.program.measured)
        checks_norm = not keeps_norm(job, self.program)
        self.planner = RoutePlanner(self.program, job.shape.kind == "density_matrix", checks_norm, quregs, stop)

        by_shots: dict[int, dict[str, Shots]] = {}
        for name, output in job.outputs.items():
            if isinstance(output, Shots):
                by_shots.setdefault(output.shots, {})[name] = output
        ignores_layout = bool(quregs)  # A qureg's layout changes when it is rebuilt.
        self.collectors = {
            shots: ShotCollector(group, shots, seed, checks_norm, ignores_layout) for shots, group in by_shots.items()
        }
        others = {name: output for name, output in job.outputs.items() if not isinstance(output, Shots)}
        self.averages, self.has_state_outputs = Averages(others, quregs), bool(others)
        self._last_history: Histories

    def route_with_shots(self) -> Route:
        """It keeps every clbit, so that which ones the outputs read does not change the draws."""
        return self.planner.route(self.ending, (1 << self._job.num_clbits) - 1)

    def report_one_run(self, visit: Visit) -> None:
        """Where all runs are the same, each output is read as soon as the run reaches it."""
        self._last_history = visit.histories
        self.report_all(self.averages.add(visit))
        for shots, collector in self.collectors.items():
            collector.add_shots(visit._replace(histories=visit.histories._replace(amounts=np.array([shots]))))
            self.report_all(collector.values(shuffles=False))

    def report_all(self, values: Iterable[tuple[str, Value]]) -> None:
        for name, value in values:
            self._report(name, value)
            self._stop()

    def clbits(self) -> str:
        return "".join(str(self._last_history.read(clbit)[0]) for clbit in reversed(range(self._job.num_clbits)))
