"""Bringing the ledger up to the pointers of results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress

from tradex.backend import Backend
from tradex.clock import from_micros
from tradex.errors import DataError, StoreError
from tradex.models import results, updates
from tradex.models.ledger import Transaction
from tradex.publish.results import Result


def partitions_of(backend: Backend, timezone: str, result: Result, before: Result | None = None) -> dict[str, int]:
    """The rows of each date of a report that has a time column, and otherwise of each stored partition.

    It may read the result's files, so it comes before the transaction. `before` is the version that this one follows.
    """
    if result.kind == "report" and result.row_count and (time := result.coverage and result.coverage.time):
        from tradex.gold.dates import rows_by_date

        known = {}
        if before and len(result.files) > 1:
            with backend.ledger.read() as db:
                known = results.partition_rows(db, result.name, before.run_id)
        # An index is no reason to fail a run: labels may be no dates, and verify tells of a damaged file.
        with suppress(DataError, StoreError, ValueError, OSError):
            rows = rows_by_date(backend.store, result, time, timezone, before, known)
            if sum(rows.values()) == result.row_count:
                return rows
    return stored_partitions(result)


def stored_partitions(result: Result) -> dict[str, int]:
    stored = Counter[str]()
    for file in (file for file in result.files if file.key):
        stored[file.whole_partition] += file.rows
    return stored


def record_results(
    db: Transaction, published: Sequence[Result], partitions: Mapping[str, Mapping[str, int]], bucket: str | None
) -> None:
    """`partitions` has the answer of `partitions_of` for each, by name."""
    results.record(db, [_row(result, partitions[result.name]) for result in published])
    updates.record(db, [result.update(bucket) for result in published if result.kind == "metric" or result.series_file])


def _row(result: Result, partitions: Mapping[str, int]) -> results.ResultRow:
    cutoff = None if result.cutoff is None else from_micros(result.cutoff)
    return results.ResultRow(result.name, result.run_id, result.version_ts, cutoff, partitions)
