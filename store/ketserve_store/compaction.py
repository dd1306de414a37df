"""Gives back the disk that removed jobs still take in Redis's append-only file.

Redis rewrites that file only when it has doubled, so after large results an idle service would keep it for good.
"""

import logging
import shutil
import time
from pathlib import Path

from redis import Redis
from redis.exceptions import NoPermissionError, ResponseError

from ketserve_store.errors import translating_redis_errors

log = logging.getLogger(__name__)

_FILE_TO_MEMORY = 3
"""A rewritten file is about the size of the data in memory, so a rewrite frees twice what it writes."""
_ROOM_TO_MEMORY = 2
"""The old file stays until the new one is whole, and a Redis that fills its disk exits."""
_FIRST_PAUSE_S = 1
_LONGEST_PAUSE_S = 600
_AUTOMATIC_REWRITES = "auto-aof-rewrite-percentage"


class Compactor:
    def __init__(self, redis: Redis, data_dir: Path) -> None:
        self._redis = redis
        self._own_files = data_dir / "appendonlydir"
        self._is_denied = False
        self._pause_s = _FIRST_PAUSE_S
        self._resume_at = 0.0

    def compact_if_due(self) -> None:
        if self._is_denied or time.monotonic() < self._resume_at:
            return
        with translating_redis_errors():
            try:
                self._compact()
            except ResponseError as error:
                self._is_denied = isinstance(error, NoPermissionError) or "unknown command" in str(error)
                log.info("Redis did not take a request to shrink its append-only file: %s", error)

    def _compact(self) -> None:
        info = self._redis.info("persistence", "memory")
        if info["loading"] or info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]:
            return
        file_bytes, data_bytes = info.get("aof_current_size", 0), info["used_memory"] - info["used_memory_scripts"]
        if file_bytes <= _FILE_TO_MEMORY * data_bytes:
            self._pause_s = _FIRST_PAUSE_S
            return
        # Whatever keeps the file large, each attempt that does not cure it puts the next one off for longer.
        self._resume_at, self._pause_s = time.monotonic() + self._pause_s, min(2 * self._pause_s, _LONGEST_PAUSE_S)
        # Redis's procedure for a backup turns rewrites off while the files are copied.
        if self._redis.config_get(_AUTOMATIC_REWRITES).get(_AUTOMATIC_REWRITES) == "0":
            return
        # Only the Redis that `serve` starts is on a disk that can be seen from here.
        needed_bytes = _ROOM_TO_MEMORY * data_bytes
        if self._own_files.is_dir() and shutil.disk_usage(self._own_files).free < needed_bytes:
            log.warning("Redis needs %d free bytes of disk to shrink its file of %d", needed_bytes, file_bytes)
            return
        self._redis.bgrewriteaof()
        log.info("Asked Redis to rewrite its file of %d bytes, which holds %d of data", file_bytes, data_bytes)
