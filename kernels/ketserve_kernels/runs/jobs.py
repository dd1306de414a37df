"""Runs a checked job, alone or on a qureg."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from ketserve.jobs import CheckedJob
from ketserve.states import Change, CopiedState
from ketserve_kernels.backend import Backend, Stop
from ketserve_kernels.progress import Advance, part_of
from ketserve_kernels.runs.batch import Batch
from ketserve_kernels.runs.points import PointRun, run_point
from ketserve_kernels.runs.values import Report
from ketserve_kernels.sweeps.sweep import Sweep, program_with_dials
from ketserve_kernels.system import System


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
    progress: Advance = lambda _: None,
) -> None:
    """`spare_bytes` is room for copies of the state, beyond `ketserve.sizing`. It never changes the shots."""
    if program := program_with_dials(backend, job):
        return Sweep(job, program, seed, quregs, stop).run(backend, report, progress)
    for point in range(job.points.count):
        run = PointRun(backend, job, point, seed, report, quregs, stop)
        run_point(run, backend, spare_bytes, part_of(progress, point, point + 1, job.points.count))


def run_on_qureg(
    system: System,
    job: CheckedJob,
    seed: int,
    report: Report,
    *,
    quregs: Mapping[str, System] = {},
    before_write: Callable[[], None] = lambda: None,
    progress: Advance = lambda _: None,
) -> QuregRun:
    """One run, in place. The state is unchanged until `before_write` is called."""
    changes: list[Change | None] = []

    def on_change(change: Change | None) -> None:
        if not changes:
            before_write()
        changes.append(change)

    run = PointRun(system.backend, job, 0, seed, report, {**quregs, str(job.qureg): system}, system.stop)
    if job.initial_state:
        on_change(None if isinstance(job.initial_state, CopiedState) else job.initial_state)
        system.prepare(job.initial_state, quregs)
    batch = Batch(system, on_change, count_operators=run.by_operators(progress))
    run.single_tree(lambda: batch).explore(run.report_one_run)
    system.finish()
    replayable = [change for change in changes if change]
    return QuregRun(run.clbits() if job.measures else None, replayable if len(replayable) == len(changes) else None)
