"""The quarantined rows that are not yet corrected or retracted, which the head lists. Versions keep them all."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.columnar import parquet
from tradex.columnar.hashing import hash_rows
from tradex.columnar.matching import surplus
from tradex.publish.datasets import BadRows
from tradex.silver.replay import Outcome, Replay
from tradex.store.base import Store

# A record comes again on another page, and from another request.
_IDENTITY = ("column", "reason", "row")


def read_listed(store: Store, listed: Sequence[BadRows]) -> Iterator[pa.Table]:
    """The rows that a head lists, the newest version's first."""
    for key in dict.fromkeys(entry.key for entry in reversed(listed)):
        table = parquet.read(store.path(key))
        files = pa.array([entry.file for entry in listed if entry.key == key], pa.string())
        yield table.filter(pc.is_in(table["file"], files))


def drop_known(store: Store, listed: Sequence[BadRows], run: BronzeRun, outcome: Outcome) -> None:
    """Count a bad record that a poll brings again as a duplicate. One that a read of all rows lacks is mended."""
    if not listed or not (outcome.counts.quarantined or run.read_all):
        return
    known = pa.concat_tables(read_listed(store, listed))
    arrived = pa.concat_tables(outcome.quarantined or [known.slice(0, 0)])
    # A replay has kept no bad row of the runs before such a read.
    if run.read_all and (outcome.replayed or len(_unknown(known, arrived))):
        outcome.restates_bad_rows = True
        return
    fresh = _unknown(arrived, known)
    outcome.quarantined = [fresh]
    outcome.counts.quarantined -= len(arrived) - len(fresh)
    outcome.counts.duplicate += len(arrived) - len(fresh)


def _unknown(arrived: pa.Table, known: pa.Table) -> pa.Table:
    return arrived.filter(surplus(hash_rows(arrived, _IDENTITY), hash_rows(known, _IDENTITY)))


def note_earlier(replay: Replay, run: BronzeRun, file: BronzeFile, bad: Sequence[pa.Table], outcome: Outcome) -> None:
    """Keep the bad rows that a replay finds in an earlier run, unless their file was put right since."""
    if not bad or file.key in replay.retracted_at:
        return
    if has_read_all(replay, run.sequence):
        return
    if run.holds_records and outcome.still_bad:
        outcome.still_bad.append(_unknown(pa.concat_tables(bad), pa.concat_tables(outcome.still_bad)))
    elif not any(file.origin in put_right(later, list) for later in replay.runs if later.sequence > run.sequence):
        outcome.still_bad += bad


def has_read_all(replay: Replay, after: int = 0) -> bool:
    """Whether a run after that one has read every row, and still counts."""
    later = (run for run in replay.runs if run.sequence > after and run.read_all)
    return any(run.files[0].key not in replay.retracted_at for run in later)


def restate(outcome: Outcome, run: BronzeRun | None) -> None:
    """Have a version hold all the rows that are bad by its definition, since another one may have mended some."""
    if run and run.holds_records and outcome.quarantined and outcome.still_bad:
        outcome.still_bad = [_unknown(pa.concat_tables(outcome.still_bad), pa.concat_tables(outcome.quarantined))]
    outcome.quarantined += outcome.still_bad
    outcome.restates_bad_rows = True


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
    kept = () if outcome.restates_bad_rows else (entry for entry in listed if entry.file not in mended)
    return (*kept, *added)
