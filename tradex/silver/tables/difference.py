"""The rows that a delivery brings to a table and those that it takes away, whatever files they lie in."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from msgspec import Struct, field

from tradex.columnar.arrays import Mask
from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.matching import surplus
from tradex.parallel import cpu_map
from tradex.publish.datasets import LogEntry, Part
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.tables import log


class PartRows(Struct):
    """Some rows of a part."""

    part: Part
    chosen: Mask

    @classmethod
    def all_of(cls, part: Part) -> "PartRows":
        return cls(part, np.ones(part.rows, np.bool_))


def count(rows: Iterable[PartRows]) -> int:
    return sum(int(some.chosen.sum()) for some in rows)


def narrowed(rows: Iterable[PartRows], flags: Mask) -> Iterator[PartRows]:
    """Those of the rows that are flagged. `flags` has one for each chosen row, part after part."""
    for some in rows:
        own, flags = np.split(flags, [some.chosen.sum()])
        chosen = some.chosen.copy()
        chosen[some.chosen] = own
        yield PartRows(some.part, chosen)


def key_hashes(files: Parts, part: Part) -> Hashes:
    return hash_rows(files.read(part, files.snapshot.key), files.snapshot.key)


def hashes_of(files: Parts, parts: Iterable[Part], columns: Sequence[str]) -> Hashes:
    """The hash of these columns in each row, part after part."""
    return np.concatenate([np.empty(0, np.uint64), *(hash_rows(files.read(part, columns), columns) for part in parts)])


def content_of(hashes: Hashes) -> int:
    """Stands for rows in any order, given their hashes. That of several parts is the sum of theirs."""
    return int(hashes.sum())


class Difference(Struct):
    came: list[PartRows] = field(default_factory=list)
    gone: list[PartRows] = field(default_factory=list)

    @classmethod
    def between(cls, files: Parts, old: Iterable[Part], new: Iterable[Part]) -> "Difference":
        """Equal rows are matched one to one. Parts and partitions with equal contents are not read."""
        sides: dict[str, tuple[list[Part], list[Part]]] = defaultdict(lambda: ([], []))
        for side, parts in enumerate((old, new)):
            for part in parts:
                sides[part.partition][side].append(part)
        found = cls()
        for before, after in sides.values():
            before, after = _without_shared(before, after), _without_shared(after, before)
            if not (before and after):
                found.gone += map(PartRows.all_of, before)
                found.came += map(PartRows.all_of, after)
            elif (content := _total(before)) is None or content != _total(after):
                hashes = cpu_map(lambda part: hash_rows(files.read(part), files.schema.names), [*before, *after])
                theirs, ours = np.concatenate(hashes[: len(before)]), np.concatenate(hashes[len(before) :])
                found.gone += _chosen(before, surplus(theirs, ours))
                found.came += _chosen(after, surplus(ours, theirs))
        return found

    def came_keys(self, files: Parts) -> Hashes:
        """The hashes of the keys that came, in order."""
        hashes = cpu_map(lambda some: key_hashes(files, some.part)[some.chosen], self.came)
        return np.sort(np.concatenate([np.empty(0, np.uint64), *hashes]))

    def deleted(self, files: Parts) -> list[PartRows]:
        """The rows that went, less those whose key has come again."""
        if not (files.snapshot.key and self.came and self.gone):
            return self.gone
        again = self.came_keys(files)
        return cpu_map(lambda s: PartRows(s.part, s.chosen & ~among(key_hashes(files, s.part), again)), self.gone)


def record(draft: Draft, came: Iterable[PartRows], deleted: Iterable[PartRows], since: int, rank: int) -> None:
    """Put a difference into the table's log."""
    for rows, entry in ((deleted, LogEntry(since=since, gone=log.REMOVAL)), (came, LogEntry(since=since, line=1))):
        for some in rows:
            log.add(draft, some.part, entry, rank, some.chosen)


def _without_shared(parts: Sequence[Part], others: Sequence[Part]) -> list[Part]:
    shared, left = Counter(part.hash for part in others), []
    for part in parts:
        shared[part.hash] -= 1
        left += [part] if shared[part.hash] < 0 else []
    return left


def _total(parts: Sequence[Part]) -> tuple[int, int] | None:
    contents = [part.content for part in parts if part.content is not None]
    return (sum(part.rows for part in parts), sum(contents) % 2**64) if len(contents) == len(parts) else None


def _chosen(parts: Sequence[Part], flags: Mask) -> Iterator[PartRows]:
    return (some for some in narrowed(map(PartRows.all_of, parts), flags) if some.chosen.any())
