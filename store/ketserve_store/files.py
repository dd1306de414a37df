"""Whole states as immutable files, in a data directory that the API and the workers share.

A file is a line of JSON padded to a fixed size, then blocks of entries. Each block is followed by the CRC-32 of all
the entries so far. Redis says which files count: see janitor.py.
"""

import errno
import fcntl
import logging
import os
import shutil
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from ketserve.states import StateShape
from ketserve_store.errors import BadDataDir, QuregLost, StorageFull, qureg_lost
from ketserve_store.records import Order, QuregRecord, SavedState

log = logging.getLogger(__name__)

BLOCK_ENTRIES = 1 << 18
_HEADER_BYTES = 256
_CHECKSUM_BYTES = 4
_SPARE_DISK_BYTES = 256 << 20
"""Left free, because a Redis on the same disk exits when it cannot write."""
_UNCACHE_EVERY_BYTES = 32 << 20
_SYNC_EVERY_BYTES = 512 << 20


class _Header(BaseModel):
    format: Literal[1] = 1
    shape: StateShape
    order: Order


def entry_type(shape: StateShape) -> np.dtype[Any]:
    return np.dtype("<c8" if shape.precision == "single" else "<c16")


def folder_path(data_dir: Path, folder: str) -> Path:
    """Each Redis has its own, so that two services with one data directory leave each other's files alone."""
    return data_dir / "states" / folder


def _file_bytes(shape: StateShape) -> int:
    blocks = max(1, (1 << shape.index_bits) // BLOCK_ENTRIES)
    return _HEADER_BYTES + (entry_type(shape).itemsize << shape.index_bits) + blocks * _CHECKSUM_BYTES


def _uncache(file: BinaryIO) -> None:
    """Starts writing out what has been passed, and drops what is on disk, so that a large state evicts nothing."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, file.tell(), os.POSIX_FADV_DONTNEED)


class StateWriter:
    """Writes a new file. Keep it open until Redis holds the file: its lock is what keeps the janitor away."""

    def __init__(self, data_dir: Path, qureg: QuregRecord) -> None:
        self._shape = qureg.shape
        self._path = folder_path(data_dir, qureg.folder) / uuid.uuid4().hex
        self._entry_type = entry_type(self._shape)
        self._block_entries = min(BLOCK_ENTRIES, 1 << self._shape.index_bits)
        self._entries = self._checksum = 0
        self._is_sealed = False
        with self._reporting():
            for directory in (data_dir, self._path.parent.parent, self._path.parent):
                _make_directory(directory)
            self._check_room(_file_bytes(self._shape))
            self._file = self._path.open("xb")
            fcntl.flock(self._file, fcntl.LOCK_EX)
            self._file.write(bytes(_HEADER_BYTES))

    def write(self, values: NDArray[Any]) -> None:
        """Appends any number of entries."""
        values = np.ascontiguousarray(values, self._entry_type)
        with self._reporting():
            while len(values):
                room = self._block_entries - self._entries % self._block_entries
                part, values = values[:room].view(np.uint8).data, values[room:]
                self._file.write(part)
                self._checksum = zlib.crc32(part, self._checksum)
                self._entries += len(part) // self._entry_type.itemsize
                if self._entries % self._block_entries == 0:
                    self._end_block()

    def seal(self, order: Order) -> SavedState:
        """Makes the whole file durable."""
        assert self._entries == 1 << self._shape.index_bits
        with self._reporting():
            self._file.seek(0)
            self._file.write(_Header(shape=self._shape, order=order).model_dump_json().encode().ljust(_HEADER_BYTES))
            self._file.flush()
            os.fsync(self._file)
            _sync_directory(self._path.parent)
        self._is_sealed = True
        return SavedState(self._path.name, order)

    def close(self) -> None:
        with suppress(OSError):  # A full disk refuses the last of an abandoned file.
            self._file.close()
        if not self._is_sealed:
            self._path.unlink(missing_ok=True)

    def _end_block(self) -> None:
        self._file.write(self._checksum.to_bytes(_CHECKSUM_BYTES, "little"))
        written = self._entries * self._entry_type.itemsize
        if written % _SYNC_EVERY_BYTES == 0:
            os.fsync(self._file)  # Bounds the wait in `seal`, which nothing can interrupt.
        if written % _UNCACHE_EVERY_BYTES == 0:
            _uncache(self._file)
            self._check_room(_file_bytes(self._shape) - self._file.tell())

    def _check_room(self, missing_bytes: int) -> None:
        if (free := shutil.disk_usage(self._path.parent).free - _SPARE_DISK_BYTES) < missing_bytes:
            raise self._disk_full(f"{max(0, free):,} are free")

    def _disk_full(self, finding: str) -> StorageFull:
        return StorageFull(
            "disk_full",
            f"Storing the state takes {_file_bytes(self._shape):,} bytes of disk, and {finding}. Nothing was changed. "
            "Delete quregs, or free some of the data directory's disk.",
        )

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise self._disk_full("the disk refused them") from error
            log.error("Cannot write a state: %s", error)
            detail = f"The service cannot write to its data directory: {error.strerror}. Check its --data-dir."
            raise BadDataDir("bad_data_dir", detail) from error


def _make_directory(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        _sync_directory(path.parent)


def _sync_directory(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class StateReader:
    """Reads a file to its end even if it is deleted meanwhile. Raises QuregLost for one that is gone or damaged."""

    def __init__(self, data_dir: Path, qureg: QuregRecord, name: str) -> None:
        self._qureg = qureg
        self._entry_type = entry_type(qureg.shape)
        self._checksum = 0
        try:
            self._file = (folder_path(data_dir, qureg.folder) / name).open("rb")
        except OSError as error:
            raise self._lost(f"cannot be opened ({error.strerror})") from error
        try:
            self.order = self._read_header().order
        except BaseException:
            self.close()
            raise

    def pieces(self, blocks: int = 1) -> Iterator[NDArray[Any]]:
        """All the entries in order, that many blocks at a time."""
        total = 1 << self._qureg.shape.index_bits
        size = min(total, blocks * BLOCK_ENTRIES)
        for end in range(size, total + 1, size):
            piece = np.empty(size, self._entry_type)
            for start in range(0, size, BLOCK_ENTRIES):
                self._read_block(piece[start : start + BLOCK_ENTRIES].view(np.uint8).data)
            if end * piece.itemsize % _UNCACHE_EVERY_BYTES == 0:
                _uncache(self._file)
            yield piece

    def close(self) -> None:
        self._file.close()

    def _read_header(self) -> _Header:
        size, expected = os.fstat(self._file.fileno()).st_size, _file_bytes(self._qureg.shape)
        if size != expected:
            raise self._lost(f"has {size:,} bytes instead of {expected:,}")
        with suppress(OSError, ValidationError):
            if (header := _Header.model_validate_json(self._file.read(_HEADER_BYTES))).shape == self._qureg.shape:
                return header
        raise self._lost("is damaged, or is in a later release's format")

    def _read_block(self, block: memoryview) -> None:
        try:
            self._file.readinto(block)
            stored = self._file.read(_CHECKSUM_BYTES)
        except OSError as error:
            raise self._lost(f"cannot be read ({error.strerror})") from error
        self._checksum = zlib.crc32(block, self._checksum)
        if stored != self._checksum.to_bytes(_CHECKSUM_BYTES, "little"):
            raise self._lost("is damaged")

    def _lost(self, finding: str) -> QuregLost:
        return qureg_lost(self._qureg.id, f"its file in the data directory {finding}")
