"""A key that is twice in one file."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tradex.columnar.arrays import Mask, keep, take
from tradex.columnar.codes import encode, sorting_order
from tradex.columnar.hashing import among, hash_rows
from tradex.columnar.matching import row_ids, rows_equal
from tradex.errors import DataError
from tradex.plurals import counted
from tradex.publish.datasets import Part
from tradex.silver import quarantine
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.deliveries import Staged
from tradex.silver.tables.staging import Stager

_ROWS_PER_PASS = 1_000_000


def drop_repeated_keys(stager: Stager, staged: Staged, outcome: Outcome) -> list[Part]:
    """Leave each key once in a delivery. Different rows under one key are bad, except among a poll's pages."""
    draft, index = stager.draft, stager.index
    suspicious = [part for part in staged.parts if index.is_suspect(part)]
    if not suspicious:
        return staged.parts
    hashes = [index.hashes(draft.read(part, index.columns)) for part in suspicious]
    ordered = np.sort(np.concatenate(hashes))
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    kept = {part.key: np.ones(part.rows, np.bool_) for part in suspicious}
    passes = -(-len(repeated) // _ROWS_PER_PASS)
    for number in range(passes):
        chosen = [among(own, repeated) & ((own >> np.uint64(16)) % np.uint64(passes) == number) for own in hashes]
        involved = [(part, rows) for part, rows in zip(suspicious, chosen, strict=True) if rows.any()]
        if not involved:
            continue
        winners = _judge(stager, staged, pa.concat_tables(keep(draft.read(p), rows) for p, rows in involved), outcome)
        for part, rows in involved:
            kept[part.key][rows], winners = np.split(winners, [rows.sum()])
    remaining = (draft.extract(part, kept[part.key]) if part.key in kept else part for part in staged.parts)
    return [part for part in remaining if part]


def _judge(stager: Stager, staged: Staged, table: pa.Table, outcome: Outcome) -> Mask:
    key, run, counts = stager.index.columns, staged.delivery.run, outcome.counts
    [keys], [rows] = row_ids([table], key), row_ids([table], table.column_names)
    dataset = stager.replay.dataset
    # Under `append`, a later line is a revision if it came later, or if `revisions` says what to do with one.
    revises = run.holds_records or (dataset.load == "append" and (staged.delivery.file.has_grown or dataset.revisions))
    takes_last = revises and stager.draft.snapshot.revisions == "latest"
    newest_by = [column] if (column := dataset.ranks_by) in table.column_names else []
    order = sorting_order(encode([table[name] for name in newest_by], len(keys)))[
        :: -1 if takes_last or newest_by else 1
    ]
    _, chosen, groups = np.unique(keys[order], return_index=True, return_inverse=True)
    leader = order[chosen][groups][np.argsort(order)]
    winners, differs = leader == np.arange(len(keys)), rows != rows[leader]
    if newest_by:
        ties = differs & rows_equal(table.select(newest_by), take(table.select(newest_by), leader))
        outcome.warnings += tie_warnings(stager.replay, staged.delivery.label, table, ties)
        counts.duplicate += int((~winners & ~differs).sum())
        counts.outdated += int(differs.sum())
        return winners
    if revises:
        counts.duplicate += int((~winners & (~differs | takes_last)).sum())
        counts.ignored += 0 if takes_last else int(differs.sum())
        return winners
    clashing = np.isin(keys, keys[differs])
    if clashing.any():
        example = table.select(key).filter(clashing).slice(0, 1)
        if not stager.replay.quarantines(run):
            places = " and ".join(_places_of(stager, staged, example)) or "two lines"
            message = (
                f"{staged.delivery.label}, {places}: different rows have the same key ({quarantine.spell(example)}), "
                f"so key: [{', '.join(key)}] is not unique here; {clashing.sum():,} rows clash. Nothing was "
                "published. Add a column to the key, remove the key, or set bad_rows: quarantine."
            )
            raise DataError(stager.replay.blame(run, staged.delivery.file, message))
        reason = "another row of the file has the same key"
        staged.quarantined.append(quarantine.from_rows(staged.delivery.label, reason, table.filter(clashing)))
    counts.duplicate += int((~winners & ~clashing).sum())
    return winners & ~clashing


def tie_warnings(replay: Replay, label: str, table: pa.Table, ties: Mask) -> list[str]:
    """`ties` are the rows that have the key and the `newest_by` of another, and differ from it."""
    if not ties.any():
        return []
    example = quarantine.spell(table.select(replay.dataset.key), int(ties.argmax()))
    return [
        f"{label}: {counted(int(ties.sum()), 'key')}, such as {example}, came in different states with the same "
        f"{replay.dataset.orders_by}. The later to arrive stands."
    ]


def _places_of(stager: Stager, staged: Staged, example: pa.Table) -> list[str]:
    """The lines of two different rows with a key. Parts do not know their lines, so the file is read again."""
    run, file, key = staged.delivery.run, staged.delivery.file, stager.index.columns
    wanted = hash_rows(example, key)[0]

    def search(batches: Iterator[pa.Table]) -> list[int]:
        first_row_of: dict[int, int] = {}
        offset = 0
        for batch in batches:
            if len(first_row_of) < 2 and len(rows := np.flatnonzero(hash_rows(batch, key) == wanted)):
                contents, places = np.unique(hash_rows(take(batch, rows), batch.column_names), return_index=True)
                for content, place in zip(contents.tolist(), places, strict=True):
                    first_row_of.setdefault(content, offset + int(rows[place]))
            offset += batch.num_rows
        return sorted(first_row_of.values())[:2]

    found, shaped = stager.read(file, stager.options(run, stager.known), search)
    return shaped.reading.locate_all(found)
