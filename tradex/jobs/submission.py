"""Submitting a job: find what each dataset has to do, copy its local files into Bronze, and record it all."""

import posixpath
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from datetime import datetime
from enum import StrEnum
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from tradex.backend import Backend
from tradex.bronze import erasures, intake, rotation
from tradex.bronze.listings import listing_of
from tradex.bronze.paths import path_values, without_numbers
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import BronzeFile, run_prefix
from tradex.clock import TOLERANCE, later_than, utc_now
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.errors import ConfigError, TradexError
from tradex.failures import explain
from tradex.gold.checks.scope import dataset_basis, others_read
from tradex.gold.published import Published
from tradex.jobs.owners import process_name
from tradex.jobs.reconciler import sweep_orphans
from tradex.jobs.request import JobRequest, store_definition
from tradex.jobs.submitters import Mark
from tradex.models import jobs, nodes, runs, source_files
from tradex.models.states import RunState
from tradex.parallel import behind
from tradex.plurals import listed
from tradex.publish.clocks import ahead_of_clock
from tradex.publish.datasets import Head, Projection
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.silver.spec import is_outdated
from tradex.silver.watermarks import may_advance
from tradex.sources.files import SourceFile, left_by_variables, no_longer_matched, scan
from tradex.store.local import modified_ns

_EMPTY_IS_NEW_SECONDS = 2 * 86_400
_LONGEST_CLIENT_ID = 120
_LONG_COPY_BYTES = 64 << 20
_LOADING_MODULES = ("silver.parse_step", "silver.tables.loads.ruled", "readers.formats.delimited")


class Reason(StrEnum):
    """Why a dataset needs a run even if none of its files has changed."""

    POLLED = "its source is polled on every run"
    ANNOUNCED = "another system announced an update"
    REDEFINED = "its definition changed"
    RELISTED = "a file of its snapshot has come or gone"
    UNFINISHED = "an earlier run was cut short"
    WATERMARK = "its watermark can move"
    CHECKS = "its checks, or what they read, may have changed"


class Pending(Struct):
    """What one dataset has to do. With no reason and no file it has nothing to do."""

    name: str
    reasons: list[Reason] = field(default_factory=list)
    # Those that are new or have another signature, though perhaps the same bytes.
    files: list[SourceFile] = field(default_factory=list)
    known: dict[str, source_files.KnownFile] = field(default_factory=dict)
    present: dict[str, SourceFile] = field(default_factory=dict)
    # The paths of all its files, if together they are one snapshot.
    listing: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    is_marked_failing: bool = False

    def paths_to_load(self) -> list[str]:
        """The paths of `files`, less those whose bytes are the same as before."""
        return [file.path for file in self.files if not intake.only_touched(file, self.known.get(file.path))]


