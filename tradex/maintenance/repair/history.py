"""Replaying a dataset's Bronze runs to make its broken versions, and its head, again. Sound versions are kept."""

import os
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import cached_property

from msgspec import Struct

from tradex.bronze.listings import with_listings
from tradex.bronze.runs import BronzeRun
from tradex.clock import to_micros, version_name
from tradex.columnar import parquet
from tradex.config.definition import Definition
from tradex.errors import ConfigError, DataError
from tradex.jobs.request import load_definition
from tradex.maintenance.inventory import DatasetFiles, File
from tradex.maintenance.repair.context import Repair
from tradex.models import audit
from tradex.models.runs import new_id
from tradex.publish.datasets import BadRows, Head, KeySegment, Snapshot, Version
from tradex.silver import bad_rows, watermarks
from tradex.silver.applying import apply_in_part
from tradex.silver.draft import Draft, Stored
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.spec import silver_fingerprint
from tradex.silver.versions import makes_version, record_index, write_version
from tradex.store.local import LocalStore
from tradex.store.records import is_intact


class Change(Struct, frozen=True):
    """A past commit of a dataset: a Bronze run, a version, or both. It is named as a version of its time would be."""

    name: str
    run: BronzeRun | None
    version: Version | None
    # None where the manifests that would tell are lost.
    is_version: bool | None
    # Where `keep` has removed the version: the key of its rows that were still bad.
    inherited: str | None


class _Replayed(Struct, frozen=True):
    """The dataset after the changes so far, which the next run can be applied to."""

    snapshot_key: str
    key_index: tuple[KeySegment, ...]
    definition: str


