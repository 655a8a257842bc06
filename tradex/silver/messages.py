"""What a dataset's run tells its user."""

from collections.abc import Iterator, Sequence
from posixpath import normpath

from tradex.bronze.runs import REMOTE, retracted_keys
from tradex.clock import DAY, day_start, iso, to_micros
from tradex.errors import ConfigError, MissingColumnError
from tradex.expressions.rows.parser import parse_row
from tradex.models import source_files
from tradex.plurals import counted, listed
from tradex.publish.datasets import Head, Snapshot
from tradex.silver.attention import IGNORED, revisions_ignored
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.readership import matters
from tradex.silver.replay import Outcome
from tradex.silver.watermarks import new_groups
from tradex.silver.write import Write
from tradex.sources.files import matches, no_longer_matched

_MOST_NOTICES = 3


def warnings_of(write: Write, outcome: Outcome, head: Head) -> Iterator[str]:
    counts = outcome.counts
    if counts.ignored:
        yield revisions_ignored(outcome)
    if counts.held:
        yield (
            f"{counted(counts.held, 'row')} held, for being older than the reprocess_window. "
            f"To apply what is held: tradex backfill {write.name}"
        )
    if counts.quarantined:
        [first] = next(table for table in outcome.quarantined if table.num_rows).slice(0, 1).to_pylist()
        place = ", ".join(filter(None, (first["file"], first["where"], first["column"])))
        yield (
            f"{counted(counts.quarantined, 'bad row')} quarantined, such as {place}: {first['reason'].rstrip('.')}. "
            f"To see them: tradex show {write.name} --quarantined"
        )
    if counts.new and head.next_event is not None and head.next_event != (write.found and write.found.next_event):
        yield (
            f"Some rows are dated in the future, from {iso(head.next_event)}. They are stored, "
            "and reach reports and metrics when their time comes."
        )
    if write.stored and write.stored.kind == "table" and bool(write.stored.event_time) == write.dataset.is_lookup:
        yield from _answers_replaced(write, outcome)
    if _has_lost_its_last_day(write, head, outcome):
        yield (
            f"Its newest rows have gone, and the watermark stays at {iso(head.watermark)}, so results take the days "
            f"up to then as complete. To move it back: tradex backfill {write.name} --reset-cursor"
        )
    if write.found and write.found.rules == head.rules and (mark := write.found.watermark) is not None:
        reached = mark + to_micros(write.dataset.lateness)
        if behind := [group.name for group in new_groups(write.found, head) if group.reach < reached]:
            yield (
                f"The first rows of {listed(behind, 6)} end before the watermark, so it has moved back from "
                f"{iso(mark)} to {iso(head.watermark)}, and results wait for the rest. If none will come, "
                "set idle_timeout."
            )


def _answers_replaced(write: Write, outcome: Outcome) -> Iterator[str]:
    """After an edit that removes or restores `event_time`. With none, an answer is recorded as the whole table."""
    dataset, retracted = write.dataset, retracted_keys(write.history)
    pages = [run.files[0] for run in write.history if run.files]
    are_whole = [page.corrects for page in pages if page.origin == REMOTE and page.key not in retracted]
    if dataset.load or not are_whole or are_whole[0]:
        return
    if dataset.is_lookup and outcome.counts.replaced and any(f.corrects for f in write.collected.arrivals.to_load):
        yield (
            f"With no event_time, an answer replaces all earlier ones, and {counted(outcome.counts.replaced, 'row')} "
            "went. If an answer holds only recent rows, set event_time again, and run: "
            f"tradex retract {write.name} {write.run_id[:8]}"
        )
    elif not dataset.is_lookup and any(are_whole):
        yield (
            f"{counted(sum(are_whole), 'answer')} came while it had no event_time, and each still replaces the earlier "
            f"rows of its days. If an answer holds only recent rows, some are missing: retract those runs, which "
            "`tradex runs` lists, to get back the rows from before them."
        )


def set_aside_by_edit(write: Write, outcome: Outcome, head: Head, parts: Draft) -> Iterator[str]:
    """What a changed definition makes of earlier deliveries, which the run's own counts leave out."""
    if (old := write.found) is None:
        return
    counts, known, since = outcome.counts, {notice.id for notice in old.notices}, "By the changed definition"
    news = [
        notice.message
        for notice in head.notices
        if notice.id not in known
        and notice.message not in outcome.warnings
        and not (notice.kind == IGNORED and counts.ignored)
        and matters(write.definition, write.name, notice)
    ]
    yield from (f"{since}: {message}" for message in news[-_MOST_NOTICES:])
    explained = counts.new - counts.deleted - counts.replaced
    for more, state in (
        (head.quarantined_rows - old.quarantined_rows - counts.quarantined, "quarantined"),
        (head.held_rows - old.held_rows - counts.held, "held"),
    ):
        if more > 0:
            explained -= more
            yield f"{since}: {counted(more, 'earlier row')} {state}. To see them: tradex show {write.name} --{state}"
    if write.stored and write.stored.kind == write.dataset.kind and not news:
        yield from _rows_gone(write, Parts(write.store, write.stored), parts, explained)


