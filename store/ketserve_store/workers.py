"""A worker's side of the store: its lease, and claiming and ending jobs."""

import uuid
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from redis import Redis

from ketserve.results import WorkerInfo
from ketserve_store.errors import translating_redis_errors
from ketserve_store.records import DeviceName, JobDescription, JobRecord, Manifest
from ketserve_store.scripts import LEASE_S, SOCKET_TIMEOUT_S, script_source

_PIECE_BYTES = 1 << 20

BlobParts = Sequence[bytes | memoryview]
"""A blob's bytes, in parts that are stored end to end so that a large array need not be copied."""


class Claim(NamedTuple):
    """The right to end a job. It lapses when the job is cancelled, deleted or given to another worker."""

    job_id: str
    token: str
    description: JobDescription
    request: bytes


class StagedBlob(NamedTuple):
    name: str
    manifest: Manifest
    unsent_piece: bytes


class WorkerStore:
    """Safe to share between threads."""

    def __init__(self, redis_url: str, worker_id: str) -> None:
        self.worker_id = worker_id
        self.redis = Redis.from_url(redis_url, socket_timeout=SOCKET_TIMEOUT_S)
        self._script = cache(lambda function: self.redis.register_script(script_source(function)))
        self._incarnation = uuid.uuid4().hex

    def close(self) -> None:
        self.redis.close()

    def join(self, info: WorkerInfo) -> None:
        """Takes this worker's id over from any earlier process."""
        self._write_lease("join", info, accepting=True)

    def renew(self, info: WorkerInfo, *, accepting: bool) -> bool:
        """False if a newer process has taken the id."""
        return self._write_lease("renew", info, accepting=accepting)

    def leave(self) -> None:
        self._call("leave", self.worker_id, self._incarnation)

    def end_lease(self) -> None:
        """Withdraws the lease whoever holds it, for a caller who knows that no such process is alive."""
        self._call("end_lease", self.worker_id)

    def restore_queue(self) -> None:
        self._call("restore_queue", self.worker_id, self._incarnation)

    def claim(self, job_id: str, device: DeviceName) -> Claim | None:
        token = uuid.uuid4().hex
        claimed = self._call("claim", self.worker_id, self._incarnation, job_id, token, device.model_dump_json())
        return Claim(job_id, token, JobRecord.decode(claimed[0]).description, claimed[1]) if claimed else None

    def holds(self, claim: Claim) -> bool:
        return bool(self._call("holds", claim.job_id, claim.token))

    def stage(self, claim: Claim, blobs: Mapping[str, BlobParts]) -> list[StagedBlob]:
        """Writes large blobs ahead, unseen until `complete`. Small ones wait for it, which saves a write to disk."""
        staged, room_bytes = [], _PIECE_BYTES
        for name, parts in blobs.items():
            size = sum(map(len, parts))
            if size <= room_bytes:
                room_bytes -= size
                staged.append(StagedBlob(name, Manifest(size_bytes=size, pieces=1), b"".join(parts)))
                continue
            views = [memoryview(part) for part in parts]
            pieces = [view[at : at + _PIECE_BYTES] for view in views for at in range(0, len(view), _PIECE_BYTES)]
            for number, piece in enumerate(pieces):
                if not self._call("stage_piece", claim.job_id, claim.token, name, number, piece):
                    return []  # The claim has lapsed, so `complete` will refuse too.
            staged.append(StagedBlob(name, Manifest(size_bytes=size, pieces=len(pieces)), b""))
        return staged

    def complete(self, claim: Claim, staged: Sequence[StagedBlob], run_s: float) -> bool:
        """False if the claim had lapsed."""
        blobs = (value for blob in staged for value in (blob.name, blob.manifest.model_dump_json(), blob.unsent_piece))
        return bool(self._call("complete", claim.job_id, claim.token, f"{run_s:.6f}", *blobs))

    def fail(self, claim: Claim, code: str, detail: str) -> None:
        self._call("report_failure", claim.job_id, claim.token, code, detail)

    def hand_back(self, claim: Claim) -> None:
        """Queues the job again without counting a crash against it."""
        self._call("hand_back", claim.job_id, claim.token)

    def _write_lease(self, function: str, info: WorkerInfo, *, accepting: bool) -> bool:
        state = "accepting" if accepting else "draining"
        worker = (self.worker_id, self._incarnation, info.memory_bytes, info.device, info.model_dump_json())
        return bool(self._call(function, *worker, state, LEASE_S))

    def _call(self, function: str, *arguments: str | bytes | memoryview | int) -> Any:
        with translating_redis_errors():
            return self._script(function)(args=arguments)
