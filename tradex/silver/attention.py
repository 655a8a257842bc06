"""Raising and clearing a dataset's notices. They are part of its snapshot, so a replay makes them again."""

from tradex.plurals import counted
from tradex.publish.attention import Notice
from tradex.silver.draft import Draft
from tradex.silver.parts import Parts
from tradex.silver.replay import Outcome, Replay

# Every snapshot holds the notices, so one stands for all the older ones of its kind. No correction clears it.
_MOST_OF_A_KIND = 12
EARLIER = "earlier deliveries"
IGNORED = "ignored"


def add(draft: Draft, notice: Notice) -> None:
    """Raise a notice, in the place of any of its kind with the same subject."""
    others, alike = list[Notice](), list[Notice]()
    for old in draft.snapshot.notices:
        if (old.kind, old.column) != (notice.kind, notice.column):
            others.append(old)
        elif old.subject != notice.subject:
            alike.append(old)
    if len(alike) >= _MOST_OF_A_KIND:
        alike[:2] = [alike[1].replace(subject=EARLIER)]
    draft.snapshot = draft.snapshot.replace(notices=(*others, *alike, notice))


def clear(draft: Draft, subject: str, kind: str | None = None) -> list[Notice]:
    """Take back the notices on a subject, or those of one kind. Returns them."""
    notices = draft.snapshot.notices
    gone = [notice for notice in notices if notice.subject == subject and kind in (None, notice.kind)]
    draft.snapshot = draft.snapshot.replace(notices=tuple(notice for notice in notices if notice not in gone))
    return gone


def clear_all(draft: Draft, kind: str) -> None:
    draft.snapshot = draft.snapshot.replace(notices=tuple(one for one in draft.snapshot.notices if one.kind != kind))


def note_series_revisions(replay: Replay, draft: Draft, before: Parts | None, outcome: Outcome) -> None:
    """Raise a notice for a run whose revisions were ignored. A replay counts no earlier run, so it keeps theirs."""
    kept = {run.run_id for run in replay.runs if any(file.key not in replay.retracted_at for file in run.files)}
    for notice in before.snapshot.notices if before and draft.snapshot.revisions == "first" else ():
        if notice.kind == IGNORED and notice.cause in kept:
            add(draft, notice)
    if outcome.counts.ignored and (run_id := replay.fresh):
        add(draft, Notice(kind=IGNORED, subject=f"run {run_id[:8]}", message=revisions_ignored(outcome), cause=run_id))


def revisions_ignored(outcome: Outcome) -> str:
    example = f", such as {outcome.revision_example}" if outcome.revision_example else ""
    wider = " If they are other rows, as when numbers start afresh each day, add a column to key."
    return (
        f"{counted(outcome.counts.ignored, 'stored value')} arrived revised{example}. The stored ones stand. "
        f"To apply revisions, these too, set revisions: latest.{wider if outcome.record_key else ''}"
    )
