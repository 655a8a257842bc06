"""Getting bytes onto a disk cheaply and for good."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tradex.parallel import behind, io_map

# Past this many files, one flush of the file system is cheaper than a flush of each.
_MANY_FILES = 400
_LARGE_BYTES = 4 << 20
_COPY_BYTES = 16 << 20
_BLOCK_BYTES = 256 << 10
_SYNC_FILE_RANGE_WRITE = 2
_MOST_WITNESSES = 10_000
# By folder: a file below it that this process has flushed.
_witnesses: dict[Path, tuple[Path, tuple[int, int]]] = {}
_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


def start_flush(path: Path) -> None:
    """Begin writing a file out, so that the disk works while the processor does. Only `flush` is a promise."""
    if not _libc:
        return
    descriptor, room = os.open(path, os.O_RDONLY), _room_behind(os.getpid())
    if os.fstat(descriptor).st_size < _LARGE_BYTES or not room.acquire(blocking=False):
        _write_out(descriptor)
        return

    def write_through() -> None:
        _write_out(descriptor)
        room.release()
        # Flushing anything also empties the disk's own cache, so flush the mount point, which nobody writes to.
        # The file itself is left to `flush`, since the system reports a failed write only once.
        with suppress(OSError):
            flush(_mount_point(path.absolute().parent))

    behind(write_through)


@lru_cache(maxsize=256)
def _mount_point(folder: Path) -> Path:
    return folder if os.path.ismount(folder) else _mount_point(folder.parent)


@cache
def _room_behind(process: int) -> threading.Semaphore:
    """A limit, since each file that waits for its turn is held open."""
    return threading.Semaphore(100)


def _write_out(descriptor: int) -> None:
    assert _libc
    _libc.sync_file_range(descriptor, ctypes.c_int64(0), ctypes.c_int64(0), _SYNC_FILE_RANGE_WRITE)
    os.close(descriptor)


def uncache(path: Path, start: int, stop: int | None) -> None:
    if _libc:
        with path.open("rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), start, stop - start if stop else 0, os.POSIX_FADV_DONTNEED)


class _Blocks(io.FileIO):
    def write(self, data: Any, /) -> int:
        return super().write(data[:_BLOCK_BYTES])


def create(path: Path) -> io.BufferedWriter:
    """A file written in blocks: Linux holds a larger write in huge pages, which a virtual machine is slow to give."""
    return io.BufferedWriter(_Blocks(path, "w"))


def write(path: Path, data: bytes | memoryview) -> None:
    with create(path) as file:
        file.write(data)


def copy_in_kernel(source: int, target: int) -> Iterator[int]:
    """Copy as far as the system will, yielding the size so far. Both files are left there, for a copy of any rest."""
    size = 0
    with suppress(OSError):
        while _libc and (sent := os.sendfile(target, source, None, _COPY_BYTES)):
            yield (size := size + sent)


def flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_all(root: Path, files: Collection[Path]) -> None:
    """Flush files, and the folders that lead to them from `root`."""
    if _libc and len(files) > _MANY_FILES:
        descriptor = os.open(root, os.O_RDONLY)
        try:
            if _libc.syncfs(descriptor):
                raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), str(root))
        finally:
            os.close(descriptor)
        return
    # Any file of each folder will do, and the last is as a rule a manifest, which nothing links to.
    witnesses = {folder: (file, _identity(file)) for folder, file in {file.parent: file for file in files}.items()}
    folders: set[Path] = set()
    rooting = {}
    for folder, witness in witnesses.items():
        while folder not in folders:
            folders.add(folder)
            if folder != root and not _is_rooted(folder):
                rooting[folder], folder = witness, folder.parent
    io_map(flush, [*files, *folders])
    if len(_witnesses) > _MOST_WITNESSES:
        _witnesses.clear()
    _witnesses.update(rooting)


def _identity(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_ino, status.st_ctime_ns


def _is_rooted(folder: Path) -> bool:
    """Whether the way to a folder is on the disk. It is while a file below it stays that was flushed with that way."""
    witness = _witnesses.get(folder)
    try:
        return witness is not None and _identity(witness[0]) == witness[1]
    except OSError:
        return False


def remove_empty_parents(path: Path, root: Path) -> None:
    with suppress(OSError):
        while (path := path.parent) != root:
            path.rmdir()
