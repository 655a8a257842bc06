"""One exported file, on a disk or on S3. It is written whole whenever what it holds has changed."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
from msgspec.structs import replace

from tradex.errors import DataError, ExportError
from tradex.exports.clashes import require_no_clash
from tradex.exports.contents import Contents
from tradex.exports.targets.base import ExportedItem, Target, Turn
from tradex.exports.targets.local_files import LocalSlot
from tradex.exports.targets.slots import Label, Slot
from tradex.gold.graph import Graph
from tradex.plurals import counted
from tradex.store.records import fingerprint
from tradex.writers.rows import Rows


class ExportedFile(ExportedItem):
    def __init__(
        self, target: Target, address: str, contents: Sequence[Contents], write: Callable[[list[Rows], Path], object]
    ) -> None:
        self.target, self.address, self.contents, self.write = target, address, contents, write
        self.slot = _slot_at(target, address)
        digest = fingerprint([(one.name, one.digest) for one in contents], target.export.escape_formulas)
        self.wanted = Label(target.project, digest)

    def require_free(self, graph: Graph) -> None:
        require_no_clash(graph, self.target.name, self.address, (one.name for one in self.contents))

    def update(self, turn: Turn) -> str | None:
        if found := self.slot.label(may_be_edited=turn.is_backfill):
            self.target.require_own(self.slot.place, found.project)
            if found.digest == self.wanted.digest and not turn.is_backfill:
                return None
        rows = [_watched(one.rows(), turn) for one in self.contents]
        try:
            self.slot.replace(lambda path: self.write(rows, path), self.wanted, turn)
        except DataError as error:
            raise ExportError(f"{self.address}: {error}") from None
        except ExportError:
            # Another export of the same rows may have come first.
            if turn.is_backfill or not (found := self.slot.label()) or found.replace(hash="") != self.wanted:
                raise
            return None
        return f"{self.address}: {counted(sum(one.row_count for one in self.contents), 'row')} written"

    def difference(self) -> str | None:
        if (found := self.slot.label()) is None:
            return f"{self.slot.place} is missing or empty."
        if found.digest != self.wanted.digest:
            return f"{self.slot.place} holds another version."
        return None if found.hash == self.slot.hash() else f"{self.slot.place} is not as it was written."


def _slot_at(target: Target, address: str) -> Slot:
    if not address.startswith("s3://"):
        return LocalSlot(target.local_path(address), target.name)
    from tradex.exports.targets.s3_files import S3Slot

    return S3Slot(address)


def _watched(rows: Rows, turn: Turn) -> Rows:
    def pieces() -> Iterator[pa.Table]:
        for piece in rows.pieces:
            turn.tick()
            yield piece

    return replace(rows, pieces=pieces())
