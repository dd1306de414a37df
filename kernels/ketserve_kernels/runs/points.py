"""Runs a job at one point of its sweep, in as many passes as its outputs need."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from itertools import count

import numpy as np

from ketserve.jobs import CheckedJob
from ketserve.norms import keeps_norm
from ketserve.output_types import Shots
from ketserve.program import Apply, Collapse
from ketserve_kernels.backend import Backend, Stop
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.runs.averages import Averages
from ketserve_kernels.runs.batch import Batch, Room, closed_on_error, most_rows_alone
from ketserve_kernels.runs.estimates import Estimates
from ketserve_kernels.runs.histories import Histories, count_words
from ketserve_kernels.runs.readings import Reader
from ketserve_kernels.runs.route import Route, RoutePlanner
from ketserve_kernels.runs.shots import BRANCHES, TRAJECTORIES, collectors_for, point_seed, stream
from ketserve_kernels.runs.tree import Tree, Visit
from ketserve_kernels.runs.values import Report, Value
from ketserve_kernels.system import System

MOST_SHOT_WORDS = 1 << 24
"""Shots with many clbits run in rounds, which bounds the memory of their histories."""


class PointRun:
    def __init__(
        self,
        backend: Backend,
        job: CheckedJob,
        point: int,
        seed: int,
        report: Report,
        quregs: Mapping[str, System],
        stop: Stop,
    ) -> None:
        self.job, self.seed, self.quregs, self.stop, self._report = job, point_seed(seed, point), quregs, stop, report
        self.program = job.program(point)
        self.ending = job.ending(self.program)
        checks_norm = not keeps_norm(job, self.program)
        self.rows_alone = rows_alone = most_rows_alone(backend, job.shape)
        self.planner = RoutePlanner(self.program, job.shape, rows_alone, checks_norm, job.readout_error, quregs, stop)
        self.collectors = collectors_for(job, job.outputs, checks_norm, self.seed, quregs)
        self.state_outputs = {name: output for name, output in job.outputs.items() if not isinstance(output, Shots)}
        self.averages = Averages(self.state_outputs, Reader(quregs), job.shape)
        self._last_history: Histories

    def route_with_shots(self, shots: int) -> Route:
        """It keeps every clbit, so that which ones the outputs read does not change the draws."""
        return self.planner.route(self.ending, (1 << self.job.num_clbits) - 1, shots)

    def single_tree(self, start: Callable[[], Batch]) -> Tree:
        route = self.route_with_shots(1)
        first = Histories.first(1, route.num_clbits)
        return Tree(route, start, first, stream(self.seed, 0, BRANCHES), self.stop, Room(1, 0))

    def only_gates(self) -> list[Apply] | None:
        """The whole program, if it is at most one list of operators that always runs."""
        match self.program.instructions:
            case []:
                return []
            case [Apply(when=None) as gates]:
                return [gates]
        return None

    def by_operators(self, advance: Advance) -> Advance:
        """Takes how many operators a single run has applied."""
        total = sum(len(one.operators.kinds) for one in self.program.instructions if isinstance(one, Apply))
        return part_of(advance, 0, 1, total or 1)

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
            self.stop()

    def clbits(self) -> str:
        return "".join(str(self._last_history.read(clbit)[0]) for clbit in reversed(range(self.job.num_clbits)))


def run_point(run: PointRun, backend: Backend, spare_bytes: int, advance: Advance) -> None:
    """On states of its own."""
    job, planner, first_random = run.job, run.planner, run.planner.first_random()
    fixed, passes = Room.fixed(job.shape, spare_bytes), count()

    def start(count_operators: Advance = lambda _: None) -> Batch:
        with closed_on_error(system := System(backend, job.shape, run.stop, is_alone=first_random is None)):
            if job.initial_state:
                system.prepare(job.initial_state, run.quregs)
        return Batch(system, count_operators=count_operators)

    def explore(
        route: Route, runs: int | None, visit: Callable[[Visit], None], use: int = BRANCHES, room: Room = fixed
    ) -> None:
        """Runs are drawn in rounds, if they have many clbits."""
        place, total, at_once = next(passes), runs or 1, MOST_SHOT_WORDS // count_words(route.num_clbits)
        own_advance = part_of(advance, place, place + 1, bool(run.state_outputs) + len(run.collectors))
        if route.divides_once:
            room = Room(run.rows_alone, spare_bytes)
        for number, done in enumerate(range(0, total, at_once)):
            size = min(at_once, total - done)
            first = Histories.first(size if runs else 1.0, route.num_clbits)
            seed = stream(run.seed, runs, use, number) if runs else None
            round_advance = part_of(own_advance, done, done + size, total)
            with closing(Tree(route, start, first, seed, run.stop, room, round_advance)) as tree:
                tree.explore(visit)

    if first_random is None and (gates := run.only_gates()) is not None:
        # For a few qubits, a route and a tree would take a tenth of the job's time.
        with closing(start(run.by_operators(advance))) as batch:
            for one in gates:
                batch.apply(one.operators, left_only=one.left_only)
            histories = Histories.first(1, run.program.num_clbits + 1)
            batch.settled()
            return run.report_one_run(Visit(len(gates), run.ending, batch, histories, True, False))
    if first_random is None:
        with closing(run.single_tree(lambda: start(run.by_operators(advance)))) as tree:
            return tree.explore(run.report_one_run)
    if job.trajectories:
        estimates = Estimates(run.state_outputs, Reader(run.quregs), job.shape)
        explore(planner.route(run.ending, None, job.trajectories), job.trajectories, estimates.add, TRAJECTORIES)
        run.report_all(estimates.values())
    elif run.state_outputs:
        room = Room.widest(job.shape, spare_bytes) if job.shape.kind == "density_matrix" else fixed
        exact = planner.route(run.ending, None, None)
        explore(exact, None, lambda visit: run.report_all(run.averages.add(visit)), room=room)
        run.report_all(run.averages.values())
    # Post-selection reweighs the runs, so shots can be shared out only once every weight is known.
    reweighs = any(isinstance(one, Collapse) for one in run.program.instructions[first_random:])
    for shots, collector in run.collectors.items():
        if reweighs:
            explore(planner.route(run.ending, collector.read_clbits, None), None, collector.add_weighted)
        else:
            explore(run.route_with_shots(shots), shots, collector.add_shots)
        run.report_all(collector.values(shuffles=True))
