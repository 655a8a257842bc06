"""The keys whose rows a snapshot holds, but has had quarantined. They are not lacking, so they are not deleted."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from tradex.columnar.hashing import Hashes, among, hash_rows
from tradex.columnar.times import integers
from tradex.errors import DataError, MissingColumnError
from tradex.expressions.rows.parser import parse_row
from tradex.plurals import counted
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.difference import Difference, count, key_hashes
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.log import GONE
from tradex.silver.tables.schemas import conform


def spare(load: Load, change: Difference, flawed: Sequence[Staged]) -> Iterator[str]:
    """Take such keys out of what goes, given the snapshot's files that have bad rows. Yields the warnings."""
    draft, name = load.draft, load.replay.name
    if not (flawed and draft.snapshot.key and count(lacked := change.deleted(draft))):
        return
    keys, spared = _all_keys(load, flawed), 0
    for gone, some in zip(change.gone, lacked, strict=True):
        stays = some.chosen & (keys is None or among(key_hashes(draft, some.part), keys))
        gone.chosen, spared = gone.chosen & ~stays, spared + int(stays.sum())
    if keys is None:
        yield (
            f"{flawed[0].delivery.label} has a bad row whose key cannot be read, so none of the rows that it lacks "
            f"({spared:,}) was deleted from {name}. Mend that row."
        )
    elif spared:
        yield f"{counted(spared, 'key')} came only in a quarantined row, so {name} keeps what it had for each."


def _all_keys(load: Load, flawed: Sequence[Staged]) -> Hashes | None:
    """The sorted keys of good and bad rows, from reading all else as text. None if some row's key does not read."""
    dataset, schema, key = load.dataset, load.draft.schema, load.draft.snapshot.key
    typed = {*key, *(parse_row(dataset.delete_when).columns if dataset.delete_when else ())}
    derive: dict[str, str] = {}
    for name, formula in reversed(dataset.derive.items()):
        if name in typed:
            typed, derive = typed | parse_row(formula).columns, {name: formula, **derive}
    # Any other formula would refuse the row for the same bad value.
    datasets = {**load.replay.definition.datasets, load.replay.name: dataset.model_copy(update={"derive": derive})}
    replay = replace(load.replay, definition=load.replay.definition.model_copy(update={"datasets": datasets}))
    stager = load.stager_type()(replay, load.draft, load.index)
    known = pa.schema([field if field.name in typed else field.with_type(pa.string()) for field in schema])
    key_schema = pa.schema([schema.field(name) for name in key])

    def hashed(batches: Iterator[pa.Table]) -> list[Hashes]:
        live = (one.filter(integers(one[GONE]) == 0) if GONE in one.column_names else one for one in batches)
        return [hash_rows(conform(batch, key_schema), key) for batch in live]

    found = [np.empty(0, np.uint64)]
    for one in flawed:
        options = stager.options(one.delivery.run, known)
        declared = {name: kind for name, kind in options.declared.items() if name in typed}
        options = replace(options, declared=declared, numeric=options.numeric & typed, required=key)
        options = replace(options, event_time=(), quarantine=False)
        for file in (file for file in one.delivery.files if not file.is_empty):
            try:
                found += stager.read(file, options, hashed)[0]
            except (DataError, MissingColumnError):
                return None
    return np.sort(np.concatenate(found))
