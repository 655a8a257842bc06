"""The next state of a dataset, built in staging where no reader looks."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
from msgspec import Struct

from tradex.columnar import parquet
from tradex.columnar.arrays import Mask, keep
from tradex.errors import StoreError, damaged
from tradex.parallel import io_map
from tradex.publish.datasets import LOG, KeySegment, Listing, Part, Partition, Role, Snapshot
from tradex.publish.layout import DatasetLayout, within
from tradex.silver.parts import Parts, parts_of
from tradex.store import patches
from tradex.store.base import Store
from tradex.store.records import Manifest, fingerprint, hash_bytes, is_intact, measure, seal

# Until it is stored, a part's key says where it will go: with the version, or among the merged files.
_ARRIVED, _MERGED = "arrived-", "merged-"
_CURRENT = "current-"
_LISTED_IN_PLACE = 3
_COMPRESSED_ROWS = 100
_numbers = itertools.count()
# A draft at some point: its snapshot, and the parts of the partitions that it had listed.
Mark = tuple[Snapshot, dict[str, list[Part]]]


class Stored(Struct, frozen=True):
    snapshot: Snapshot
    snapshot_key: str
    version_parts: list[Part]
    written: list[str]


def put_addressed(store: Store, prefix: str, kind: str, manifest: Manifest, previous: str | None = None) -> str:
    """Store a manifest under its own hash, so that no attempt can write another there. It may stand on `previous`."""
    data = manifest.to_bytes()
    key = f"{prefix}{kind}-{hash_bytes(data)}.json"
    patches.put(store, key, data, previous)
    return key


class Draft(Parts):
    def __init__(self, store: Store, snapshot: Snapshot, folder: Path, key_index: tuple[KeySegment, ...] = ()) -> None:
        super().__init__(store, snapshot)
        self.folder, self.key_index = folder, key_index
        # Staged files other than parts, by the key that each will have.
        self.attached: dict[str, Path] = {}
        # Staged parts that a parse step has put in the store, by name.
        self._adopted: dict[str, str] = {}
        self.deltas: list[Part] = []
        self._touched: set[str] = set()
        # The visible parts that were added, and those that were taken out, since these were last cleared.
        self.added: list[Part] = []
        self.removed: list[Part] = []
        # Partitions whose files were rearranged and whose rows were not.
        self.same_rows: set[str] = set()
        self._intact: set[str] = set()

    def set_schema(self, schema: pa.Schema) -> None:
        self.snapshot = self.snapshot.replace(arrow_schema=parquet.schema_to_text(schema))
        self.schema = schema

    def path(self, part: Part) -> Path:
        if part.key in self._adopted:
            return self.store.path(self._adopted[part.key])
        return self.folder / part.key if is_staged(part) else super().path(part)

    def read(self, part: Part, columns: Sequence[str] | None = None, coded: Collection[str] = ()) -> pa.Table:
        """Checks a stored file's hash first: damaged rows would go on into a new file, with a good one."""
        if not is_staged(part) and part.key not in self._intact:
            if measure(path := self.path(part))[1] != part.hash:
                raise self.damage(part.key, part.hash, path)
            self._intact.add(part.key)
        return super().read(part, columns, coded)

    def damage(self, key: str, digest: str, path: Path) -> StoreError:
        """The error for wrong bytes at `path`. That may be a local copy of S3, which `verify` does not read."""
        if not is_intact(self.store, key, digest):
            return damaged(key)
        return StoreError(f"This machine's copy of {key} is damaged. Delete the folder {path.parent}, and run again.")

    def adopt(self, part: Part) -> Part:
        """Stage a file that lies in the store, where it stays."""
        self._adopted[name := f"{_ARRIVED}{next(_numbers)}"] = part.key
        return part.replace(key=name)

    def write(
        self,
        table: pa.Table,
        partition: str,
        role: Role = "rows",
        *,
        merged: bool = False,
        origins: Iterable[tuple[str, int]] = (),
        rank: int = 0,
    ) -> Part:
        """Stage a file. It joins the dataset only through `add`."""
        name = f"{_MERGED if merged else _ARRIVED}{next(_numbers)}"
        # In a day of many series, the codes are half of the file.
        is_past = role in ("delta", "history") and table.num_rows >= _COMPRESSED_ROWS
        parquet.write(table, path := self.folder / name, compressed=is_past)
        size, digest = seal(path)
        times = self.times_of(table) if partition else np.zeros(1, np.int64)
        return Part(
            key=name,
            partition=partition,
            role=role,
            rows=table.num_rows,
            size=size,
            hash=digest,
            first=int(times.min()),
            last=int(times.max()),
            origins=tuple(origins),
            rank=rank,
        )

    def extract(self, part: Part, rows: Mask, role: Role | None = None, table: pa.Table | None = None) -> Part | None:
        """Some rows of a part as a part of their own."""
        role = role or part.role
        if not rows.any():
            return None
        if rows.all() and role == part.role:
            return part
        ends = np.cumsum([count for _, count in part.origins])
        kept = np.diff(np.cumsum(rows)[ends - 1], prepend=0)
        ranks = tuple(rank for rank, n in zip(part.ranks, kept, strict=False) if n)
        return self.write(
            keep(self.read(part) if table is None else table, rows),
            part.partition,
            role,
            merged=role != "rows" or part.role != "rows" or not part.key.startswith(_ARRIVED),
            origins=[(origin, int(n)) for (origin, _), n in zip(part.origins, kept, strict=True) if n],
            rank=max(ranks, default=part.rank),
        ).replace(ranks=ranks)

    def add(self, part: Part | None) -> None:
        if part:
            self.of(part.partition).append(part)
            self._touched.add(part.partition)
            self.added += [part] if part.role == "rows" else []

    def exchange(self, old: Part, new: Part | None) -> None:
        if new is not old:
            parts = self.of(old.partition)
            place = next(index for index, part in enumerate(parts) if part is old)
            parts[place : place + 1] = [new] if new else []
            self._touched.add(old.partition)
            if old.role == "rows":
                self.removed.append(old)
                self.added += [new] if new else []

    def join(self, neighbours: Sequence[Part]) -> None:
        """Put one file in the place of several visible ones."""
        table = pa.concat_tables(self.read(part) for part in neighbours).combine_chunks()
        stretches = [
            (origin, rank, rows)
            for part in neighbours
            for (origin, rows), rank in zip(part.origins, part.stretch_ranks, strict=True)
        ]
        by_origin = [list(run) for _, run in itertools.groupby(stretches, key=lambda stretch: stretch[0])]
        origins = [(run[0][0], sum(rows for _, _, rows in run)) for run in by_origin]
        ranks = tuple(run[-1][1] for run in by_origin)
        joined = self.write(table, neighbours[0].partition, merged=True, origins=origins, rank=max(ranks))
        self.exchange(neighbours[0], joined.replace(ranks=ranks))
        for part in neighbours[1:]:
            self.exchange(part, None)

    def drop_rows(self, part: Part, rows: Mask) -> None:
        self.exchange(part, self.extract(part, ~rows))

    def mark(self) -> Mark:
        return self.snapshot, {name: [*parts] for name, parts in self._listed.items() if not name.startswith(LOG)}

    def go_back(self, mark: Mark) -> None:
        """Undo all since the mark, except in the log. A mark serves once."""
        self.snapshot, listed = mark
        self._listed = listed | {name: parts for name, parts in self._listed.items() if name.startswith(LOG)}

    @property
    def rows(self) -> int:
        untouched = sum(partition.rows for name, partition in self.partitions.items() if name not in self._touched)
        return untouched + sum(part.rows for name in self._touched for part in self.of(name) if part.role == "rows")

    @property
    def is_touched(self) -> bool:
        return bool(self._touched)

    def preview(self) -> Snapshot:
        """The snapshot as it stands, with every changed partition listed in place."""
        partitions = self.partitions | self.logged
        for name in self._touched:
            stored = partitions.pop(name, None)
            if parts := self.of(name):
                summed = _sum_up(name, parts)
                partitions[name] = (
                    summed.replace(digest=stored.digest)
                    if stored and not name.startswith(LOG) and self._shows_same(stored)
                    else summed
                )
        ordered = tuple(partitions[name] for name in sorted(partitions) if not name.startswith(LOG))
        logged = tuple(partitions[name] for name in sorted(partitions) if name.startswith(LOG))
        visible = [(partition.name, partition.digest) for partition in ordered if partition.rows]
        digest = fingerprint(self.snapshot.arrow_schema, visible)
        return self.snapshot.replace(partitions=ordered, logged=logged, digest=digest)

    def _shows_same(self, stored: Partition) -> bool:
        """A compacted partition has the digest of its earlier files, which must last until its rows change."""
        if stored.name in self.same_rows:
            return True
        now, before = self.of(stored.name), parts_of(self.store, stored)
        return [p.hash for p in now if p.role == "rows"] == [p.hash for p in before if p.role == "rows"]

    def stored_as(self, part: Part, stored: Mapping[str, str]) -> str | None:
        """The key of a file with the part's bytes, among these by hash, that stays for as long as the part must."""
        key = stored.get(part.hash)
        return key if key and (self.snapshot.derives(part) or not is_disposable(key)) else None

    def save(
        self, layout: DatasetLayout, version_id: str | None, reusable: Mapping[str, str], previous: str | None = None
    ) -> Stored:
        """Move the staged files into the store. `reusable` gives, by hash, files that it has already.

        With the key of the `previous` snapshot, only what differs from that is written down.
        """
        names = sorted(self._touched, key=lambda name: (name.startswith(LOG), name))
        staged = [part for name in names for part in self.of(name)] + self.deltas
        keys: dict[str, str] = {}
        moves: dict[str, Part] = {}
        placed: dict[str, str] = {}
        for number, part in enumerate(filter(is_staged, staged)):
            known = self.stored_as(part, reusable)
            # The log shares the files of the rows that it lists.
            if shared := known or keys.get(part.key) or (part.role == "log" and placed.get(part.hash)):
                keys[part.key] = shared
                continue
            if self.snapshot.derives(part):
                # No later run writes this key, so whoever supersedes the file may delete it without a lock.
                key = f"{layout.merged}{_CURRENT}{fingerprint(part.hash, version_id or previous)}.parquet"
            elif version_id and part.key.startswith(_ARRIVED) and part.role != "log":
                name = f"part-{number:05}-{part.hash[:12]}.parquet"
                key = within(f"{layout.version(version_id)}data/", part.partition, name)
            else:
                key = f"{layout.merged}{part.role}-{part.hash}.parquet"
            keys[part.key] = placed[part.hash] = key
            moves[key] = part
        files: dict[str, Path | str] = {k: self._adopted.get(p.key) or self.path(p) for k, p in moves.items()}
        files |= self.attached

        def put(key: str) -> None:
            file = files[key]
            return self.store.put_file(key, file) if isinstance(file, Path) else self.store.put_copy(key, file)

        io_map(put, files)
        for name in self._touched:
            self._listed[name] = [part.replace(key=keys.get(part.key, part.key)) for part in self.of(name)]
        snapshot = self.preview()
        crowded = [one for one in (*snapshot.partitions, *snapshot.logged) if len(one.parts) > _LISTED_IN_PLACE]
        earlier = {one.name: one.listing for one in (self.partitions | self.logged).values() if previous}

        def put_listing(one: Partition) -> str:
            return put_addressed(self.store, layout.merged, "parts", Listing(parts=one.parts), earlier.get(one.name))

        listings = io_map(put_listing, crowded)
        apart = {old.name: old.replace(parts=(), listing=key) for old, key in zip(crowded, listings, strict=True)}
        snapshot = snapshot.replace(
            partitions=tuple(apart.get(old.name, old) for old in snapshot.partitions),
            logged=tuple(apart.get(old.name, old) for old in snapshot.logged),
        )
        key = put_addressed(self.store, layout.merged, "snapshot", snapshot, previous)
        in_version = [part.replace(key=key) for key, part in moves.items() if not key.startswith(layout.merged)]
        return Stored(snapshot, key, in_version, [*files, *listings, key])


def is_disposable(key: str) -> bool:
    """Whether a file is one of a series' current rows, which no history has among its own."""
    return key.rpartition("/")[2].startswith(_CURRENT)


def is_staged(part: Part) -> bool:
    return "/" not in part.key


def _sum_up(name: str, parts: list[Part]) -> Partition:
    visible = [part.hash for part in parts if part.role == "rows"]
    logged = [(part.hash, part.entry and part.entry.since) for part in parts if part.role == "log"]
    return Partition(
        name=name,
        rows=sum(part.rows for part in parts if part.role == "rows"),
        held=sum(part.rows for part in parts if part.role == "held"),
        shadowed=sum(part.rows for part in parts if part.role == "shadow"),
        first=min(part.first for part in parts),
        last=max(part.last for part in parts),
        digest=fingerprint(logged or visible),
        parts=tuple(parts),
    )
