"""The API's side of quregs: create, describe, list and delete them, and queue their transfers."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from ketserve.errors import KetserveError
from ketserve.results import QuregPage
from ketserve.states import StateShape
from ketserve_store.budgets import qureg_bytes
from ketserve_store.errors import BadDataDir, Conflict, NotFound, QuregLost, Unavailable, no_such_qureg, shutting_down
from ketserve_store.jobs import JobStore
from ketserve_store.records import Idempotency, JobDescription, JobRecord, Order, QuregRecord, Submission, Task
from ketserve_store.refusals import refusal

_TASK_OWNER = "service"
"""No key has this owner, so no caller sees a task."""
_TASK_TIMEOUT_S = 86_400
_TASK_RETENTION_S = 600
"""Only a task that no request waits for is kept this long."""
_CREATION_WAIT_S = 30
_LOOK_EVERY_S = 0.5
_TASK_ERRORS: dict[str, type[KetserveError]] = {
    "qureg_lost": QuregLost,
    "version_conflict": Conflict,
    "bad_data_dir": BadDataDir,
    "internal_error": KetserveError,
}
"""Any other failure may pass."""


class NewQureg(NamedTuple):
    shape: StateShape
    ttl_s: float
    near: str | None
    source: str | None
    """The qureg that it starts as a copy of."""
    journal_entry: bytes
    """Its initial state, unless it is a copy."""


class Transfer(NamedTuple):
    order: Order
    if_version: int | None
    file: str | None = None
    """The file to upload, or None for a download."""


class QuregStore:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs
        self._call = jobs.call

    async def create(self, owner: str, new: NewQureg, idempotency: Idempotency | None) -> QuregRecord:
        qureg_id, sources = uuid.uuid4().hex, (new.source,) if new.source else ()
        fields = new.shape._asdict() | {"id": qureg_id, "owner": owner, "ttl_s": new.ttl_s}
        fields |= {"memory_bytes": qureg_bytes(new.shape), **(idempotency.stored_fields() if idempotency else {})}
        task = self._task_fields(owner, "create", Submission(_describe_task(new.shape), b"", qureg_id, sources))
        neighbours = " ".join(dict.fromkeys(filter(None, (new.source, new.near))))
        as_text = {name: str(value) for name, value in fields.items()}
        answer = await self._call(
            "create_qureg", json.dumps(as_text), new.journal_entry, neighbours, json.dumps(task), self._jobs.quotas
        )
        if answer[0] != b"accepted":
            raise refusal(answer, "num_qubits", new.shape)
        if (qureg := QuregRecord.decode_only(answer[1])).id != qureg_id:
            return qureg  # A request with the same idempotency key came first.
        # The memory is reserved already, so only a worker with no jobs ahead is worth waiting for.
        if answer[2]:
            return qureg
        try:
            done = (await self._jobs.get(_TASK_OWNER, task["id"], _CREATION_WAIT_S)).record
            if done.status != "failed":
                if done.is_finished:
                    await self._jobs.delete(_TASK_OWNER, done.id)
                return await self.get(owner, qureg_id)
        except (Unavailable, NotFound):
            return qureg  # It was created, and an error would invite the caller to create another.
        await self.delete(owner, qureg_id)
        raise _failure(done)

    async def find_repeat(self, owner: str, idempotency: Idempotency) -> QuregRecord | None:
        """The qureg that this request has already created, if any."""
        stored = await self._jobs.find_first("qureg", owner, idempotency)
        return QuregRecord.decode_only(stored) if stored else None

    async def get(self, owner: str, qureg_id: str) -> QuregRecord:
        if not (qureg := (await self.find_each(owner, [qureg_id]))[0]):
            raise no_such_qureg(qureg_id)
        return qureg

    async def find_each(self, owner: str, ids: Sequence[str]) -> list[QuregRecord | None]:
        return [
            QuregRecord.decode(stored) if stored else None for stored in await self._call("find_quregs", owner, *ids)
        ]

    async def list_quregs(self, owner: str, *, limit: int, cursor: str | None) -> QuregPage:
        stored = await self._call("list_quregs", owner, cursor or "+inf", limit + 1)
        records, following = QuregRecord.decode_page(stored, limit)
        return QuregPage(items=[record.summary() for record in records], next=following)

    async def delete(self, owner: str, qureg_id: str) -> None:
        if not await self._call("delete_qureg", owner, qureg_id):
            raise no_such_qureg(qureg_id)

    async def keep(self, owner: str, qureg_id: str, if_version: int | None) -> None:
        """Starts the qureg's `ttl_s` again, unless it has passed that version."""
        match await self._call("keep_qureg", owner, qureg_id, "" if if_version is None else if_version):
            case None:
                raise no_such_qureg(qureg_id)
            case bytes(detail):
                raise Conflict("version_conflict", detail.decode())

    @asynccontextmanager
    async def transferring(
        self, owner: str, qureg: QuregRecord, transfer: Transfer, has_caller_left: Callable[[], Awaitable[bool]]
    ) -> AsyncIterator[JobRecord]:
        """Waits for the transfer's turn and its end. The completed task holds its file until the block is left."""
        submission = Submission(_describe_task(qureg.shape), b"", qureg.id, (), transfer.if_version)
        fields = self._task_fields(owner, "upload" if transfer.file else "download", submission)
        fields |= {"order": transfer.order} | ({"file": transfer.file} if transfer.file else {})
        task = await self._jobs.add_task(submission, fields)
        try:
            while not task.is_finished:
                is_abandoned = self._jobs.is_closing or await has_caller_left()
                task = await self._look_again(task, cancel=is_abandoned)
            if task.status != "completed":
                raise _failure(task)
            yield task
        finally:
            with suppress(Unavailable, NotFound):
                await self._jobs.delete(_TASK_OWNER, task.id)

    async def doubt_base(self, qureg_id: str, file: str) -> None:
        """Makes the next download ask the worker for a new file."""
        await self._call("doubt_base", qureg_id, file)

    async def _look_again(self, task: JobRecord, *, cancel: bool) -> JobRecord:
        try:
            if cancel:
                await self._jobs.cancel(_TASK_OWNER, task.id)
            return (await self._jobs.get(_TASK_OWNER, task.id, _LOOK_EVERY_S)).record
        except Unavailable:
            if cancel:
                raise
            await asyncio.sleep(_LOOK_EVERY_S)  # The task outlives an outage, so its caller should hear its end.
            return task

    def _task_fields(self, owner: str, task: Task, submission: Submission) -> dict[str, str]:
        own = {"owner": _TASK_OWNER, "task": task, "retention_s": str(_TASK_RETENTION_S)}
        return self._jobs.job_fields(owner, submission) | own


def _describe_task(shape: StateShape) -> JobDescription:
    return JobDescription(
        name=None,
        seed=0,
        num_qubits=shape.num_qubits,
        method=shape.kind,
        precision=shape.precision,
        registers=None,
        timeout_s=_TASK_TIMEOUT_S,
    )


def _failure(task: JobRecord) -> KetserveError:
    if task.error_code is None:
        return shutting_down()
    return _TASK_ERRORS.get(task.error_code, Unavailable)(task.error_code, task.error_detail)
