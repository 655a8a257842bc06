"""The step that writes a dataset: collect, commit, project, and tell the ledger."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache

from msgspec import to_builtins

from tradex.bronze import index
from tradex.bronze.collect import Collected, collect, to_retract
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import BronzeRun, history, newest_first
from tradex.clock import later_than
from tradex.errors import ConfigError, StoreError, TransientError
from tradex.models import runs
from tradex.models.states import RunState
from tradex.publish.attempt import Attempt
from tradex.publish.datasets import Head, Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import Pointer, read_pointer
from tradex.publish.summary import Summary
from tradex.silver import settling
from tradex.silver.commit import Commit
from tradex.silver.projection import project, refresh_tree
from tradex.silver.turn import Turn


class Ingest:
    def __init__(self, attempt: Attempt, run_id: str, name: str, request: IngestRequest) -> None:
        self.attempt, self.run_id, self.name, self.request = attempt, run_id, name, request
        self.backend, self.store = attempt.backend, attempt.backend.store
        self.dataset = attempt.definition.datasets[name]
        self.layout = DatasetLayout.of(name, self.dataset)
        self.summary = Summary()
        self.collected: Collected | None = None
        self.unused: list[str] = []
        self.did_work = request.operation != "ingest"

    def run(self) -> None:
        with self.backend.ledger.read() as db:
            settled = settling.read_settled(db, self.name)
        pointer = read_pointer(self.store, self.layout.head, Head)
        head = pointer.value
        past = cache(lambda: history(self.store, self.name, head))
        if head is None or head.token != settled.head:
            self._settle(head, None if head else past())
        if head and head.run_id == self.run_id:
            self._recall(head)
        elif self.request.operation != "project":
            last = next(newest_first(self.store, head), None) if head else next(reversed(past()), None)
            head = self._commit(pointer, last, past)
        self._publish(head, settled)

    def _settle(self, head: Head | None, found: list[BronzeRun] | None = None) -> None:
        successful = newest_first(self.store, head) if head else reversed(found or [])
        unsettled = settling.settle_store(self.backend, self.layout, head, successful)
        with self.backend.ledger.write() as db:
            self.attempt.fence(self.run_id, db)
            settling.record_head(db, self.name, self.dataset, head, unsettled)

    def _recall(self, head: Head) -> None:
        """An earlier attempt at this run committed, and died before it could say so."""
        self.did_work = True
        if head.version_id:
            version = Version.load(self.store, self.layout.version_manifest(head.version_id))
            if version.run_id == self.run_id:
                self.summary = Summary(version.version_id, counts=version.counts, files=len(version.source_files))

    def _commit(
        self, pointer: Pointer[Head], last: BronzeRun | None, past: Callable[[], list[BronzeRun]]
    ) -> Head | None:
        head, request = pointer.value, self.request
        now = later_than(head.committed_at if head else last.created_at if last else None, self.backend.clock())
        if head:
            collected = Collected(head.cursor_type, head.cursor, head.validators)
        else:
            collected = (
                Collected(last.cursor_type, last.cursor_end, last.validators) if last else Collected("none", None, {})
            )
        collected.has_rows = bool(head and head.version_id)
        self.collected = collected
        # Not while they were copied: a busy disk holds up the submitter, and no step has work yet.
        self.store.start_sync(file.key for file in request.files)
        with self.store.scratch(self.layout.staging) as folder:
            if request.operation in ("ingest", "backfill"):
                collect(self.attempt, self.name, request, collected, folder, now)
            elif request.operation == "retract":
                collected.retracted = to_retract(self.name, request.target or "", past)
                if not collected.retracted:
                    collected.arrivals.notes.append(f"{request.target} is retracted already")
            repairs = request.operation == "rebuild" and request.force
            turn = Turn(self.attempt.definition, self.name, self.run_id, request, collected, head, last, now)
            commit = Commit(self.attempt, self.layout, turn, pointer, past, repairs)
            moved = commit.apply(folder)
        self.summary = commit.summary
        self.summary.notes += collected.arrivals.notes
        self.summary.warnings += collected.warnings
        self.did_work |= commit.kept_run or bool(self.summary.version or self.summary.notes or self.summary.warnings)
        loaded = collected.arrivals.to_load
        unused = {file.key for file in (*request.files, *loaded)} - {file.key for file in loaded if commit.kept_run}
        self.unused = sorted(unused)
        if not commit.kept_run:
            collected.arrivals.repeats += [file.replace(key="") for file in loaded]
        if moved is not pointer:
            self._settle(moved.value)
        return moved.value

    def _publish(self, head: Head | None, settled: settling.Settled) -> None:
        store, layout, request, spec = self.store, self.layout, self.request, self.dataset.projection
        pointer = read_pointer(store, layout.projection, Projection)
        trusted = pointer.value and pointer.value.token == settled.projection and not request.force
        shown = pointer.value if trusted and request.operation != "rebuild" else None
        if request.operation == "project" and not (head and head.version_id):
            raise ConfigError(f"{self.name} has no version to project. Run `tradex run {self.name}` first.")
        if head and spec.enabled and (spec.auto_project or request.operation == "project"):
            self.attempt.report("projecting")
            version_id = request.target if request.operation == "project" else None
            moved = project(
                store,
                layout,
                pointer,
                head,
                self.backend.clock(),
                self._fence,
                version_id=version_id,
                force=request.force,
            )
            if request.operation == "project":
                said = "was projected already; --force does it again" if moved is pointer else "is projected"
                self.summary.notes.append(f"{version_id or head.version_id} {said}")
            pointer = moved
        elif self.summary.version:
            how = f"tradex project {self.name}" if spec.enabled else "set projection: {enabled: true}"
            self.summary.notes.append(f"{self.summary.version} is stored. For readers and metrics to see it: {how}")
        projection = pointer.value
        if projection and projection != shown:
            self._fence()
            refresh_tree(store, layout, projection, shown)
        self._clear_staging()
        self._finish(projection, shown)

    def _fence(self) -> None:
        self.attempt.fence(self.run_id)

    def _clear_staging(self) -> None:
        self._fence()
        try:
            self.store.clear(self.layout.staging)
        except (OSError, StoreError, TransientError) as error:
            self.summary.warnings.append(f"The data is published, but staging/ could not be emptied: {error}")

    def _finish(self, projection: Projection | None, shown: Projection | None) -> None:
        news = projection if projection != shown else None
        snapshot, before = (Snapshot.load(self.store, p.snapshot) if news and p else None for p in (projection, shown))
        self.summary.rows = projection.total_data_points if projection else None
        self.summary.warnings[:0] = self.request.warnings
        with self.backend.ledger.write() as db:
            self.attempt.fence(self.run_id, db)
            if news and snapshot:
                update = news.update(self.layout, self.store.bucket, self.dataset.description)
                settling.record_projection(db, update, news, snapshot, before)
            if self.collected:
                index.note_files(db, self.name, self.collected.arrivals.repeats)
                settling.mark_processed(db, self.collected.events, self.run_id)
            if self.did_work:
                runs.move(db, RunState.SUCCEEDED, {self.run_id: {"summary": to_builtins(self.summary)}})
            else:
                runs.discard(db, [self.run_id])
                runs.mark_healthy(db, [self.name])
        # Vacuum takes whatever this leaves.
        with suppress(OSError, StoreError, TransientError):
            self.store.delete(self.unused)