class Submission:
    """The runs of one job, gathered dataset by dataset and then recorded at once."""

    def __init__(self, backend: Backend, definition: Definition, folder: Path | None, client_id: str) -> None:
        if not 0 < len(client_id) <= _LONGEST_CLIENT_ID or not client_id.isprintable():
            raise ConfigError(f"A client id is 1 to {_LONGEST_CLIENT_ID} printable characters.")
        self.backend, self.definition, self.folder, self.client_id = backend, definition, folder, client_id
        self.warnings: list[str] = []
        self.report: Callable[[str], None] = lambda activity: None
        self.before_record: Callable[[], object] = lambda: None
        self.mark = Mark(backend.store)
        self._runs: list[runs.NewRun] = []
        self._errors: dict[str, TradexError] = {}
        self._recovered: list[str] = []

    def look_at(self, name: str) -> Pending:
        """Find what a dataset has to do, without opening a source file or changing anything."""
        store, dataset, pending = self.backend.store, self.definition.datasets[name], Pending(name)
        layout, source = DatasetLayout.of(name, dataset), dataset.effective_source
        with self.backend.ledger.read() as db:
            node = nodes.get(db, name)
            known = source_files.known(db, name)
        head = read_pointer(store, layout.head, Head).value
        projection = read_pointer(store, layout.projection, Projection).value
        pending.is_marked_failing = node is not None and node.status != RunState.SUCCEEDED
        is_settled = (head and head.token) == (node and node.settled)
        if self.folder and source.patterns:
            where = self.definition.where("datasets", name, "source")
            pending.present, pending.warnings = scan(source.patterns, self.folder, known, where)
            # An index that is out of step with the store cannot vouch for any file.
            pending.known = known if is_settled else {}
            pending.files = intake.changed(pending.present.values(), pending.known)
            _pass_over_empty_files(dataset, pending, is_settled)
            pending.listing = tuple(pending.present) if dataset.lists_files else ()
        pending.warnings += ahead_of_clock(head.committed_at if head else None, self.backend.clock())
        if head and (erased := erasures.read(store, name)) and erased.unfinished:
            pending.warnings.append("An erasure has not finished. If it was cut short, run `tradex rebuild`.")
        projects = dataset.projection.enabled and dataset.projection.auto_project
        shown = projection and (projection.snapshot, projection.watermark)
        lags = projects and head and head.version_id and shown != (head.snapshot, head.watermark)
        is_unfinished = (
            not is_settled or lags or (projection and projection.token) != (node and node.settled_projection)
        )
        is_repointed = head is not None and head.patterns not in ((), source.patterns)
        reasons = {
            Reason.POLLED if source.is_polled else Reason.ANNOUNCED: source.has_changed(self.backend.ledger, name),
            Reason.REDEFINED: is_repointed or (head is not None and is_outdated(store, self.definition, name, head)),
            Reason.RELISTED: bool(head and pending.listing and head.listing != listing_of(pending.listing)),
            Reason.UNFINISHED: bool(is_unfinished),
            Reason.CHECKS: head is not None and head.snapshot is not None and self._has_checks_due(name, head),
            Reason.WATERMARK: head is not None and may_advance(dataset, head, self.backend.clock()),
        }
        pending.reasons = [reason for reason, applies in reasons.items() if applies]
        return pending

    def _has_checks_due(self, name: str, head: Head) -> bool:
        if not set(others_read(self.definition, name)).isdisjoint(run.name for run in self._runs):
            return True
        return head.checked != dataset_basis(Published(self.backend.store, self.definition), name)

    @cached_property
    def _under_way(self) -> set[str]:
        with self.backend.ledger.read() as db:
            return {run.name for run in runs.unfinished(db)}

    def update(self, name: str, request: Mapping[str, Any] | None = None) -> None:
        """Take in what is new for a dataset. With a `request` it gets a run even if nothing is."""
        run_id, prefix = self.new_run(name)
        try:
            # What another job is about to write may be an edit that has since been undone, so only a run can tell.
            is_changing = name in self._under_way
            pending = self.look_at(name)
            known = {} if is_changing else pending.known
            touched = [file for file in pending.files if intake.only_touched(file, known.get(file.path))]
            self._note_touched(name, touched)
            files = [file for file in pending.files if file not in touched] if touched else pending.files
            if request or Reason.REDEFINED in pending.reasons:
                files = intake.changed([*files, *self._given_other_columns(pending)], {})
            if not (request or files or pending.reasons or is_changing):
                self.warnings += [f"{name}: {warning}" for warning in pending.warnings]
                self._recovered += [name] if pending.is_marked_failing else []
                return
            copies = self._copy(pending, files, prefix) if files else ()
            pending.warnings += self._left_behind(pending, copies)
            pending.warnings += _rewritten_folders(self.definition.datasets[name], pending, copies)
            asked = IngestRequest(prefix=prefix, files=copies, warnings=tuple(pending.warnings), **(request or {}))
            asked = asked.replace(listing=pending.listing, gone=self._gone(pending, copies))
            self.add(run_id, name, asked.replace(present=tuple(pending.present)) if is_changing else asked)
        except (TradexError, OSError) as error:
            self.add(run_id, name, IngestRequest(prefix=prefix))
            self._errors[run_id] = explain(error)

    def _gone(self, pending: Pending, files: Collection[BronzeFile]) -> tuple[str, ...]:
        filled = {path for path, file in pending.present.items() if file.size}
        dataset = self.definition.datasets[pending.name]
        return rotation.namesakes(dataset, pending.known, filled, files)

    def _left_behind(self, pending: Pending, copies: Collection[BronzeFile]) -> Iterator[str]:
        """A warning once a variable leads elsewhere. The run itself sees only edits of the patterns' own text."""
        dataset = self.definition.datasets[pending.name]
        if not (copies and self.folder) or dataset.is_one_snapshot:
            return
        paths = left_by_variables(dataset.effective_source.patterns, self.folder, pending.known)
        # A variable that holds the day or the year is meant to move on.
        if not paths or {without_numbers(file.path) for file in copies} & set(map(without_numbers, paths)):
            return
        hashes = {file.hash for file in copies}
        with self.backend.ledger.read() as db:
            rows = source_files.by_path(db, pending.name, paths).values()
        if left := sorted({row.origin for row in rows if row.bronze_key and row.hash not in hashes}):
            yield no_longer_matched(pending.name, left)

    def _given_other_columns(self, pending: Pending) -> list[SourceFile]:
        """The unchanged files that were skipped as copies, though their paths now tell their rows apart."""
        dataset, changed = self.definition.datasets[pending.name], {file.path for file in pending.files}
        return [
            pending.present[path]
            for path, known in pending.known.items()
            if known.origin != path
            and path in pending.present
            and path not in changed
            and path_values(dataset, path) != path_values(dataset, known.origin)
        ]

    def _copy(self, pending: Pending, files: list[SourceFile], prefix: str) -> tuple[BronzeFile, ...]:
        self.mark.place()
        if not self.backend.on_celery and sum(file.size for file in files) > _LONG_COPY_BYTES:
            # Importing takes one core, and copying leaves room for it.
            behind(lambda: [import_module(f"tradex.{name}") for name in _LOADING_MODULES])
        origins = {file.path: intake.origin_of(file.path, pending.known, pending.present) for file in files}
        files = [*files, *_skipped_copies(self.definition.datasets[pending.name], origins, pending)]
        with self.backend.ledger.read() as db:
            loaded = source_files.by_path(db, pending.name, [file.path for file in files if file.path in pending.known])
        copies = intake.copy_in(self.backend.store, prefix, files, lambda: self.report(f"copying {pending.name}"))
        return tuple(
            file.replace(origin=origins.get(file.path, file.path), seen_at=_seen_after(file, loaded.get(file.path)))
            for file in copies
        )

    def new_run(self, name: str) -> tuple[str, str]:
        """A run's id, and its place in Bronze."""
        run_id, source = runs.new_id(), self.definition.datasets[name].effective_source
        return run_id, run_prefix(source.system, name, self.backend.clock(), run_id)

    def add(self, run_id: str, name: str, request: IngestRequest) -> None:
        kind: runs.RunKind = "projection" if request.operation == "project" else "ingest"
        system = self.definition.datasets[name].effective_source.system
        self._runs.append(runs.NewRun(run_id, kind, name, request=request.to_document(), source_system=system))

    def _note_touched(self, name: str, files: Collection[SourceFile]) -> None:
        if files:
            with self.backend.ledger.write(names=[name]) as db:
                for file in files:
                    source_files.touch(db, name, file.path, file.size, file.signature)

    def record(self, request: JobRequest) -> str:
        """Write the job and its runs to the ledger, and give its id."""
        self.before_record()
        job_id, backend = runs.new_id(), self.backend
        owner, lease_until = (None, None) if backend.on_celery else (process_name(), backend.lease_end())
        sweep_orphans(backend.ledger)
        with backend.ledger.write(names=[*(run.name for run in self._runs), *self._recovered]) as db:
            digest = store_definition(db, self.definition)
            jobs.create(db, jobs.JobRow(job_id, self.client_id, digest, request.to_document(), owner, lease_until))
            runs.create(db, [replace(run, job_id=job_id) for run in self._runs])
            nodes.mark_healthy(db, self._recovered)
            for run_id, error in self._errors.items():
                runs.fail(db, [run_id], error)
        self.mark.remove()
        return job_id


