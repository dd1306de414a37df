"""The API's side of the store: submit, read, wait, list, cancel and delete."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal, NamedTuple, TypeVar

import anyio.to_thread
from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import ConnectionError as RedisConnectionError

from ketserve.results import JobPage, Status, WorkerInfo
from ketserve_store.budgets import describe_room, working_bytes
from ketserve_store.errors import (
    Conflict,
    NotFound,
    Unavailable,
    no_such_job,
    outcome_unknown,
    translating_redis_errors,
)
from ketserve_store.events import log_event
from ketserve_store.metrics import Metrics
from ketserve_store.quotas import Quotas
from ketserve_store.reaper import reap_forever
from ketserve_store.records import RESULTS_BLOB, Idempotency, JobRecord, Manifest, Submission, array_blob, stderr_blob
from ketserve_store.refusals import idempotency_conflict, job_refusal
from ketserve_store.scripts import SOCKET_TIMEOUT_S, Argument, connection_options, script_source
from ketserve_store.waiters import Waiters

_CONNECTIONS = 32
_POLL_S = 2
_READ_AT_ONCE = 100
_HELD_RESULT_BYTES = 16 << 20
"""A read fetches this much of its jobs' results at once, and the rest as they are sent."""
_MOST_JOBS_ON_LOOP = 50
_ACCEPTING = ("submit", "create_qureg")
_ANSWER_ONLY_ONCE = ("delete", "delete_qureg")
"""A repeat of these would say that there was nothing to delete."""
_SMALL_INDEX_BITS = 16
_SMALL_STORED_BYTES = 256 << 10
"""Jobs within these two, and on no qureg, may be claimed and committed in groups."""

_Made = TypeVar("_Made")


@dataclass(frozen=True)
class Blob:
    """Stored bytes. Those after `first`, which may be empty, are fetched as they are read."""

    size_bytes: int
    first: bytes
    rest: AsyncIterator[bytes]


class StoredJob(NamedTuple):
    record: JobRecord
    results: Blob | None
    summary_json: bytes

    @classmethod
    def of(cls, record: JobRecord, results: Blob | None = None) -> "StoredJob":
        return cls(record, results, record.summary().model_dump_json().encode())


async def off_loop_if_many(num_jobs: int, work: Callable[[], _Made]) -> _Made:
    """The work for a large batch would hold up other requests, but that for a few jobs is quicker than a thread."""
    return work() if num_jobs <= _MOST_JOBS_ON_LOOP else await anyio.to_thread.run_sync(work)


