"""A worker's side of the store: its lease, claiming and ending jobs, and its quregs' histories."""

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ketserve.results import Device, WorkerInfo
from ketserve_store.events import log_failure, log_interruptions
from ketserve_store.records import DeviceName, JobRecord, Manifest, QuregRecord, SavedState
from ketserve_store.scripts import BlockingScripts

_PIECE_BYTES = (1 << 20) - 64
"""Redis adds a header, and its allocator rounds anything over 1 MiB up by a quarter."""
_ENTRIES_AT_ONCE = 256

BlobParts = Sequence[bytes | bytearray | memoryview]
"""A blob's bytes, in parts that are stored end to end so that a large array need not be copied."""


class Claim(NamedTuple):
    """The right to end a job. It lapses when the job is cancelled, deleted or given to another worker."""

    job: JobRecord
    token: str
    request: bytes
    quregs: dict[str, QuregRecord]
    """Every qureg that the job uses."""
    departures: int
    """Changes whenever a qureg leaves this worker."""

    @property
    def job_id(self) -> str:
        return self.job.id


class Effect(NamedTuple):
    """What a job did to the qureg that it ran on. The default is to have only read it."""

    is_change: bool = False
    base: SavedState | None = None
    """Takes the place of the whole history."""
    journal_entry: bytes = b""
    drops_history: bool = False
    """Whether the entry starts from a state of its own."""
    replay_s: float = 0
    clbits: str | None = None

    def stored_fields(self) -> dict[str, object]:
        fields = self._asdict() | dict(zip(("base", "order"), self.base or (), strict=False))
        return {name: value for name, value in fields.items() if not isinstance(value, bytes | None)}


class StagedBlob(NamedTuple):
    name: str
    manifest: Manifest
    unsent_piece: bytes


class Ending(NamedTuple):
    """A job that has run, and waits for its commit."""

    claim: Claim
    blobs: Sequence[StagedBlob]
    run_s: float
    effect: Effect = Effect()

    def stored_fields(self) -> dict[str, object]:
        job = self.claim.job
        fields = {
            "id": job.id,
            "token": self.claim.token,
            "run_s": f"{self.run_s:.6f}",
            "result_bytes": sum(blob.manifest.size_bytes for blob in self.blobs),
            "blobs": [{"name": blob.name, "manifest": blob.manifest.model_dump_json()} for blob in self.blobs],
        }
        if job.qureg:
            fields |= {"version": str(self.claim.quregs[job.qureg].version), "effect": self.effect.stored_fields()}
        return fields


class Commit(NamedTuple):
    completed: dict[str, QuregRecord | None]
    """The jobs whose claims held, each with the qureg that it ran on as that now stands, unless it has been deleted."""
    next_claims: list[Claim]


