"""A dataset's history made again in a folder, run by run, so that its versions come out with the same bytes."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection

from tradex.backend import Backend
from tradex.bronze.collect import Collected
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import BronzeRun
from tradex.clock import version_name
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError
from tradex.maintenance.inventory import DatasetFiles
from tradex.models.runs import new_id
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Head, Snapshot, Version
from tradex.publish.pointers import Pointer
from tradex.publish.summary import Counts
from tradex.silver.commit import Commit
from tradex.silver.compaction import compact
from tradex.silver.parts import Parts
from tradex.silver.turn import Turn
from tradex.store.base import Store
from tradex.store.local import LocalStore


class _Stage(LocalStore):
    """Takes every write, and reads Bronze from the real store."""

    def __init__(self, root: Path, real: Store) -> None:
        super().__init__(root)
        self.real = real

    def path(self, key: str) -> Path:
        return self.real.path(key) if key.startswith("bronze/") else super().path(key)

    def sync(self, keys: object) -> None:
        """Nothing here needs to outlast a power cut."""


class _Unfenced(Attempt):
    def fence(self, run_id: str, db: Connection | None = None) -> None:
        """No reader sees the stage."""


class Event(Struct, frozen=True):
    """A commit that left a trace: a Bronze run, a version, or both."""

    name: str
    run: BronzeRun | None
    is_version: bool
    version: Version | None

    @property
    def run_id(self) -> str | None:
        return self.run.run_id if self.run else self.version.run_id if self.version else None


class _RecordedTurn(Turn, frozen=True):
    event: Event

    def bronze_run(self) -> BronzeRun | None:
        return self.event.run

    def next_head(self, parts: Parts | None, counts: Counts) -> Head:
        head, recorded = super().next_head(parts, counts), self.event.run or self.event.version
        return head.replace(watermark=recorded.watermark) if recorded else head


def events_of(files: DatasetFiles, runs: Sequence[BronzeRun]) -> list[Event]:
    # A version is named by the time of its run.
    by_name = {version_name(run.created_at): run for run in runs}
    versions, named = dict(files.versions), set(files.versions)
    pending = [*by_name]
    while pending:
        if (name := pending.pop()) not in versions:
            version = versions[name] = files.peek(Version, files.layout.version_manifest(name))
            links = [name, *filter(None, [version.parent])] if version else []
            named.update(links)
            pending += links
    return [Event(name, by_name.get(name), name in named, versions[name]) for name in sorted(versions)]


class Reenactment:
    def __init__(self, backend: Backend, files: DatasetFiles, folder: Path) -> None:
        self.stage = _Stage(folder, backend.store)
        self.backend, self.layout = replace(backend, store=self.stage), files.layout
        self.versions: dict[str, Version] = {}
        # None if the last event could not be made again, and then `error` says why.
        self.head: Head | None = None
        self.error: Exception | None = None

    def play(self, events: Sequence[Event], definition_of: Callable[[Event], Definition]) -> None:
        """`definition_of` gives the project file that was in force at an event, as far as that is known."""
        head: Head | None = None
        past: list[BronzeRun] = []
        for event in events:
            try:
                head = self._best_take(event, definition_of(event), head, past)
                self.error = None
            except (ConfigError, DataError) as error:
                # Today's definition may refuse a file that a later run retracted.
                self.error = error
            past += [event.run] if event.run else []
        self.head = None if self.error else head

    def _best_take(self, event: Event, definition: Definition, head: Head | None, past: list[BronzeRun]) -> Head:
        replays = self.error is not None or (event.version is not None and event.version.reason == "rebuild")
        taken = self._take(event, definition, head, past, replays)
        if event.is_version and taken.version_id != event.name:
            taken = self._take(event, definition, head, past, True)
        # A compaction leaves no trace but in the snapshots that follow it.
        elif event.version and taken.snapshot != event.version.snapshot and (joined := self.compacted(head)):
            taken = self._take(event, definition, joined, past, replays)
        if taken.version_id == event.name:
            self.versions[event.name] = Version.load(self.stage, self.layout.version_manifest(event.name))
        return taken

    def _take(
        self, event: Event, definition: Definition, head: Head | None, past: list[BronzeRun], replays: bool
    ) -> Head:
        last, run = past[-1] if past else None, event.run
        collected = Collected("none", None, {})
        if source := run or last:
            collected = Collected(source.cursor_type, source.cursor_end, source.validators)
        if run:
            collected.retracted, collected.events = run.retracted, run.events
        request = IngestRequest(operation=run.operation if run else "rebuild", prefix="")
        now = datetime.strptime(event.name, "v%Y%m%d_%H%M%S_%f").replace(tzinfo=UTC)
        turn = _RecordedTurn(
            definition, self.layout.name, event.run_id or new_id(), request, collected, head, last, now, event
        )
        self.stage.delete([self.layout.head])
        pointer = Pointer(self.stage, self.layout.head, head, None)
        commit = Commit(_Unfenced(self.backend, definition, "", ""), self.layout, turn, pointer, lambda: past, replays)
        with self.stage.scratch(self.layout.staging) as folder:
            taken = commit.apply(folder).value
        assert taken
        return taken

    def compacted(self, head: Head | None) -> Head | None:
        if not (head and head.snapshot):
            return None
        with self.stage.scratch(self.layout.staging) as folder:
            saved = compact(self.stage, self.layout, Snapshot.load(self.stage, head.snapshot), folder)
        return head.replace(snapshot=saved.snapshot_key) if saved else None

    def paths(self) -> Iterator[Path]:
        return (self.stage.root / entry.key for entry in self.stage.entries(""))
