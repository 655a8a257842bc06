"""Bronze runs: the log from which Silver can always be made again."""

import re
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import Any

from msgspec import field

from tradex.config.sources import SOURCES, Written
from tradex.errors import ConfigError, StoreError, suggest
from tradex.periods import Period
from tradex.publish.datasets import Head
from tradex.publish.layout import segment
from tradex.store.base import Store
from tradex.store.records import Manifest, Record

MANIFEST = "manifest.json"
SUCCESS = "_SUCCESS"
# The origin of every record that came on a fetched page.
REMOTE = "(remote)"
_BEFORE = re.compile(r" \(before [-\d]{10} [:.\d]{15}\)$")


class Whole(Record, frozen=True, kw_only=True):
    """The file that a patch stands for. See `bronze.copies`."""

    size: int
    hash: str
    # The key of the earlier copy, without which the patch cannot be read.
    base: str


class BronzeFile(Record, frozen=True, kw_only=True):
    key: str
    # The file as its user knows it, or the request that fetched it.
    path: str
    size: int
    hash: str
    # The name under which its rows are stored, which a correction keeps.
    origin: str
    signature: str = ""
    seen_at: datetime
    corrects: bool = False
    # Whether it is its earlier copy with more bytes at the end.
    has_grown: bool = False
    # If so: the key and the size of that copy, where it is known.
    grown_from: tuple[str, int] | None = None
    # The origin whose bytes it has, if it is loaded all the same.
    repeats: str | None = None
    # The origin whose bytes it has, if that file has gone and this path gives them other columns.
    moved_from: str | None = None
    # The earlier copy of this file, if that ended in the middle of a line.
    finishes: str | None = None
    # The earlier copy of this file, unless this one only adds lines to it.
    rewrites: str | None = None
    # It has the bytes that it had before its last change, as a stale file in a copied folder has.
    goes_back: bool = False
    # An answer with no records, kept because it says that a lookup table is empty.
    is_empty: bool = False
    # A page that holds only keys, which are to be deleted.
    deletes: bool = False
    # The encoding that was guessed for it, which a replay must not guess again.
    guessed_encoding: str | None = None
    # Set if only its new bytes are stored. `size` and `hash` are then those of the patch.
    whole: Whole | None = None

    @property
    def fetched(self) -> "Whole | BronzeFile":
        """The record of the size and hash of the file as it was fetched, before any patching."""
        return self.whole or self


class BronzeRun(Manifest, frozen=True, kw_only=True):
    run_id: str
    dataset_key: str
    source_system: str
    operation: str
    prefix: str
    sequence: int
    previous: str | None
    created_at: datetime
    cursor_type: str = "none"
    cursor_start: str | None = None
    cursor_end: str | None = None
    # The furthest that an offset cursor stood before this run, which is past `cursor_start` after a reset.
    highest_offset: int = 0
    validators: dict[str, str] = field(default_factory=dict)
    files: tuple[BronzeFile, ...] = ()
    # What a replay needs in order to decide as this run did.
    numeric: tuple[str, ...] = ()
    spelt: tuple[str, ...] = ()
    quarantine: bool = False
    # The primary key of a database's table, which stands for a `key` that the dataset does not state.
    key: tuple[str, ...] = ()
    accepted: bool = False
    has_replace_by: bool = False
    # Under a time cursor: the period that it asked for whole, if any, and its zone. The first release did not say.
    periods: tuple[Period | None, str] | None = None
    # If the files that the patterns matched are one snapshot: those of them that earlier runs loaded.
    standing: tuple[BronzeFile, ...] | None = None
    horizon: int | None = None
    # The names of the column that a table's `horizon` is a time of.
    horizon_of: tuple[str, ...] = ()
    released: tuple[int, int] | None = None
    retracted: tuple[str, ...] = ()
    watermark: int | None = None
    record_index: str | None = None
    # The files of which this run left no earlier row, so that their earlier bytes count as loaded no more.
    emptied: tuple[str, ...] = ()
    events: tuple[dict[str, Any], ...] = ()

    @property
    def holds_records(self) -> bool:
        return SOURCES.get(self.source_system, Written).holds_records

    @property
    def read_all(self) -> bool:
        """Whether it holds every row that its source had then."""
        is_unbounded = self.cursor_type == "none" or self.operation == "backfill"
        is_current = SOURCES.get(self.source_system, Written).is_current
        return self.is_whole_table or (is_current and is_unbounded and bool(self.files))

    @property
    def is_whole_table(self) -> bool:
        """Whether it was fetched to take the place of all earlier rows."""
        return self.holds_records and not self.has_replace_by and any(file.corrects for file in self.files)

    @property
    def has_only_changes(self) -> bool:
        """Whether it was fetched from a cursor. A function's cursor may only say whether to deliver all again."""
        has_cursor = self.holds_records and self.cursor_type not in ("none", "text")
        return has_cursor and not (self.read_all or any(file.corrects for file in self.files))

    @property
    def offset_reached(self) -> int:
        """`highest_offset` for the next run."""
        end = self.cursor_end if self.cursor_type == "offset" else None
        return max(self.highest_offset, int(end) if end and end.isdecimal() else 0)

    @property
    def format(self) -> str | None:
        return SOURCES.get(self.source_system, Written).format

    @property
    def manifest_key(self) -> str:
        return self.prefix + MANIFEST


