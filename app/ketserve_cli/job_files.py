"""Turns the file given to `run` into a request."""

import codecs
import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import click

_QSIM_OPENING = re.compile(rb"(?:\s|#[^\r\n]*+)*+[0-9]")
"""The number of qubits, after any comments. No OpenQASM program or job starts with a digit."""


class Posting(NamedTuple):
    body: bytes
    media_type: str
    query: dict[str, int]
    request: Mapping[str, Any] = {}
    """The body as parsed, if it is JSON."""


def read_job_file(content: bytes, shots: int | None, seed: int | None) -> Posting:
    """Leaves the checks to the service, whose messages say best what is wrong with a file."""
    text = content.removeprefix(codecs.BOM_UTF8)
    if _QSIM_OPENING.match(text):
        # Bytes that are not UTF-8 do no harm in a comment, and anywhere else the service names their line.
        return _post_job({"circuit": {"qsim": text.decode(errors="replace")}}, shots, seed)
    if not text.lstrip().startswith((b"{", b"[")):
        query = {name: value for name, value in {"shots": shots, "seed": seed}.items() if value is not None}
        return Posting(content, "application/qasm", query)
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        return Posting(content, "application/json", {})
    if "jobs" in parsed:
        raise click.UsageError("This file is a batch, and run takes one job. Send it to POST /v1/batches.")
    return _post_job(parsed if parsed.keys() & {"circuit", "outputs", "qureg"} else {"circuit": parsed}, shots, seed)


def _post_job(job: dict[str, Any], shots: int | None, seed: int | None) -> Posting:
    if seed is not None:
        job["seed"] = seed
    if shots is not None:
        _set_shots(job.setdefault("outputs", {"counts": {"type": "counts"}}), shots)
    return Posting(json.dumps(job, separators=(",", ":")).encode(), "application/json", {}, job)


def _set_shots(outputs: Any, shots: int) -> None:
    listed = outputs.values() if isinstance(outputs, dict) else ()
    sampled = [output for output in listed if isinstance(output, dict) and output.get("type") in ("counts", "samples")]
    if not sampled:
        raise click.UsageError("--shots needs a counts or samples output, and this job has none.")
    for output in sampled:
        output["shots"] = shots
