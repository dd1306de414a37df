"""Does what a claimed job or task asks for, up to its commit."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from ketserve.jobs import CheckedJob
from ketserve.program import Apply, Record, SetAmplitudes
from ketserve.states import CopiedState
from ketserve.steps import Repeat, Step
from ketserve.stored import encode_changes
from ketserve_kernels import Backend, System, run_on_qureg, run_stateless
from ketserve_store.budgets import working_bytes
from ketserve_store.errors import BadDataDir, QuregLost
from ketserve_store.records import Order, QuregRecord, SavedState
from ketserve_store.workers import BlobParts, Effect
from ketserve_worker.attempt import Attempt
from ketserve_worker.encoding import ResultWriter
from ketserve_worker.history import LARGEST_JOURNAL_BYTES, History
from ketserve_worker.residents import Residents


class Outcome(NamedTuple):
    effect: Effect
    blobs: Mapping[str, BlobParts] = {}


class Work:
    """One attempt's work. `until_committed` keeps the files that it writes from the janitor."""

    def __init__(
        self, attempt: Attempt, backend: Backend, residents: Residents, history: History, until_committed: ExitStack
    ) -> None:
        self._attempt = attempt
        self._claim = attempt.claim
        self._backend = backend
        self._residents = residents
        self._history = history
        self._until_committed = until_committed

    def perform(self) -> Outcome:
        job, quregs = self._claim.job, self._claim.quregs
        needed = working_bytes(job.description.shape, job.description.num_states, on_qureg=bool(job.qureg))
        spare_bytes = self._residents.make_room(quregs.values(), needed)
        for qureg_id in quregs:
            self._residents[qureg_id].system.stop = self._attempt.raise_if_stopped
        if not job.qureg:
            return self._run_stateless(spare_bytes)
        match job.task:
            case None:
                return self._run_on(quregs[job.qureg])
            case "create":
                return Outcome(self._create(quregs[job.qureg]))
            case "upload":
                assert job.file
                return Outcome(self._upload(quregs[job.qureg], SavedState(job.file, job.order)))
            case "download":
                return Outcome(self._download(quregs[job.qureg], job.order))

    def _run_stateless(self, spare_bytes: int) -> Outcome:
        job = CheckedJob.from_bytes(self._claim.request)
        results, seed = ResultWriter(job), self._claim.job.description.seed
        stop, quregs = self._attempt.raise_if_stopped, self._warm(job.quregs_read)
        run_stateless(
            self._backend,
            job,
            seed,
            results.add,
            stop=stop,
            quregs=quregs,
            spare_bytes=spare_bytes,
            progress=self._attempt.note_progress,
        )
        return Outcome(Effect(), results.blobs(self._claim.job_id))

    def _run_on(self, qureg: QuregRecord) -> Outcome:
        job, resident = CheckedJob.from_bytes(self._claim.request), self._residents[qureg.id]
        # A state that is about to be replaced need not be rebuilt, which is also how a lost qureg recovers.
        needs_state = job.initial_state is None
        quregs = self._warm(self._claim.quregs if needs_state else job.quregs_read)
        results, seed, started = ResultWriter(job), self._claim.job.description.seed, time.monotonic()
        run = run_on_qureg(
            resident.system,
            job,
            seed,
            results.add,
            quregs=quregs,
            before_write=resident.invalidate,
            progress=self._attempt.note_progress,
        )
        replay_s, blobs = time.monotonic() - started, results.blobs(self._claim.job_id)

        effect = Effect(is_change=run.changes != [] or _may_change(job.circuit.steps), clbits=run.clbits)
        if run.changes and len(entry := encode_changes(run.changes)) <= LARGEST_JOURNAL_BYTES:
            starts_afresh = not isinstance(run.changes[0], Apply | SetAmplitudes)
            effect = effect._replace(journal_entry=entry, drops_history=starts_afresh, replay_s=replay_s)
        elif run.changes != []:
            effect = effect._replace(base=self._save(qureg))
        return Outcome(effect, blobs)

    def _create(self, qureg: QuregRecord) -> Effect:
        if not (sources := self._claim.quregs.keys() - {qureg.id}):
            self._warm([qureg.id])
            return Effect()
        self._residents[qureg.id].system.prepare(CopiedState(*sources), self._warm(sources))
        return Effect(base=self._save(qureg))

    def _upload(self, qureg: QuregRecord, upload: SavedState) -> Effect:
        try:
            self._history.load(qureg, upload.file, self._residents[qureg.id])
        except QuregLost as error:
            raise BadDataDir(
                "bad_data_dir",
                "The worker cannot read the file that the API stored the upload in, so nothing was changed. Their "
                "--data-dir must be one shared directory.",
            ) from error
        return Effect(is_change=True, base=upload)

    def _download(self, qureg: QuregRecord, order: Order) -> Effect:
        if qureg.saved_order == order:
            return Effect()
        self._warm([qureg.id])
        return Effect(base=self._save(qureg, order))

    def _warm(self, qureg_ids: Iterable[str]) -> dict[str, System]:
        """Their buffers, holding their current states."""
        systems = {}
        for qureg_id in qureg_ids:
            qureg, resident = self._claim.quregs[qureg_id], self._residents[qureg_id]
            if resident.version != qureg.version:
                with self._attempt.without_timeout():
                    self._history.rebuild(qureg, resident)
            systems[qureg_id] = resident.system
        return systems

    def _save(self, qureg: QuregRecord, order: Order = "flat") -> SavedState:
        writer = self._until_committed.enter_context(self._history.open_writer(qureg))
        return self._history.save(self._residents[qureg.id].system, writer, order)


def _may_change(steps: Sequence[Step]) -> bool:
    """A version must not depend on what a run happens to measure, or no caller could send `if_version` ahead."""
    return any(_may_change(step.body) if isinstance(step, Repeat) else not isinstance(step, Record) for step in steps)
