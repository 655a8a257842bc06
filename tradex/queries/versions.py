"""The versions of a dataset, series, report or metric."""

from collections.abc import Iterator
from datetime import datetime

from msgspec import Struct

from tradex.publish.datasets import Head, Projection
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Result
from tradex.queries.documents import moment
from tradex.queries.names import Named
from tradex.silver.versions import versions_back
from tradex.store.base import Store


class VersionEntry(Struct, frozen=True):
    version: str
    created_at: datetime
    # In all, once it was made.
    rows: int
    reason: str
    run_id: str
    previous: str | None
    # A dataset's watermark, or a result's cutoff.
    complete_to: datetime | None
    projected: bool = True
    # Datasets only: what became of the rows that it read.
    added: int | None = None
    revised: int | None = None
    replaced: int | None = None
    ignored: int | None = None
    held: int | None = None
    quarantined: int | None = None
    files: tuple[str, ...] = ()
    updated: int | None = None
    deleted: int | None = None


def list_versions(store: Store, named: Named) -> Iterator[VersionEntry]:
    """The versions, newest first. Those of one series leave out the loads that brought only other series."""
    if isinstance(named.layout, DatasetLayout):
        yield from _of_dataset(store, named, named.layout)
        return
    version_id = named.current.version_ts if isinstance(named.current, Result) else None
    while version_id:
        result = Result.load(store, named.layout.manifest(version_id))
        yield VersionEntry(
            version=version_id,
            created_at=result.created_at,
            rows=result.row_count,
            reason=result.trigger,
            run_id=result.run_id,
            previous=result.previous,
            complete_to=moment(result.cutoff),
        )
        version_id = result.previous


def _of_dataset(store: Store, named: Named, layout: DatasetLayout) -> Iterator[VersionEntry]:
    head = read_pointer(store, layout.head, Head).value
    shown = named.current.version_id if isinstance(named.current, Projection) else ""
    for version in versions_back(store, layout, head.version_id if head else None):
        if named.code and version.reason == "ingest" and named.code not in version.series_codes:
            continue
        counts = version.counts
        yield VersionEntry(
            version=version.version_id,
            created_at=version.created_at,
            rows=version.total_rows,
            reason=version.reason,
            run_id=version.run_id,
            previous=version.parent,
            complete_to=moment(version.watermark),
            projected=version.version_id <= shown,
            added=counts.new,
            revised=counts.revised,
            replaced=counts.replaced,
            updated=counts.updated,
            deleted=counts.deleted,
            ignored=counts.ignored,
            held=counts.held,
            quarantined=counts.quarantined,
            files=version.source_files,
        )
