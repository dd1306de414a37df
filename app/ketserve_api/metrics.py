"""Prometheus metrics: the whole service's from the store, and the requests of this process."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from prometheus_client import Histogram, Metric, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.utils import floatToGoString
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ketserve_store.metrics import Metrics, WorkerLoad

_REQUEST_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10, 60)
_WORKER_GAUGES: dict[str, tuple[str, Callable[[WorkerLoad], float | None]]] = {
    "worker_up": ("Whether the worker accepts jobs.", lambda load: load.is_accepting),
    "worker_queued_jobs": ("The depth of its queue.", lambda load: load.queued_jobs),
    "worker_running_jobs": ("Jobs that it has taken.", lambda load: load.running_jobs),
    "worker_queue_age_seconds": ("The age of the job at the front of its queue.", lambda load: load.waited_s),
    "worker_quregs": ("Quregs that live on it.", lambda load: load.quregs),
    "worker_memory_bytes": ("Its budget of device memory.", lambda load: load.memory_bytes),
    "worker_qureg_bytes": ("Device memory that its quregs reserve.", lambda load: load.reserved_bytes),
    "worker_job_bytes": ("Device memory that its running job reserves.", lambda load: load.job_bytes),
    "worker_device_free_bytes": ("Free memory on its device, measured between jobs.", lambda load: load.free_bytes),
}


@dataclass(frozen=True)
class _Snapshot:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Exporter:
    def __init__(self, data_dir: Path) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._data_dir = data_dir
        self._process = ProcessCollector(registry=None)
        self.requests = Histogram(
            "ketserve_http_request_seconds",
            "From a request's arrival at this API to the start of its answer, any wait included.",
            ["route", "status"],
            registry=None,
            buckets=_REQUEST_BUCKETS_S,
        )

    def render(self, stored: Metrics | None) -> bytes:
        """None stands for a Redis that does not answer."""
        families = [*self.requests.collect(), *self._process.collect()]
        families.append(GaugeMetricFamily("ketserve_redis_up", "Whether Redis answers.", stored is not None))
        with suppress(OSError):  # An API without quregs needs no data directory.
            free_bytes = shutil.disk_usage(self._data_dir).free
            families.append(GaugeMetricFamily("ketserve_disk_free_bytes", "Room in the data directory.", free_bytes))
        if stored:
            families += [*_job_families(stored), *_worker_families(stored), *_redis_families(stored)]
        return generate_latest(_Snapshot(families))


class RequestTimer:
    def __init__(self, app: ASGIApp, requests: Histogram) -> None:
        self._app = app
        self._requests = requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.monotonic()

        def observe(status: int) -> None:
            # The route's name, and not the caller's path, which would make any number of series.
            route = getattr(scope.get("route"), "name", "none")
            self._requests.labels(route, status).observe(time.monotonic() - started)

        async def send_and_observe(message: Message) -> None:
            if message["type"] == "http.response.start":
                observe(message["status"])
            await send(message)

        try:
            await self._app(scope, receive, send_and_observe)
        except Exception:
            observe(500)  # The handler that answers with it lies outside all middleware.
            raise


def _job_families(stored: Metrics) -> Iterator[Metric]:
    pending = GaugeMetricFamily("ketserve_jobs_pending", "Jobs and transfers that have not ended.", labels=["status"])
    pending.add_metric(["queued"], sum(load.queued_jobs for load in stored.workers.values()))
    pending.add_metric(["running"], sum(load.running_jobs for load in stored.workers.values()))
    yield pending

    ended = CounterMetricFamily("ketserve_jobs_ended", "Jobs that have ended.", labels=["status", "code"])
    for labels, count in sorted(({("completed", ""): 0, ("cancelled", ""): 0} | stored.endings()).items()):
        ended.add_metric(labels, count)
    yield ended

    for name, meaning in (
        ("interrupted", "Runs that ended because their worker died or fell silent."),
        ("moved", "Queued jobs that went to another worker."),
    ):
        yield CounterMetricFamily(f"ketserve_jobs_{name}", meaning, stored.counts.get(name, 0))
    for name, meaning in (("queue", "How long ended jobs waited."), ("run", "How long ended jobs ran.")):
        at_most, total_s = stored.durations(name)
        buckets = [(floatToGoString(bound), count) for bound, count in at_most.items()]  # type: ignore[no-untyped-call]
        yield HistogramMetricFamily(f"ketserve_job_{name}_seconds", meaning, buckets, total_s)


def _worker_families(stored: Metrics) -> Iterator[Metric]:
    for name, (meaning, read) in _WORKER_GAUGES.items():
        family = GaugeMetricFamily(f"ketserve_{name}", meaning, labels=["worker", "device"])
        for worker_id, load in sorted(stored.workers.items()):
            if (value := read(load)) is not None:
                family.add_metric([worker_id, load.device], value)
        yield family


def _redis_families(stored: Metrics) -> Iterator[Metric]:
    yield GaugeMetricFamily("ketserve_redis_used_bytes", "Memory that Redis uses.", stored.used_bytes)
    if stored.most_bytes:
        yield GaugeMetricFamily("ketserve_redis_limit_bytes", "Redis's maxmemory.", stored.most_bytes)