class HistoryRepair:
    def __init__(self, repair: Repair, files: DatasetFiles) -> None:
        self.repair, self.files, self.store, self.layout = repair, files, files.store, files.layout
        self.given_up = {file.key for run in files.runs for file in run.files if file.key in files.faults}
        self.runs: list[BronzeRun] = []
        self.versions: list[Version] = []
        self.bad_rows: tuple[BadRows, ...] = ()
        self.replayed: _Replayed | None = None
        self.has_replayed_release = False
        # The run whose state the checkpoint holds.
        self.start = files.checkpoint.value.sequence if files.checkpoint.value else 0

    def run(self) -> None:
        for change in _changes(self.files, self.repair.intact):
            self.runs += [_without(change.run, self.given_up)] if change.run else []
            try:
                version = self._mend(change)
            except (ConfigError, DataError):
                # Today's definition may refuse a file that a later run retracted. Verify names what stays broken.
                self.replayed = version = None
            self.versions += [version] if version else []
            self._note_bad_rows(change, version)
        try:
            self._mend_head()
        except (ConfigError, DataError) as error:
            self.repair.notes.append(f"{self.layout.name}: its runs cannot be replayed. {error}")

    def _is_sound(self, key: str, snapshot: str | None) -> bool:
        return self.files.is_whole(key) and not {key, snapshot} & self.repair.doubted

    def _mend(self, change: Change) -> Version | None:
        """The version that a change made, whole again, if it made one."""
        run, old, key = change.run, change.version, self.layout.version_manifest(change.name)

        def is_sound() -> bool:
            return self._is_sound(key, old.snapshot) if old else change.is_version is False

        if is_sound() and not (run and run.record_index in self.files.faults) and (old or not self.replayed):
            self.replayed = None
            return old
        definition = self._definition_of(change)
        # The versions that met the earlier bad rows may have been given up, and a checkpoint does not tell its own.
        lists_all = not self.versions or len(self.runs) == self.start
        try:
            draft, outcome = self._build(definition, run)
        except (ConfigError, DataError):
            if run is None:
                raise
            # A later definition may refuse as new what any replay takes. Then none of the rows count as the run's own.
            (draft, outcome), lists_all = self._build(definition, None), True
        if (old and old.restates_bad_rows) or (outcome.still_bad and lists_all):
            bad_rows.restate(outcome, run)
        self.repair.add_copies(draft.folder.iterdir())
        self.files.restore_faulty()
        if run and run.record_index in self.files.faults:
            copy = self.repair.new_path()
            copy.write_bytes(record_index(outcome).to_bytes())
            self.repair.add_copies([copy])
            self.files.restore_faulty()
        if is_sound() or not (change.is_version or makes_version(self._previous(), draft.snapshot, outcome, run)):
            self._save(definition, draft, outcome, None)
            return old
        return self._write_version(change, definition, self._save(definition, draft, outcome, change.name), outcome)

    def _definition_of(self, change: Change) -> Definition:
        """The project file that was in force at a change if the ledger remembers it, or else today's."""
        ledger, made_by = self.repair.backend.ledger, change.run or change.version
        with ledger.read() as db:
            digest = audit.definition_of_run(db, made_by.run_id) if made_by else None
        stated, checkpoint = change.version.definition if change.version else None, self.files.checkpoint.value
        definition = load_definition(ledger, digest) if digest else self._definition_with(stated)
        # Once files have expired, no other definition than the checkpoint's can be replayed.
        only = checkpoint.definition if checkpoint and checkpoint.expired_to else None
        if only and silver_fingerprint(definition, self.layout.name) != only:
            return self._definition_with(only)
        return definition

    def _definition_with(self, stated: str | None) -> Definition:
        name = self.layout.name
        known = (one for one in self.repair.definitions if name in one.datasets)
        return next((one for one in known if silver_fingerprint(one, name) == stated), self.repair.definition)

    def _previous(self) -> Snapshot | None:
        key = self.replayed.snapshot_key if self.replayed else self.versions[-1].snapshot if self.versions else None
        return Snapshot.load(self.store, key) if key else None

    @cached_property
    def _listed(self) -> list[BronzeRun]:
        """All runs. Which files an early one had is told by a later one, which its own replay does not see."""
        return list(with_listings([_without(run, self.given_up) for run in self.files.runs]))

    def _build(self, definition: Definition, run: BronzeRun | None) -> tuple[Draft, Outcome]:
        """The rows after the runs so far, of which `run` is the newest. Its own rows are counted."""
        name, before, fresh = self.layout.name, self.replayed, run.run_id if run else None
        (folder := self.repair.new_path()).mkdir()
        self.has_replayed_release |= any(one.format_version == 1 for one in self.runs[self.start :])
        built, runs = None, self._listed[: len(self.runs)] if definition.datasets[name].lists_files else self.runs
        if run and before and before.definition == silver_fingerprint(definition, name):
            replay, stored = Replay(definition, name, runs[-1:], False, fresh), self._previous()
            assert stored
            built = apply_in_part(self.store, replay, folder, stored, before.key_index, lambda: runs[:-1])
        replay = Replay(definition, name, runs, True, fresh)
        draft, outcome = built or build(self.store, replay, folder, self._previous())
        if self.given_up:
            # The other files of their runs had other ranks in this replay than they will have in any later one.
            draft.snapshot = draft.snapshot.replace(feeds=None)
        if run and run.holds_records:
            bad_rows.drop_known(self.store, self.bad_rows, run, outcome)
        return draft, outcome

    def _save(self, definition: Definition, draft: Draft, outcome: Outcome, version_id: str | None) -> Stored:
        reusable = {}
        if version_id is None:
            named = (file for file in self.files.files.values() if file.rows and file.key not in self.files.faults)
            reusable = {file.hash or "": file.key for file in named}
        elif outcome.replayed and (before := self._previous()):
            reusable = {part.hash: part.key for part in Parts(self.store, before).files()}
        saved = draft.save(self.layout, version_id, reusable, self.replayed.snapshot_key if self.replayed else None)
        self.store.sync(saved.written)
        # These are named by their content, so any that was faulty has its bytes again.
        self.repair.restored += [key for key in saved.written if self.files.faults.pop(key, None)]
        fingerprint = silver_fingerprint(definition, self.layout.name)
        self.replayed = _Replayed(saved.snapshot_key, draft.key_index, fingerprint)
        return saved

    def _write_version(self, change: Change, definition: Definition, saved: Stored, outcome: Outcome) -> Version:
        run, old, key = change.run, change.version, self.layout.version_manifest(change.name)
        recorded, aside = old or run, LocalStore(self.repair.new_path())
        # Written aside first, since its quarantine must not take the place of a file with other bytes.
        write_version(
            aside,
            definition,
            self.layout,
            saved,
            outcome,
            version_id=change.name,
            parent=self.versions[-1].version_id if self.versions else None,
            run_id=recorded.run_id if recorded else new_id(),
            run=run,
            reason=old.reason if old else run.operation if run else "definition",
            created_at=datetime.strptime(change.name, "v%Y%m%d_%H%M%S_%f").replace(tzinfo=UTC),
            watermark=recorded.watermark if recorded else self.versions[-1].watermark if self.versions else None,
        )
        version = self._place_quarantine(Version.load(aside, key), old, aside)
        if version != old:
            self.repair.put(key, version.to_bytes())
        lacks_file = any(file.key in self.given_up for past in self.files.runs[: len(self.runs)] for file in past.files)
        if lacks_file or (old and (old.definition, old.total_rows) != (version.definition, version.total_rows)):
            self.repair.altered.add(key)
        return version

    def _place_quarantine(self, version: Version, old: Version | None, aside: LocalStore) -> Version:
        if (usual := version.quarantine) is None:
            return version
        hashes = dict(version.file_hashes)
        key, digest = usual, hashes.pop(usual)
        if old and old.quarantine:
            is_taken = (old.quarantine, old.file_hashes[old.quarantine]) != (usual, digest)
        else:
            is_taken = self.store.exists(usual) and not is_intact(self.store, usual, digest)
        if is_taken:
            key = f"{usual.removesuffix('.parquet')}-{digest[:12]}.parquet"
        if not is_intact(self.store, key, digest):
            self.repair.put(key, aside.get(usual))
        return version.replace(quarantine=key, file_hashes=hashes | {key: digest})

    def _note_bad_rows(self, change: Change, version: Version | None) -> None:
        run, key = change.run, version.quarantine if version else change.inherited
        if version and len(self.versions) == 1:
            # If it was made again, it holds those rows itself.
            self.bad_rows = tuple(entry for entry in self.bad_rows if entry.key in version.file_hashes)
        own = Outcome(quarantined=[parquet.read(self.store.path(key))] if key else [])
        own.restates_bad_rows = bool(version and version.restates_bad_rows)
        put_right = bad_rows.put_right(run, lambda: self.files.runs) if run else ()
        self.bad_rows = bad_rows.remaining(self.bad_rows, put_right, own, key or "")

    def _mend_head(self) -> None:
        files, old = self.files, self.files.head.value
        self.repair.put(last_run := files.copy_key(files.runs[-1]), files.runs[-1].to_bytes())
        newest = self.versions[-1] if self.versions else None
        if old and self._is_sound(self.layout.head, old.snapshot):
            head = old.replace(last_run=last_run, bad_rows=self.bad_rows)
        else:
            if self.replayed is None:
                definition = self._definition_with(newest.definition if newest else None)
                self._save(definition, *self._build(definition, None), None)
            assert self.replayed
            head = (old or self._head_from_runs(self.replayed)).replace(
                last_run=last_run,
                bad_rows=self.bad_rows,
                snapshot=self.replayed.snapshot_key,
                key_index=self.replayed.key_index,
                # If that is not today's, the job that follows replays the dataset into a new version.
                definition=newest.definition if newest else self.replayed.definition,
                version_id=newest and newest.version_id,
            )
        if head != old:
            self.repair.commit(self.layout.name, files.head, head.replace(token=os.urandom(8).hex()))

    def _head_from_runs(self, replayed: _Replayed) -> Head:
        """All that a lost head said of the cursor and the clock, as far as the runs and versions tell it."""
        last, parts = self.runs[-1], Parts(self.store, Snapshot.load(self.store, replayed.snapshot_key))
        commits: list[BronzeRun | Version] = [last, *self.versions]
        latest = max(commits, key=lambda commit: commit.created_at)
        edge = watermarks.frontier(parts, to_micros(latest.created_at))
        with_news = [version.created_at for version in self.versions if version.counts.changed]
        return Head(
            token="",
            run_id=latest.run_id,
            definition=replayed.definition,
            last_run=None,
            snapshot=None,
            version_id=None,
            cursor_type=last.cursor_type,
            cursor=last.cursor_end,
            validators=last.validators,
            watermark=latest.watermark,
            newest=edge.newest,
            next_event=edge.upcoming,
            committed_at=latest.created_at,
            last_new_at=max(with_news, default=self.runs[0].created_at),
            held_rows=parts.snapshot.held_rows,
            notices=parts.snapshot.notices,
            events=next((run.events for run in reversed(self.runs) if run.events), ()),
        )


