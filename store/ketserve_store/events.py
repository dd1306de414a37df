"""The log records by which one job can be followed through all the roles."""

import logging
from collections.abc import Iterable

log = logging.getLogger(__name__)


def log_event(job_id: str, event: str, level: int = logging.INFO, **fields: object) -> None:
    known = {name: value for name, value in fields.items() if value is not None}
    log.log(level, "Job %s", event, extra={"job_id": job_id, "event": event, **known})


def log_failure(job_id: str, code: str, **fields: object) -> None:
    log_event(job_id, "failed", logging.INFO, code=code, **fields)


def log_interruptions(jobs: Iterable[tuple[bytes, bytes]]) -> None:
    """Each is the id of a job whose worker died, and the status that it has now."""
    for job_id, status in jobs:
        log_event(job_id.decode(), "interrupted", logging.WARNING)
        if status == b"failed":
            log_failure(job_id.decode(), "worker_crashed")
