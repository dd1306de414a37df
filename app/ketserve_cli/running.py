"""The calls that `run` makes, to a running service or to one of its own."""

import secrets
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import click
import httpx
from pydantic import ValidationError

from ketserve.errors import KetserveError
from ketserve.results import Job, JobSummary, Problem
from ketserve_api.settings import is_loopback
from ketserve_cli.job_files import Posting
from ketserve_cli.listening import listen, local_url
from ketserve_cli.local_service import LocalSettings, start_service
from ketserve_cli.options import read_key_variable

_WAIT_S = 2
_TIMEOUT = httpx.Timeout(300, connect=10)
_SLOW_START_S = 8


class Connection:
    def __init__(self, http: httpx.Client, between_waits: Callable[[], None]) -> None:
        self._http = http
        self._between_waits = between_waits

    def run_job(self, posting: Posting) -> bytes:
        """The finished job's JSON. An interrupt cancels the job."""
        headers = {"Content-Type": posting.media_type}
        accepted = _checked(self._http.post("/v1/jobs", content=posting.body, headers=headers, params=posting.query))
        job = JobSummary.model_validate_json(accepted.content)
        path = f"/v1/jobs/{job.id}"
        for warning in job.warnings:  # Before the wait, while there is still time to interrupt it.
            click.echo(f"Warning: {warning}", err=True)
        try:
            while True:
                answer = _checked(self._http.get(path, params={"wait": _WAIT_S})).content
                if (job := JobSummary.model_validate_json(answer)).is_finished:
                    return answer
                _show_status(f"{job.status} {job.progress:.1%}")
                self._between_waits()
        except KeyboardInterrupt:
            with suppress(httpx.HTTPError):
                self._http.post(f"{path}/cancel")
            raise
        finally:
            _show_status("")

    def save_arrays(self, job: Job, directory: Path) -> None:
        for name, result in (job.results or {}).items():
            for url, folder in ((result.url, directory), (result.stderr_url, directory / "stderr")):
                if url:
                    # The name comes from the service, so it does not get to choose a directory.
                    _save(folder / Path(f"{name}.npy").name, _checked(self._http.get(url)).content)


def _show_status(text: str) -> None:
    """On one line that the next call overwrites, and only for a person at a terminal."""
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{text}", err=True, nl=False)


def _save(path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise KetserveError("cannot_save", f"Cannot write {path}: {error.strerror}.") from None


@contextmanager
def connect(url: str, key: str | None = None, between_waits: Callable[[], None] = lambda: None) -> Iterator[Connection]:
    key = key or read_key_variable("KETSERVE_API_KEY")
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        use_proxies = not is_loopback(httpx.URL(url).host)
        with httpx.Client(base_url=url, headers=headers, timeout=_TIMEOUT, trust_env=use_proxies) as http:
            yield Connection(http, between_waits)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise KetserveError("unreachable", f"Cannot reach {url}: {error}") from None
    except ValidationError:
        raise KetserveError("not_ketserve", f"The answer from {url} is not a Ketserve service's.") from None


@contextmanager
def private_service(device: Literal["auto", "cpu", "cuda"]) -> Iterator[Connection]:
    key = secrets.token_urlsafe()  # Other users of this machine can reach a loopback port.
    notice = threading.Timer(
        _SLOW_START_S, click.echo, ["Compiling the simulator, which only the first run must do."], {"err": True}
    )
    notice.daemon = True
    notice.start()
    with tempfile.TemporaryDirectory(prefix="ketserve-") as data_dir, listen("127.0.0.1", 0) as listener:
        settings = LocalSettings(Path(data_dir), device, workers=1, drain_s=0, log_level="warning", api_keys=(key,))
        with start_service(settings, listener) as supervisor:
            notice.cancel()
            with connect(local_url(listener), key, supervisor.restart_the_dead) as connection:
                yield connection


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_success:
        return response
    try:
        problem = Problem.model_validate_json(response.content)
    except ValidationError:
        raise KetserveError("http_error", f"{response.url} answered with status {response.status_code}.") from None
    raise KetserveError(problem.code, problem.detail)
