"""The least that a service on FastAPI and RQ can do: queue a function that does nothing, and wait for its result."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from redis import Redis, RedisError
from rq import Queue, SimpleWorker
from rq.serializers import JSONSerializer

from ketserve_cli.listening import listen, local_url
from ketserve_cli.redis_server import redis_program
from ketserve_cli.supervisor import Program, Supervisor

ANSWER = {"result": "nothing"}
_WAIT_S = 30


def do_nothing() -> str:
    return ANSWER["result"]


@contextmanager
def bare_service() -> Iterator[str]:
    """Its URL. Its Redis and its listening socket are set up by the code that sets up Ketserve's."""
    with (
        tempfile.TemporaryDirectory(prefix="ketserve-") as folder,
        redis_program(Path(folder)) as (redis_server, redis_url),
        listen("127.0.0.1", 0) as listener,
        Supervisor() as supervisor,
    ):
        supervisor.start(redis_server)
        supervisor.wait_until(lambda: _answers(redis_url))
        command = [sys.executable, "-m", __name__, redis_url]
        supervisor.start(
            Program("The bare API", [*command, str(listener.fileno())], os.environ, _WAIT_S, [listener.fileno()]),
            Program("The bare worker", command, os.environ, _WAIT_S),
        )
        yield local_url(listener)


def _answers(redis_url: str) -> bool:
    with suppress(RedisError), Redis.from_url(redis_url) as redis:
        return bool(redis.ping())
    return False


def _serve(queue: Queue, listener: socket.socket) -> None:
    app = FastAPI()

    @app.post("/v1/jobs")
    async def run_job() -> dict[str, str]:
        # Blocking the loop is no way to serve many callers, but for one it is quicker than a thread.
        result = queue.enqueue("benchmarks.bare_rq.do_nothing").latest_result(timeout=_WAIT_S)
        assert result
        return {"result": str(result.return_value)}

    config = uvicorn.Config(app, http="h11", ws="none", log_level="warning", timeout_keep_alive=_WAIT_S)
    uvicorn.Server(config).run([listener])


def _main(redis_url: str, listen_fd: str | None = None) -> None:
    queue = Queue(connection=Redis.from_url(redis_url, socket_timeout=None), serializer=JSONSerializer)
    if listen_fd:
        _serve(queue, socket.socket(fileno=int(listen_fd)))
    else:
        SimpleWorker([queue], connection=queue.connection, serializer=JSONSerializer).work(logging_level="WARNING")


if __name__ == "__main__":
    _main(*sys.argv[1:])
