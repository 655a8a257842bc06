"""What a dataset's run tells its user."""

from collections.abc import Iterator

from tradex.clock import iso
from tradex.errors import ConfigError, MissingColumnError
from tradex.plurals import counted
from tradex.publish.datasets import Head, Snapshot
from tradex.silver.replay import Outcome
from tradex.silver.turn import Turn


def warnings_of(turn: Turn, outcome: Outcome, head: Head) -> Iterator[str]:
    counts = outcome.counts
    if counts.ignored:
        example = f", such as {outcome.revision_example}" if outcome.revision_example else ""
        yield (
            f"{counted(counts.ignored, 'stored value')} arrived revised{example}. The stored ones stand. "
            "To apply revisions, these too, set revisions: latest."
        )
    if counts.held:
        yield (
            f"{counted(counts.held, 'row')} held, for being older than the reprocess_window. "
            f"To apply what is held: tradex backfill {turn.name}"
        )
    if counts.quarantined:
        [first] = next(table for table in outcome.quarantined if table.num_rows).slice(0, 1).to_pylist()
        place = ", ".join(filter(None, (first["file"], first["where"], first["column"])))
        yield (
            f"{counted(counts.quarantined, 'bad row')} quarantined, such as {place}: {first['reason'].rstrip('.')}. "
            f"To see them: tradex show {turn.name} --quarantined"
        )
    if counts.new and head.next_event is not None and head.next_event != (turn.head and turn.head.next_event):
        yield (
            f"Some rows are dated in the future, from {iso(head.next_event)}. They are stored, "
            "and reach reports and metrics when their time comes."
        )


def located(turn: Turn, error: MissingColumnError, *, is_slip: bool) -> Exception:
    """Say where the project file names a missing column. If the dataset has never had it, the slip is there."""
    dataset = turn.dataset
    keys = [key for key in ("key", "event_time", "columns", "value") if error.column in getattr(dataset, key)]
    keys += [key for key in ("time", "code", "vintage") if error.column in (getattr(dataset, key) or "")]
    cause, _, advice = str(error).partition("\n")
    message = f"{cause} ({turn.definition.where('datasets', turn.name, *keys[:1], error.column)} names it.)"
    message += f"\n{advice}" if advice else ""
    return ConfigError(message) if is_slip else MissingColumnError(message, error.column)


def retraction(turn: Turn, before: Snapshot | None, after: Snapshot, head: Head) -> Iterator[str]:
    if not turn.collected.retracted or before is None:
        return
    yield f"{turn.request.target} is retracted: {before.rows:,} rows before, {after.rows:,} now"
    if head.watermark is not None and (head.newest is None or head.newest < head.watermark):
        yield (
            f"the watermark stays at {iso(head.watermark)}, past the newest row. "
            f"To move it back: tradex backfill {turn.name} --reset-cursor"
        )