def _rows_gone(write: Write, before: Parts, after: Draft, explained: int) -> Iterator[str]:
    """`explained` is the change in the number of rows that has been told of."""
    had, has = before.snapshot.rows, after.rows
    # Another key, or another type for it, is mostly meant to merge a few rows.
    keys = [[field for field in parts.schema if field.name in parts.snapshot.key] for parts in (before, after)]
    may_merge = keys[0] != keys[1]
    if had + explained - has > may_merge * write.dataset.loss_share * had:
        yield (
            f"By the changed definition, earlier rows have gone: it had {had:,}, and has {has:,}. "
            "If that is not meant, undo the edit."
        )


def fetched_for_other_groups(write: Write) -> Iterator[str]:
    """After an edit of `replace_by` or `timezone`, by which earlier answers no longer show all that was deleted."""
    last = next((run for run in reversed(write.history) if run.files), None)
    if not (last and last.holds_records and write.dataset.kind == "table"):
        return
    from tradex.silver.tables.rules.replace_by import may_cut_periods

    if may_cut_periods(write.dataset, write.definition.timezone, last):
        yield (
            "Earlier answers were not fetched for these periods of replace_by, so a row that the source has deleted "
            f"may count again. To fetch them anew: tradex backfill {write.name}"
        )
    elif last.has_replace_by and not (write.dataset.replace_by or write.dataset.takes_whole_answers):
        yield "With no replace_by, the rows that earlier answers had taken away count again."


def deletions_undone(write: Write) -> Iterator[str]:
    """After an edit to a `load` under which the keys that a database has deleted mean nothing."""
    if write.dataset.load in ("upsert", "snapshot") or not (write.stored and write.stored.log):
        return
    retracted = retracted_keys(write.history)
    if any(file.deletes and file.key not in retracted for run in write.history for file in run.files):
        yield "The rows that check_deletes had taken away count again. To keep them out, set key and load: upsert."


def erased_values_shown(write: Write, parts: Parts) -> Iterator[str]:
    """After an edit: a file that had the column under another header was loaded whole."""
    if write.erasures is None:
        return
    from tradex.silver.tables.sieve import Sieve

    if rows := Sieve(write.erasures, write.dataset).shown_in(parts):
        yield (
            f"By the changed definition, readers see {counted(rows, 'row')} with an erased value. "
            f"Erase the values again with `tradex erase {write.name}`."
        )


def left_by_source(write: Write) -> Iterator[str]:
    """After an edit of the source: the files that it matches no more, and whose rows still count."""
    old, new = write.found, write.head
    if not (old and new and new.snapshot) or old.patterns in ((), new.patterns):
        return
    if write.dataset.is_one_snapshot:
        return
    with write.attempt.backend.ledger.read() as db:
        origins = {path: file.origin for path, file in source_files.known(db, write.name).items()}
    arrivals = write.collected.arrivals
    origins |= {file.path: file.origin for file in (*arrivals.to_load, *arrivals.repeats)}
    had, has = ({o for path, o in origins.items() if _may_match(head.patterns, path)} for head in (old, new))
    if not (left := had - has):
        return
    if write.dataset.kind == "table":
        parts = Parts(write.store, Snapshot.load(write.store, new.snapshot)).between()
        left &= {origin for part in parts for origin, _ in part.origins}
    else:
        retracted = retracted_keys(write.history)
        left &= {file.origin for run in write.history for file in run.files if file.key not in retracted}
    if names := sorted(left):
        yield no_longer_matched(write.name, names)


def _may_match(patterns: Sequence[str], path: str) -> bool:
    """Only the submitter knows its folder and its variables, so a pattern that needs them may match any path."""
    return any(
        matches(pattern if "://" in pattern else normpath(pattern), path)
        or "${" in pattern
        or pattern.startswith("~")
        or (pattern.startswith("/") and not path.startswith("/"))
        for pattern in patterns
    )


def _has_lost_its_last_day(write: Write, head: Head, outcome: Outcome) -> bool:
    """A retraction says so in a note of its own."""
    was, now = write.found.newest if write.found else None, head.newest
    if was is None or now is None or head.watermark is None or write.request.target or write.dataset.idle_timeout:
        return False
    # A feed that deletes its last few rows has still told of those days.
    if write.dataset.load == "upsert" and outcome.counts.deleted and was - now <= 7 * DAY:
        return False
    return now < was and now < day_start(head.watermark, write.definition.timezone)


def located(write: Write, error: MissingColumnError) -> Exception:
    """Say where the project file names a missing column. If the dataset has never had it, that file is wrong."""
    dataset = write.dataset
    if not dataset.key and error.column in write.collected.key:
        return MissingColumnError(
            f'The primary key now has "{error.column}", which earlier reads of the table lack. Nothing was published. '
            f"If a column was renamed, set rename: {{OLD: {error.column}}}. Otherwise set key to columns that all "
            "reads have, or remove the cursor.",
            error.column,
        )
    keys = [key for key in ("key", "event_time", "columns", "value") if error.column in getattr(dataset, key)]
    keys += [key for key in ("time", "code", "vintage") if error.column in (getattr(dataset, key) or "")]
    keys += ["derive"] if any(error.column in parse_row(text).columns for text in dataset.derive.values()) else []
    cause, _, advice = str(error).partition("\n")
    message = f"{cause} ({write.definition.where('datasets', write.name, *keys[:1], error.column)} names it.)"
    message += f"\n{advice}" if advice else ""
    return (
        ConfigError(message) if write.last is None or write.is_outdated else MissingColumnError(message, error.column)
    )
