"""Hands a worker its job ids through RQ, in its own process, so that the CUDA context and buffers survive."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress

from redis.client import Pipeline
from redis.exceptions import RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import DequeueTimeout
from rq.job import Job
from rq.serializers import JSONSerializer

from ketserve_store.errors import Unavailable
from ketserve_store.workers import WorkerStore

log = logging.getLogger(__name__)

_POP_TIMEOUT_S = 0.25
_RETRY_S = 0.5
_RQ_HEARTBEAT_S = 60


def deliver_jobs(
    store: WorkerStore, task: Callable[[str], None], when_idle: Callable[[], None], should_stop: Callable[[], bool]
) -> None:
    """Calls `task` with each job id in order, until `should_stop`. An id comes again until its job has ended."""

    class OurTaskOnly(Job):
        """RQ would import and call whatever path is stored with the job."""

        def _execute(self) -> None:
            task(self.id)

    while not should_stop():
        # RQ gives up when Redis does. Starting it again keeps this process, and so its device memory.
        with suppress(RedisError):
            _QueueWorker(store, OurTaskOnly, when_idle, should_stop).work(logging_level="WARNING")
        if not should_stop():
            time.sleep(_RETRY_S)


class _QueueWorker(SimpleWorker):
    """Our job record decides status, so this leaves out RQ's registries: each write there would wait for the disk."""

    def __init__(
        self, store: WorkerStore, job_class: type[Job], when_idle: Callable[[], None], should_stop: Callable[[], bool]
    ) -> None:
        self._when_idle = when_idle
        self._store = store
        self._should_stop = should_stop
        self._next_heartbeat = 0.0
        socket_timeout = store.redis.connection_pool.connection_kwargs["socket_timeout"]
        super().__init__(
            [store.worker_id], store.worker_id, connection=store.redis, job_class=job_class, serializer=JSONSerializer
        )
        # RQ raises the timeout to minutes for its long pops, which would let a dead connection outlast the lease.
        store.redis.connection_pool.connection_kwargs["socket_timeout"] = socket_timeout

    def dequeue_job_and_maintain_ttl(
        self, timeout: int | None, max_idle_time: int | None = None
    ) -> tuple[Job, Queue] | None:
        try:
            while not self._should_stop():
                self.heartbeat()
                self._store.prepare_queue()
                with suppress(DequeueTimeout):
                    return Queue.dequeue_any(
                        self.queues,
                        _POP_TIMEOUT_S,  # type: ignore[arg-type]  # RQ passes it to BLMOVE, which takes fractions.
                        self.connection,
                        self.job_class,
                        self.serializer,
                    )
                self._when_idle()
        except (RedisError, Unavailable) as error:
            log.warning("Cannot take jobs from Redis: %s", error.__cause__ or error)
        return None

    def execute_job(self, job: Job, queue: Queue) -> None:
        job.perform()

    def register_birth(self) -> None:
        self.connection.delete(self.key)  # A killed process leaves this behind, and RQ would refuse the name.
        super().register_birth()  # type: ignore[no-untyped-call]

    def heartbeat(self, timeout: int | None = None, pipeline: Pipeline | None = None) -> None:
        """Only keeps the worker visible in `rq info`. The lease is what shows that it is alive."""
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + _RQ_HEARTBEAT_S
            super().heartbeat(timeout, pipeline)

    def check_for_suspension(self, burst: bool) -> None:
        """RQ's would write a heartbeat before each pop. A worker that should take no jobs is drained instead."""

    def run_maintenance_tasks(self) -> None:
        """RQ's would fail the ids in the intermediate list, which we run again instead."""

    def subscribe(self) -> None:
        """RQ's remote commands are not used: a cancel revokes the job's claim."""

    def _install_signal_handlers(self) -> None:
        """The process handles its own signals and answers through `should_stop`."""
