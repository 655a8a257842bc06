"""From what a run collected to a new head: build, write the version, and swap."""

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from msgspec import Struct, field

from tradex.bronze.runs import BronzeRun
from tradex.clock import version_name
from tradex.errors import MissingColumnError
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import Pointer
from tradex.publish.summary import Counts, Summary
from tradex.silver import bad_rows, messages
from tradex.silver.building import Built, build
from tradex.silver.compaction import compact
from tradex.silver.draft import put_addressed
from tradex.silver.parts import Parts
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.turn import Turn
from tradex.silver.versions import quarantine_key, record_index, write_version


class Commit(Struct, dict=True):
    attempt: Attempt
    layout: DatasetLayout
    turn: Turn
    pointer: Pointer[Head]
    history: Callable[[], list[BronzeRun]]
    # What is stored cannot be trusted, so nothing of it is built on.
    repairs: bool = False
    summary: Summary = field(default_factory=Summary)
    kept_run: bool = False

    def __post_init__(self) -> None:
        self.store, self.head = self.attempt.backend.store, self.pointer.value
        self.written: list[str] = []

    @cached_property
    def stored(self) -> Snapshot | None:
        key = self.head.snapshot if self.head and not self.repairs else None
        return Snapshot.load(self.store, key) if key else None

    @property
    def is_outdated(self) -> bool:
        return self.turn.last is not None and (
            self.stored is None or not self.head or self.head.definition != self.turn.fingerprint
        )

    def apply(self, folder: Path) -> Pointer[Head]:
        if self.turn.request.operation == "compact":
            return self._compact(folder)
        turn, run = self.turn, self.turn.bronze_run()
        built = self._build(run, folder) if run or self.is_outdated else None
        if built and turn.collected.arrivals.revive(built.outcome.emptied):
            built = self._build(run := turn.bronze_run(), folder)
        if run and built and run.holds_records:
            bad_rows.drop_known(self.store, self.head.bad_rows if self.head else (), built.outcome)
            if self._brings_nothing(run, built):
                run, built = None, None
        self.kept_run = run is not None
        if built:
            built.draft.snapshot = built.draft.preview()
            head = self._store(turn.next_head(built.draft, built.outcome.counts), run, built)
        else:
            head = turn.next_head(Parts(self.store, self.stored) if self.stored else None, Counts())
            if self.head and not self._differs(head, self.head):
                return self.pointer
        return self.pointer.commit(head, self.written, lambda: self.attempt.fence(turn.run_id))

    def _compact(self, folder: Path) -> Pointer[Head]:
        turn, saved = self.turn, self.stored and compact(self.store, self.layout, self.stored, folder)
        if not (saved and self.head):
            return self.pointer
        self.summary.notes.append("its small files were joined")
        head = self.head.replace(
            token=os.urandom(8).hex(), run_id=turn.run_id, committed_at=turn.now, snapshot=saved.snapshot_key
        )
        return self.pointer.commit(head, saved.written, lambda: self.attempt.fence(turn.run_id))

    @staticmethod
    def _differs(new: Head, old: Head) -> bool:
        return new.replace(token=old.token, run_id=old.run_id, committed_at=old.committed_at) != old

    def _build(self, run: BronzeRun | None, folder: Path) -> Built:
        turn = self.turn

        def attempt(runs: list[BronzeRun], from_nothing: bool) -> Built:
            replay = Replay(turn.definition, turn.name, runs, from_nothing, turn.run_id, self.attempt.report)
            return build(self.store, replay, folder, self.stored, self.head.key_index if self.head else ())

        try:
            if run and self.stored and run.operation == "ingest" and not self.is_outdated:
                try:
                    return attempt([run], from_nothing=False)
                except NeedsReplay:
                    pass
            return attempt([*self.history(), *([run] if run else [])], from_nothing=True)
        except MissingColumnError as error:
            raise messages.located(turn, error, is_slip=turn.last is None or self.is_outdated) from None

    def _brings_nothing(self, run: BronzeRun, built: Built) -> bool:
        is_plain_poll = run.operation == "ingest" and not built.replayed
        unmoved = run.cursor_start == run.cursor_end
        return is_plain_poll and unmoved and not built.draft.is_touched and not built.outcome.counts.quarantined

    def _store(self, head: Head, run: BronzeRun | None, built: Built) -> Head:
        turn, draft, outcome, stored = self.turn, built.draft, built.outcome, self.stored
        counts, snapshot = outcome.counts, draft.snapshot
        has_news = bool(counts.ignored or counts.held or counts.quarantined or outcome.codes)
        differs = stored is None or snapshot.digest != stored.digest or snapshot.held_rows != stored.held_rows
        is_version = has_news or differs or self.is_outdated or bool(turn.collected.retracted)
        version_id = version_name(turn.now) if is_version else None
        reusable = Parts(self.store, stored) if stored and built.replayed else None
        hashes = {p.hash: p.key for name in reusable.names() for p in reusable.of(name)} if reusable else {}
        saved = draft.save(self.layout, version_id, hashes)
        key_index, index_keys = built.index.save()
        self.written += [*saved.written, *index_keys]
        if version_id:
            reason = run.operation if run else "rebuild" if stored is None else "definition"
            self.written += write_version(
                self.store,
                turn.definition,
                self.layout,
                saved,
                outcome,
                version_id=version_id,
                parent=head.version_id,
                run_id=turn.run_id,
                run=run,
                reason=reason,
                created_at=turn.now,
                watermark=head.watermark,
            )
        replayed = ["the definition changed, so every run was replayed"] if stored and self.is_outdated else []
        self.summary = Summary(
            version_id,
            counts=counts,
            files=len(run.files) if run else 0,
            notes=[*outcome.notes, *replayed, *messages.retraction(turn, stored, snapshot, head)],
            warnings=[*outcome.warnings, *messages.warnings_of(turn, outcome, head)],
        )
        own_bad_rows = quarantine_key(self.layout, version_id or "")
        head = head.replace(
            snapshot=saved.snapshot_key,
            key_index=key_index,
            version_id=version_id or head.version_id,
            bad_rows=bad_rows.standing_after(head.bad_rows, self._put_right(run), outcome, own_bad_rows),
        )
        return head.replace(last_run=self._store_run(run, head, outcome)) if run else head

    def _put_right(self, run: BronzeRun | None) -> set[str]:
        """The names of the files that a run corrects or retracts."""
        if run is None:
            return set()
        if run.retracted:
            return {file.path for earlier in self.history() for file in earlier.files if file.key in run.retracted}
        corrections = [] if run.holds_records else [file for file in run.files if file.corrects]
        return {name for file in corrections for name in (file.path, file.origin)}

    def _store_run(self, run: BronzeRun, head: Head, outcome: Outcome) -> str:
        dataset = self.turn.dataset
        records = record_index(outcome, dataset.key, dataset.kind == "series")
        index_key = put_addressed(self.store, run.prefix, "records", records) if records.records else None
        key = put_addressed(
            self.store,
            self.layout.merged,
            "run",
            run.replace(watermark=head.watermark, record_index=index_key, emptied=tuple(sorted(outcome.emptied))),
        )
        self.written += [key, *(file.key for file in run.files), *([index_key] if index_key else [])]
        return key
