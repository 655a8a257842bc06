"""Columns that a table has and a delivery lacks: which are refused, which need attention, and which are usual."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain, groupby

import pyarrow as pa
from msgspec import Struct

from tradex.config.datasets import FILE_COLUMN
from tradex.errors import DataError, MissingColumnError, suggest
from tradex.expressions.rows.parser import parse_row
from tradex.publish.attention import Notice
from tradex.silver import attention
from tradex.silver.draft import Draft
from tradex.silver.readership import is_named, is_read
from tradex.silver.replay import NeedsReplay, Outcome, Replay
from tradex.silver.tables.deliveries import Staged

MISSING_COLUMN = "missing_column"
_ALIKE = 0.5


class MissingColumn(Struct, frozen=True):
    """A column that one delivery lacks."""

    column: str
    is_read: bool
    # Whether earlier records, too, have left it out.
    is_optional: bool
    # Whether the delivery before it had the column, and whether all those before it did.
    was_in_last: bool
    was_in_all: bool
    advice: str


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
    unseen = {one.name.casefold() for one in schema if one.type == pa.null() and not _has_fields(one.name, names)}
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


def _has_fields(name: str, names: Iterable[str]) -> bool:
    return any(other.startswith(f"{name}.") for other in names)


def find(replay: Replay, draft: Draft, staged: Sequence[Staged], had: Sequence[str]) -> dict[int, list[MissingColumn]]:
    """By each delivery's rank. A column that a later run added is not missing, unless it took the place of another.

    The draft `had` these columns before the deliveries were read.
    """
    names, filled = draft.schema.names, [one for one in staged if one.read and not one.only_deletes]
    has = {one.delivery.rank: _columns_of(one, names) for one in filled}
    sparse, absent = set(draft.snapshot.sparse_columns), set(draft.snapshot.last_lacked)
    varying = sparse.union(*(set(names) - own for own in has.values()))
    read = {name for name in varying if is_read(replay.definition, replay.name, name)}
    named = {name for name in read if is_named(replay.definition, replay.name, name)}
    seen = set() if replay.from_nothing else set(had)
    is_wider = bool(filled) and len(names) > len(seen)
    is_wider = is_wider and not _may_leave_out(replay, filled[-1])
    if is_wider and (lost := seen - has[filled[-1].delivery.rank] - (set() if filled[-1].has_header else sparse)):
        # A column may have been renamed, and then it is the earlier files that lack it.
        cause = f'Since {filled[-1].delivery.label} lacks "{min(lost)}", and "{min(set(names) - seen)}" is new'
        raise NeedsReplay(cause, "If that is another name for it, mend the file's header")
    found, is_whole = {}, replay.dataset.load == "snapshot"
    blank = {column.name for column in draft.schema if column.type == pa.null()}
    for _, group in groupby(filled, key=lambda one: one.delivery.run.sequence):
        of_run = list(group)
        expected = seen.union(*(has[one.delivery.rank] for one in of_run))
        for one in of_run:
            own, in_last, in_all = has[one.delivery.rank], seen - absent, seen - sparse
            absent = set(names) - own
            # A snapshot of several files has only the columns that they share, so a new name is absent too.
            others = own & varying or (absent - seen if len(one.delivery.files) > 1 else set())
            # An object that is null gives a blank column of its own name.
            new = [name for name in own - seen if not (name in blank and _has_fields(name, seen))]
            optional, doubtful = set[str](), set[str]()
            if replay.dataset.effective_source.is_current:
                # A database gives every column that it has, so one that it added counts like those it began with.
                lacked, others = absent & in_last, own - in_last
            elif _may_leave_out(replay, one):
                lacked = absent & in_all if new else set()
            elif not one.has_header:
                earlier = (other for other in filled if other.delivery.rank < one.delivery.rank)
                optional = sparse & seen | _partly_filled(draft, earlier, absent & in_all)
                optional |= {name for name, lacking in one.unfounded.items() if lacking in optional}
                # Free-form keys come and go, so it takes a like name to cast doubt on an optional field.
                renamed = {name for name in absent & seen & read if new and (is_whole or _is_like(name, new))}
                optional -= renamed if is_whole else set()
                later = _in_place_of(draft, one, own - has[filled[-1].delivery.rank], (absent - seen) & read, has)
                lacked = (absent & in_all | renamed | later) - blank
                # One that is only gone may be a fault, so each file that lacks it counts until it is back.
                doubtful = set() if one.delivery.run.accepted else lacked - optional
                sparse |= own & (seen - in_last)
            else:
                lacked = absent if own - has[filled[-1].delivery.rank] else absent & expected
            found[one.delivery.rank] = [
                MissingColumn(
                    name,
                    is_read=name in (read if name in in_all else named),
                    is_optional=name in optional,
                    was_in_last=name in in_last,
                    was_in_all=name in in_all,
                    advice=_advice(one, name, others),
                )
                for name in names
                if name in lacked
            ]
            seen |= own
            sparse |= absent - doubtful
    draft.snapshot = draft.snapshot.replace(sparse_columns=tuple(sorted(sparse)), last_lacked=tuple(sorted(absent)))
    return found


def _partly_filled(draft: Draft, staged: Iterable[Staged], names: set[str]) -> set[str]:
    """Those that some staged or stored part has in some rows, and not in others."""
    found = set[str]()
    for part in chain((part for one in staged for part in one.parts), draft.between()) if names else ():
        table = draft.read(part, sorted(names - found))
        found |= {name for name in table.column_names if 0 < table[name].null_count < table.num_rows}
        if found == names:
            break
    return found


def _in_place_of(
    draft: Draft, staged: Staged, ended: set[str], later: set[str], has: Mapping[int, set[str]]
) -> set[str]:
    """The `later` fields that may be new names: no file has one beside an `ended` field that these records all fill."""
    if not (later and ended):
        return set()
    ended = {name for name in ended if not any(draft.read(part, [name])[name].null_count for part in staged.parts)}
    return {name for name in later if ended - set().union(*(own for own in has.values() if name in own))}


def _is_like(name: str, others: Iterable[str]) -> bool:
    return bool(_nearest(name.rpartition(".")[2], [other.rpartition(".")[2] for other in others], _ALIKE))


def _columns_of(staged: Staged, names: Iterable[str]) -> set[str]:
    own = {name.casefold() for name in staged.stated}
    return {name for name in names if name.casefold() in own}


def _may_leave_out(replay: Replay, staged: Staged) -> bool:
    """Records leave out their blank fields, and an upsert its unchanged ones. Only a renamed one then counts."""
    return staged.delivery.run.holds_records or replay.dataset.load == "upsert"


def _nearest(column: str, others: Collection[str], likeness: float) -> str | None:
    from difflib import get_close_matches

    folded = {name.casefold(): name for name in sorted(others)}
    return next((folded[near] for near in get_close_matches(column.casefold(), folded, 1, likeness)), None)


def _advice(staged: Staged, column: str, others: Collection[str]) -> str:
    if needed := staged.unfounded.get(column):
        return f'It is derived from "{needed}". If that has another name there, set rename: {{that name: {needed}}}.'
    if near := _nearest(column, others, 0):
        return f'If it is "{near}" there, set rename: {{{near}: {column}}}.'
    return f"If it has another name there, set rename: {{that name: {column}}}."


def refuse_used(replay: Replay, staged: Staged, missing: Iterable[MissingColumn]) -> None:
    """Refuse a new file that lacks a column which the project file declares, or uses in a formula."""
    if not replay.is_fresh(staged.delivery.run) or _may_leave_out(replay, staged):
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
        effect = "keep their values" if replay.dataset.load == "upsert" and staged.has_header else "are blank"
        effect = "bring no values" if replay.dataset.revisions == "latest" and effect == "are blank" else effect
        lines = outcome.warnings if any(one.was_in_all for one in unread) else outcome.notes
        lines.append(f"{file.path} lacks {', '.join(one.column for one in unread)}: its rows {effect} there.")


def clear_replaced(draft: Draft) -> None:
    """Clear the notices on the files of which no row is left."""
    subjects = {notice.subject for notice in draft.snapshot.notices if notice.kind == MISSING_COLUMN}
    if subjects := subjects - {attention.EARLIER}:
        for subject in subjects - {origin for part in draft.between() for origin, _ in part.origins}:
            attention.clear(draft, subject, MISSING_COLUMN)
