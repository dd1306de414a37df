"""Makes a Redis on this machine full before its disk is.

A Redis that cannot append to its file exits, and then nobody can delete what fills the disk. A full one refuses new
work and large results, but still reads, cancels and deletes.
"""

import logging
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from redis.exceptions import RedisError

from ketserve_store.scripts import BlockingScripts

log = logging.getLogger(__name__)

SPARE_BYTES = 64 << 20
"""For the writes that a full Redis still makes. State files stop well before this."""
_LOOK_EVERY_S = 0.5


@contextmanager
def keeping_within_disk(redis_url: str, redis_dir: Path, most_bytes: int) -> Iterator[None]:
    """What Redis adds to its memory it adds to its file too, so it may grow only by what the disk has free."""
    closed = threading.Event()

    def run() -> None:
        room_bytes = most_bytes
        with BlockingScripts(redis_url).redis as redis:
            while not closed.wait(_LOOK_EVERY_S):
                with suppress(RedisError, OSError):
                    now_bytes = min(shutil.disk_usage(redis_dir).free - SPARE_BYTES, most_bytes)
                    if min(room_bytes, now_bytes) < most_bytes:
                        used_bytes = redis.info("memory")["used_memory"]
                        redis.config_set("maxmemory", min(max(1, used_bytes + now_bytes), most_bytes))  # 0 is no limit.
                    if now_bytes <= 0 < room_bytes:
                        log.error("The disk that holds %s is nearly full, so new jobs are refused", redis_dir)
                    room_bytes = now_bytes

    threading.Thread(target=run, name="disk room", daemon=True).start()
    try:
        yield
    finally:
        closed.set()
