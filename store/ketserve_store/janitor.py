"""Frees the disk. It deletes the state files that nothing holds: old checkpoints, transfers and what a crash left."""

import fcntl
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ketserve_store.compaction import Compactor
from ketserve_store.errors import Unavailable
from ketserve_store.files import folder_path
from ketserve_store.scripts import BlockingScripts

log = logging.getLogger(__name__)

_LOCKED_WITHIN_S = 60


@contextmanager
def sweeping(redis_url: str, data_dir: Path, every_s: float) -> Iterator[None]:
    """Sweeps in a thread, because deleting a large file takes a while. Any number of processes may do so."""
    closed = threading.Event()

    def run() -> None:
        call = BlockingScripts(redis_url)
        compactor, reported = Compactor(call.redis, data_dir), set[Path]()
        with call.redis:
            while not closed.wait(every_s):
                try:
                    with suppress(Unavailable):
                        _tidy(call, data_dir, compactor, reported)
                except OSError as error:
                    log.warning("Cannot tidy the data directory: %s", error)

    threading.Thread(target=run, name="janitor", daemon=True).start()
    try:
        yield
    finally:
        closed.set()


def _tidy(call: BlockingScripts, data_dir: Path, compactor: Compactor, reported: set[Path]) -> None:
    # Listed before Redis is asked, so that a folder made meanwhile is not taken for another's.
    folders = set(data_dir.glob(str(folder_path(Path(), "*"))))
    own_name = (call("state_folder") or b"").decode()  # This also stops at a later format.
    _report_other_folders(folders, own_name, reported)
    compactor.compact_if_due()
    if own_name:
        with suppress(FileNotFoundError):
            _sweep(call, folder_path(data_dir, own_name))


def _report_other_folders(folders: set[Path], own_name: str, reported: set[Path]) -> None:
    """They are never deleted: another service may be using one, or a wiped Redis may yet be restored."""
    for folder in folders - reported:
        if folder.name != own_name:
            reported.add(folder)
            log.warning("%s holds the states of another Redis. If that one is gone for good, delete the folder", folder)


def _sweep(call: BlockingScripts, folder: Path) -> None:
    def held_names() -> set[str]:
        return {name.decode() for name in call("held_files")}

    held = held_names()
    paths = folder.iterdir()
    # A writer unlocks its file only after Redis holds it, so Redis must be asked again after the locks are tried.
    if abandoned := [path for path in paths if path.name not in held and _has_no_writer(path)]:
        held = held_names()
        for path in abandoned:
            if path.name not in held:
                path.unlink(missing_ok=True)


def _has_no_writer(path: Path) -> bool:
    with suppress(FileNotFoundError, BlockingIOError, IsADirectoryError):
        status = path.stat()
        if not status.st_size and time.time() - status.st_mtime < _LOCKED_WITHIN_S:
            return False  # Its writer may not have locked it yet.
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return True
    return False
