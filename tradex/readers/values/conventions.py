"""The two habits of a file that one value may not show: its decimal mark, and day or month first.

Each column is read by its own proof, else by that of the others. Until there is some, reading goes on by
a guess, and `settle` checks every guess against the whole file.
"""

from collections.abc import Iterable, Iterator
from typing import Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from tradex.columnar.arrays import Mask, texts_of
from tradex.config.datasets import ReadHints
from tradex.readers.problems import AmbiguityError, Offer, ReadAgain, quoted
from tradex.readers.ranges import FROM_1904, Lesson, one_mark
from tradex.readers.values.cells import integers_of, matches, present
from tradex.readers.values.days import read_day, without_clock
from tradex.readers.values.moments import Moments, formatted_moments, iso_moments, prefer, read_moments
from tradex.readers.values.numbers import read_numbers
from tradex.readers.values.short_years import ShortYears
from tradex.readers.values.zones import named_offset, says_utc

T = TypeVar("T")
_DESCRIBED = {
    Offer("decimal", ","): "decimal comma",
    Offer("dayfirst", True): "day first",
    Offer("dayfirst", False): "month first",
}
_MONTH, _NO_MONTH = r"(0?[1-9]|1[0-2])", r"(1[3-9]|2\d|3[01])"
_POINTED = r"^(\D*){}\. ?{}(\. ?\d\d)"


class Habit(Struct, Generic[T]):
    stated: T | None
    proven: dict[str, T] = field(default_factory=dict)
    # By column: the guess that it was read by, and a value that depends on it.
    guessed: dict[str, tuple[T, str]] = field(default_factory=dict)

    def of(self, column: str) -> T | None:
        return self.proven.get(column) if self.stated is None else self.stated

    def of_file(self) -> T | None:
        choices = set(self.proven.values())
        return choices.pop() if len(choices) == 1 else None

    def prove(self, column: str, votes: dict[T, int]) -> None:
        if self.of(column) is None and any(votes.values()):
            self.proven[column] = max(votes, key=votes.__getitem__)

    def lessons(self, habit: str) -> Iterator[Lesson]:
        yield from (Lesson(habit, column, str(value)) for column, value in self.proven.items())
        yield from (Lesson(habit, column, str(value), False) for column, (value, _) in self.guessed.items())

    def forget(self, column: str) -> None:
        """Forget what was guessed from a column that turned out to be text."""
        self.proven.pop(column, None)
        self.guessed.pop(column, None)


class Spelling(Protocol):
    """What a format tells of how its values are written."""

    name: str
    own_mark: str | None
    delimiter: str | None


