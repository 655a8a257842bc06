"""Staging the copies of a file. One that a later copy wholly replaces neither fails a replay nor widens a type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial

import pyarrow as pa
from msgspec.structs import replace

from tradex.bronze import standins
from tradex.bronze.copies import start_key
from tradex.columnar.arrays import Mask
from tradex.columnar.times import Integers
from tradex.errors import DataError, MissingObjectError
from tradex.publish.datasets import Part
from tradex.readers.tables import TableOptions
from tradex.silver.replay import NeedsReplay
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.missing_columns import require_named_columns
from tradex.silver.tables.rules.correction import Correction
from tradex.silver.tables.staging import Stager


def stage_copies(stager: Stager, deliveries: Sequence[Delivery], *, replaces: bool) -> list[Staged]:
    """Stage every delivery, so that the columns and their types are those of the copies that still count.

    `replaces` says whether a changed file may take the place of its earlier copy.
    """
    staged = stager.stage_all(deliveries)
    if stager.replay.from_nothing and not stager.known.names:
        _keep_columns(stager)
    require_named_columns(stager.replay, stager.known, staged)
    for one in staged:
        one.delivery = _with_cut_time(stager, one.delivery)
    _link_copies(stager, staged)
    replaced = _wholly_replaced(stager, staged) if replaces or stager.replay.dataset.load == "snapshot" else set()
    for place, one in enumerate(staged):
        if place in replaced:
            one.delivery = one.delivery.lenient()
        elif one.fault:
            raise one.fault
    if not replaces or stager.replay.resumes or not any(_narrows(stager, delivery) for delivery in deliveries):
        return staged
    if not stager.replay.from_nothing:
        raise NeedsReplay
    # An empty list of records says nothing of the columns.
    if not any(one.stated for place, one in enumerate(staged) if place not in replaced):
        return staged
    stager.known = pa.schema([])
    # The columns now depend on which copies count, which no replay of some partitions could tell.
    stager.draft.snapshot = stager.draft.snapshot.replace(feeds=None)
    current = iter(stager.stage_all([one.delivery for place, one in enumerate(staged) if place not in replaced]))
    staged = [_refit(stager, one) if place in replaced else next(current) for place, one in enumerate(staged)]
    _link_copies(stager, staged)
    return staged


def _link_copies(stager: Stager, staged: Sequence[Staged]) -> None:
    """Tell each correction where to find the rows of the copy before it."""
    parts_of: dict[str, list[Part]] = {}
    for one in staged:
        delivery, origin = one.delivery, one.delivery.file.origin
        is_at_hand = stager.replay.from_nothing or origin in parts_of
        if delivery.file.corrects:
            at_hand = parts_of.get(origin, []).copy
            one.delivery = replace(delivery, earlier=at_hand) if is_at_hand else with_earlier_copy(stager, delivery)
        if delivery.file.corrects or not delivery.file.has_grown:
            parts_of[origin] = one.parts
        elif is_at_hand:  # Only its new lines were staged.
            parts_of[origin] = [*parts_of.get(origin, ()), *one.parts]


def with_earlier_copy(stager: Stager, delivery: Delivery) -> Delivery:
    """A correction that reads the copy before it from Bronze, if it is asked for."""
    return replace(delivery, earlier=cache(partial(_read_earlier, stager, delivery)))


def _read_earlier(stager: Stager, delivery: Delivery) -> list[Part]:
    file, key = delivery.file, delivery.file.rewrites
    if file.grown_from:
        # The file's own start outlasts a copy that `keep` removes. An erasure moves its lines.
        is_erased = standins.is_erased(stager.draft.store, file.key)
        key = file.grown_from[0] if is_erased else start_key(file.key, file.grown_from[1])
    if key is None:
        raise NeedsReplay
    earlier = Delivery(delivery.run, (file.replace(key=key),), delivery.rank)
    try:
        return stager.stage_all([earlier.lenient()])[0].parts
    except DataError:
        raise NeedsReplay from None
    except MissingObjectError:
        # A log must go on growing after `keep` has removed its earlier copy.
        if file.rewrites:
            raise
        return []


def _with_cut_time(stager: Stager, delivery: Delivery) -> Delivery:
    if not delivery.file.finishes or stager.replay.dataset.is_lookup or stager.replay.dataset.load:
        return delivery
    last_times, _ = stager.read(
        delivery.file.replace(key=delivery.file.finishes),
        replace(stager.options(delivery.lenient().run, pa.schema([])), declared={}),
        lambda batches: [int(stager.draft.times_of(batch.slice(len(batch) - 1))[0]) for batch in batches],
    )
    return replace(delivery, cut_at=last_times[-1]) if last_times else delivery


def _keep_columns(stager: Stager) -> None:
    """With every file that had columns retracted, the last still gives its columns, so that reports come out empty."""
    if loads := [run for run in stager.replay.runs if run.files]:
        with suppress(DataError):
            stager.stage_all([Delivery(loads[-1], loads[-1].files[-1:], 0).lenient()])


def _wholly_replaced(stager: Stager, staged: Sequence[Staged]) -> set[int]:
    later: dict[str, list[Staged]] = defaultdict(list)
    found = set()
    for place, one in reversed(list(enumerate(staged))):
        copies = later[one.delivery.file.origin]
        if any(_covers(stager, copy, one) for copy in (*copies[:1], *copies[1:][-1:])):
            found.add(place)
        if one.delivery.file.corrects:
            copies.append(one)
    return found


def _covers(stager: Stager, new: Staged, old: Staged) -> bool:
    if stager.replay.dataset.takes_whole_answers:
        return True
    correction = Correction(stager.replay, stager.draft, new.delivery, new.parts)

    def is_replaced(times: Integers) -> Mask:
        return correction.covers(times) & ~stager.replay.too_late(new.delivery.run, times)

    def all_replaced(batches: Iterator[pa.Table]) -> bool:
        return all(is_replaced(stager.draft.times_of(batch)).all() for batch in batches)

    if not old.fault:
        return all(is_replaced(stager.draft.times(part)).all() for part in old.parts)
    # Its parts lack the rows that do not fit, and those must be replaced too.
    run, file = old.delivery.run, old.delivery.file
    options = replace(_untyped(stager, old.delivery), required=(), quarantine=run.quarantine)
    try:
        return stager.read(file, options, all_replaced)[0]
    except DataError:
        return False


def _untyped(stager: Stager, delivery: Delivery) -> TableOptions:
    return replace(stager.options(delivery.lenient().run, pa.schema([])), numeric=frozenset(), declared={})


def _narrows(stager: Stager, delivery: Delivery) -> bool:
    """Whether the earlier copy of a file had a column, or text in one, that this copy has not."""
    if not delivery.file.rewrites or (new := _own_types(stager, delivery, delivery.file.key)) is None:
        return False

    def is_wider(types: dict[str, pa.DataType]) -> bool:
        return any(
            name not in new or (kind == pa.string() and new[name] not in (pa.string(), pa.null()))
            for name, kind in types.items()
        )

    return is_wider(_types(stager.known)) and is_wider(_own_types(stager, delivery, delivery.file.rewrites) or {})


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name.casefold(): field.type for field in schema}


def _own_types(stager: Stager, delivery: Delivery, key: str) -> dict[str, pa.DataType] | None:
    """What a copy shows when it is read alone."""
    try:
        _, shaped = stager.read(delivery.file.replace(key=key), _untyped(stager, delivery), lambda batches: None)
    except DataError:
        return None
    return _types(shaped.reading.schema)


def _refit(stager: Stager, old: Staged) -> Staged:
    """The rows keep their place in the order of arrival, and are blank where they do not fit."""
    draft, dataset = stager.draft, stager.replay.dataset
    parts = []
    for part in old.parts:
        table = draft.read(part)
        table = pa.table([_fitted(table, field) for field in draft.schema], draft.schema)
        naming = {name.casefold() for name in (*dataset.key, *dataset.event_time)}
        if not any(table[name].null_count for name in table.column_names if name.casefold() in naming):
            parts.append(draft.write(table, part.partition, origins=part.origins, rank=part.rank))
            stager.index.remember(parts[-1], table)
    return replace(old, schema=draft.schema, parts=parts)


def _fitted(table: pa.Table, field: pa.Field) -> pa.Array | pa.ChunkedArray:
    try:
        return table[field.name].cast(field.type)
    except (KeyError, pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return pa.nulls(table.num_rows, field.type)
