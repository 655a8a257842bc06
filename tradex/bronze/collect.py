"""Collect what a run brings into Bronze, whatever its source."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field

from tradex.bronze import erasures, intake, rotation
from tradex.bronze.arrivals import Arrivals, skipped_states, sort_arrivals
from tradex.bronze.copies import copy_path
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import REMOTE, BronzeFile, BronzeRun
from tradex.clock import from_micros
from tradex.config.datasets import Dataset
from tradex.models import source_files
from tradex.models.source_files import KnownFile
from tradex.publish.attempt import Attempt
from tradex.publish.layout import DatasetLayout
from tradex.sources.fetches import Fetch, Fetched, FetchedPage, Position, StoredColumns, StoredTimes
from tradex.sources.files import SourceFile
from tradex.store.base import Store


class Collected(Struct):
    """What a run brings. It starts with the last run's cursor."""

    cursor_type: str
    cursor: str | None
    validators: dict[str, str]
    # Whether the dataset has had rows, which an empty answer could take away.
    has_rows: bool = False
    # The key that the source has told.
    key: tuple[str, ...] = ()
    stored: StoredColumns = lambda columns: ()
    stored_times: StoredTimes = lambda column, span: ()
    arrivals: Arrivals = field(default_factory=Arrivals)
    events: tuple[dict[str, Any], ...] = ()
    warnings: list[str] = field(default_factory=list)


def collect(
    attempt: Attempt,
    name: str,
    request: IngestRequest,
    into: Collected,
    folder: Path,
    now: datetime,
    history: Callable[[], list[BronzeRun]],
    *,
    backfills: bool,
    reconsiders: bool = False,
    fetches: bool = True,
) -> None:
    """Take the files that the submitter has put in Bronze, or else what the source fetches.

    `reconsiders` says that an edit may have made newer states of the files that were skipped as repeats.
    """
    backend, dataset = attempt.backend, attempt.definition.datasets[name]
    asks = fetches and not request.files
    fetched = _fetch(attempt, name, request, into, folder / "pages", now, backfills) if asks else Fetched()
    into.events, into.key = fetched.events, fetched.key
    into.warnings += fetched.warnings
    # With no cursor a backfill has none to hold back, and what it loads is the last answer from now on.
    has_no_cursor = fetched.cursor_type == into.cursor_type == "none"
    if fetched.position and (request.reset_cursor or not backfills or has_no_cursor):
        into.cursor_type, into.cursor = fetched.cursor_type, fetched.position.cursor
        into.validators = dict(fetched.position.validators)
    if request.present:
        with backend.ledger.read() as db:
            request = _after_earlier_jobs(request, dataset, source_files.known(db, name))
    files = list(request.files)
    if fetched.files:
        with backend.ledger.read() as db:
            found = intake.changed(fetched.files, source_files.known(db, name))
        files = intake.copy_in(backend.store, request.prefix, found, lambda: attempt.report("copying files"))
    again, left = _skipped_states(attempt, name, request.prefix, files, history(), folder) if reconsiders else ([], {})
    if files or again:
        into.arrivals = sort_arrivals(backend.ledger, backend.store, name, dataset, files, history, request.gone, again)
    into.arrivals.overtaken = left
    if fetched.pages:
        is_whole = dataset.takes_whole_answers and fetched.cursor_type == "none"
        into.arrivals.to_load += _keep_pages(backend.store, request.prefix, fetched.pages, is_whole)


def _skipped_states(
    attempt: Attempt, name: str, prefix: str, coming: Sequence[BronzeFile], runs: list[BronzeRun], folder: Path
) -> tuple[list[BronzeFile], dict[str, list[str]]]:
    """The copies to load, and `Arrivals.overtaken`. Bronze has their bytes, so the files need not be there."""
    store = attempt.backend.store
    with attempt.backend.ledger.read() as db:
        known = source_files.known(db, name)
    twins, overtaken = skipped_states(attempt.definition.datasets[name], known, runs, coming)
    sources = [SourceFile(path, 0, "", str(copy_path(store, twin.key, folder))) for path, twin in twins.items()]
    copies = intake.copy_in(store, prefix, sources, lambda: None) if sources else []
    again = [copy.replace(signature=known[copy.path].signature, repeats=twins[copy.path].origin) for copy in copies]
    return again, overtaken


def _after_earlier_jobs(request: IngestRequest, dataset: Dataset, known: Mapping[str, KnownFile]) -> IngestRequest:
    """Add the renamings that the submitter could not see, since the jobs that load those files had not ended."""
    present = set(request.present)
    changed = {file.path for file in request.files if file.path in known and known[file.path].hash != file.hash}
    files = tuple(
        file.replace(origin=intake.origin_of(file.path, known, present)) if file.path in changed else file
        for file in request.files
    )
    gone = rotation.namesakes(dataset, known, present, files)
    return request.replace(files=files, gone=tuple(dict.fromkeys([*request.gone, *gone])))


def _fetch(
    attempt: Attempt, name: str, request: IngestRequest, last: Collected, folder: Path, now: datetime, backfills: bool
) -> Fetched:
    dataset = attempt.definition.datasets[name]
    start, end = (None if edge is None else from_micros(edge) for edge in (request.start, request.end))
    source = dataset.effective_source
    folder.mkdir()
    # A first load whose list moved between tries has published rows, and set no cursor.
    is_first = not last.cursor and (not last.has_rows or (source.has_cursor and not dataset.replace_by))
    fetch = Fetch(
        backend=attempt.backend,
        name=name,
        dataset=dataset,
        timezone=attempt.definition.timezone,
        now=now,
        position=Position() if backfills else Position(last.cursor, last.validators),
        notes=last.validators,
        window=(start, end) if backfills else None,
        folder=folder,
        has_rows=last.has_rows,
        journal=None
        if backfills or not is_first or erasures.read(attempt.backend.store, name)
        else f"{DatasetLayout.of(name, dataset).staging}pages/",
        stored=last.stored,
        stored_times=last.stored_times,
        function=attempt.definition.function(source.function) if source.function else None,
        tick=lambda: attempt.report("fetching"),
    )
    return source.fetch(fetch) or Fetched()


def _keep_pages(store: Store, prefix: str, pages: Sequence[FetchedPage], is_whole: bool) -> list[BronzeFile]:
    """Copy pages into Bronze. Those that are the whole of a lookup table correct the earlier ones."""
    kept = intake.copy_in(store, prefix, [SourceFile(p.name, 0, "", str(p.path)) for p in pages], lambda: None)
    return [
        file.replace(
            path=page.request,
            origin=REMOTE,
            signature="",
            corrects=is_whole,
            is_empty=not (page.records or page.states_types),
            deletes=page.deletes,
        )
        for page, file in zip(pages, kept, strict=True)
    ]
