"""Warnings of a file that was read unlike the dataset's earlier ones, which no reader of one file can see."""

from collections.abc import Iterator, Mapping

from tradex.plurals import listed
from tradex.publish.datasets import DecimalMark, Snapshot
from tradex.readers.ranges import Lesson

_MARKS = {".": "a decimal point", ",": "a decimal comma"}
_MOST_NAMED = 3


def note_mark(snapshot: Snapshot, path: str, own: Lesson | None) -> tuple[Snapshot, list[str]]:
    """Keep the decimal mark that files last showed. Warns where the other one was guessed, before or after."""
    if own is None:
        return snapshot, []
    known = snapshot.decimal_mark
    if own.is_proven:
        doubted = [name for name in known.guessed_in if name != path] if known and known.mark != own.value else []
        return snapshot.replace(decimal_mark=DecimalMark(mark=own.value)), [*_misread(doubted, own.value, path)]
    if known and not known.guessed_in:
        return snapshot, [*_misread([path] if known.mark != own.value else [], known.mark, "an earlier file")]
    paths = dict.fromkeys([*(known.guessed_in if known and known.mark == own.value else ()), path])
    return snapshot.replace(decimal_mark=DecimalMark(mark=own.value, guessed_in=tuple(paths)[:_MOST_NAMED])), []


def _misread(paths: list[str], shown: str, shown_by: str) -> Iterator[str]:
    if paths:
        other = _MARKS["," if shown == "." else "."]
        yield (
            f"Numbers such as 1.234 or 1,234 in {listed(paths, _MOST_NAMED)} were read with {other} on a guess, and "
            f"{shown_by} has {_MARKS[shown]}. They may be 1,000 times too large or small. "
            f'If the files are alike, set read: {{decimal: "{shown}"}}.'
        )


def note_periods(snapshot: Snapshot, path: str, own: Mapping[str, str]) -> tuple[Snapshot, list[str]]:
    """Keep the length of period in which each series was last spelt. Warns where a file has another."""
    known = snapshot.periods
    changed = [code for code, period in own.items() if known.get(code, period) != period]
    warnings = [
        f"{path} has {code} by {own[code]}, and an earlier file by {known[code]}. A period is dated at its start, so "
        "two that start together count as one value. If the files hold two series, retract one file and give it a "
        "dataset of its own."
        for code in changed[:1]
    ]
    return snapshot.replace(periods={**known, **own}) if own else snapshot, warnings
