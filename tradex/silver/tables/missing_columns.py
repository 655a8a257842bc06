"""Columns that a table has and a delivery lacks: which are refused, and which need attention."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from tradex.config.datasets import FILE_COLUMN
from tradex.errors import DataError, MissingColumnError, suggest
from tradex.expressions.rows.parser import parse_row
from tradex.publish.attention import Notice
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.column_gaps import MissingColumn, has_fields, may_leave_out
from tradex.silver.tables.deliveries import Staged

MISSING_COLUMN = "missing_column"


def require_named_columns(replay: Replay, schema: pa.Schema, staged: Sequence[Staged]) -> None:
    """Refuse a name under `columns` or `derive` that nothing has."""
    if not (filled := [one for one in staged if one.read]):
        return
    names = schema.names
    present = {name.casefold() for name in names}
    absent = [name for name in replay.dataset.columns if name.casefold() not in present | _dropped(replay)]
    for name, lacked in filled[0].unfounded.items() if replay.from_nothing else ():
        if all(name in one.unfounded for one in filled):
            # Each file may lack another input.
            inputs = parse_row(replay.dataset.derive[name]).columns - {FILE_COLUMN}
            absent += [lacked, *sorted(one for one in inputs if not _is_within(one, _dropped(replay)))]
    # An object that has only been null has yet to show its fields.
    unseen = {one.name.casefold() for one in schema if one.type == pa.null() and not has_fields(one.name, names)}
    absent = [name for name in absent if name.casefold() not in present and not _is_within(name, unseen)]
    for name in absent[:1]:
        offer = suggest(name, [other for other in names if other not in replay.dataset.derive])
        raise MissingColumnError(
            f'No file or record of {replay.name} has a column "{name}".{offer} Nothing was published.', name
        )


def _dropped(replay: Replay) -> set[str]:
    return {name.casefold() for name in replay.dataset.drop}


def _is_within(name: str, objects: Collection[str]) -> bool:
    return any(f"{name.casefold()}.".startswith(f"{one}.") for one in objects)


def refuse_used(replay: Replay, staged: Staged, missing: Iterable[MissingColumn]) -> None:
    """Refuse a new file that lacks a column which the project file declares, or uses in a formula."""
    if not replay.is_fresh(staged.delivery.run) or may_leave_out(replay, staged):
        return
    if staged.delivery.run.accepted and not staged.has_header:
        return
    offer = "" if staged.has_header else " If records may leave it out: tradex run --accept"
    for one in missing:
        is_used = one.column in replay.used_columns
        is_declared = not staged.has_header and one.column in replay.dataset.columns
        if (is_used or is_declared) and not one.is_optional:
            raise DataError(
                f'{staged.delivery.label} has no column "{one.column}", which {replay.name} has and '
                f"{'a result uses' if is_used else 'declares'}. Its columns: {', '.join(sorted(staged.columns))}. "
                f"Nothing was published. Add it, or remove the file. {one.advice}{offer}"
            )


def report(replay: Replay, draft: Draft, staged: Staged, missing: Iterable[MissingColumn], outcome: Outcome) -> None:
    """Raise a notice for each that is read. One that all earlier files had may be read later, and gets one too."""
    file, unread = staged.delivery.file, []
    for one in missing:
        deletes = replay.dataset.delete_when and one.column in parse_row(replay.dataset.delete_when).columns
        reader = "delete_when" if deletes else "a result"
        message = f'{file.path} lacks "{one.column}", which {reader} reads. {one.advice}'
        if one.is_read or one.was_in_all:
            attention.add(
                draft,
                Notice(kind=MISSING_COLUMN, subject=file.origin, message=message, cause=file.hash, column=one.column),
            )
        if one.is_read:
            outcome.warnings.append(message)
        elif one.was_in_last:
            unread.append(one)
    if unread:
        blanks = "bring no values" if replay.dataset.revisions == "latest" else "are blank"
        effect = "keep their values" if replay.dataset.load == "upsert" and staged.has_header else blanks
        lines = outcome.warnings if any(one.was_in_all for one in unread) else outcome.notes
        lines.append(f"{file.path} lacks {', '.join(one.column for one in unread)}: its rows {effect} there.")


def clear_replaced(draft: Draft) -> None:
    """Clear the notices on the files of which no row is left."""
    subjects = {notice.subject for notice in draft.snapshot.notices if notice.kind == MISSING_COLUMN}
    if subjects := subjects - {attention.EARLIER}:
        for subject in subjects - {origin for part in draft.between() for origin, _ in part.origins}:
            attention.clear(draft, subject, MISSING_COLUMN)