def _changes(files: DatasetFiles, intact: set[File]) -> Iterator[Change]:
    """Oldest first. Versions that the walk from the head did not reach are added to `files`."""
    runs = {version_name(run.created_at): run for run in files.runs}
    for name in runs.keys() - files.versions.keys():
        if files.peek(Version, files.layout.version_manifest(name)):
            files.add_versions(name)
    files.check_hashes(intact)
    spans = [(version.parent or "", name) for name, version in files.versions.items() if version]
    spans += [(head.version_id or "", "w")] if (head := files.head.value) else []
    inherited = _inherited(files)
    for name in sorted({*runs, *files.versions, *inherited}):
        is_passed_over = name not in files.versions and any(first < name < last for first, last in spans)
        is_version = True if name in files.versions else False if is_passed_over else None
        yield Change(name, runs.get(name), files.versions.get(name), is_version, inherited.get(name))


def _inherited(files: DatasetFiles) -> dict[str, str]:
    """By version: the files of removed ones that the oldest names. That of an edit has no run to be found by."""
    if not (oldest := files.versions.get(min(files.versions, default=""))):
        return {}
    keys = (key for key in oldest.file_hashes if key not in files.faults)
    found = {key.removeprefix(f"{files.layout.root}versions/").partition("/")[0]: key for key in keys}
    return {name: key for name, key in found.items() if name < oldest.version_id}


def _without(run: BronzeRun, lost: set[str]) -> BronzeRun:
    def unless_lost(key: str | None) -> str | None:
        return None if key in lost else key

    kept = (file for file in run.files if file.key not in lost)
    return run.replace(
        files=tuple(f.replace(finishes=unless_lost(f.finishes), rewrites=unless_lost(f.rewrites)) for f in kept)
    )
