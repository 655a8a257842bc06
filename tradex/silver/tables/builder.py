"""Applying runs to a table: stage each delivery, take out what it replaces, and add its rows."""

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa

from tradex.bronze.paths import in_order
from tradex.bronze.runs import BronzeFile
from tradex.columnar.arrays import no_rows, whole
from tradex.config.datasets import Dataset
from tradex.plurals import counted, listed
from tradex.publish.attention import Notice
from tradex.readers.values.numbers import has_stray_words
from tradex.silver import attention, bad_rows, quarantine, spellings
from tradex.silver.draft import Draft, is_staged
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables import column_gaps, leading_zeros, missing_columns, null_objects, overlaps
from tradex.silver.tables.additions import Additions
from tradex.silver.tables.corrections import Corrections
from tradex.silver.tables.deliveries import Staged, has_grown
from tradex.silver.tables.loads.base import Load
from tradex.silver.tables.loads.registry import LOADS, UNSET
from tradex.silver.tables.rules.records import doubled_by_new_fields
from tradex.silver.tables.shaping import folder_offer
from tradex.silver.tables.trail import Trail


def load_of(replay: Replay, draft: Draft) -> Load:
    return LOADS[replay.dataset.load or UNSET](replay, draft)


def build_table(replay: Replay, draft: Draft, before: Parts | None) -> Outcome:
    load, had, stored = load_of(replay, draft), draft.schema.names, draft.snapshot
    was = before.schema if before else draft.schema
    if replay.from_nothing and not had:
        draft.snapshot = draft.snapshot.replace(feeds={})
    additions = Additions(load)
    read = additions.stage(load.deliveries())
    on_text = list(_text_notices(load, read))
    trail = Trail(load, read)
    if replay.dataset.load or replay.logs:
        draft.snapshot = draft.snapshot.replace(log=load.log_order())
    staged = load.arrange(read)
    outcome = Outcome(record_key=replay.dataset.key)
    for one in read:
        draft.snapshot, on_mark = spellings.note_mark(draft.snapshot, one.delivery.label, one.decimal_mark)
        outcome.warnings += on_mark if replay.is_fresh(one.delivery.run) else ()
    missing = column_gaps.find(replay, draft, staged, had)
    corrections = Corrections(replay, draft, staged, before)
    merged = 0
    for place, one in corrections.in_turn():
        settled = additions.settle(one)
        own = _deliver(load, settled, missing.get(one.delivery.rank, []))
        additions.note(settled, own.counts)
        trail.note(settled, own.counts)
        corrections.note(settled, own.counts)
        if place < merged:
            continue
        merged += 1
        if replay.is_fresh(one.delivery.run):
            outcome.absorb(own)
        else:
            bad_rows.note_earlier(replay, one.delivery.run, one.delivery.file, own.quarantined, outcome)
        replay.report(f"merged {merged:,} of {len(staged):,} files")
    trail.save()
    for notice in on_text:
        attention.add(draft, notice)
    if outcome.counts.replaced or outcome.counts.deleted or outcome.counts.updated or replay.from_nothing:
        missing_columns.clear_replaced(draft)
    outcome.warnings += [*corrections.changes(), *null_objects.note(replay, draft)]
    outcome.encodings = {key: name for one in read for key, name in one.encodings.items()}
    outcome.note_rereading(
        [text for one in staged if replay.is_from_release(one.delivery.run) for text in one.warnings]
    )
    fresh = [one for one in staged if replay.is_fresh(one.delivery.run)]
    outcome.warnings += overlaps.warnings(draft, {one.delivery.file.origin for one in fresh})
    outcome.warnings += _turned_to_text(load, was) if fresh else ()
    if outcome.counts.new:
        incoming = [part for one in fresh for part in one.parts if part.role == "rows"]
        outcome.warnings += leading_zeros.doubled_keys(draft, stored, incoming)
    for one in fresh[:1]:  # A fetch is one delivery.
        outcome.warnings += doubled_by_new_fields(replay, draft, was.names, one)
    where = replay.definition.where("datasets", replay.name, "checks")
    if any(one.parts for one in staged):
        # On no rows, which finds a check on a column that no file has.
        quarantine.require_checks(no_rows(draft.schema), replay.dataset.rules, replay.timezone, where)
    has_old_rows = len(fresh) < len(staged)
    if replay.dataset.rules and (has_old_rows or (load.replaces_copies and outcome.counts.replaced)):
        # A correction may bring back a row that had lost to another before the check was written.
        for part in draft.between() if has_old_rows else filter(is_staged, draft.between()):
            load.check_shown(draft.read(part), where, outcome)
    outcome.notes += folder_offer(replay.dataset, [one.delivery.file for one in fresh], draft.schema.names)
    outcome.warnings += _doubts_on_order(replay.dataset, draft.schema) if fresh else ()
    outcome.describe([(one.delivery.label, one.description) for one in fresh])
    return outcome


