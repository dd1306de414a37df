"""Moves a qureg's state between its buffer and its stored history: a base file and a journal."""

import logging
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from ketserve.states import BlankState
from ketserve.stored import decode_changes
from ketserve_kernels import System
from ketserve_store.errors import BadDataDir, StorageFull, qureg_lost
from ketserve_store.files import BLOCK_ENTRIES, StateReader, StateWriter
from ketserve_store.records import Order, QuregRecord, SavedState
from ketserve_store.workers import WorkerStore
from ketserve_worker.attempt import DrainEnded, Shutdown
from ketserve_worker.outages import until_redis_answers
from ketserve_worker.residents import Resident

log = logging.getLogger(__name__)

LARGEST_JOURNAL_BYTES = 64 << 20
"""Journals live in Redis's memory. One is kept below this, and below the memory of its qureg."""
_BLOCKS_AT_ONCE = 8
_REPLAYS_A_SAVE = 4
"""Checkpoints thus add at most a quarter to the time that jobs take."""
_SAVE_OVERHEAD_S = 0.25
_FIRST_GUESS_BYTES_A_SECOND = 500e6
_LEAST_TIMED_BYTES = 128 << 20
"""A smaller save mostly waits for its sync, which says nothing about the time that a large one takes."""
_RETRY_AFTER_S = 60


class History:
    def __init__(self, store: WorkerStore, data_dir: Path, shutdown: Shutdown) -> None:
        self._store = store
        self._data_dir = data_dir
        self._shutdown = shutdown
        self._bytes_a_second = _FIRST_GUESS_BYTES_A_SECOND
        self._retry_at = 0.0

    def rebuild(self, qureg: QuregRecord, resident: Resident) -> None:
        resident.invalidate()
        if qureg.base:
            self.load(qureg, qureg.base, resident)
        elif not qureg.journal_entries:
            raise qureg_lost(qureg.id, "the copy that was to fill it failed")
        replayed = 0
        while replayed < qureg.journal_entries:
            entries = until_redis_answers(partial(self._store.read_journal, qureg.id, replayed), self._shutdown)
            if not entries:
                raise qureg_lost(qureg.id, "its journal is gone from Redis")
            for entry in entries[: qureg.journal_entries - replayed]:
                for change in decode_changes(entry):
                    resident.system.stop()
                    resident.system.replay(change)
            replayed += len(entries)
        resident.system.finish()
        resident.version = qureg.version

    def load(self, qureg: QuregRecord, file: str, resident: Resident) -> None:
        system = resident.system
        with closing(StateReader(self._data_dir, qureg, file)) as reader:
            resident.invalidate()
            system.prepare(BlankState())
            for number, piece in enumerate(reader.pieces(_BLOCKS_AT_ONCE)):
                system.stop()
                system.write(number * len(piece), piece, row_major=reader.order == "rows")
        system.finish()

    def open_writer(self, qureg: QuregRecord) -> closing[StateWriter]:
        return closing(StateWriter(self._data_dir, qureg))

    def save(self, system: System, writer: StateWriter, order: Order = "flat") -> SavedState:
        started, total, saved_bytes = time.monotonic(), 1 << system.shape.index_bits, 0
        count = min(total, _BLOCKS_AT_ONCE * BLOCK_ENTRIES)
        for start in range(0, total, count):
            system.stop()
            writer.write(piece := system.read(start, count, row_major=order == "rows"))
            saved_bytes += piece.nbytes
        saved = writer.seal(order)
        if saved_bytes >= _LEAST_TIMED_BYTES:
            self._bytes_a_second = saved_bytes / (time.monotonic() - started)
        return saved

    def checkpoint_if_due(self, qureg: QuregRecord, system: System) -> None:
        """Replaces a long journal with a file. Nothing depends on it, so a shutdown or a full disk only puts it off."""
        save_s = _SAVE_OVERHEAD_S + qureg.memory_bytes / self._bytes_a_second
        is_large = qureg.journal_bytes > min(qureg.memory_bytes, LARGEST_JOURNAL_BYTES)
        if not (is_large or qureg.replay_s > _REPLAYS_A_SAVE * save_s) or time.monotonic() < self._retry_at:
            return
        system.stop = self._raise_if_stopping
        try:
            with self.open_writer(qureg) as writer:
                saved = self.save(system, writer)
                until_redis_answers(partial(self._store.switch_base, qureg, saved), self._shutdown)
        except DrainEnded:
            pass
        except (StorageFull, BadDataDir, MemoryError) as error:
            log.warning("Qureg %s keeps its journal, because its checkpoint failed: %s", qureg.id, error)
            self._retry_at = time.monotonic() + _RETRY_AFTER_S

    def _raise_if_stopping(self) -> None:
        if self._shutdown.is_requested():
            raise DrainEnded
