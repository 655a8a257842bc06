"""Join a table's small files. The rows, their order and the digests stay, so nothing downstream is due."""

from collections.abc import Iterator, Sequence

from tradex.bronze.runs import REMOTE
from tradex.publish.datasets import Part
from tradex.silver.draft import Draft
from tradex.silver.operations.base import Operation
from tradex.silver.parts import Parts
from tradex.silver.write import Write

# A joined file is a chunk, which a step holds in memory.
_MOST_ROWS = 500_000
_MOST_BYTES = 8 << 20
# Smaller than this, writing a file again costs less than opening it does.
_TINY_BYTES = 64 << 10


def joinable(parts: Parts) -> Iterator[list[Part]]:
    """Each group of neighbours that would become one file."""
    snapshot = parts.snapshot
    if snapshot.kind != "table":
        return
    keeps_ranks = bool(snapshot.key) and snapshot.revisions == "latest"
    for name in parts.names():
        for group in _neighbours([part for part in parts.of(name) if part.role == "rows"], keeps_ranks):
            # Every version keeps the files that it names, so a large file is joined only to as much again.
            while len(group) > 1 and group[0].size > max(_TINY_BYTES, sum(part.size for part in group[1:])):
                del group[0]
            if len(group) > 1:
                yield group


def _neighbours(visible: Sequence[Part], keeps_ranks: bool) -> Iterator[list[Part]]:
    group: list[Part] = []
    rows = size = 0
    origins: set[str] = set()
    for part in visible:
        # A row that gives way takes its rank from its origin, which must then have only one in the file.
        own = {origin for origin, _ in part.origins if origin != REMOTE} if keeps_ranks else set()
        if rows + part.rows > _MOST_ROWS or size + part.size > _MOST_BYTES or own & origins:
            yield group
            group, rows, size, origins = [], 0, 0, set()
        group.append(part)
        rows, size = rows + part.rows, size + part.size
        origins |= own
    yield group


class Compact(Operation):
    def change(self, write: Write) -> None:
        if not (write.head and write.stored):
            return
        draft = Draft(write.store, write.stored, write.folder)
        for group in list(joinable(draft)):
            draft.join(group)
            draft.same_rows.add(group[0].partition)
        if draft.is_touched:
            saved = draft.save(write.layout, None, {}, write.head.snapshot)
            write.summary.notes.append("its small files were joined")
            write.move_head(write.head.replace(snapshot=saved.snapshot_key), saved.written)
