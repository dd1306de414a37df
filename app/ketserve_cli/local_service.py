"""The whole service on one machine: which processes it needs, and the order in which they start."""

import http.client
import logging
import os
import socket
import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Literal

from ketserve_cli import redis_server
from ketserve_cli.listening import local_address
from ketserve_cli.options import API_KEYS_VARIABLE, variable_name
from ketserve_cli.supervisor import Program, Supervisor
from ketserve_store.disk_room import keeping_within_disk
from ketserve_store.errors import LaterFormat, Unavailable
from ketserve_store.workers import WorkerStore, hand_over

log = logging.getLogger(__name__)

_STOP_WITHIN_S = 10
_PROBE_TIMEOUT_S = 1
_KEY_VARIABLES = (API_KEYS_VARIABLE, "KETSERVE_API_KEY")


@dataclass(frozen=True)
class LocalSettings:
    data_dir: Path
    device: Literal["auto", "cpu", "cuda"]
    workers: int | None
    drain_s: float
    log_level: str
    api_keys: tuple[str, ...] = field(repr=False)
    redis_url: str | None = field(default=None, repr=False)
    worker_id: str | None = None
    memory_limit: int | None = None
    limits: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Placement:
    worker_id: str
    device_index: int
    memory_share: float


def place_workers(name: str, count: int | None, gpus: int) -> list[Placement]:
    """Deals workers out to the GPUs. Those on one device split its memory, and CPU workers leave Redis its part."""
    indices = [number % (gpus or 1) for number in range(count or gpus or 1)]
    usable, sharers = 1 if gpus else 1 - redis_server.MEMORY_SHARE, Counter(indices)
    return [Placement(f"{name}-{number}", index, usable / sharers[index]) for number, index in enumerate(indices)]


@contextmanager
def start_service(settings: LocalSettings, listener: socket.socket) -> Iterator[Supervisor]:
    """Enters once a worker is ready for jobs, and drains on leaving."""
    with ExitStack() as stack:
        redis, redis_url = None, settings.redis_url
        if redis_url is None:
            redis, redis_url = stack.enter_context(redis_server.redis_program(settings.data_dir))
        supervisor = stack.enter_context(Supervisor())
        if redis:
            supervisor.start(redis)
        placements = place_workers(
            settings.worker_id or socket.gethostname(), settings.workers, _count_gpus(settings.device)
        )
        # Our own Redis is silent only while it starts. The user's may be mistyped, so they hear each reason once.
        report = cache(partial(log.debug if redis else log.warning, "Waiting for Redis: %s"))
        supervisor.wait_until(lambda: _succeed_last_run(redis_url, placements, report, owns_redis=bool(redis)))
        if redis:
            stack.enter_context(keeping_within_disk(redis_url, settings.data_dir, redis_server.most_memory_bytes()))

        shared = {"redis_url": redis_url, "data_dir": settings.data_dir, "log_level": settings.log_level}
        supervisor.start(_api_program(settings, shared, listener))
        supervisor.start(*(_worker_program(settings, shared, placement) for placement in placements))
        supervisor.wait_until(lambda: _is_ready(listener))
        yield supervisor


def _count_gpus(device: str) -> int:
    if device == "cpu":
        return 0
    from ketserve_kernels import cuda_device_count

    return cuda_device_count()


def _succeed_last_run(
    redis_url: str, placements: list[Placement], report: Callable[[str], None], *, owns_redis: bool
) -> bool:
    """False until Redis answers."""
    try:
        if owns_redis:  # Its last workers may have been more, or have had another host's name.
            hand_over(redis_url, [placement.worker_id for placement in placements])
        for placement in placements:  # After a crash, their leases would pass for ready workers.
            with closing(WorkerStore(redis_url, placement.worker_id)) as store:
                store.end_lease()
    except LaterFormat:
        raise
    except Unavailable as error:
        report(str(error.__cause__))
        return False
    return True


def _api_program(settings: LocalSettings, shared: Mapping[str, object], listener: socket.socket) -> Program:
    environment = _environment({**shared, **settings.limits}) | {API_KEYS_VARIABLE: ",".join(settings.api_keys)}
    command = _ketserve("api", f"--listen-fd={listener.fileno()}")
    return Program("The API", command, environment, _STOP_WITHIN_S, [listener.fileno()])


def _worker_program(settings: LocalSettings, shared: Mapping[str, object], placement: Placement) -> Program:
    options = {"device": settings.device, "memory_limit": settings.memory_limit, "drain_s": settings.drain_s}
    environment = _environment({**shared, **options, **vars(placement)})
    return Program(f"Worker {placement.worker_id}", _ketserve("worker"), environment, settings.drain_s + _STOP_WITHIN_S)


def _ketserve(*arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", "ketserve_cli", *arguments]


def _environment(options: Mapping[str, object]) -> dict[str, str]:
    """Options travel as variables, which other users cannot read: the Redis URL may hold a password."""
    inherited = {name: value for name, value in os.environ.items() if name not in _KEY_VARIABLES}
    return inherited | {variable_name(name): str(value) for name, value in options.items() if value is not None}


def _is_ready(listener: socket.socket) -> bool:
    try:
        with closing(http.client.HTTPConnection(*local_address(listener), timeout=_PROBE_TIMEOUT_S)) as connection:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == http.HTTPStatus.OK
    except (OSError, http.client.HTTPException):
        return False
