"""Local copies of remote objects that never change, so that a machine downloads each once."""

import fcntl
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import xxhash

from tradex.errors import StoreError

_BUDGET_BYTES = 4 << 30
_TRIM_EVERY_BYTES = 256 << 20
# A path that was handed out this recently may not have been opened yet.
_IN_USE_SECONDS = 600
_UNUSED_SECONDS = 7 * 86_400
# With a dash, so that it is not taken for a copy of the first release.
_TRIMMED = "last-trimmed"
# The start of a scratch folder's name, and the file in it that its process keeps locked.
_SCRATCH, _LOCK = "scratch-", ".in-use"


class Mirror:
    def __init__(self, namespace: str) -> None:
        self._own = xxhash.xxh3_64_hexdigest(namespace.encode())
        # What the store last said of manifests, and of other objects. A copy from before is never used.
        self._editions = ("", "")
        self._folder = Path(tempfile.gettempdir()) / f"tradex-cache-{os.getuid()}"
        self._since_trim = 0 if self._was_trimmed_lately() else _TRIM_EVERY_BYTES

    def _own_folder(self) -> Path:
        """Made again if need be, since temporary folders are cleaned while a worker stays up."""
        try:
            owner = self._folder.lstat().st_uid
        except FileNotFoundError:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            owner = self._folder.lstat().st_uid
        if owner != os.getuid():
            raise StoreError(f"{self._folder} belongs to another user. Remove it, or set TMPDIR.")
        return self._folder

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix="new-", dir=self._own_folder()))
        with (folder / _LOCK).open("w") as lock:
            try:
                # Where nothing can be locked, nothing is taken for abandoned either.
                with suppress(OSError):
                    fcntl.flock(lock, fcntl.LOCK_EX)
                # Only once it is locked does it get a name that a clean-up looks at.
                folder = folder.rename(folder.with_name(_SCRATCH + folder.name))
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def _remove_abandoned(self) -> None:
        """What a killed step had staged takes room, and may hold rows that have since been erased."""
        for folder in self._own_folder().glob(f"{_SCRATCH}*"):
            with suppress(OSError), (folder / _LOCK).open("a") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)

    def _was_trimmed_lately(self) -> bool:
        """Trimming looks at every copy on the machine, which is too much for each short command."""
        try:
            return 0 <= time.time() - (self._own_folder() / _TRIMMED).stat().st_mtime < _IN_USE_SECONDS
        except FileNotFoundError:
            return False

    def _at(self, key: str) -> Path:
        edition = self._editions[not key.endswith(".json")]
        return self._own_folder() / f"{self._own}-{edition}-{xxhash.xxh3_128_hexdigest(key.encode())}"

    def follow(self, editions: tuple[str, str]) -> None:
        """Remove the copies of other editions, and those that the first release named without their store."""
        if editions != self._editions:
            self._editions = editions
            self._remove_abandoned()
            for entry in os.scandir(self._own_folder()):
                own, _, rest = entry.name.partition("-")
                if entry.is_file() and (not rest or (own == self._own and rest.partition("-")[0] not in editions)):
                    Path(entry.path).unlink(missing_ok=True)

    def find(self, key: str) -> Path | None:
        try:
            os.utime(self._at(key))
        except FileNotFoundError:
            return None
        return self._at(key)

    def keep(self, key: str, file: Path) -> Path:
        self._since_trim += file.stat().st_size
        # Without this a power cut could leave a short file under the final name.
        with file.open("rb") as stream:
            os.fsync(stream.fileno())
        os.utime(file)
        kept = file.replace(self._at(key))
        if self._since_trim >= _TRIM_EVERY_BYTES:
            self._since_trim = 0
            self._trim()
        return kept

    def forget(self, key: str) -> None:
        self._at(key).unlink(missing_ok=True)

    def _trim(self) -> None:
        (self._own_folder() / _TRIMMED).touch()
        self._remove_abandoned()
        files = []
        for entry in os.scandir(self._own_folder()):
            with suppress(FileNotFoundError):
                if entry.is_file():
                    files.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
        total = sum(size for _, size, _ in files)
        for used, size, path in sorted(files):
            if time.time() - used < (_IN_USE_SECONDS if total > _BUDGET_BYTES else _UNUSED_SECONDS):
                return
            Path(path).unlink(missing_ok=True)
            total -= size
