"""The API's side of the store: submit, read, wait, list, cancel and delete."""

import asyncio
import json
import logging
import time
import uuid
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple

import anyio
from redis.asyncio import BlockingConnectionPool, Redis

from ketserve.results import JobPage, Status, WorkerInfo
from ketserve_store.budgets import describe_room, working_bytes
from ketserve_store.errors import Conflict, NotFound, Unavailable, no_such_job, translating_redis_errors
from ketserve_store.records import RESULTS_BLOB, Idempotency, JobRecord, Manifest, Submission, array_blob
from ketserve_store.refusals import idempotency_conflict, refusal
from ketserve_store.scripts import LEASE_S, SOCKET_TIMEOUT_S, Argument, script_source
from ketserve_store.waiters import Waiters

log = logging.getLogger(__name__)

_CONNECTIONS = 32
_POLL_S = 2
_REAP_EVERY_S = 1
_EXPIRE_AT_ONCE = 500


@dataclass(frozen=True)
class Blob:
    """Stored bytes. The pieces after the first are fetched as they are read."""

    size_bytes: int
    first: bytes
    rest: AsyncIterator[bytes]


class StoredJob(NamedTuple):
    record: JobRecord
    results: Blob | None


class JobStore:
    def __init__(self, redis_url: str, *, retention_s: float, max_queue_s: float) -> None:
        # A blocking pool makes a burst of requests queue for connections instead of failing.
        pool = BlockingConnectionPool.from_url(
            redis_url, max_connections=_CONNECTIONS, timeout=SOCKET_TIMEOUT_S, socket_timeout=SOCKET_TIMEOUT_S
        )
        self._redis = Redis.from_pool(pool)
        self._script = cache(lambda function: self._redis.register_script(script_source(function)))
        self._waiters = Waiters(self._redis)
        self._lifetimes = {"retention_s": str(retention_s), "max_queue_s": str(max_queue_s)}
        self.is_closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keeps the subscription and the reaper going."""
        # On Python 3.11 redis-py can swallow a cancellation. Unlike asyncio, anyio repeats one until the task ends.
        async with self._redis, anyio.create_task_group() as group:
            group.start_soon(self._waiters.listen)
            group.start_soon(self._reap_forever)
            yield
            group.cancel_scope.cancel()

    def end_waits(self) -> None:
        """Makes every wait return the job as it stands, so that a shutdown need not outlast them."""
        self.is_closing = True
        self._waiters.wake_all()

    async def submit(self, owner: str, submission: Submission, idempotency: Idempotency | None) -> JobRecord:
        fields = self.job_fields(owner, submission) | (idempotency.stored_fields() if idempotency else {})
        return await self.add(submission, fields)

    async def find_repeat(self, owner: str, idempotency: Idempotency) -> JobRecord | None:
        """The job that this request has already started, if any."""
        stored = await self.find_first("job", owner, idempotency)
        return JobRecord.decode(stored) if stored else None

    async def find_first(self, kind: Literal["job", "qureg"], owner: str, idempotency: Idempotency) -> bytes | None:
        match await self.call("find_repeat", kind, owner, *idempotency.stored_fields().values()):
            case [b"accepted", bytes(record)]:
                return record
            case [b"conflict", _, first_id]:
                raise idempotency_conflict(kind, first_id.decode())
        return None

    def job_fields(self, owner: str, submission: Submission) -> dict[str, str]:
        """A new job's record, as far as it does not depend on what is stored."""
        on_qureg = [submission.qureg] if submission.qureg else []
        fields = self._lifetimes | {
            "id": uuid.uuid4().hex,
            "owner": owner,
            "description": submission.description.model_dump_json(),
            "memory_bytes": str(working_bytes(submission.description.shape, on_qureg=bool(on_qureg))),
        }
        if quregs := [*on_qureg, *submission.quregs_read]:
            fields |= {"quregs": " ".join(quregs), "caller": owner}
        if submission.qureg:
            fields["qureg"] = submission.qureg
        if submission.if_version is not None:
            fields["if_version"] = str(submission.if_version)
        return fields

    async def add(self, submission: Submission, fields: Mapping[str, str]) -> JobRecord:
        answer = await self.call("submit", json.dumps(fields), submission.request)
        if answer[0] != b"accepted":
            raise refusal(answer, "qureg" if submission.qureg else "circuit", submission.description.shape)
        return JobRecord.decode(answer[1])

    async def get(self, owner: str, job_id: str, wait_s: float = 0) -> StoredJob:
        """The job as soon as it has ended, or as it stands after `wait_s`."""
        deadline = time.monotonic() + wait_s
        with self._waiters.watch(job_id) as may_have_ended:
            while True:
                job = StoredJob(*await self._read(owner, job_id, RESULTS_BLOB))
                remaining_s = deadline - time.monotonic()
                if job.record.is_finished or remaining_s <= 0 or self.is_closing:
                    return job
                # Redis does not resend a message that a broken connection lost, hence the polling.
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(remaining_s, _POLL_S)):
                        await may_have_ended.wait()
                may_have_ended.clear()

    async def get_array(self, owner: str, job_id: str, output_name: str) -> Blob:
        record, array = await self._read(owner, job_id, array_blob(output_name))
        if record.status != "completed":
            raise Conflict("no_results", f"The job's status is {record.status}. Only a completed job has results.")
        if array is None:
            raise NotFound(
                "result_not_found", f"The job has no array named {output_name!r}. Each array result gives its url."
            )
        return array

    async def list_jobs(self, owner: str, *, limit: int, cursor: str | None, status: Status | None) -> JobPage:
        stored = await self.call("list", owner, status or "all", cursor or "+inf", limit + 1)
        records, following = JobRecord.decode_page(stored, limit)
        return JobPage(items=[record.summary() for record in records], next=following)

    async def cancel(self, owner: str, job_id: str) -> None:
        if not await self.call("cancel", owner, job_id):
            raise no_such_job()

    async def delete(self, owner: str, job_id: str) -> None:
        if not await self.call("delete", owner, job_id):
            raise no_such_job()

    async def live_workers(self) -> list[WorkerInfo]:
        return [
            describe_room(WorkerInfo.model_validate_json(info), *load)
            for info, *load in await self.call("list_workers")
        ]

    async def _read(self, owner: str, job_id: str, blob_name: str) -> tuple[JobRecord, Blob | None]:
        found = await self.call("read", owner, job_id, blob_name)
        if not found:
            raise no_such_job()
        stored_record, stored_manifest, first_piece = found
        record = JobRecord.decode(stored_record)
        if not stored_manifest:
            return record, None
        manifest = Manifest.model_validate_json(stored_manifest)
        return record, Blob(manifest.size_bytes, first_piece, self._later_pieces(job_id, blob_name, manifest.pieces))

    async def _later_pieces(self, job_id: str, blob_name: str, count: int) -> AsyncIterator[bytes]:
        for number in range(1, count):
            piece = await self.call("read_piece", job_id, blob_name, number)
            if not piece:
                raise no_such_job()
            yield piece

    async def _reap_forever(self) -> None:
        reachable_since: float | None = time.monotonic()
        while True:
            await asyncio.sleep(_REAP_EVERY_S)
            try:
                while await self.call("expire_due", _EXPIRE_AT_ONCE) == _EXPIRE_AT_ONCE:
                    pass
                reachable_since = reachable_since or time.monotonic()
                # Leases also run out while Redis is down, so workers get one lease's time to speak up again.
                if time.monotonic() - reachable_since > LEASE_S and (moved := await self.call("rescue_jobs")):
                    log.warning("Moved %d jobs away from workers that fell silent", moved)
            except Unavailable as error:
                if reachable_since:
                    log.warning("Redis is not available: %s", error.__cause__)
                reachable_since = None

    async def call(self, function: str, *arguments: Argument) -> Any:
        with translating_redis_errors():
            return await self._script(function)(args=arguments)