def _text_notices(load: Load, read: Sequence[Staged]) -> Iterator[Notice]:
    """For columns of numbers that a word has turned into text. Codes such as A17 are meant to be text."""
    draft = load.draft
    texts = {column.name for column in draft.schema if pa.types.is_string(column.type)} - set(load.dataset.key)
    for name, delivery in load.stager.made_text.items():
        label = delivery.label
        parts = [part for one in read if one.delivery.label == label and name in texts for part in one.parts]
        if parts and has_stray_words(whole(pa.concat_tables(draft.read(part, [name]) for part in parts)[name])):
            message = (
                f'{label} turned "{name}" from numbers into text, in which 9 is above 10, and a result reads it. '
                f"Correct or retract the file, or if text is right, set columns: {{{name}: text}}."
            )
            # On the column and not the file: only a replay, which raises it afresh, can narrow a type.
            yield Notice(kind="text", subject=f'"{name}"', message=message, column=name)


def _turned_to_text(load: Load, was: pa.Schema) -> Iterator[str]:
    """The reader warns only of a new file that has text where there were numbers."""
    told = {name for name, delivery in load.stager.made_text.items() if load.replay.is_fresh(delivery.run)}
    texts = {column.name for column in load.draft.schema if pa.types.is_string(column.type)}
    texts -= {*told, *load.dataset.columns, *load.dataset.derive}
    for column in was:
        if column.name in texts and column.type not in (pa.string(), pa.null()):
            yield (
                f'"{column.name}" becomes text, since no other type holds all its values. '
                "If that is wrong, declare its type under columns."
            )


def _doubts_on_order(dataset: Dataset, schema: pa.Schema) -> Iterator[str]:
    if dataset.newest_by and not dataset.orders_by:
        yield "newest_by acts only under load: upsert, load: snapshot, or revisions: latest and a key."
    name = dataset.ranks_by
    if name in schema.names and name not in dataset.columns and pa.types.is_string(schema.field(name).type):
        yield (
            f'"{name}" says which state is newest, and was read as text, in which 9 comes after 10. If it holds times '
            f"or numbers, declare that under columns. If text is right, set columns: {{{name}: text}}."
        )


def _deliver(load: Load, staged: Staged, missing: Sequence[column_gaps.MissingColumn]) -> Outcome:
    """Apply one delivery, and bring the notices on its file up to date."""
    replay, draft, file, own = load.replay, load.draft, staged.delivery.file, Outcome(record_key=load.dataset.key)
    missing_columns.refuse_used(replay, staged, missing)
    earlier = attention.clear(draft, file.origin) if file.corrects else []
    may_undo = _may_undo(replay, staged)
    shown = _rows_by_origin(draft) if file.repeats or may_undo else Counter()
    load.stager.add_removals(staged)
    load.apply(staged, own)
    overlaps.note_move(replay, draft, staged.delivery)
    if file.corrects and replay.dataset.load != "snapshot":
        overlaps.review(replay, draft, file, earlier)
    own.counts.read, own.counts.quarantined = staged.read, sum(table.num_rows for table in staged.quarantined)
    own.quarantined += staged.quarantined
    own.warnings += staged.warnings
    own.doubts += dict.fromkeys(staged.doubts)
    if file.repeats and (own.counts.changed or own.counts.replaced):
        own.undone[file.path] = set(shown - _rows_by_origin(draft))
    if may_undo and own.counts.changed:
        own.warnings += _undone_by_correction(replay.dataset, draft, file, shown - _rows_by_origin(draft))
    if file.goes_back and staged.read and (own.counts.changed or own.counts.replaced):
        own.warnings.append(
            f"{file.path} has the bytes that it had before its last change, and a newer date, so that change is "
            "undone. If it is a stale copy, as in a folder that was copied, put the newer one back."
        )
    # Rows of an earlier copy that this one says nothing of are as they were.
    raised = draft.snapshot.notices
    for notice in earlier if own.counts.stayed > own.counts.duplicate else ():
        if not any((new.kind, new.subject) == (notice.kind, file.origin) for new in raised):
            attention.add(draft, notice)
    if own.counts.ignored:
        message = f"{file.path}: {attention.revisions_ignored(own)}"
        attention.add(draft, Notice(kind=attention.IGNORED, subject=file.origin, message=message, cause=file.hash))
    missing_columns.report(replay, draft, staged, missing, own)
    own.warnings[:] = dict.fromkeys(own.warnings)
    return own


def _may_undo(replay: Replay, staged: Staged) -> bool:
    """Whether it is a changed file whose old lines, too, overrule what other files have said since."""
    dataset, file = replay.dataset, staged.delivery.file
    if dataset.load == "upsert" and not dataset.orders_by and file.corrects:
        return not (has_grown(replay, file) and staged.delivery.earlier())
    return bool(dataset.replace_by) and not dataset.load and file.corrects


def _undone_by_correction(dataset: Dataset, draft: Draft, file: BronzeFile, lost: Counter[str]) -> Iterator[str]:
    # A file that replaced no group was no correction, and this one has only taken over its rows.
    rivals = lost.keys() & (draft.snapshot.replacers or ()) if dataset.replace_by else lost
    if later := [origin for origin in lost if origin in rivals and in_order(origin) > in_order(file.origin)]:
        rows = counted(sum(lost[origin] for origin in later), "row")
        remedy = (
            "take their groups out of this file"
            if dataset.replace_by
            else "set newest_by to a column that dates each state, or to filename"
        )
        yield (
            f"{file.path} has changed, and so its states took the place of {rows} of {listed(later, 3)}. "
            f"If those are newer, {remedy}."
        )


def _rows_by_origin(draft: Draft) -> Counter[str]:
    rows = Counter[str]()
    for part in draft.between():
        for origin, count in part.origins:
            rows[origin] += count
    return rows