class JobStore:
    def __init__(self, redis_url: str, *, retention_s: float, max_queue_s: float, quotas: Quotas) -> None:
        # A blocking pool makes a burst of requests queue for connections instead of failing.
        pool = BlockingConnectionPool.from_url(
            redis_url, max_connections=_CONNECTIONS, timeout=SOCKET_TIMEOUT_S, **connection_options(redis_url)
        )
        self._redis = Redis.from_pool(pool)
        self._script = cache(lambda function: self._redis.register_script(script_source(function)))
        self._waiters = Waiters(self._redis)
        self._lifetimes = {"retention_s": str(retention_s), "max_queue_s": str(max_queue_s)}
        self.quotas = json.dumps(quotas._asdict())
        self.is_closing = False

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Keeps the subscription and the reaper going."""
        # On Python 3.11 redis-py can swallow a cancellation. Unlike asyncio, anyio repeats one until the task ends.
        async with self._redis, anyio.create_task_group() as group:
            group.start_soon(self._waiters.listen)
            group.start_soon(reap_forever, self.call)
            yield
            group.cancel_scope.cancel()

    def end_waits(self) -> None:
        """Makes every wait return the job as it stands, so that a shutdown need not outlast them."""
        self.is_closing = True
        self._waiters.wake_all()

    async def submit(
        self, owner: str, submissions: Sequence[Submission], idempotency: Idempotency | None, *, is_batch: bool
    ) -> list[JobRecord | None]:
        """Accepts all or none. A repeat gets the first request's jobs, with None for each that has been removed."""
        shared = idempotency.stored_fields() if idempotency else {}
        fields = await off_loop_if_many(
            len(submissions), lambda: json.dumps([self.job_fields(owner, one) | shared for one in submissions])
        )
        stored = await self._add(submissions, fields, is_batch=is_batch)
        return await off_loop_if_many(len(submissions), lambda: _log_accepted(JobRecord.decode_each(stored)))

    async def add_task(self, submission: Submission, fields: Mapping[str, str]) -> JobRecord:
        return JobRecord.decode_only(await self._add([submission], json.dumps([fields]), is_batch=False))

    async def find_repeat(self, owner: str, idempotency: Idempotency) -> list[JobRecord | None] | None:
        """What `submit` would answer, if this request has already started its jobs."""
        stored = await self.find_first("job", owner, idempotency)
        return await anyio.to_thread.run_sync(JobRecord.decode_each, stored) if stored else None

    async def find_first(self, kind: Literal["job", "qureg"], owner: str, idempotency: Idempotency) -> bytes | None:
        match await self.call("find_repeat", kind, owner, *idempotency.stored_fields().values()):
            case [b"accepted", bytes(records)]:
                return records
            case [b"conflict", _, first_id]:
                raise idempotency_conflict(kind, first_id.decode())
        return None

    def job_fields(self, owner: str, submission: Submission) -> dict[str, str]:
        """A new job's record, as far as it does not depend on what is stored."""
        described, on_qureg = submission.description, [submission.qureg] if submission.qureg else []
        fields = self._lifetimes | {
            "id": uuid.uuid4().hex,
            "owner": owner,
            "description": described.model_dump_json(),
            "memory_bytes": str(working_bytes(described.shape, described.num_states, on_qureg=bool(on_qureg))),
            "result_bytes": str(submission.result_bytes),
        }
        if quregs := [*on_qureg, *submission.quregs_read]:
            fields |= {"quregs": " ".join(quregs), "caller": owner}
        elif _is_small(submission):
            fields["is_small"] = "1"
        if submission.qureg:
            fields["qureg"] = submission.qureg
        if submission.if_version is not None:
            fields["if_version"] = str(submission.if_version)
        return fields

    async def get(self, owner: str, job_id: str, wait_s: float = 0) -> StoredJob:
        """The job as soon as it has ended, or as it stands after `wait_s`."""
        deadline = time.monotonic() + wait_s
        with self._waiters.watch(job_id) as may_have_ended:
            while True:
                job = await self._read_one(owner, job_id, RESULTS_BLOB)
                remaining_s = deadline - time.monotonic()
                if job.record.is_finished or remaining_s <= 0 or self.is_closing:
                    return job
                # Redis does not resend a message that a broken connection lost, hence the polling.
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(remaining_s, _POLL_S)):
                        await may_have_ended.wait()
                may_have_ended.clear()

    async def follow(self, owner: str, accepted: Sequence[JobRecord | None], wait_s: float) -> list[StoredJob | None]:
        """What `submit` returned, with its results, as soon as all of it has ended or as it stands after `wait_s`."""
        ids = [record.id for record in accepted if record]
        has_results = any(record.is_finished for record in accepted if record)
        try:
            if wait_s or has_results:
                found = iter(await self._get_each(owner, ids, wait_s))
                return [next(found) if record else None for record in accepted]
        except Unavailable:
            # New jobs are accepted by now, and a 503 would invite the caller to submit them again.
            if has_results:
                raise
        return await off_loop_if_many(len(ids), lambda: [StoredJob.of(one) if one else None for one in accepted])

    async def get_array(self, owner: str, job_id: str, output_name: str, *, of_stderr: bool = False) -> Blob:
        record, array, _ = await self._read_one(owner, job_id, (stderr_blob if of_stderr else array_blob)(output_name))
        if record.status != "completed":
            raise Conflict("no_results", f"The job's status is {record.status}. Only a completed job has results.")
        if array is None:
            kind, field = ("array of estimates", "stderr_url") if of_stderr else ("array", "url")
            raise NotFound("result_not_found", f"The job has no {kind} named {output_name!r}. Each gives its {field}.")
        return array

    async def list_jobs(self, owner: str, *, limit: int, cursor: str | None, status: Status | None) -> JobPage:
        stored = await self.call("list", owner, status or "all", cursor or "+inf", limit + 1)
        records, following = JobRecord.decode_page(stored, limit)
        return JobPage(items=[record.summary() for record in records], next=following)

    async def cancel(self, owner: str, job_id: str) -> None:
        await self._end("cancel", owner, job_id)

    async def delete(self, owner: str, job_id: str) -> None:
        await self._end("delete", owner, job_id)

    async def usage(self, owner: str) -> dict[str, int]:
        """What the owner has of each quota."""
        return dict(json.loads(await self.call("read_usage", owner)))

    async def metrics(self) -> Metrics:
        return Metrics.model_validate_json(await self.call("read_metrics"))

    async def live_workers(self) -> list[WorkerInfo]:
        return [
            describe_room(WorkerInfo.model_validate_json(info), *load)
            for info, *load in await self.call("list_workers")
        ]

    async def _end(self, function: Literal["cancel", "delete"], owner: str, job_id: str) -> None:
        if not (earlier_status := await self.call(function, owner, job_id)):
            raise no_such_job()
        if earlier_status in (b"queued", b"running"):
            log_event(job_id, "cancelled")

    async def _add(self, submissions: Sequence[Submission], fields: str, *, is_batch: bool) -> bytes:
        answer = await self.call("submit", fields, self.quotas, *(one.request for one in submissions))
        if answer[0] != b"accepted":
            raise job_refusal(answer, submissions, is_batch=is_batch)
        return bytes(answer[1])

    async def _get_each(self, owner: str, ids: Sequence[str], wait_s: float) -> list[StoredJob | None]:
        if len(ids) == 1:
            with suppress(NotFound):
                return [await self.get(owner, ids[0], wait_s)]
        jobs: list[StoredJob | None] = []
        deadline, room_bytes = time.monotonic() + wait_s, _HELD_RESULT_BYTES
        # Each page is read as soon as it has ended, while the workers are busy with the next.
        for start in range(0, len(ids), _READ_AT_ONCE):
            await self._wait_for_each(owner, ids[start : start + _READ_AT_ONCE], deadline)
            jobs += (page := await self._read(owner, ids[start : start + _READ_AT_ONCE], RESULTS_BLOB, room_bytes))
            room_bytes -= sum(len(job.results.first) for job in page if job and job.results)
        return jobs

    async def _wait_for_each(self, owner: str, ids: Sequence[str], deadline: float) -> None:
        """A worker ends its jobs in order, so waiting for the last that is pending takes about one round a worker."""
        while ids and time.monotonic() < deadline and not self.is_closing:
            with suppress(NotFound):
                await self.get(owner, ids[-1], deadline - time.monotonic())
            ids = ids[: await self.call("count_to_last_pending", " ".join(ids[:-1]))]

    async def _read_one(self, owner: str, job_id: str, blob_name: str) -> StoredJob:
        # The id comes from a path, and the script would take one with a space for a list.
        if not (job_id.isalnum() and (job := (await self._read(owner, [job_id], blob_name, _HELD_RESULT_BYTES))[0])):
            raise no_such_job()
        return job

    async def _read(self, owner: str, ids: Sequence[str], blob_name: str, room_bytes: int) -> list[StoredJob | None]:
        found = await self.call("read", owner, " ".join(ids), blob_name, room_bytes)
        return [
            StoredJob.of(JobRecord.decode(record), manifest and self._blob(job_id, blob_name, manifest, piece))
            if record
            else None
            for job_id, record, manifest, piece in zip(ids, found[::3], found[1::3], found[2::3], strict=True)
        ]

    def _blob(self, job_id: str, blob_name: str, stored_manifest: bytes, first_piece: bytes | None) -> Blob:
        manifest = Manifest.model_validate_json(stored_manifest)
        missing = range(1 if first_piece else 0, manifest.pieces)
        return Blob(manifest.size_bytes, first_piece or b"", self._fetch_pieces(job_id, blob_name, missing))

    async def _fetch_pieces(self, job_id: str, blob_name: str, numbers: range) -> AsyncIterator[bytes]:
        for number in numbers:
            piece = await self.call("read_piece", job_id, blob_name, number)
            if not piece:
                raise no_such_job()
            yield piece

    async def call(self, function: str, *arguments: Argument) -> Any:
        is_repeat = False
        try:
            with translating_redis_errors():
                # The connection may have been dead already, or have lost only the reply.
                if function not in _ANSWER_ONLY_ONCE:
                    with suppress(RedisConnectionError):
                        return await self._script(function)(args=arguments)
                is_repeat = True
                return await self._script(function)(args=arguments)
        except Unavailable as error:
            # A full Redis refuses a repeat without looking, although the first call may have been what filled it.
            if function in _ACCEPTING and (is_repeat or error.code == "no_redis"):
                raise outcome_unknown() from error.__cause__
            raise


def _is_small(job: Submission) -> bool:
    stored_bytes = len(job.request) + job.result_bytes
    return job.description.shape.index_bits <= _SMALL_INDEX_BITS and stored_bytes <= _SMALL_STORED_BYTES


def _log_accepted(records: list[JobRecord | None]) -> list[JobRecord | None]:
    for record in filter(None, records):
        log_event(record.id, "accepted", qureg_id=record.qureg)
    return records
