"""Applying runs to a table: stage each delivery, take out what it replaces, and add its rows."""

from collections import Counter
from collections.abc import Sequence

from tradex.columnar.arrays import no_rows
from tradex.publish.attention import Notice
from tradex.publish.layout import DatasetLayout
from tradex.silver import attention, quarantine
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables import missing_columns
from tradex.silver.tables.admission import Admission
from tradex.silver.tables.copies import stage_copies
from tradex.silver.tables.corrections import Corrections
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.repeats import copied_from, drop_repeated_keys
from tradex.silver.tables.replacement import plan_replacement
from tradex.silver.tables.rules.registry import LOAD_RULES
from tradex.silver.tables.shaping import folder_offer
from tradex.silver.tables.staging import Staged, Stager, deliveries_of
from tradex.silver.tables.withdrawn_groups import note_replaced


def build_table(replay: Replay, draft: Draft, before: Parts | None) -> Outcome:
    index = KeyIndex(draft, DatasetLayout.of(replay.name, replay.dataset).merged)
    stager = Stager(replay, draft, index)
    staged = stage_copies(stager, list(deliveries_of(replay)))
    index.extend([part for one in staged for part in one.parts])
    outcome = Outcome(record_key=replay.dataset.key)
    missing = missing_columns.find(replay, draft, staged)
    corrections = Corrections(replay, draft, staged, before)
    for number, one in enumerate(staged, 1):
        corrections.prepare(one)
        own = _deliver(stager, one, missing.get(one.delivery.rank, []))
        if replay.is_fresh(one.delivery.run):
            outcome.absorb(own)
        replay.report(f"merged {number:,} of {len(staged):,} files")
    if outcome.counts.replaced or replay.from_nothing:
        missing_columns.clear_replaced(draft)
    outcome.warnings += corrections.changes()
    fresh = [one for one in staged if replay.is_fresh(one.delivery.run)]
    where = replay.definition.where("datasets", replay.name, "checks")
    if any(one.parts for one in staged):
        # On no rows, which finds a check on a column that no file has.
        quarantine.require_checks(no_rows(draft.schema), replay.dataset.checks, replay.timezone, where)
    if len(fresh) < len(staged):
        for part in draft.between() if replay.dataset.checks else ():
            quarantine.require_checks(draft.read(part), replay.dataset.checks, replay.timezone, where)
    outcome.notes += folder_offer(replay.dataset, [one.delivery.file for one in fresh], draft.schema.names)
    outcome.describe([(one.delivery.label, one.description) for one in fresh])
    return outcome


def _deliver(stager: Stager, staged: Staged, missing: Sequence[missing_columns.MissingColumn]) -> Outcome:
    """Apply one delivery, and bring the notices on its file up to date."""
    replay, draft, file, own = stager.replay, stager.draft, staged.delivery.file, Outcome()
    missing_columns.refuse_used(replay, staged, missing)
    earlier = attention.clear(draft, file.origin) if file.corrects else []
    shown = _rows_by_origin(draft) if file.repeats else Counter()
    _apply(stager, staged, own)
    if file.repeats and (own.counts.new or own.counts.replaced):
        own.undone[file.path] = set(shown - _rows_by_origin(draft))
    # Rows of an earlier copy that this one says nothing of are as they were.
    for notice in earlier if own.counts.stayed > own.counts.duplicate else ():
        if notice.column:
            attention.add(draft, notice)
    if own.counts.ignored:
        message = f"{file.path}: {attention.revisions_ignored(own)}"
        attention.add(draft, Notice(kind=attention.IGNORED, subject=file.origin, message=message, cause=file.hash))
    missing_columns.report(replay, draft, staged, missing, own)
    return own


def _rows_by_origin(draft: Draft) -> Counter[str]:
    rows = Counter[str]()
    for part in draft.between():
        for origin, count in part.origins:
            rows[origin] += count
    return rows


def _apply(stager: Stager, staged: Staged, total: Outcome) -> None:
    delivery, replay, draft = staged.delivery, stager.replay, stager.draft
    own, label = Outcome(), delivery.label
    counts = own.counts
    parts = drop_repeated_keys(stager, staged, counts)
    is_new_file = not (delivery.file.corrects or delivery.run.holds_records or replay.dataset.replace_by)
    if is_new_file and not replay.dataset.key and replay.is_fresh(delivery.run) and (twin := copied_from(draft, parts)):
        total.warnings.append(
            f"{label} mostly repeats the rows of {twin}, and with no key both count. If it is the same "
            f"export again, set key or replace_by, or take it out: tradex retract {replay.name} {label}"
        )
    asked = (rule(replay, draft, delivery, parts) for rule in LOAD_RULES.values())
    rules = [rule for rule in asked if rule.applies()]
    replacement = plan_replacement(replay, draft, delivery, parts, rules)
    note_replaced(draft, delivery.file.origin, replacement.removed)
    Admission(stager, delivery, rules, own).admit_all(*replacement.apply(draft, delivery, counts))

    counts.read = staged.read
    counts.quarantined = sum(table.num_rows for table in staged.quarantined)
    if delivery.file.corrects and not delivery.run.holds_records:
        total.notes.append(f"{label} changed: {counts.replaced:,} of its rows replaced, {counts.stayed:,} stayed")
        if counts.stayed > counts.duplicate and not getattr(replay.dataset, "load", None):
            total.notes[-1] += ". If it rolls on, say so with load: append; if those should go, set load: replace_file"
        if counts.replaced and (replay.dataset.is_lookup or not counts.stayed):
            total.emptied.add(delivery.file.origin)
    if delivery.file.is_empty and counts.replaced:
        total.warnings.append(f"{label} answered with no records, so all {counts.replaced:,} rows are gone.")
    if replacement.withheld:
        total.warnings.append(
            f"{label} would replace {replacement.withheld:,} rows older than the reprocess_window. "
            f"They stay until: tradex backfill {replay.name}"
        )
    total.absorb(own)
    total.quarantined += staged.quarantined
    total.warnings += staged.warnings
