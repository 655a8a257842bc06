"""Applying runs to a table."""

from tradex.silver import quarantine
from tradex.silver.draft import Draft
from tradex.silver.replay import Outcome, Replay
from tradex.silver.tables.copies import stage_copies
from tradex.silver.tables.corrections import Correction
from tradex.silver.tables.key_index import KeyIndex
from tradex.silver.tables.keys import Admission
from tradex.silver.tables.repeats import copied_from, drop_repeated_keys
from tradex.silver.tables.staging import Staged, Stager, units_of


def build_table(replay: Replay, draft: Draft, index: KeyIndex) -> Outcome:
    stager = Stager(replay, draft, index)
    staged = stage_copies(stager, list(units_of(replay)))
    index.extend([part for one in staged for part in one.parts])
    outcome = Outcome()
    for number, one in enumerate(staged, 1):
        _apply(stager, one, outcome if replay.is_fresh(one.unit.run) else Outcome())
        replay.report(f"merged {number:,} of {len(staged):,} files")
    fresh = [one for one in staged if replay.is_fresh(one.unit.run)]
    where = replay.definition.where("datasets", replay.name, "checks")
    if any(one.parts for one in staged):
        # On no rows, which finds a check on a column that no file has.
        quarantine.require_checks(draft.schema.empty_table(), replay.dataset.checks, replay.timezone, where)
    if len(fresh) < len(staged):
        for part in draft.between() if replay.dataset.checks else ():
            quarantine.require_checks(draft.read(part), replay.dataset.checks, replay.timezone, where)
    outcome.describe([(one.unit.label, one.description) for one in fresh])
    return outcome


def _apply(stager: Stager, staged: Staged, total: Outcome) -> None:
    unit, replay = staged.unit, stager.replay
    own = Outcome()
    counts = own.counts
    parts = drop_repeated_keys(stager, staged, counts)
    is_new_file = not (unit.file.corrects or unit.run.holds_records or replay.dataset.replace_by)
    if (
        is_new_file
        and not replay.dataset.key
        and replay.is_fresh(unit.run)
        and (twin := copied_from(stager.draft, parts))
    ):
        total.warnings.append(
            f"{unit.label} mostly repeats the rows of {twin}, and with no key both count. If it is the same export "
            f"again, set key or replace_by, or take it out: tradex retract {replay.name} {unit.label}"
        )
    correction = Correction(stager, unit, counts)
    admission = Admission(stager, unit.run, own)
    admission.admit_all(correction.apply(parts), correction.freed, corrects=unit.file.corrects)

    counts.read = staged.read
    counts.quarantined = sum(table.num_rows for table in staged.quarantined)
    if unit.file.corrects and not unit.run.holds_records:
        total.notes.append(f"{unit.label} changed: {counts.replaced:,} of its rows replaced, {counts.stayed:,} stayed")
        if counts.replaced and (replay.dataset.is_lookup or not counts.stayed):
            total.emptied.add(unit.file.origin)
    if unit.file.is_empty and counts.replaced:
        total.warnings.append(f"{unit.label} answered with no records, so all {counts.replaced:,} rows are gone.")
    if correction.withheld:
        total.warnings.append(
            f"{unit.label} would replace {correction.withheld:,} rows older than the reprocess_window. "
            f"They stay until: tradex backfill {replay.name}"
        )
    if missing := stager.missing_from(staged):
        total.warnings.append(f"{unit.label} lacks {', '.join(missing)}: its rows are blank there.")
    total.absorb(own)
    total.quarantined += staged.quarantined
    total.warnings += staged.warnings
