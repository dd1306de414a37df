"""A worker's life: open the device, warm up, join, run jobs, drain."""

import gc
import logging
import signal
import socket
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ketserve.errors import KetserveError
from ketserve.results import WorkerInfo
from ketserve.sizing import AMPLITUDE_BYTES, job_bytes, max_qubits
from ketserve_kernels import Backend, open_backend, warm_up
from ketserve_store.delivery import deliver_jobs
from ketserve_store.janitor import sweeping
from ketserve_store.workers import WorkerStore
from ketserve_worker.attempt import Shutdown
from ketserve_worker.monitor import Monitor
from ketserve_worker.outages import until_redis_answers
from ketserve_worker.runner import Runner

log = logging.getLogger(__name__)

_SWEEP_EVERY_S = 60
"""The API sweeps more often, but it may be down."""


@dataclass(frozen=True)
class WorkerSettings:
    redis_url: str
    data_dir: Path
    device: Literal["auto", "cpu", "cuda"]
    device_index: int
    worker_id: str | None
    memory_limit: int | None
    memory_share: float
    drain_s: float


def run_worker(settings: WorkerSettings) -> None:
    """Returns after SIGTERM or SIGINT."""
    backend = open_backend(settings.device, settings.device_index)
    log.info("Loading the simulator for %s. The first start compiles it, which can take a minute", backend.name)
    started = time.monotonic()
    warm_up(backend)
    gc.freeze()  # Otherwise a job can pay tens of milliseconds for a walk over the compiler's objects.

    worker_id = settings.worker_id or f"{socket.gethostname()}-{backend.device}{settings.device_index}"
    shutdown, store = Shutdown(), WorkerStore(settings.redis_url, worker_id, settings.memory_share)
    budget = _budget(backend, settings, until_redis_answers(lambda: store.earlier_budget(backend.device), shutdown))
    info = _describe(backend, worker_id, budget)
    until_redis_answers(lambda: store.join(info), shutdown)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: shutdown.request(0 if shutdown.is_requested() else settings.drain_s))
    log.info(
        "Worker %s is ready after %.1f s, for up to %d qubits in double precision and %d in single",
        *(info.id, time.monotonic() - started, info.max_qubits["double"], info.max_qubits["single"]),
    )

    monitor = Monitor(store, info, shutdown)
    runner = Runner(backend, info, store, settings.data_dir, monitor, shutdown)
    with monitor.running(), sweeping(settings.redis_url, settings.data_dir, _SWEEP_EVERY_S):
        runner.tend()
        deliver_jobs(store, partial(runner.run_job, goes_on=True), runner.tend, shutdown.is_requested)
    if monitor.was_replaced:
        raise KetserveError("worker_replaced", f"A newer worker took the id {info.id}. Give each its own --worker-id.")


def _budget(backend: Backend, settings: WorkerSettings, earlier_budget: int) -> int:
    """After a restart the other workers on the device may hold their shares, so what is free is no longer the whole."""
    free_bytes = backend.free_bytes()
    budget = max(int(free_bytes * settings.memory_share), min(earlier_budget, free_bytes))
    if settings.memory_limit is not None:
        budget = min(budget, settings.memory_limit)
    if budget < (least := job_bytes(1, "double")):
        raise KetserveError("out_of_memory", f"A worker needs at least {least:,} bytes, and this one has {budget:,}.")
    return budget


def _describe(backend: Backend, worker_id: str, budget: int) -> WorkerInfo:
    return WorkerInfo(
        id=worker_id,
        device=backend.device,
        name=backend.name,
        memory_bytes=budget,
        free_bytes=budget,
        max_qubits={precision: max_qubits(budget, precision) for precision in AMPLITUDE_BYTES},
    )
