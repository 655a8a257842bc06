"""Gathering what a run brings: files, pages from a server, another system's projection, or a retraction."""

from collections.abc import Callable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from msgspec import Struct, field
from sqlalchemy import select

from tradex.bronze import index, intake
from tradex.bronze.request import IngestRequest
from tradex.bronze.runs import REMOTE, BronzeFile, BronzeRun
from tradex.clock import from_micros
from tradex.config.datasets import Dataset
from tradex.config.sources import ExternalSource
from tradex.errors import ConfigError, SourceError, suggest
from tradex.models.control_tables import event_log
from tradex.models.ledger import Ledger
from tradex.publish.attempt import Attempt
from tradex.sources import external
from tradex.sources.files import SourceFile


class Collected(Struct):
    cursor_type: str
    cursor: str | None
    validators: dict[str, str]
    # Whether the dataset has had rows, which an empty answer could take away.
    has_rows: bool = False
    arrivals: index.Arrivals = field(default_factory=index.Arrivals)
    events: tuple[dict[str, Any], ...] = ()
    retracted: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)


def source_system(dataset: Dataset) -> str:
    return dataset.source.system if dataset.source else "write"


def is_remote(dataset: Dataset) -> bool:
    source = dataset.source
    return bool(source and (source.http or (source.feed and source.feed.url)))


def pending_events(ledger: Ledger, name: str) -> list[dict[str, Any]]:
    waiting = select(event_log.c.event_payload).where(event_log.c.processed_at.is_(None))
    with ledger.read() as db:
        events = db.scalars(waiting.order_by(event_log.c.created_at)).all()
    return [event for event in events if event["dataset_id"] == name]


def collect(attempt: Attempt, name: str, request: IngestRequest, into: Collected, folder: Path, now: datetime) -> None:
    backend, dataset = attempt.backend, attempt.definition.datasets[name]
    files: Sequence[BronzeFile] = request.files
    if not files and is_remote(dataset):
        _poll(attempt, dataset, request, into, folder, now)
        return
    if not files and dataset.source and dataset.source.external:
        into.events = tuple(pending_events(backend.ledger, name))
        with backend.ledger.read() as db:
            known = index.known_files(db, name)
        found = intake.Inventory(_announced(attempt, dataset.source.external, into)).changed(known)
        files = intake.copy_in(backend.store, request.prefix, found, lambda: attempt.report("copying files"))
    into.arrivals = index.sort_arrivals(backend.ledger, backend.store, name, dataset, files)


def _announced(attempt: Attempt, source: ExternalSource, into: Collected) -> dict[str, SourceFile]:
    found: dict[str, SourceFile] = {}
    for event in {(event["bucket"], event["projections_path"]): event for event in into.events}.values():
        try:
            found |= {file.path: file for file in external.find(source, event, attempt.backend.store)}
        except SourceError as error:
            # A wrong event must not stand in the way of the right one that follows it.
            if event is into.events[-1]:
                raise
            into.warnings.append(str(error))
    return found


def _poll(
    attempt: Attempt, dataset: Dataset, request: IngestRequest, into: Collected, folder: Path, now: datetime
) -> None:
    from tradex.sources.remote import Position, fetch

    backfills = request.operation == "backfill"
    start, end = (None if edge is None else from_micros(edge) for edge in (request.start, request.end))
    (folder / "pages").mkdir()
    fetched = fetch(
        dataset,
        Position() if backfills else Position(into.cursor, into.validators),
        folder / "pages",
        timezone=attempt.definition.timezone,
        now=now,
        window=(start, end) if backfills else None,
        keeps_empty=into.has_rows,
        tick=lambda: attempt.report("fetching"),
    )
    into.warnings += fetched.warnings
    if request.reset_cursor or not backfills:
        into.cursor_type, into.cursor = fetched.cursor_type, fetched.position.cursor
        into.validators = dict(fetched.position.validators)
    # With no cursor, each answer is the whole of a lookup table.
    is_whole = dataset.is_lookup and fetched.cursor_type == "none"
    pages = [SourceFile(page.name, 0, "", str(page.path)) for page in fetched.pages]
    kept = intake.copy_in(attempt.backend.store, request.prefix, pages, lambda: None)
    into.arrivals.to_load = [
        file.replace(path=page.request, origin=REMOTE, signature="", corrects=is_whole, is_empty=not page.records)
        for page, file in zip(fetched.pages, kept, strict=True)
    ]


def to_retract(name: str, target: str, history: Callable[[], list[BronzeRun]]) -> tuple[str, ...]:
    """The Bronze keys of a run, or of every copy of a file, that are not retracted yet."""
    runs = history()
    chosen = [run for run in runs if len(target) >= 8 and run.run_id.startswith(target)]
    files = [file for run in chosen or runs for file in run.files]
    if exact := [file for file in files if file.key == target]:
        files = exact
    elif not chosen:
        origins = {file.origin for file in files if file.path == target}
        origins = origins or {file.origin for file in files if file.path.endswith(f"/{target}")}
        if not origins:
            offer = suggest(target, {file.path for file in files})
            raise ConfigError(f'{name} has loaded no file or run "{target}".{offer}')
        if len(origins) > 1:
            raise ConfigError(f'"{target}" could be {" or ".join(sorted(origins))}. Give the whole path.')
        files = [file for file in files if file.origin in origins]
    gone = {key for run in runs for key in run.retracted}
    return tuple(file.key for file in files if file.key not in gone)
