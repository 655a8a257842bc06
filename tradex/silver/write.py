"""One run's write to a dataset: what it found there, what it brings, and the two pointers that it may move."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import Path

import pyarrow as pa

from tradex.bronze import checkpoints, erasures
from tradex.bronze.collect import Collected, collect
from tradex.bronze.erasures import Erasures
from tradex.bronze.listings import listing_of, standing_files
from tradex.bronze.patching import as_patches
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import BronzeFile, BronzeRun, history, newest_first
from tradex.clock import EARLIEST, LATEST, later_than, to_micros
from tradex.errors import DataError
from tradex.models import source_files
from tradex.periods import Period
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Head, Projection, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import Pointer, read_pointer
from tradex.publish.summary import Summary
from tradex.silver.attention import IGNORED
from tradex.silver.parts import Parts
from tradex.silver.projection import project
from tradex.silver.replay import Replay
from tradex.silver.spec import silver_fingerprint, spelt_columns, used_columns
from tradex.silver.watermarks import frontier, present
from tradex.sources.fetches import OF_THE_ANSWER
from tradex.store.records import FORMAT_VERSION

# Checks the rows that a head would name, and gives that head with what it found. It may raise, to refuse them.
Review = Callable[["Write", Head, Parts], Head]

_STARTS_AFRESH = (
    "The source is of another kind, so it starts with no cursor. With load: append and no key, rows that it gives "
    "again may be stored twice. If so, set key, or give the dataset a new name."
)


class Write:
    # Scratch space, while the operation's `change` runs.
    folder: Path

    def __init__(
        self, attempt: Attempt, run_id: str, name: str, request: IngestRequest, review: Review | None = None
    ) -> None:
        self.review = review
        self.attempt, self.run_id, self.name, self.request = attempt, run_id, name, request
        self.store, self.definition = attempt.backend.store, attempt.definition
        self.dataset = self.definition.datasets[name]
        self.layout = DatasetLayout.of(name, self.dataset)
        self._pointer = read_pointer(self.store, self.layout.head, Head)
        # The head as it was found, and as it is now.
        self.found = self.head = self._pointer.value
        self.summary = Summary()
        # Whether the head has gained a Bronze run, which keeps the files that it loaded.
        self.kept_run = False
        # What the ledger knew of, and the store has no more.
        self.losses: list[str] = []
        # The Bronze keys that it has collected, as whole copies and as patches.
        self.copied: set[str] = set()

    @cached_property
    def history(self) -> list[BronzeRun]:
        """The successful runs before this one, oldest first."""
        return history(self.store, self.name, self.found)

    @cached_property
    def last(self) -> BronzeRun | None:
        """The last of them, which stands in for a head that was lost."""
        return next(self._newest_first(), None)

    def _newest_first(self) -> Iterator[BronzeRun]:
        return newest_first(self.store, self.found) if self.found else reversed(self.history)

    @cached_property
    def stored(self) -> Snapshot | None:
        """The snapshot to build on. With none, every run is replayed."""
        return Snapshot.load(self.store, self.found.snapshot) if self.found and self.found.snapshot else None

    @cached_property
    def fingerprint(self) -> str:
        return silver_fingerprint(self.definition, self.name)

    @property
    def is_outdated(self) -> bool:
        """Whether there are runs, and no snapshot of them by today's definition."""
        is_current = self.stored and not self.stored.corrections and not self.is_redefined
        return bool(self.last) and not is_current

    @property
    def is_redefined(self) -> bool:
        return not (self.found and self.found.definition == self.fingerprint)

    @cached_property
    def now(self) -> datetime:
        before = self.found.committed_at if self.found else self.last.created_at if self.last else None
        return later_than(before, self.attempt.backend.clock())

    @cached_property
    def collected(self) -> Collected:
        """What the run brings. Until `collect`, that is no files and the cursor where it stood."""
        head, last = self.found, self.last
        has_rows = bool(head and head.version_id)
        if self._has_foreign_cursor():
            may_double = has_rows and self.dataset.load == "append" and not self.dataset.key
            return Collected("none", None, {}, has_rows, warnings=[_STARTS_AFRESH] if may_double else [])
        if head and last and self.is_redefined:
            # The head may tell of an answer that was not kept, since it changed no row by the earlier definition.
            validators = {key: text for key, text in head.validators.items() if key not in OF_THE_ANSWER}
            validators |= {key: text for key, text in last.validators.items() if key in OF_THE_ANSWER}
            return Collected(head.cursor_type, head.cursor, validators, has_rows)
        if head:
            return Collected(head.cursor_type, head.cursor, head.validators, has_rows)
        return Collected(last.cursor_type, last.cursor_end, last.validators) if last else Collected("none", None, {})

    def _has_foreign_cursor(self) -> bool:
        """Whether another kind of source left it. Files and written frames need none, and only pass it on."""
        system, passive = self.dataset.effective_source.system, ("files", "write")
        if system in passive or not (self.last and self.last.cursor_end):
            return False
        runs = self._newest_first() if self.last.source_system in passive else [self.last]
        return next((run.source_system for run in runs if run.source_system not in passive), system) != system

    def collect(self, *, backfills: bool = False, fetches: bool = True) -> None:
        """Bring what the source has into Bronze: what is new, or for a backfill the request's range."""
        self.collected.stored, self.collected.stored_times = self._stored_columns, self._stored_times
        collect(
            self.attempt,
            self.name,
            self.request,
            self.collected,
            self.folder,
            self.now,
            lambda: self.history,
            backfills=backfills,
            reconsiders=self._lets_newest_win(),
            fetches=fetches,
        )
        if arrivals := self.collected.arrivals.to_load:
            self.copied = {file.key for file in arrivals}
            if self.erasures:
                self._sift(self.erasures)
            # An erasure under way may be about to rewrite the copy that a patch would stand on.
            if not (self.erasures and self.erasures.unfinished):
                arrivals[:] = as_patches(self.store, arrivals, self.last.files if self.last else (), self.folder)
            self.copied.update(file.key for file in arrivals)

    def _lets_newest_win(self) -> bool:
        """Whether an edit makes later deliveries overrule earlier ones, whose copies are still as they came."""
        if not (self.is_redefined and self.dataset.newest_wins and (stored := self.stored)):
            return False
        if self.erasures or checkpoints.read(self.store, self.name):
            return False
        has_other_key = self.dataset.kind == "table" and stored.key != self.dataset.key
        # The first release left no notices.
        turns_latest = (stored.revisions, self.dataset.revisions) == ("first", "latest")
        turns_latest |= stored.kind == "series" and stored.revisions == "first" and self.dataset.applies_revisions
        gets_groups = bool(self.dataset.replace_by and self.last and not self.last.has_replace_by)
        return has_other_key or turns_latest or gets_groups or any(notice.kind == IGNORED for notice in stored.notices)

    @cached_property
    def erasures(self) -> Erasures | None:
        return erasures.read(self.store, self.name)

    def _sift(self, erased: Erasures) -> None:
        from tradex.silver.erased_rows import sift

        replay = Replay(self.definition, self.name, [self.new_run("ingest")], from_nothing=False, fresh=self.run_id)
        stored = Parts(self.store, self.stored) if self.stored and not self.is_outdated else None
        sift(self.store, replay, self.collected.arrivals, stored, erased, self.folder)
        self.copied.update(file.key for file, _ in self.collected.arrivals.twins.values())

    def _stored_columns(self, columns: Sequence[str], span: tuple[int, int] = (EARLIEST, LATEST)) -> Iterator[pa.Table]:
        if (parts := self._rows_so_far) and set(columns) <= set(parts.schema.names):
            yield from (parts.read(part, columns) for part in parts.between(*span))

    def _stored_times(self, column: str, span: tuple[int, int]) -> Iterator[pa.Table]:
        return self._stored_columns([column], span if column in self.dataset.event_time[:1] else (EARLIEST, LATEST))

    @cached_property
    def _rows_so_far(self) -> Parts | None:
        """What the earlier runs come to by today's definition, which may bring back rows that a source has deleted."""
        if not self.is_outdated:
            return Parts(self.store, self.stored) if self.stored else None
        from tradex.silver.kinds import build

        *runs, last = self.history
        if self.stored and self.dataset.load == "upsert" and not last.key:
            # The source is about to tell its key. Until then, the one that was stated serves.
            last = last.replace(key=self.stored.key)
        replay = Replay(self.definition, self.name, [*runs, last], True)
        try:
            return build(self.store, replay, self.folder, self.stored)[0]
        except DataError:
            # This run's own replay reports it, unless what the run brings mends it.
            return None

    @property
    def has_news(self) -> bool:
        if self.request.listing and (self.request.files or self.listing != (self.found and self.found.listing)):
            return True
        if self.request.accept and self.last and self.dataset.kind == "series":
            return True  # It may let withdrawals apply that wait.
        return bool(self.collected.arrivals.to_load) or self.collected.cursor != (self.last and self.last.cursor_end)

    @property
    def listing(self) -> str:
        """For the head: which files make the snapshot, if the dataset has one of that kind."""
        kept = self.found.listing if self.found and self.dataset.lists_files else ""
        return listing_of(self.request.listing) or kept

    def _standing(self) -> tuple[BronzeFile, ...]:
        with self.attempt.backend.ledger.read() as db:
            hashes = {path: file.hash for path, file in source_files.known(db, self.name).items()}
        arrivals = self.collected.arrivals
        hashes |= {file.path: file.hash for file in arrivals.repeats}
        return standing_files(self.request.listing, arrivals.to_load, hashes, lambda: self.history)

    def new_run(self, operation: str) -> BronzeRun:
        """The entry in Bronze's log for what was collected, with all that a replay needs to repeat it."""
        collected, last = self.collected, self.last
        window, newest = self.dataset.reprocess_window, self.found.newest if self.found else None
        if window is not None and self.stored and self.stored.event_time != self.dataset.event_time:
            newest = self._newest_so_far() if self.dataset.kind == "table" else newest
        return BronzeRun(
            run_id=self.run_id,
            dataset_key=self.name,
            source_system=self.dataset.effective_source.system,
            operation=operation,
            prefix=self.request.prefix,
            sequence=last.sequence + 1 if last else 1,
            previous=last.manifest_key if last else None,
            created_at=self.now,
            cursor_type=collected.cursor_type,
            cursor_start=last.cursor_end if last else None,
            cursor_end=collected.cursor,
            highest_offset=last.offset_reached if last else 0,
            validators=collected.validators,
            files=tuple(collected.arrivals.to_load),
            numeric=tuple(sorted(used_columns(self.definition, self.name)[1])),
            spelt=tuple(sorted(spelt_columns(self.definition, self.name))),
            key=collected.key or (last.key if last else ()),
            quarantine=self.dataset.bad_rows == "quarantine",
            accepted=self.request.accept,
            has_replace_by=bool(self.dataset.replace_by),
            periods=self._periods() if collected.cursor_type in ("date", "start_time") else None,
            standing=self._standing() if self.request.listing else None,
            horizon=None if window is None or newest is None else newest - to_micros(window),
            horizon_of=() if window is None else self.dataset.time_names,
            events=collected.events,
        )

    def _periods(self) -> tuple[Period | None, str]:
        from tradex.silver.tables.rules.replace_by import shortest_period

        return shortest_period(self.dataset), self.definition.timezone

    def _newest_so_far(self) -> int | None:
        """The head's newest event is a time of another column."""
        parts = self._rows_so_far
        return frontier(parts, present(self.dataset, to_micros(self.now))).newest if parts else None

    def fence(self) -> None:
        self.attempt.fence(self.run_id)

    def move_head(self, head: Head, written: Collection[str]) -> None:
        """The moment at which the run succeeds."""
        head = head.replace(
            format_version=FORMAT_VERSION, token=os.urandom(8).hex(), run_id=self.run_id, committed_at=self.now
        )
        self.head = self._pointer.commit(head, written, self.fence).value

    @cached_property
    def projection(self) -> Pointer[Projection]:
        return read_pointer(self.store, self.layout.projection, Projection)

    def project(self, version_id: str | None = None) -> bool:
        """Show a version to readers, by default the newest. False if that changes nothing."""
        old, force = self.projection, self.request.force
        if self.head:
            self.attempt.report("projecting")
            now = self.attempt.backend.clock()
            self.projection = project(
                self.store, self.layout, old, self.head, now, self.fence, version_id=version_id, force=force
            )
        return self.projection is not old
