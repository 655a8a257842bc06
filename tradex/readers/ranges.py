"""Reading one range of a file, and telling whether its ranges come to what one reading of it all would."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

from msgspec import Struct


class NeedsWholeFile(Exception):
    """What a range holds cannot be told without the rest of its file."""


class Span(Struct, frozen=True):
    """Roughly these bytes. A format moves each end to where a reading of the whole file would end a batch."""

    start: int
    # None: to the end.
    stop: int | None
    # Whether to make sure, from all of the file, that it holds no other table.
    searches: bool = False


class Extent(Struct):
    """The bytes that a range turned out to have."""

    start: int = 0
    # Not set for the last range.
    stop: int = -1
    # Whether it has a line at which a reading of the whole file would look for other tables.
    needs_search: bool = False


class Lesson(Struct, frozen=True):
    """How a range's values in one column were taken: their decimal mark, order of day and month, or currency."""

    habit: str
    column: str
    value: str
    is_proven: bool = True


# A workbook may count its serial days from 1904, and not from 1900.
FROM_1904 = Lesson("serial days", "", "1904")


def one_mark(marks: Iterable[Lesson | None]) -> Lesson | None:
    """One of those that are proven, or else of the guesses, if they agree."""
    found = [mark for mark in marks if mark]
    best = [mark for mark in found if mark.is_proven] or found
    return best[0] if len({mark.value for mark in best}) == 1 else None


class Seams(Struct, frozen=True):
    """All that the reading of one range must share with those of the others."""

    extent: Extent
    # The types of the file's own columns, before any is derived or dropped.
    types: tuple[str, ...]
    lessons: tuple[Lesson, ...]
    has_bad_rows: bool


def fit(seams: Sequence[Seams]) -> bool:
    """Whether each range starts where the one before ended, and none would be read otherwise for knowing the others."""
    if any(a.extent.stop != b.extent.start or a.types != b.types for a, b in pairwise(seams)):
        return False
    lessons = {lesson for one in seams for lesson in one.lessons}
    choices = {(lesson.habit, lesson.column, lesson.value) for lesson in lessons}
    if len(choices) > len({choice[:2] for choice in choices}):
        return False
    # The complaint about a bad value names the habit that was known by then.
    if any(one.has_bad_rows for one in seams) and any("dayfirst" in x.habit or x.value == "," for x in lessons):
        return False

    def shown(habit: str, among: Sequence[Lesson]) -> set[str]:
        return {lesson.value for lesson in among if lesson.habit == habit and lesson.is_proven}

    # A column that proves nothing goes by the other columns of the whole file.
    proven = {(lesson.habit, lesson.column) for lesson in lessons if lesson.is_proven}
    return all(
        shown(lesson.habit, one.lessons) == shown(lesson.habit, list(lessons))
        for one in seams
        for lesson in one.lessons
        if (lesson.habit, lesson.column) not in proven
    )
