"""Reading the files of a snapshot."""

import os
from collections.abc import Collection, Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa

from tradex.clock import EARLIEST, LATEST
from tradex.columnar import parquet
from tradex.columnar.arrays import Mask
from tradex.columnar.times import Integers, event_times
from tradex.errors import damaged
from tradex.publish.datasets import LOG, Listing, Part, Partition, Role, Snapshot
from tradex.silver import older_files
from tradex.store.base import Store


def parts_of(store: Store, partition: Partition) -> tuple[Part, ...]:
    return Listing.load(store, partition.listing).parts if partition.listing else partition.parts


def rows_from(part: Part, origin: str) -> Mask:
    return np.repeat([name == origin for name, _ in part.origins], [count for _, count in part.origins])


class Parts:
    """The files of one snapshot, listed only for the partitions that are asked about."""

    def __init__(self, store: Store, snapshot: Snapshot) -> None:
        self.store = store
        self.open(snapshot)

    def open(self, snapshot: Snapshot) -> None:
        vars(self).pop("schema", None)
        self.snapshot = snapshot
        self.partitions = {partition.name: partition for partition in snapshot.partitions}
        self.logged = {partition.name: partition for partition in snapshot.logged}
        self._listed: dict[str, list[Part]] = {}

    @cached_property
    def schema(self) -> pa.Schema:
        return parquet.schema_from_text(self.snapshot.arrow_schema)

    @property
    def is_dated(self) -> bool:
        """Whether the event time is a date, with no time of day."""
        columns = self.snapshot.event_time
        # An empty list of records has no columns.
        return len(columns) == 1 and any(pa.types.is_date(one.type) for one in self.schema if one.name == columns[0])

    def names(self) -> list[str]:
        return sorted(name for name in {*self.partitions, *self._listed} if not name.startswith(LOG))

    def log_names(self) -> list[str]:
        return sorted(name for name in {*self.logged, *self._listed} if name.startswith(LOG))

    def files(self) -> Iterator[Part]:
        """Every part, in any role."""
        return (part for name in (*self.names(), *self.log_names()) for part in self.of(name))

    def of(self, name: str) -> list[Part]:
        if name not in self._listed:
            stored = self.partitions.get(name) or self.logged.get(name)
            self._listed[name] = list(parts_of(self.store, stored)) if stored else []
        return self._listed[name]

    def between(self, first: int = EARLIEST, last: int = LATEST, roles: Sequence[Role] = ("rows",)) -> Iterator[Part]:
        """The parts that may hold a time in this span, in the order in which their rows are shown."""
        for name in self.names():
            if name in self._listed or self._may_hold(self.partitions[name], first, last, roles):
                for part in list(self.of(name)):
                    if part.role in roles and part.first <= last and part.last >= first:
                        yield part

    @staticmethod
    def _may_hold(partition: Partition, first: int, last: int, roles: Collection[Role]) -> bool:
        counts = {"shadow": partition.shadowed, "held": partition.held}
        return partition.first <= last and partition.last >= first and any(counts.get(r, 1) for r in roles)

    def path(self, part: Part) -> Path:
        return self.store.path(part.key)

    def read(self, part: Part, columns: Sequence[str] | None = None, coded: Collection[str] = ()) -> pa.Table:
        try:
            if self.snapshot.has_older_files:
                return older_files.read(self.path(part), self.schema, columns)
            return parquet.read(self.path(part), columns, coded)
        except (pa.ArrowInvalid, OSError) as error:
            if getattr(error, "errno", None):
                raise
            raise damaged(part.key) from error

    def older_columns(self, part: Part, among: Collection[str] | None = None) -> dict[str, pa.DataType | None]:
        """The columns that a part's file has in a narrower type than the schema, or as None not at all."""
        if not self.snapshot.has_older_files or (among is not None and not among):
            return {}
        found = older_files.differences(self.path(part), self.schema)
        return {name: kind for name, kind in found.items() if among is None or name in among}

    def current_path(self, part: Part, folder: Path) -> Path:
        """A file with a part's rows in just the schema's columns and types. It may be made in `folder`."""
        if not self.older_columns(part):
            return self.path(part)
        parquet.write(self.read(part), path := folder / f"{os.urandom(8).hex()}.parquet")
        return path

    def times_of(self, table: pa.Table) -> Integers:
        return event_times(table, self.snapshot.event_time, self.snapshot.timezone)

    def times(self, part: Part) -> Integers:
        return self.times_of(self.read(part, self.snapshot.event_time))

    def newest(self, parts: Sequence[Part], now: int) -> int:
        """The latest event time up to `now`, in parts that each have one."""
        cut = (self.times(part) for part in parts if part.last > now)
        return max([*(part.last for part in parts if part.last <= now), *(int(t[t <= now].max()) for t in cut)])
