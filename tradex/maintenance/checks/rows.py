"""The invariants that only the rows themselves can show. The files are known to have their hashes."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tradex.clock import iso
from tradex.columnar import parquet
from tradex.columnar.hashing import hash_rows
from tradex.columnar.times import event_times
from tradex.config.definition import Definition
from tradex.gold.producer import result_fingerprint
from tradex.parallel import cpu_map
from tradex.publish.datasets import Part
from tradex.publish.results import Result
from tradex.silver.parts import Parts
from tradex.silver.quarantine import spell
from tradex.silver.series.observations import CODE, TIME
from tradex.store.base import Store

_KEYS_IN_MEMORY = 16_000_000


def row_count(store: Store, key: str) -> int:
    return int(pq.read_metadata(store.path(key)).num_rows)


def dataset_faults(parts: Parts) -> Iterator[str]:
    snapshot = parts.snapshot
    for partition in snapshot.partitions:
        listed = parts.of(partition.name)
        counted = sum(row_count(parts.store, part.key) for part in listed if part.role == "rows")
        if counted != partition.rows:
            yield f'The partition "{partition.name}" has {counted:,} rows, and its snapshot says {partition.rows:,}.'
    if snapshot.kind == "series":
        # A time lies in one partition, so a repeat cannot span two.
        groups = [[part for part in parts.of(name) if part.role == "rows"] for name in parts.names()]
        repeats = [_repeated_key(parts, group, (TIME, CODE)) for group in groups]
    else:
        repeats = [_repeated_key(parts, list(parts.between()), snapshot.key)] if snapshot.key else []
    if repeated := next(filter(None, repeats), None):
        yield f"More than one row has the key {repeated}."


def _repeated_key(parts: Parts, files: Sequence[Part], key: Sequence[str]) -> str | None:
    """Compares one share of the hashes at a time, so that memory does not grow with the table."""
    shares = -(-sum(part.rows for part in files) // _KEYS_IN_MEMORY)
    for share in range(shares):

        def hashes_of(part: Part, share: int = share) -> np.ndarray:
            hashes = hash_rows(parts.read(part, key), key)
            return hashes[hashes % np.uint64(shares) == share]

        hashes = np.concatenate(cpu_map(hashes_of, files))
        hashes.sort()
        if len(suspects := hashes[1:][hashes[1:] == hashes[:-1]][:100]):
            tables = (parts.read(part, key) for part in files)
            alike = pa.concat_tables(table.filter(np.isin(hash_rows(table, key), suspects)) for table in tables)
            [(spelt, count)] = Counter(spell(alike, row) for row in range(alike.num_rows)).most_common(1)
            if count > 1:
                return spelt
    return None


def result_faults(store: Store, definition: Definition, result: Result) -> Iterator[str]:
    counted = sum(row_count(store, file.key) for file in result.files if file.key)
    if counted != result.row_count:
        yield f"Its files have {counted:,} rows, and its manifest says {result.row_count:,}."
    if result.cutoff is None:
        return
    sparse = {name for name, dataset in definition.datasets.items() if dataset.sparse}
    sparse.update(pin.name for pin in result.inputs if pin.coverage and pin.coverage.is_sparse)
    marks = [pin.watermark for pin in result.inputs if pin.watermark is not None and pin.name not in sparse]
    if result.kind == "report" and marks and result.cutoff > min(marks):
        yield f"Its cutoff, {iso(result.cutoff)}, is after a watermark of its inputs, {iso(min(marks))}."
    columns = _time_columns(definition, result)
    for key in result.outputs.files if columns else ():
        times = event_times(parquet.read(store.path(key), columns), columns, definition.timezone)
        if len(times) and times.max() > result.cutoff:
            yield f"It has a row at {iso(int(times.max()))}, after its cutoff, {iso(result.cutoff)}."
            return


def _time_columns(definition: Definition, result: Result) -> tuple[str, ...]:
    """Those that hold the event time of its rows, if it shows one."""
    if result.kind == "metric":
        return (TIME,)
    report = definition.reports.get(result.name)
    dataset = definition.datasets.get(report.source or "") if report else None
    if not (report and dataset) or result.definition != result_fingerprint(definition, result.name):
        return ()
    # With a join or another definition of the dataset, the columns or the cutoff may be another table's.
    is_alone = sum(pin.watermark is not None for pin in result.inputs) == 1
    shown = set(parquet.schema_from_text(result.arrow_schema).names) - set(report.derive)
    return dataset.event_time if is_alone and shown.issuperset(dataset.event_time) else ()
