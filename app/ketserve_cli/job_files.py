"""Turns the file given to `run` into a request."""

import codecs
import json
from typing import Any, NamedTuple

import click


class Posting(NamedTuple):
    body: bytes
    media_type: str
    query: dict[str, int]


def read_job_file(content: bytes, shots: int | None, seed: int | None) -> Posting:
    """Checks nothing: the service's messages say best what is wrong with a file."""
    if not content.removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
        query = {name: value for name, value in {"shots": shots, "seed": seed}.items() if value is not None}
        return Posting(content, "application/qasm", query)
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict):
        return Posting(content, "application/json", {})
    job = parsed if parsed.keys() & {"circuit", "outputs"} else {"circuit": parsed}
    if seed is not None:
        job["seed"] = seed
    if shots is not None:
        _set_shots(job.setdefault("outputs", {"counts": {"type": "counts"}}), shots)
    return Posting(json.dumps(job, separators=(",", ":")).encode(), "application/json", {})


def _set_shots(outputs: Any, shots: int) -> None:
    listed = outputs.values() if isinstance(outputs, dict) else ()
    sampled = [output for output in listed if isinstance(output, dict) and output.get("type") in ("counts", "samples")]
    if not sampled:
        raise click.UsageError("--shots needs a counts or samples output, and this job has none.")
    for output in sampled:
        output["shots"] = shots
