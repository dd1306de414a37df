"""The `ketserve` command. Each command imports what it needs when it runs, which keeps `--help` quick."""

import logging
import signal
import socket
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import IO, Any, Literal

import click

from ketserve import KetserveError, __version__
from ketserve_api.settings import ApiSettings, ServiceLimits
from ketserve_cli import options
from ketserve_cli.listening import allow_many_connections, check_address, listen, local_url
from ketserve_cli.options import option

log = logging.getLogger(__name__)


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except KetserveError as error:
            if context.meta.get(options.LOGS_JSON):
                log.critical("%s", error.detail, extra={"code": error.code})
                context.exit(1)
            raise click.ClickException(error.detail) from None


def _interrupt_on_sigterm() -> None:
    """Gives SIGTERM the same orderly way out as Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__)
def main() -> None:
    """Quantum circuit simulation as a service."""


@main.command()
@options.address
@options.data_dir("Where jobs, results and quregs are kept.")
@options.device
@option("--workers", type=click.IntRange(1), help="How many workers to run. Default: one a GPU, or one on the CPU.")
@options.worker_id("Names the workers ID-0, ID-1 and so on. Default: the host.")
@options.memory_limit
@options.drain
@options.redis_url(required=False, help="Use this Redis instead of starting one.")
@options.log
@options.limits
def serve(host: str, port: int, data_dir: Path, **others: Any) -> None:
    """Run Redis, the API and workers on this machine.

    Runs until SIGTERM or Ctrl-C, and restarts any part that dies. To require keys, set KETSERVE_API_KEYS to a
    comma-separated list.
    """
    from ketserve_cli.local_service import LocalSettings, start_service

    keys = options.read_api_keys()
    check_address(host, keys)
    limits = {limit.name: others.pop(limit.name) for limit in fields(ServiceLimits)}
    settings = LocalSettings(data_dir, api_keys=keys, limits=limits, **others)
    _interrupt_on_sigterm()
    with suppress(KeyboardInterrupt), listen(host, port) as listener, start_service(settings, listener) as supervisor:
        click.echo(f"Ketserve is ready at {local_url(listener)}. Its API is described at /docs.")
        supervisor.keep_running()


@main.command()
@options.address
@options.redis_url(required=True, help="The Redis that the workers use too.")
@options.data_dir("Where quregs' states are kept. The workers must see the same files.")
@click.option("--listen-fd", type=int, hidden=True, help="A listening socket inherited from `serve`.")
@options.log
@options.limits
def api(
    host: str, port: int, redis_url: str, data_dir: Path, listen_fd: int | None, log_level: str, **limits: int
) -> None:
    """Run the HTTP API alone.

    To require keys, set KETSERVE_API_KEYS to a comma-separated list.
    """
    from ketserve_api.server import serve_api

    keys = options.read_api_keys()
    inherited = None if listen_fd is None else socket.socket(fileno=listen_fd)
    check_address(inherited.getsockname()[0] if inherited else host, keys)
    allow_many_connections()
    _interrupt_on_sigterm()
    with suppress(KeyboardInterrupt):
        serve_api(ApiSettings(redis_url, data_dir, keys, ServiceLimits(**limits)), inherited or listen(host, port))


@main.command()
@options.redis_url(required=True, help="The Redis that the API uses too.")
@options.data_dir("Where quregs' states are kept. The API must see the same files.")
@options.device
@option("--device-index", type=click.IntRange(0), default=0, help="Which GPU to use.")
@options.worker_id("Names the worker's queue and the home of its quregs. Default: the host and the device.")
@options.memory_limit
@option(
    "--memory-share",
    type=click.FloatRange(0, 1, min_open=True),
    default=1.0,
    help="The part of the device's free memory, at start, that this worker may use.",
)
@options.drain
@options.log
def worker(log_level: str, **settings: Any) -> None:
    """Run one worker alone."""
    from ketserve_worker.process import WorkerSettings, run_worker

    run_worker(WorkerSettings(**settings))


@main.command()
@click.argument("file", type=click.File("rb"))
@option("--url", help="A running service. Without it, a private one is started for this run.")
@option("--shots", type=click.IntRange(1), help="The shots of every counts and samples output.")
@option("--seed", type=click.IntRange(0), help="Makes the shots repeatable.")
@option("--json", "as_json", is_flag=True, help="Print the job as JSON.")
@option(
    "--save-dir", type=click.Path(file_okay=False, path_type=Path), help="Save each array result here, as NAME.npy."
)
@options.device
def run(
    file: IO[bytes],
    url: str | None,
    shots: int | None,
    seed: int | None,
    as_json: bool,
    save_dir: Path | None,
    device: Literal["auto", "cpu", "cuda"],
) -> None:
    """Run one file and show its result.

    FILE holds a job or a circuit as JSON, OpenQASM or qsim's text; '-' reads standard input. If the service asks for
    a key, set KETSERVE_API_KEY.
    """
    from ketserve.results import Job
    from ketserve_cli import running
    from ketserve_cli.display import describe_job
    from ketserve_cli.job_files import read_job_file

    posting = read_job_file(file.read(), shots, seed)
    _interrupt_on_sigterm()
    with running.connect(url) if url else running.private_service(device) as connection:
        answer = connection.run_job(posting)
        job = Job.model_validate_json(answer)
        if save_dir:
            connection.save_arrays(job, save_dir)
    if as_json:
        click.echo(answer)
    elif job.status == "completed":
        click.echo(describe_job(job, posting.request))
    if job.status != "completed":
        raise click.ClickException(job.error.detail if job.error else "The job was cancelled.")
