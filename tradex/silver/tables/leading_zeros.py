"""Keys that count twice because a file has lost their leading zeros, as one saved by a spreadsheet does."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import distinct, is_true
from tradex.columnar.hashing import Hashes, hash_rows
from tradex.plurals import counted
from tradex.publish.datasets import Part, Snapshot
from tradex.silver.parts import Parts, rows_from

_SAMPLED_ROWS = 1_000
# With more rows than this at the times of a run, the search would cost more than the run.
_MOST_ROWS = 500_000


def doubled_keys(files: Parts, before: Snapshot, incoming: Sequence[Part]) -> Iterator[str]:
    """Warn of the keys that the incoming parts have doubled. They have been applied to what was `before`."""
    texts = [name for name in files.snapshot.key if pa.types.is_string(files.schema.field(name).type)]
    if not (texts and incoming):
        return
    span = min(part.first for part in incoming), max(part.last for part in incoming)
    if any(rows > _MOST_ROWS for rows in accumulate(part.rows for part in files.between(*span))):
        return
    sample, near = files.read(incoming[0], texts)[:_SAMPLED_ROWS], list(files.between(*span))
    for name in (name for name in texts if is_true(pc.ascii_is_decimal(sample[name])).all()):
        # Padded keys are mostly of one length, and then only one stored part is read.
        if not _has_zeros_and_other_lengths(files, [*near[:1], *incoming], name):
            continue
        by_origin = _bare_keys(files, near, name)
        # A file that has both spellings means two things by them.
        if any(map(_repeats, by_origin)) or not (count := _repeats(chain(*by_origin))):
            continue
        count -= _repeats(chain(*_bare_keys(files, Parts(files.store, before).between(*span), name)))
        if count > 0:
            yield (
                f"{counted(count, 'key')} {'is' if count == 1 else 'are'} there twice, with and without leading zeros "
                f'in "{name}". If 007 and 7 are one, set columns: {{{name}: integer}}.'
            )


def _has_zeros_and_other_lengths(files: Parts, parts: Sequence[Part], name: str) -> bool:
    has_zeros, lengths = False, set()
    for part in parts:
        column = files.read(part, [name])[name]
        has_zeros = has_zeros or bool(pc.any(pc.starts_with(column, "0")).as_py())
        lengths.update(pc.min_max(pc.binary_length(column)).as_py().values())
    return has_zeros and len(lengths) > 1


def _bare_keys(files: Parts, parts: Iterable[Part], name: str) -> list[list[Hashes]]:
    """For each origin, the hashes of its keys without this column's leading zeros."""
    key, by_origin = files.snapshot.key, defaultdict[str, list[Hashes]](list)
    for part in parts:
        keys = files.read(part, key)
        bare = keys.set_column(keys.schema.get_field_index(name), name, pc.ascii_ltrim(keys[name], "0"))
        hashes = hash_rows(bare, key)
        for origin in {origin for origin, _ in part.origins}:
            by_origin[origin].append(hashes[rows_from(part, origin)])
    return list(by_origin.values())


def _repeats(hashes: Iterable[Hashes]) -> int:
    joined = np.concatenate([np.empty(0, np.uint64), *hashes])
    return len(joined) - len(distinct(joined))
