"""A store in a folder."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from tradex.errors import ConflictError, TransientError
from tradex.store import disk
from tradex.store.base import Entry, Store, checked

_LOCK_SECONDS = 20


class LocalStore(Store):
    copies_are_free = True

    def __init__(self, root: Path) -> None:
        self.root = root
        self.url = str(root)

    def _at(self, key: str) -> Path:
        return self.root / checked(key)

    def open(self, key: str) -> BinaryIO:
        try:
            return self._at(key).open("rb")
        except (FileNotFoundError, NotADirectoryError):
            raise self.missing(key) from None

    def path(self, key: str) -> Path:
        if not (file := self._at(key)).is_file():
            raise self.missing(key)
        return file

    def put(self, key: str, data: bytes) -> None:
        self._place(key, lambda file: disk.write(file, data))

    def put_file(self, key: str, file: Path) -> None:
        _in_folder(self._at(key), file.replace)

    def copy(self, source: str, target: str) -> None:
        original = self.path(source)

        def link(file: Path) -> None:
            try:
                file.hardlink_to(original)
            except OSError:
                shutil.copyfile(original, file)

        self._place(target, link)

    def _place(self, key: str, make: Callable[[Path], object]) -> None:
        target = self._at(key)
        with _beside(target) as temporary:
            _in_folder(temporary, make)
            temporary.replace(target)

    def swap(self, key: str, data: bytes, expected: bytes | None) -> None:
        target = self._at(key)
        with _beside(target) as temporary:
            _in_folder(temporary, lambda file: file.write_bytes(data))
            disk.flush(temporary)
            with _locked(target.parent):
                if self.find(key) != expected:
                    raise ConflictError(f"Another writer changed {key} first.")
                temporary.replace(target)
        disk.flush(target.parent)
        if expected is None:
            disk.flush(target.parent.parent)

    def sync(self, keys: Iterable[str]) -> None:
        disk.flush_all(self.root, [self._at(key) for key in keys])

    def start_sync(self, keys: Iterable[str]) -> None:
        for key in keys:
            with suppress(FileNotFoundError):
                disk.start_flush(self._at(key))

    def uncache(self, key: str, start: int, stop: int | None) -> None:
        with suppress(OSError):
            disk.uncache(self._at(key), start, stop)

    def exists(self, key: str) -> bool:
        return self._at(key).is_file()

    def entries(self, prefix: str) -> Iterator[Entry]:
        for folder, _, names in os.walk(self._at(prefix)):
            # As text, since a Path for each file would take most of the time.
            base = f"{folder}/"[len(str(self.root)) :].lstrip("/")
            for name in sorted(names):
                with suppress(FileNotFoundError):
                    status = os.stat(f"{folder}/{name}")  # noqa: PTH116
                    # A rename or a new link counts as a write, as it would on S3.
                    modified = datetime.fromtimestamp(max(status.st_mtime, status.st_ctime), UTC)
                    yield Entry(base + name, status.st_size, modified, signature(status))

    def folders(self, prefix: str) -> list[str]:
        try:
            return sorted(entry.name for entry in os.scandir(self._at(prefix)) if entry.is_dir())
        except FileNotFoundError:
            return []

    def delete(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._at(key).unlink(missing_ok=True)
            disk.remove_empty_parents(self._at(key), self.root)

    def clear(self, prefix: str) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self._at(prefix))

    @contextmanager
    def scratch(self, prefix: str) -> Iterator[Path]:
        folder = self._at(prefix) / f"attempt-{os.urandom(6).hex()}"
        # The marker keeps a clean-up of empty folders from taking this one.
        _in_folder(folder / ".in-use", Path.touch)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            disk.remove_empty_parents(folder, self.root)


def signature(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def modified_ns(signed: str) -> int | None:
    """When a file was last written, from its `signature`. None for a signature of another store."""
    parts = signed.split(":")
    return int(parts[1]) if len(parts) == 3 and parts[1].isdigit() else None


def _in_folder(file: Path, make: Callable[[Path], object]) -> None:
    """Make a file, and its folder if need be, which a clean-up may remove between the two."""
    for _ in range(4):
        try:
            make(file)
        except FileNotFoundError:
            with suppress(FileNotFoundError, FileExistsError):
                file.parent.mkdir(parents=True, exist_ok=True)
        else:
            return
    make(file)


@contextmanager
def _beside(target: Path) -> Iterator[Path]:
    # Hidden, so that a Parquet reader of the folder passes over it.
    temporary = target.with_name(f".{os.urandom(6).hex()}.tmp")
    try:
        yield temporary
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        deadline = time.monotonic() + _LOCK_SECONDS
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TransientError(f"A stopped process holds the lock on {folder}.") from None
                time.sleep(0.005)
        yield
    finally:
        os.close(descriptor)