class WorkerStore:
    """Safe to share between threads."""

    def __init__(self, redis_url: str, worker_id: str, memory_share: float = 1) -> None:
        self.worker_id = worker_id
        self._memory_share = str(memory_share)
        self._call = BlockingScripts(redis_url)
        self.redis = self._call.redis
        self._incarnation = uuid.uuid4().hex
        self._device = ""

    def close(self) -> None:
        self.redis.close()

    def earlier_budget(self, device: Device) -> int:
        """That of the last process with this id, if it had the same share of the same kind of device, or else 0."""
        return int(self._call("earlier_budget", self.worker_id, device, self._memory_share))

    def join(self, info: WorkerInfo) -> None:
        """Takes this worker's id over from any earlier process."""
        self._device = DeviceName(device=info.device, name=info.name).model_dump_json()
        self._write_lease("join", info, accepting=True)

    def renew(self, info: WorkerInfo, *, accepting: bool) -> bool:
        """False if a newer process has taken the id."""
        return self._write_lease("renew", info, accepting=accepting)

    def leave(self) -> None:
        self._call("leave", self.worker_id, self._incarnation)

    def end_lease(self) -> None:
        """Withdraws the lease whoever holds it, for a caller who knows that no such process is alive."""
        self._call("end_lease", self.worker_id)

    def prepare_queue(self) -> None:
        """Puts back what was popped but never ended. An empty queue gets jobs that wait for a busy worker."""
        log_interruptions(self._call("prepare_queue", self.worker_id, self._incarnation))

    def claim(self, job_id: str) -> Claim | None:
        token = uuid.uuid4().hex
        claims = _read_claims(
            self._call("claim", self.worker_id, self._incarnation, job_id, token, self._device), token
        )
        return claims[0] if claims else None

    def log_fields(self, claim: Claim) -> dict[str, Any]:
        return {"worker": self.worker_id, "qureg_id": claim.job.qureg, "task": claim.job.task}

    def holds(self, claim: Claim) -> bool:
        return bool(self._call("holds", claim.job_id, claim.token))

    def report_progress(self, claim: Claim, progress: float) -> bool:
        """False if the claim has lapsed. Unlike `holds`, it waits for the disk."""
        return bool(self._call("report_progress", claim.job_id, claim.token, str(progress)))

    def stage(self, claim: Claim, blobs: Mapping[str, BlobParts]) -> list[StagedBlob]:
        """Writes large blobs ahead, unseen until `complete`. Small ones wait for it, which saves a write to disk."""
        staged, room_bytes = [], _PIECE_BYTES
        for name, parts in blobs.items():
            size = sum(map(len, parts))
            if size <= room_bytes:
                room_bytes -= size
                staged.append(StagedBlob(name, Manifest(size_bytes=size, pieces=1), b"".join(parts)))
                continue
            for number, piece in enumerate(_pieces(parts)):
                if not self._call("stage_piece", claim.job_id, claim.token, name, number, piece):
                    return []  # The claim has lapsed, so `complete` will refuse too.
            staged.append(StagedBlob(name, Manifest(size_bytes=size, pieces=number + 1), b""))
        return staged

    def complete(self, endings: Sequence[Ending], most_next: int = 0) -> Commit:
        """Publishes each job's results and effect together, and claims up to that many of the jobs behind them."""
        token, bulk = uuid.uuid4().hex, []
        for ending in endings:
            bulk += [ending.effect.journal_entry, *(blob.unsent_piece for blob in ending.blobs)]
        claimant = self.worker_id, self._incarnation, token, self._device, most_next
        described = json.dumps([ending.stored_fields() for ending in endings])
        completed, claimed = self._call("complete", *claimant, described, *bulk)
        quregs = {
            job["id"]: job.get("qureg") and QuregRecord.from_fields(job["qureg"]) for job in json.loads(completed)
        }
        return Commit(quregs, _read_claims(claimed, token))

    def fail(self, claim: Claim, code: str, detail: str, progress: float = 0) -> None:
        self._call("report_failure", claim.job_id, claim.token, code, detail, str(progress))

    def hand_back(self, *claims: Claim) -> None:
        """Queues jobs of one group again, at the front and in this order, without counting a crash against them."""
        self._call("hand_back", claims[0].token, *(claim.job_id for claim in reversed(claims)))

    def departures(self) -> int:
        return int(self._call("departures", self.worker_id))

    def list_residents(self) -> list[QuregRecord]:
        return [QuregRecord.decode(qureg) for qureg in self._call("list_residents", self.worker_id)]

    def resident_ids(self) -> list[str]:
        return list(self._call("resident_ids", self.worker_id).decode().split())

    def read_journal(self, qureg_id: str, first: int) -> list[bytes]:
        """Some entries from that one on, or none at the journal's end."""
        return list(self._call("read_journal", qureg_id, first, _ENTRIES_AT_ONCE))

    def switch_base(self, qureg: QuregRecord, base: SavedState) -> None:
        self._call("switch_base", qureg.id, qureg.version, *base)

    def _write_lease(self, function: str, info: WorkerInfo, *, accepting: bool) -> bool:
        state = "accepting" if accepting else "draining"
        worker = (self.worker_id, self._incarnation, info.memory_bytes, info.device, info.model_dump_json())
        return bool(self._call(function, *worker, info.free_bytes, self._memory_share, state))


def _read_claims(claimed: list[Any] | None, token: str) -> list[Claim]:
    jobs, departures, conflicting_ids = claimed or ([], 0, [])
    for job_id in conflicting_ids:
        log_failure(job_id.decode(), "version_conflict")
    return [
        Claim(
            JobRecord.decode(job), token, request, {one.id: one for one in map(QuregRecord.decode, quregs)}, departures
        )
        for job, request, quregs in jobs
    ]


def _pieces(parts: BlobParts) -> Iterator[bytes]:
    """Whole pieces however short the parts are, since each is a write to disk."""
    gathered: list[memoryview] = []
    room = _PIECE_BYTES
    for part in parts:
        rest = memoryview(part)
        while len(rest) >= room:
            yield b"".join([*gathered, rest[:room]])
            gathered, rest, room = [], rest[room:], _PIECE_BYTES
        gathered.append(rest)
        room -= len(rest)
    if room < _PIECE_BYTES:
        yield b"".join(gathered)


def hand_over(redis_url: str, worker_ids: Sequence[str]) -> None:
    """For a caller who knows that only these workers will run. Gives them the quregs of every other."""
    call = BlockingScripts(redis_url)
    with call.redis:
        call("hand_over", *worker_ids)