class Conventions:
    def __init__(self, source: Spelling, hints: ReadHints) -> None:
        self._source, self.file = source, source.name
        self._date_format = hints.date_format
        self.swaps_iso = (hints.date_format or "").startswith("%Y-%d")
        self.mark: Habit[str] = Habit(hints.decimal)
        self.dayfirst: Habit[bool] = Habit(hints.dayfirst)
        # The same for dates with points, which have the day first unless they or the hint say otherwise.
        self._points: Habit[bool] = Habit(hints.dayfirst or None)
        self._usual_points = hints.dayfirst is not False
        self._currencies: dict[str, set[str]] = {}
        # The zone of the times that state none, where that is not the project's.
        self.timezone = hints.timezone
        self._read_as_local: dict[str, str] = {}
        self._short_years: dict[str, ShortYears] = {}
        self._from_1904 = False

    def plain_numbers(self, column: str, texts: pa.Array, suffixes: bool = False) -> pa.Array:
        """Texts as `-1234.5`; null where they are no number."""
        encoded = texts.dictionary_encode()
        readings = read_numbers(encoded.dictionary, suffixes)
        self._currencies.setdefault(column, set()).update(readings.currencies)
        ambiguous = readings.ambiguous()
        self.mark.prove(column, {mark: int(readings.only_with(mark).sum()) for mark in ".,"})
        mark = self.mark.of(column)
        if mark is None and ambiguous.any():
            example = encoded.dictionary[int(ambiguous.argmax())].as_py()
            mark = self.mark.guessed.setdefault(column, (self._likely_mark(example) or ".", example))[0]
        return readings.by_mark[mark or "."].take(encoded.indices)

    def moments(self, column: str, texts: pa.Array, sure: bool) -> Moments:
        """Texts as dates or times. Where the column is `sure` to hold them, more spellings count."""
        if not self.swaps_iso and (quick := iso_moments(texts)) is not None:
            return quick
        encoded = texts.dictionary_encode()
        words = encoded.dictionary if self._date_format else self._with_day_first(column, encoded.dictionary)
        day_first, month_first = read_moments(words, sure, self._from_1904)
        if self._date_format:
            stated = formatted_moments(words, self._date_format)
            day_first, month_first = prefer(stated, day_first), prefer(stated, month_first)
            if "%d" in self._date_format and "%m" in self._date_format and self.dayfirst.stated is None:
                self.dayfirst.stated = self._date_format.index("%d") < self._date_format.index("%m")
        elif self.dayfirst.stated is None and len(words):
            self._short_years.setdefault(column, ShortYears()).add(words, day_first, month_first)
        only_day, only_month = day_first.valid & ~month_first.valid, month_first.valid & ~day_first.valid
        self.dayfirst.prove(column, {True: int(only_day.sum()), False: int(only_month.sum())})
        order = self.dayfirst.of(column)
        ambiguous: Mask = day_first.valid & month_first.valid & (day_first.micros != month_first.micros)
        if order is None and ambiguous.any():
            example = words[int(np.argmax(ambiguous))].as_py()
            order = self.dayfirst.guessed.setdefault(column, (self.dayfirst.of_file() is not False, example))[0]
        chosen = month_first if order is False else day_first
        return chosen.take(integers_of(encoded.indices), present(texts))

    def _with_day_first(self, column: str, words: pa.Array) -> pa.Array:
        """01.02.2024 is always read day first, so turn it round where dates with points start with the month."""
        # Other columns have no say, since a version or a time of day can pass for such a date.
        if self._points.of(column) is None:
            if not matches(words, _POINTED.format(r"\d\d?", r"\d\d?")).any():
                return words
            proofs = {True: _POINTED.format(_NO_MONTH, _MONTH), False: _POINTED.format(_MONTH, _NO_MONTH)}
            self._points.prove(column, {order: int(matches(words, proof).sum()) for order, proof in proofs.items()})
        if (order := self._points.of(column)) is None:
            order = self._points.guessed.setdefault(column, (self._usual_points, ""))[0]
        return words if order else pc.replace_substring_regex(words, _POINTED.format(_MONTH, _MONTH), r"\1\3.\2\4")

    def forget_order(self, column: str) -> None:
        self.dayfirst.forget(column)
        self._points.forget(column)

    def placed(self, column: str, moments: Moments, zone: str, before: Moments | None = None) -> tuple[pa.Array, bool]:
        """`Moments.placed`, for a project in this zone."""
        if self.timezone:
            times, has_turned = moments.placed(self.timezone, before)
            return times.cast(pa.timestamp("us", tz=zone)), has_turned
        # A project with a zone of its own has as a rule that of the header's offset.
        is_other = bool(named_offset(column)) if zone == "UTC" else says_utc(column)
        if is_other and moments.has_clock and moments.wall_times().size:
            self._read_as_local[column] = zone
        return moments.placed(zone, before)

    def doubts(self) -> Iterator[str]:
        """Warnings of the defaults that the file gives cause to doubt."""
        for column, zone in self._read_as_local.items():
            named = f"Etc/GMT{-hours:+}" if (hours := named_offset(column)) else "UTC"
            yield (
                f'{self.file}, column "{column}": its name gives another zone than {zone}, in which its times were '
                f"read. If all the file's times are in that one, set read: {{timezone: {named}}}."
            )
        for column, is_day_first in self._points.proven.items():
            if self._usual_points and not is_day_first:
                yield (
                    f'{self.file}, column "{column}": a date such as 01.25.2024 shows the month first, so all were '
                    "read so. A column or file with no such date is read day first. Set read: {dayfirst: false}, "
                    "or if that date is a mistake, read: {dayfirst: true}."
                )
        yield from (message for years, message in self._year_first_doubts() if years.is_old)
        for column, example in self.doubtful_amounts().items():
            yield (
                f'{self.file}, column "{column}": {quoted(example)} was read with a decimal point. If that point '
                'marks thousands, set read: {decimal: ","}; if not, read: {decimal: "."}.'
            )

    def _year_first_doubts(self) -> Iterator[tuple[ShortYears, str]]:
        """The columns whose dates may start with the year, unless another column shows the file's order."""
        doubted = {column: years for column, years in self._short_years.items() if years.spelling}
        for column, years in doubted.items() if self.dayfirst.proven.keys() <= doubted.keys() else ():
            message = (
                f'{self.file}, column "{column}": dates such as {quoted(years.example)} seem to start with the '
                f'year. If they do, set read: {{date_format: "{years.spelling}"}}; if not, set dayfirst there.'
            )
            yield years, message

    def doubtful_amounts(self) -> dict[str, str]:
        """By column: an amount of money that was taken to have three decimals, which few have, on no proof."""
        is_shown = self.mark.stated or self.mark.of_file()
        guessed = {} if is_shown else self.mark.guessed
        return {
            c: text for c, (mark, text) in guessed.items() if mark == "." and "." in text and self._currencies.get(c)
        }

    def is_date(self, text: str) -> bool:
        """A quick look at one value, which spares a column of words being tried as dates."""
        if self._date_format and formatted_moments(texts_of([text]), self._date_format).valid[0]:
            return True
        return any(read_day(without_clock(text)))

    def settle(self) -> None:
        """At the end of the file: pass, ask for it to be read again, or name the hint that it needs."""
        for years, message in self._year_first_doubts():
            if years.lie_closer:
                raise AmbiguityError(message, Offer("date_format", years.spelling))
        again = False
        for column, (used, example) in list(self.mark.guessed.items()):
            if (mark := self.mark.of(column) or self._likely_mark(example)) is None:
                raise AmbiguityError(
                    f'{self._source.name}, column "{column}": nothing in the file shows whether '
                    f'{quoted(example)} has decimals or thousands. Set read: {{decimal: "."}} or '
                    'read: {decimal: ","} to its decimal mark.',
                    Offer("decimal"),
                )
            self.mark.guessed[column] = mark, example
            again |= mark != used
        for column, (was_first, example) in list(self.dayfirst.guessed.items()):
            if (first := self.dayfirst.of(column)) is None and (first := self.dayfirst.of_file()) is None:
                raise AmbiguityError(
                    f'{self._source.name}, column "{column}": nothing in the file shows whether '
                    f"{quoted(example)} has the day or the month first. Set read: {{dayfirst: true}} or "
                    "read: {dayfirst: false}.",
                    Offer("dayfirst"),
                )
            self.dayfirst.guessed[column] = first, example
            again |= first != was_first
        for column, (was_first, _) in list(self._points.guessed.items()):
            self._points.guessed[column] = (first := self._points.proven.get(column, was_first)), ""
            again |= first != was_first
        if again:
            raise ReadAgain

    def mixed_currencies(self, column: str) -> list[str]:
        found = sorted(self._currencies.get(column, ()))
        return found if len(found) > 1 else []

    def recall(self, lessons: Iterable[Lesson]) -> None:
        """Take the values as an earlier reading did, which saw more rows."""
        for lesson in lessons:
            if lesson == FROM_1904:
                self._from_1904 = True
            elif lesson.habit == "decimal":
                self.mark.proven[lesson.column] = lesson.value
            elif habit := {"dayfirst": self.dayfirst, "points": self._points}.get(lesson.habit):
                habit.proven[lesson.column] = lesson.value == str(True)

    def lessons(self) -> tuple[Lesson, ...]:
        signs = (Lesson("currency", name, " ".join(sorted(found))) for name, found in self._currencies.items() if found)
        return (
            *self.mark.lessons("decimal"),
            *self.dayfirst.lessons("dayfirst"),
            *self._points.lessons("points"),
            *signs,
            *[FROM_1904] * self._from_1904,
        )

    def decimal_mark(self) -> Lesson | None:
        """The one mark that the file's values show, or else that was guessed. None if the format or a hint gives it."""
        return None if self._source.own_mark else one_mark(self.mark.lessons("decimal"))

    def habits(self) -> list[Offer]:
        """The habits that the file shows, as hints."""
        marks = {self.mark.stated, *self.mark.proven.values(), *(mark for mark, _ in self.mark.guessed.values())}
        is_doubted = any(years.is_old for years, _ in self._year_first_doubts())
        orders = set() if is_doubted else {self.dayfirst.stated, *self.dayfirst.proven.values()}
        shown = [habit for habit in _DESCRIBED if habit.value in marks | orders]
        return shown + [Offer("decimal", ".")] * ("." in self.mark.proven.values())

    def describe(self) -> list[str]:
        return [_DESCRIBED[habit] for habit in self.habits() if habit in _DESCRIBED]

    def _likely_mark(self, example: str) -> str | None:
        """The mark for a column whose values, such as `1.234`, prove neither."""
        source = self._source
        if source.own_mark and source.own_mark in example:
            return source.own_mark
        if mark := self.mark.of_file():
            return mark
        if source.delimiter == ";":
            return "," if "," in example else None
        return "." if source.delimiter == "," or "." in example else None
