"""A table takes a new column or a wider type without a replay, if its stored files then read as a replay's would."""

import pyarrow as pa

from tradex.expressions.rows.parser import parse_row
from tradex.parallel import cpu_map
from tradex.publish.datasets import Part
from tradex.silver import older_files
from tradex.silver.draft import Draft
from tradex.silver.replay import NeedsReplay, Replay


def widen_table(replay: Replay, draft: Draft, schema: pa.Schema, label: str) -> None:
    """Give a stored table the wider schema that `label` brings. Raises NeedsReplay if its files must be read again."""
    dataset, snapshot, old = replay.dataset, draft.snapshot, draft.schema
    new = [name for name in schema.names if name not in old.names]
    wider = [field.name for field in old if field.type != schema.field(field.name).type]
    # These have decided which rows are stored, or what they hold.
    formulas = (*dataset.rules, *dataset.replace_by, *dataset.derive.values(), *filter(None, [dataset.delete_when]))
    deciding = {*dataset.key, *dataset.derive, dataset.ranks_by, dataset.newest_by}
    deciding.update(*(parse_row(text).columns for text in formulas))
    for name in wider:
        if not older_files.can_widen(old.field(name).type, kind := schema.field(name).type):
            change = "has text in" if pa.types.is_string(kind) else "changes the type of"
            raise NeedsReplay(f'Since {label} {change} the column "{name}"', "Mend the file")
    if snapshot.feeds is None or not draft.rows or deciding.intersection((*new, *wider)):
        raise NeedsReplay
    # The hashes that a snapshot's parts carry would no longer tell their values apart.
    if wider and dataset.load == "snapshot":
        raise NeedsReplay
    _require_fit(draft, [schema.field(name) for name in wider if not pa.types.is_null(old.field(name).type)])
    # Under upsert a file with a header says nothing of a column that it lacks, and a record says that it is blank.
    is_upsert = dataset.load == "upsert"
    if new and is_upsert and len(snapshot.headers) > 1:
        raise NeedsReplay
    draft.snapshot = snapshot.replace(
        has_older_files=True,
        unstated=(*snapshot.unstated, *new) if is_upsert and snapshot.headers == (True,) else snapshot.unstated,
        sparse_columns=tuple(sorted((*snapshot.sparse_columns, *new))),
        last_lacked=tuple(sorted((*snapshot.last_lacked, *new))),
    )


def _require_fit(draft: Draft, fields: list[pa.Field]) -> None:
    def check(part: Part) -> None:
        table = draft.read(part, [field.name for field in fields])
        for field in fields:
            older_files.widened(table[field.name], field.type)

    try:
        cpu_map(check, list(draft.files()) if fields else [])
    except pa.ArrowInvalid:
        raise NeedsReplay from None
