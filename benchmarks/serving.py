"""A real service to measure: one started for the run, or the one at --url."""

import argparse
import os
import re
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import httpx
import psutil

Role = Literal["api", "worker"]

_TIMEOUT_S = 120
_SHOWN_LOG_LINES = 20


@dataclass(frozen=True)
class Service:
    url: str
    key: str | None
    supervisor: psutil.Process | None = None

    @property
    def headers(self) -> dict[str, str]:
        return {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})

    def client(self) -> httpx.Client:
        return httpx.Client(base_url=self.url, headers=self.headers, timeout=_TIMEOUT_S, trust_env=False)

    def worker_names(self) -> list[str]:
        with self.client() as client:
            return [worker["name"] for worker in client.get("/v1/info").raise_for_status().json()["workers"]]

    def processes(self, role: Role) -> list[psutil.Process]:
        """Those of that role, each followed by its children."""
        assert self.supervisor, "only a service started for the run has known processes"
        parents = [child for child in self.supervisor.children() if role in child.cmdline()]
        return [process for parent in parents for process in (parent, *parent.children(recursive=True))]

    def resident_bytes(self, role: Role) -> int:
        return sum(process.memory_info().rss for process in self.processes(role))


def any_service(arguments: argparse.Namespace) -> AbstractContextManager[Service]:
    if arguments.url:
        return nullcontext(Service(arguments.url, os.environ.get("KETSERVE_API_KEY")))
    return own_service(arguments.device)


@contextmanager
def own_service(device: str, *options: str, **variables: str) -> Iterator[Service]:
    """`ketserve serve` with one worker, a key, and otherwise its defaults. Its warnings are shown afterwards."""
    key = secrets.token_urlsafe()
    kept = {name: text for name, text in os.environ.items() if not re.match("KETSERVE_(?!CACHE_DIR)", name)}
    command = [sys.executable, "-m", "ketserve_cli", "serve", "--port=0", f"--device={device}", "--workers=1", *options]
    with tempfile.TemporaryDirectory(prefix="ketserve-") as folder, Path(folder, "log").open("a+") as log:
        environment = kept | {"KETSERVE_API_KEYS": key, "KETSERVE_DATA_DIR": f"{folder}/data"} | variables
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=log, text=True) as process:
            try:
                assert process.stdout
                if not (url := re.search(r"http://\S+\d", process.stdout.readline())):
                    raise SystemExit("The service did not start.")
                yield Service(url[0], key, psutil.Process(process.pid))
            finally:
                process.terminate()
                process.wait()
                log.seek(0)
                sys.stderr.writelines([line for line in log if " INFO " not in line][-_SHOWN_LOG_LINES:])
