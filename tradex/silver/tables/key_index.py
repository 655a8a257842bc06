"""Which partitions may hold a key, so that new keys are checked without reading the stored ones.

An entry is 48 bits of a key's hash, then 16 bits of its partition's name. Entries are kept in sorted
segments that merge as they grow. None is ever removed: a hit only says where to compare real keys.
"""

import mmap
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import distinct
from tradex.columnar.hashing import Hashes, among, hash_rows, in_order, merge_runs
from tradex.parallel import cpu_map
from tradex.publish.datasets import KeySegment, Part
from tradex.silver.draft import Draft
from tradex.store import disk
from tradex.store.records import hash_bytes

_SLOT = np.uint64(0xFFFF)
_SEGMENT_ENTRIES = 2_000_000
_KEPT_IN_MEMORY = 20_000
_BLOCK_ENTRIES = 1 << 16


def slot_of(partition: str) -> int:
    return zlib.crc32(partition.encode()) & 0xFFFF


class KeyIndex:
    def __init__(self, draft: Draft, prefix: str) -> None:
        self.draft, self.prefix = draft, prefix
        self.columns = draft.snapshot.key
        self._segments = list(draft.key_index)
        self._staged: dict[str, Path] = {}
        self._incoming: dict[str, Hashes | Path] = {}
        # The hashes that occur more than once, among the stored and the incoming rows together. Sorted.
        self.suspects: Hashes = np.empty(0, np.uint64)

    def hashes(self, table: pa.Table) -> Hashes:
        return self.shortened(hash_rows(table, self.columns))

    @staticmethod
    def shortened(hashes: Hashes) -> Hashes:
        return hashes & ~_SLOT

    def remember(self, part: Part, table: pa.Table) -> None:
        if not self.columns:
            return
        entries = in_order(self.hashes(table) | np.uint64(slot_of(part.partition)))
        if len(entries) <= _KEPT_IN_MEMORY:
            self._incoming[part.key] = entries
        else:
            self._incoming[part.key] = path = self.draft.folder / f"{part.key.rpartition('/')[2]}.keys"
            disk.write(path, entries.data)

    def remembered(self, part: Part) -> Hashes | Path | None:
        """The entries of a staged part, or the file that holds them, for another index to `adopt`."""
        return self._incoming.get(part.key)

    def adopt(self, part: Part, entries: Hashes | Path) -> None:
        self._incoming[part.key] = entries

    def _entries_of(self, part: Part) -> Hashes:
        kept = self._incoming[part.key]
        return _mapped(kept) if isinstance(kept, Path) else kept

    def _load(self, segment: KeySegment) -> Hashes:
        """Checks only its size and its ends, since a hash would read the whole index in every run."""
        path = self._staged.get(segment.key) or self.draft.store.path(segment.key)
        entries = _mapped(path) if path.stat().st_size == segment.entries * _SLOT.itemsize else None
        if entries is None or (int(entries[0]), int(entries[-1])) != (segment.lowest, segment.highest):
            raise self.draft.damage(segment.key, segment.hash, path)
        return entries

    def is_suspect(self, part: Part) -> bool:
        if not len(self.suspects):
            return False
        return part.key not in self._incoming or bool(among(self._entries_of(part) & ~_SLOT, self.suspects).any())

    def most_matches(self, part: Part, hashes: Hashes) -> int:
        """How many rows of a part, with these hashes, may have the key of another row."""
        return int(among(hashes, self.suspects).sum()) if part.key in self._incoming else part.rows

    def repeated(self, parts: Sequence[Part]) -> Hashes:
        """The hashes that occur more than once in these staged parts, in order."""
        found = cpu_map(lambda span: _repeats(self._gathered(parts, *span)), _ranges(sum(part.rows for part in parts)))
        return np.concatenate([self.suspects[:0], *found])

    def _gathered(self, parts: Sequence[Part], low: np.uint64, high: np.uint64) -> Hashes:
        # Each part is mapped twice, so that one is mapped at a time and its entries are copied once.
        ends = list(accumulate(len(_within(self._entries_of(part), low, high)) for part in parts))
        entries = np.empty(ends[-1], np.uint64)
        for part, (start, stop) in zip(parts, pairwise([0, *ends]), strict=True):
            entries[start:stop] = _within(self._entries_of(part), low, high)
        return merge_runs(entries, len(parts))

    def extend(self, parts: Sequence[Part]) -> None:
        """Index the staged parts, one range of hashes at a time, find the suspects, and give the draft the segments."""
        total = sum(part.rows for part in parts) if self.columns else 0
        results = cpu_map(lambda span: self._index_range(self._gathered(parts, *span)), _ranges(total))
        self.suspects = np.sort(np.concatenate([self.suspects, *(suspects for suspects, _ in results)]))
        self._segments += [segment for _, segment in results if segment]
        self._merge_small()
        self.draft.key_index = tuple(self._segments)
        self.draft.attached = {s.key: self._staged[s.key] for s in self._segments if s.key in self._staged}

    def _index_range(self, entries: Hashes) -> tuple[Hashes, KeySegment | None]:
        repeated = _repeats(entries)
        stored = np.sort(np.concatenate([entries[:0], *(self._lookup(entries & ~_SLOT) if self._segments else ())]))
        if len(repeated) or len(stored):
            entries = distinct(entries[~among(entries, stored)])
        return distinct(np.concatenate([repeated, stored & ~_SLOT])), self._stage(entries) if len(entries) else None

    def _lookup(self, hashes: Hashes) -> Iterator[Hashes]:
        """The entries for sorted hashes."""
        for segment in self._segments:
            needles = _within(hashes, np.uint64(segment.lowest) & ~_SLOT, np.uint64(segment.highest))
            if not len(needles):
                continue
            entries = self._load(segment)
            places = entries.searchsorted(needles)
            while len(places):
                hit = (places < len(entries)) & (entries[np.minimum(places, len(entries) - 1)] & ~_SLOT == needles)
                yield entries[places[hit]]
                places, needles = places[hit] + 1, needles[hit]

    def partitions_for(self, hashes: Hashes, names: Sequence[str] | None = None) -> list[str]:
        """Those of the names, by default the table's partitions, that may hold one of these keys."""
        found = np.concatenate([hashes[:0], *self._lookup(distinct(hashes))])
        slots = set(distinct(found & _SLOT).tolist())
        return [name for name in (self.draft.names() if names is None else names) if slot_of(name) in slots]

    def _stage(self, entries: Hashes) -> KeySegment:
        digest = hash_bytes(entries.data)
        path = self.draft.folder / f"keys-{digest}"
        disk.write(path, entries.data)
        disk.start_flush(path)
        key = f"{self.prefix}keys-{digest}.bin"
        self._staged[key] = path
        return KeySegment(key=key, hash=digest, entries=len(entries), lowest=int(entries[0]), highest=int(entries[-1]))

    def _merge_small(self) -> None:
        taken, total = 0, 0
        for segment in reversed(self._segments):
            size = segment.entries
            if taken and (size > 2 * total or total + size > _SEGMENT_ENTRIES):
                break
            taken, total = taken + 1, total + size
        if taken > 1 and self._segments[-1].key in self._staged:
            merged = merge_runs(np.concatenate([self._load(segment) for segment in self._segments[-taken:]]), taken)
            self._segments[-taken:] = [self._stage(merged)]


def _ranges(entries: int) -> list[tuple[np.uint64, np.uint64]]:
    """Equal ranges of hashes, each of which holds a segment's worth of so many entries."""
    count = -(-entries // _SEGMENT_ENTRIES)
    # Threads take them in pairs, and an odd one would leave a core idle.
    count += count % 2 if count > 1 else 0
    return [
        (np.uint64((n << 48) // count << 16), np.uint64((((n + 1) << 48) // count << 16) - 1)) for n in range(count)
    ]


def _repeats(entries: Hashes) -> Hashes:
    """The hash of each of the sorted entries that has that of the one before it."""
    blocks = (entries[start : start + _BLOCK_ENTRIES + 1] for start in range(0, len(entries), _BLOCK_ENTRIES))
    return np.concatenate([entries[:0], *(block[1:][block[1:] ^ block[:-1] <= _SLOT] for block in blocks)]) & ~_SLOT


def _mapped(path: Path) -> Hashes:
    # Mapped for each use and then let go, so that the index does not count against memory.
    with path.open("rb", buffering=0) as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), np.uint64)


def _within(ordered: Hashes, low: np.uint64, high: np.uint64) -> Hashes:
    return ordered[ordered.searchsorted(low) : ordered.searchsorted(high, "right")]
