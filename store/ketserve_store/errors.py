"""Why the store could not do as asked."""

from collections.abc import Iterator
from contextlib import contextmanager

from redis.exceptions import OutOfMemoryError, RedisError

from ketserve.errors import KetserveError
from ketserve.problems import show


class Unavailable(KetserveError):
    """No Redis, no worker or no room now. The same call may succeed later."""


class StorageFull(Unavailable):
    """Redis has reached its memory limit, or the data directory's disk is full."""


class LaterFormat(Unavailable):
    """A later release wrote the data in Redis, so this one leaves it alone."""


class OverQuota(KetserveError):
    """The caller's key has as much as it may have. The same call may succeed later."""


class NotFound(KetserveError):
    """Unknown, expired or someone else's."""


class Conflict(KetserveError):
    """The call contradicts what is stored."""


class QuregLost(Conflict):
    """What a qureg's state would be rebuilt from is gone or damaged."""


class BadDataDir(KetserveError):
    """The data directory cannot be written to, or is not the one that the other roles use."""


def no_worker() -> Unavailable:
    return Unavailable("no_worker", "No worker is ready. One may be starting, so try again shortly.")


def shutting_down() -> Unavailable:
    return Unavailable("shutting_down", "The service stopped before the transfer. Nothing was changed. Try again.")


def outcome_unknown() -> Unavailable:
    return Unavailable(
        "no_redis",
        "Redis did not answer, so the request may or may not have been accepted. Send it again with the same "
        "Idempotency-Key, or for an upload with ?if_version=, which makes the repeat safe.",
    )


def storage_full() -> StorageFull:
    return StorageFull("storage_full", "The result store is full. Delete finished jobs, or try later.")


def no_such_job() -> NotFound:
    return NotFound("job_not_found", "There is no such job. It may have expired or been deleted.")


def no_such_qureg(qureg_id: str) -> NotFound:
    return NotFound("qureg_not_found", f"There is no qureg {show(qureg_id)}. It may have expired or been deleted.")


def qureg_lost(qureg_id: str, cause: str) -> QuregLost:
    return QuregLost(
        "qureg_lost",
        f"The state of qureg {qureg_id} is lost: {cause}. Give it a new one, with an upload or a job's initial_state, "
        "or delete it.",
    )


@contextmanager
def translating_redis_errors() -> Iterator[None]:
    """Redis's own messages name hosts and paths, so callers get ours and only logs get the cause."""
    try:
        yield
    except OutOfMemoryError as error:
        raise storage_full() from error
    except RedisError as error:
        if (detail := str(error).removeprefix("LATERFORMAT ")) != str(error):
            raise LaterFormat("unknown_format", detail) from error
        raise Unavailable("no_redis", "Redis is not available. Try again shortly.") from error