def _seen_after(copy: BronzeFile, loaded: source_files.FileRow | None) -> datetime:
    """A copy is newer than the one that was loaded before it was made, even if that one's clock was a little ahead."""
    if loaded is None or loaded.seen_at > utc_now() + TOLERANCE:
        return copy.seen_at
    return later_than(loaded.seen_at, copy.seen_at)


def _pass_over_empty_files(dataset: Dataset, pending: Pending, is_settled: bool) -> None:
    """A file of no bytes is a quiet hour's, or a log that has just been started, unless it would take rows away."""
    is_emptied = dataset.load == "replace_file" and is_settled
    if dataset.kind != "table" or not (is_emptied or dataset.load in ("append", "upsert")):
        return
    never_read = [file for file in pending.files if not file.size and file.path not in pending.known]
    pending.files = [file for file in pending.files if file.size or (is_emptied and file.path in pending.known)]
    # Nothing records such a file, so its age says whether it has been told of.
    since = (time.time() - _EMPTY_IS_NEW_SECONDS) * 1e9 if pending.known else 0
    if new := [file.path for file in never_read if (modified_ns(file.signature) or since) >= since]:
        said = "is empty (0 bytes), so it adds" if len(new) == 1 else "are empty (0 bytes), so they add"
        pending.warnings.append(f"{listed(new, 3)} {said} no rows.")


def _rewritten_folders(dataset: Dataset, pending: Pending, copies: Collection[BronzeFile]) -> Iterator[str]:
    """A warning where Spark or the like has written a partition anew, under other names."""
    if dataset.kind != "table" or dataset.key or dataset.replace_by or dataset.load == "snapshot":
        return

    def folders(paths: Iterable[str]) -> set[str]:
        return {folder for folder, name in map(posixpath.split, paths) if name.startswith("part-") and "=" in folder}

    if not (with_new := folders(file.path for file in copies if file.path not in pending.known)):
        return
    hashes = {file.hash for file in copies}
    gone = folders(
        path for path, old in pending.known.items() if path not in pending.present and old.hash not in hashes
    )
    if rewritten := sorted((with_new & gone) - folders(pending.known.keys() & pending.present.keys())):
        yield (
            f"The files that were loaded from {listed([f'{folder}/' for folder in rewritten], 3)} have gone, "
            "and their rows count beside those of the new ones. If the new ones replace them, set load: snapshot."
        )


def _skipped_copies(dataset: Dataset, changed: Mapping[str, str], pending: Pending) -> list[SourceFile]:
    """The files that were skipped for having the bytes that a changed file had. `changed` has origins, by path."""
    paths, origins = changed.keys(), set(changed.values())
    before = {(known.origin, known.hash) for path in paths if (known := pending.known.get(path))}
    unchanged = pending.present.keys() - paths
    # A packed copy has a hash of its own. Where a file only adds rows, its copy never takes its place.
    may_be_packed = dataset.load not in ("append", "upsert")
    return [
        pending.present[path]
        for path, known in pending.known.items()
        if known.origin in origins
        and path in unchanged
        and ((known.origin, known.hash) in before or (may_be_packed and rotation.is_packed(path)))
    ]
