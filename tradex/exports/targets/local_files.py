"""An exported file on a disk. A hidden file beside it holds its label."""

import glob
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from tradex.errors import ExportError
from tradex.exports.targets.base import Turn, foreign
from tradex.exports.targets.slots import Label, Slot, Writer
from tradex.store import disk
from tradex.store.records import fingerprint, measure


class LocalSlot(Slot):
    def __init__(self, path: Path, export: str) -> None:
        self.path, self.place = path, str(path)
        # Another export of the same rows may be writing too, and its temporary files must be left alone.
        self._writer = fingerprint(export)[:6]
        self._labels = path.with_name(f".{path.name}.tradex")
        self._seen: Label | None = None

    def label(self, *, may_be_edited: bool = False) -> Label | None:
        if not self.path.exists():
            return None
        if not self._labels.exists():
            raise foreign(self.place)
        # The file first: its label is in place before it is, and stays for one more version.
        size, found = measure(self.path)
        try:
            labels = msgspec.json.decode(self._labels.read_bytes(), type=list[Label])
        except (FileNotFoundError, msgspec.DecodeError):
            raise foreign(self.place) from None
        self._seen = next((label for label in labels if label.hash == found), None)
        if self._seen is None and size and not may_be_edited:
            raise ExportError(
                f"{self.place} has changed since TradeX wrote it, so it was left alone. Move it away or delete it."
            )
        return self._seen

    def replace(self, write: Writer, label: Label, turn: Turn) -> None:
        folder, stem = self.path.parent, f"{self._labels.name}-{self._writer}"
        folder.mkdir(parents=True, exist_ok=True)
        # An attempt that stalled after its fence then has nothing left to rename.
        for stale in folder.glob(f"{glob.escape(stem)}-*.tmp"):
            stale.unlink(missing_ok=True)
        rows, labels = (folder / f"{stem}-{os.urandom(4).hex()}.tmp" for _ in range(2))
        try:
            write(rows)
            with suppress(FileNotFoundError):
                shutil.copymode(self.path, rows)
            # The old label stays, for a crash between the two renames.
            kept = [self._seen] if self._seen else []
            labels.write_bytes(msgspec.json.encode([label.replace(hash=measure(rows)[1]), *kept]))
            disk.flush(rows)
            disk.flush(labels)
            turn.fence()
            for new, final in ((labels, self._labels), (rows, self.path)):
                new.replace(final)
                disk.flush(folder)
        except OSError as error:
            raise ExportError(f"{self.place} cannot be written: {error.strerror or error}.") from None
        finally:
            rows.unlink(missing_ok=True)
            labels.unlink(missing_ok=True)

    def hash(self) -> str:
        return measure(self.path)[1]
