"""Options that several commands share. Every option is also a KETSERVE_* variable."""

import os
import re
from collections.abc import Callable
from dataclasses import fields
from functools import reduce
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from ketserve.errors import KetserveError
from ketserve_api.settings import ServiceLimits
from ketserve_cli import logs

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

API_KEYS_VARIABLE = "KETSERVE_API_KEYS"
LOGS_JSON = "ketserve.logs_json"
"""A key of the context's `meta`."""


def variable_name(option_name: str) -> str:
    return "KETSERVE_" + option_name.removeprefix("--").replace("-", "_").upper()


def option(flag: str, *names: str, **settings: Any) -> Decorator:
    return click.option(flag, *names, envvar=variable_name(flag), show_envvar=True, show_default=True, **settings)


def together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def read_api_keys() -> tuple[str, ...]:
    """Keys have no option, because every user of a machine can read a process's arguments."""
    return tuple(filter(None, map(str.strip, read_key_variable(API_KEYS_VARIABLE).split(","))))


def read_key_variable(name: str) -> str:
    text = os.environ.get(name, "")
    if not all(word.isascii() and word.isprintable() for word in text.split()):
        raise KetserveError("bad_key", f"{name} has a character that an HTTP header cannot carry. Use printable ASCII.")
    return " ".join(text.split())


def _byte_size(text: str) -> int:
    from pydantic import ByteSize, TypeAdapter, ValidationError

    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise ValueError(f"{text!r} is not a size such as 8GiB or 500MB.") from None


def _worker_id(text: str) -> str:
    if not re.fullmatch(r"[\w.-]{1,200}", text, re.ASCII):
        raise ValueError(f"{text!r} is not an id: use letters, digits, '.', '_' and '-'.")
    return text


def _redis_url(text: str) -> str:
    from ketserve_store.urls import unusable_options

    if not text.startswith(("redis://", "rediss://", "unix://")):
        raise click.BadParameter("it must start with redis://, rediss:// or unix://.")  # It may hold a password.
    try:
        _ = urlsplit(text).port
    except ValueError:
        raise click.BadParameter(
            "its host or port is malformed. Percent-encode any '/', '?' or '#' in a password."
        ) from None
    if names := unusable_options(text):
        raise click.BadParameter(
            f"check the name and the value of its option {names[0]!r}. Those for TLS need rediss://."
        )
    return text


def _set_log_level(context: click.Context, parameter: click.Parameter, level: str) -> str:
    logs.set_level(level)
    return level


def _start_logging(context: click.Context, parameter: click.Parameter, log_format: str) -> None:
    os.environ[variable_name("--log-format")] = log_format  # The children of `serve` inherit it.
    context.meta[LOGS_JSON] = log_format == "json"
    logs.start_logging(str(context.command.name), as_json=context.meta[LOGS_JSON])


def redis_url(*, required: bool, help: str) -> Decorator:
    return option("--redis-url", type=_redis_url, metavar="URL", required=required, help=help)


def data_dir(help: str) -> Decorator:
    return option(
        "--data-dir",
        type=click.Path(file_okay=False, path_type=Path),
        default="~/.local/share/ketserve",
        callback=lambda context, parameter, path: path.expanduser().absolute(),
        help=help,
    )


def worker_id(help: str) -> Decorator:
    return option("--worker-id", type=_worker_id, metavar="ID", help=help)


address = together(
    option("--host", default="127.0.0.1", help=f"The address to listen on. All but loopback need {API_KEYS_VARIABLE}."),
    option("--port", type=click.IntRange(0, 65535), default=8000, help="The port to listen on. 0 takes a free one."),
)
device = option(
    "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", help="auto takes a GPU if one works."
)
memory_limit = option(
    "--memory-limit", type=_byte_size, metavar="SIZE", help="The most memory that a worker may use, such as 8GiB."
)
drain = option(
    "--drain-s",
    type=click.FloatRange(0),
    default=5.0,
    help="Seconds that a running job gets after SIGTERM, before it goes back to the queue.",
)
log = together(
    option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
        default="info",
        callback=_set_log_level,
        help="How much to log, to standard error.",
    ),
    option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        callback=_start_logging,
        expose_value=False,
        help="Either way, each record is one line.",
    ),
)
limits = together(
    *(
        option(f"--{limit.name.replace('_', '-')}", type=click.IntRange(1), metavar="N", default=limit.default)
        for limit in fields(ServiceLimits)
    )
)
