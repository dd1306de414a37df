"""The buffers of this worker's quregs. Each is a cache of its qureg's stored history."""

import logging
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from ketserve_kernels import Backend, System
from ketserve_store.budgets import qureg_bytes, working_bytes
from ketserve_store.records import QuregRecord
from ketserve_store.workers import WorkerStore

log = logging.getLogger(__name__)


@dataclass
class Resident:
    system: System
    version: int | None = None
    """The committed version that the buffer holds, or None if it must be rebuilt."""

    def invalidate(self) -> None:
        self.version = None


class Residents:
    def __init__(self, backend: Backend, store: WorkerStore, budget_bytes: int) -> None:
        self._backend = backend
        self._store = store
        self._budget_bytes = budget_bytes
        self._by_id: dict[str, Resident] = {}
        self._held_bytes = 0
        self._departures: int | None = None

    def __getitem__(self, qureg_id: str) -> Resident:
        return self._by_id[qureg_id]

    def follow_store(self, departures: int) -> None:
        """The first call takes memory for the quregs of an earlier process. Later ones free those that have gone."""
        if self._departures is None:
            for qureg in self._store.list_residents():
                if self._held_bytes + working_bytes(qureg.shape, on_qureg=False) <= self._budget_bytes:
                    with suppress(MemoryError):  # Its next job tries again, and can say what went wrong.
                        self._allocate(qureg)
        elif departures != self._departures:
            for qureg_id in self._by_id.keys() - self._store.resident_ids():
                self._free(qureg_id)
        self._departures = departures

    def make_room(self, quregs: Collection[QuregRecord], job_bytes: int) -> int:
        """Gives these quregs buffers, with room for a job beside them. Returns the bytes left over."""
        missing = [qureg for qureg in quregs if qureg.id not in self._by_id]
        if job_bytes + sum(qureg.memory_bytes for qureg in quregs) > self._budget_bytes:
            raise MemoryError(f"the worker's budget is now {self._budget_bytes:,} bytes")
        # Admission has left room, unless a restart has since shrunk the budget. The quregs then take turns.
        while self._held_bytes + job_bytes + sum(qureg.memory_bytes for qureg in missing) > self._budget_bytes:
            wanted = {qureg.id for qureg in quregs}
            oldest = next(qureg_id for qureg_id in self._by_id if qureg_id not in wanted)
            log.warning("Qureg %s leaves memory until its next use, because the quregs exceed the budget", oldest)
            self._free(oldest)
        for qureg in missing:
            self._allocate(qureg)
        return self._budget_bytes - self._held_bytes - job_bytes

    def _allocate(self, qureg: QuregRecord) -> None:
        system = System(self._backend, qureg.shape)
        system.register.materialise()  # A CPU's system sets pages aside only once they are written.
        self._by_id[qureg.id] = Resident(system)
        self._held_bytes += qureg.memory_bytes

    def _free(self, qureg_id: str) -> None:
        system = self._by_id.pop(qureg_id).system
        self._held_bytes -= qureg_bytes(system.shape)
        system.close()
