"""The quarantined rows that are not yet corrected or retracted, which the head lists. Versions keep them all."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tradex.bronze.runs import BronzeRun
from tradex.columnar import parquet
from tradex.columnar.hashing import hash_rows
from tradex.columnar.matching import surplus
from tradex.publish.datasets import BadRows
from tradex.silver.replay import Outcome
from tradex.store.base import Store

# A record comes again on another page, and from another request.
_IDENTITY = ("column", "reason", "row")


def read_listed(store: Store, listed: Sequence[BadRows]) -> Iterator[pa.Table]:
    """The rows that a head lists, the newest version's first."""
    for key in dict.fromkeys(entry.key for entry in reversed(listed)):
        table = parquet.read(store.path(key))
        files = pa.array([entry.file for entry in listed if entry.key == key], pa.string())
        yield table.filter(pc.is_in(table["file"], files))


def drop_known(store: Store, listed: Sequence[BadRows], outcome: Outcome) -> None:
    """Count a bad record that a poll brings again as a duplicate."""
    if not listed or not outcome.counts.quarantined:
        return
    arrived, known = pa.concat_tables(outcome.quarantined), pa.concat_tables(read_listed(store, listed))
    fresh = arrived.filter(surplus(hash_rows(arrived, _IDENTITY), hash_rows(known, _IDENTITY)))
    outcome.quarantined = [fresh]
    outcome.counts.quarantined -= len(arrived) - len(fresh)
    outcome.counts.duplicate += len(arrived) - len(fresh)


def put_right(run: BronzeRun, history: Callable[[], list[BronzeRun]]) -> set[str]:
    """The names of the files that a run corrects or retracts."""
    if run.retracted:
        return {file.path for earlier in history() for file in earlier.files if file.key in run.retracted}
    return {name for file in run.files if file.corrects and not run.holds_records for name in (file.path, file.origin)}


def remaining(listed: Sequence[BadRows], mended: Collection[str], outcome: Outcome, key: str) -> tuple[BadRows, ...]:
    """The head's list after a run that put the `mended` files right, and whose own bad rows are at `key`."""
    counts: Counter[str] = Counter()
    for table in outcome.quarantined:
        counts.update({entry["values"]: entry["counts"] for entry in pc.value_counts(table["file"]).to_pylist()})
    added = (BadRows(file=file, key=key, rows=rows) for file, rows in counts.items())
    return (*(entry for entry in listed if entry.file not in mended), *added)