def origin_before(fresh: BronzeFile) -> str:
    """The origin of the rows from before this copy started its file afresh, which are not its present lines."""
    return f"{fresh.origin} (before {fresh.seen_at:%Y-%m-%d %H:%M:%S.%f})"


def live_origin(origin: str) -> str:
    """Undoes `origin_before`."""
    return _BEFORE.sub("", origin)


def run_prefix(system: str, dataset: str, moment: datetime, run_id: str) -> str:
    return f"bronze/source_system={system}/dataset={dataset}/ingest_date={moment:%Y-%m-%d}/run_id={run_id}/"


def file_key(prefix: str, folder: str, path: str) -> str:
    return f"{prefix}{folder}/{segment(path.rpartition('/')[2])}"


def manifest_of(key: str) -> str:
    """The key of the manifest that names a `file_key`."""
    return f"{key.rsplit('/', 2)[0]}/{MANIFEST}"


def newest_first(store: Store, head: Head) -> Iterator[BronzeRun]:
    key = head.last_run
    while key:
        run = BronzeRun.load(store, key)
        yield run
        key = run.previous


def history(store: Store, dataset: str, head: Head | None) -> list[BronzeRun]:
    """The successful runs, oldest first. With no head, they are found by their _SUCCESS marks."""
    if head:
        return list(newest_first(store, head))[::-1]
    runs = [
        BronzeRun.load(store, entry.key.removesuffix(SUCCESS) + MANIFEST)
        for system in store.folders("bronze/")
        for entry in store.entries(f"bronze/{system}/dataset={dataset}/")
        if entry.key.split("/")[5:] == [SUCCESS]
    ]
    runs.sort(key=lambda run: run.sequence)
    if len({run.sequence for run in runs}) < len(runs):
        raise StoreError(f"{dataset} has runs that a backup undid, and no head to tell them by. Run `tradex rebuild`.")
    return runs


def mark_successful(store: Store, run: BronzeRun) -> None:
    if not store.exists(run.prefix + SUCCESS):
        store.put(run.manifest_key, run.to_bytes())
        store.sync([run.manifest_key])
        store.put(run.prefix + SUCCESS, b"")
        store.sync([run.prefix + SUCCESS])


def to_retract(name: str, target: str, history: Callable[[], list[BronzeRun]]) -> tuple[str, ...]:
    """The Bronze keys of a run, or of every copy of a file, that are not retracted yet."""
    runs = history()
    chosen = [run for run in runs if len(target) >= 8 and run.run_id.startswith(target)]
    files = [file for run in chosen or runs for file in run.files]
    if exact := [file for file in files if file.key == target]:
        files = exact
    elif not chosen:
        named = [file for file in files if file.path == target]
        named = named or [file for file in files if file.path.endswith(f"/{target}")]
        origins = {live_origin(file.origin) for file in named}
        if not origins:
            offer = suggest(target, {file.path for file in files})
            raise ConfigError(f'{name} has loaded no file or run "{target}".{offer}')
        if len(origins) > 1:
            raise ConfigError(f'"{target}" could be {" or ".join(sorted(origins))}. Give the whole path.')
        files = [file for file in files if live_origin(file.origin) in origins]
    gone = retracted_keys(runs)
    return tuple(file.key for file in files if file.key not in gone)


def retracted_keys(runs: Iterable[BronzeRun]) -> set[str]:
    return {key for run in runs for key in run.retracted}
