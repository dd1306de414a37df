"""A real API process, and raw requests to it."""

import http.client
import json
import os
import select
import socket
import subprocess
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple

import httpx
import psutil

from benchmarks import oversized
from ketserve_api.intake import TINY_BYTES
from tests.service.support import (
    BELL_JOB,
    PATIENCE_S,
    background,
    data_dir_of,
    eventually,
    is_alive,
    ketserve_command,
)

MIB = 1 << 20


def padded_bell(size_bytes):
    return json.dumps(BELL_JOB).encode().ljust(size_bytes)


def headers_of(key, media_type=oversized.JSON):
    return {"Authorization": f"Bearer {key}", "Content-Type": media_type}


class Api(NamedTuple):
    process: subprocess.Popen
    client: httpx.Client

    def checkers(self):
        return [child for child in psutil.Process(self.process.pid).children() if is_alive(child)]

    def post(self, body, key="a", media_type=oversized.JSON, path="/v1/jobs"):
        return self.client.post(path, content=body, headers=headers_of(key, media_type))

    def connect(self):
        return http.client.HTTPConnection("127.0.0.1", self.client.base_url.port, timeout=PATIENCE_S)

    def begin(self, body, stated_bytes=None, key="a", media_type=oversized.JSON, call="POST /v1/jobs"):
        """Sends a request, or only the start of one, without reading the answer."""
        connection = self.connect()
        length = {"Content-Length": str(stated_bytes or len(body))}
        connection.request(*call.split(), body, headers_of(key, media_type) | length)
        return closing(connection)

    def freeze_idle_checker(self):
        """The next check then lasts for as long as the test likes."""
        assert self.post(padded_bell(2 * TINY_BYTES)).status_code == 202
        (checker,) = self.checkers()
        checker.suspend()
        eventually(lambda: checker.status() == psutil.STATUS_STOPPED)
        return checker


@contextmanager
def api_process(redis_url, *options):
    settings = {"REDIS_URL": redis_url, "DATA_DIR": str(data_dir_of(redis_url)), "API_KEYS": "a,b"}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        variables = {f"KETSERVE_{name}": value for name, value in settings.items()}
        command = ketserve_command("api", "--listen-fd", listener.fileno(), *options, **variables)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with (
            background(**command, pass_fds=[listener.fileno()]) as process,
            httpx.Client(base_url=url, headers=headers_of("a"), timeout=PATIENCE_S, trust_env=False) as client,
        ):
            client.get("/healthz")
            api = Api(process, client)
            try:
                yield api
            finally:
                with suppress(psutil.NoSuchProcess):
                    for checker in api.checkers():
                        checker.resume()


def status_and_code(connection):
    response = connection.getresponse()
    return response.status, json.loads(response.read()).get("code")


def is_asked(checker):
    """Whether a request waits in its pipe."""
    with os.fdopen(os.open(f"/proc/{checker.pid}/fd/0", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        return is_readable(pipe)


def is_readable(source):
    return bool(select.select([source], [], [], 0)[0])
