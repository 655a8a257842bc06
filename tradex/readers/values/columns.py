"""One column of a table: the type that its cells show, and those cells in that type."""

import re
from collections.abc import Iterable
from enum import Enum, auto

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from tradex.columnar.arrays import Mask, is_true, texts_of, to_arrow
from tradex.errors import DataError
from tradex.limits import DECIMAL_DIGITS
from tradex.readers.problems import quoted
from tradex.readers.ranges import NeedsWholeFile, Span
from tradex.readers.values import cells, numbers
from tradex.readers.values.cells import present, try_cast
from tradex.readers.values.conventions import Conventions
from tradex.readers.values.moments import ISO_TYPES, Moments, has_nanoseconds, read_clocks, typed_moments
from tradex.readers.values.types import is_moment, is_number, stored_type, widen
from tradex.readers.values.zones import SECOND_TURN, needs_rows_above

_TRUE, _FALSE = ("true", "t", "yes", "y", "1", "1.0"), ("false", "f", "no", "n", "0", "0.0")
_PROVES_POINT = re.compile(r"-?(\d*\.(\d\d?|\d{4,})|(0|\d{4,})\.\d+)")
# A float keeps any fifteen digits, and a point.
_FLOAT_CHARACTERS = 16
_LONG_ID = r"^-?\d{16,}$"
# Cheap looks at a few values, which spare most columns the readings that could not fit.
_NUMBER_SHAPE = re.compile(r"\D{0,7}[\d.,'’\s]*\d(\D{0,6}|[eE][-+]?\d+)|[$€£¥]\s*-|-\s*[$€£¥]")
# As days since 1900 these are before 1969, and as days since 1970 from 1997 to 2038.
_EARLY_SERIAL = re.compile(r"(1\d|2[0-4])\d{3}")
_CLOCK_SHAPE = re.compile(r"\d\d?:\d\d")
_SHORTENED_ID = re.compile(r"[1-9]([.,]\d{1,5})?E\+[1-3]\d")
_SHORTENED = (
    "it tells rows apart, and has values such as 1.23457E+11, to which a spreadsheet cuts long numbers. Rows whose "
    "ids start alike are then one. Export the file again, with that column as text."
)
_WOULD_MERGE = "it was read as text, since values such as 2.1 and 2.10 would be one number."


class Role(Enum):
    """What the project needs of a column."""

    FREE = auto()
    DECLARED = auto()
    NUMBER = auto()
    MOMENT = auto()
    CLOCK = auto()


class ColumnReader(Struct):
    """Types the cells of one column. The type only widens, and is remembered when the file is read again."""

    name: str
    role: Role
    type: pa.DataType
    timezone: str
    conventions: Conventions
    # Text in a typed format is text, unless the project or earlier files say otherwise.
    keeps_text: bool = False
    # Earlier files, or earlier batches, were of this type beyond doubt.
    established: bool = False
    # Whether `1.5K` is a number.
    suffixes: bool = False
    # Off once the parser has typed a value that only its text can settle.
    trusts_parser: bool = True
    # Whether even an event time may be.
    may_be_blank: bool = False
    # Two values that were read as one would make two rows one.
    is_key: bool = False
    # Its texts may have been quoted in a format that does not quote numbers.
    is_quoted: bool = False
    # A warning about a guess that was made, or digits that were lost.
    doubt: str | None = None
    # The times of the last batch, which the order of the next one goes on from.
    last_moments: Moments | None = None
    # Set if only a range of the file is read.
    span: Span | None = None
    # Whether it is text only because all its cells so far were marks such as NA, which may be words.
    has_only_marks: bool = False
    # Whether it is text only because of a few words among its numbers.
    has_stray_words: bool = False
    # Of a key that is read as numbers: how each batch spelt those that have a point.
    fractions: list[numbers.Fractions] = field(default_factory=list)

    def expect(self, kind: pa.DataType) -> None:
        """Start from the type that the source states, if nothing has settled one and it suits the role."""
        suits = {Role.FREE: True, Role.NUMBER: is_number(kind), Role.MOMENT: is_moment(kind)}
        if pa.types.is_null(self.type) and suits.get(self.role):
            self.type = kind

    def read(self, values: pa.Array) -> tuple[pa.Array, Mask | None]:
        """The typed values, and which of them are bad."""
        if pa.types.is_floating(values.type):
            if is_true(pc.is_inf(values)).any():
                self.doubt = "it holds infinity, which was read as no value."
            values = cells.blank_out(values, ~is_true(pc.is_finite(values)))
        if values.null_count == len(values):
            typed = pa.nulls(len(values), self.type)
        elif pa.types.is_string(values.type):
            typed = self._from_text(values)
        else:
            typed = self._from_typed(values)
        if self.is_key and pa.types.is_timestamp(typed.type) and has_nanoseconds(values):
            self._check_nanoseconds(values, typed)
        if self.is_key and pa.types.is_string(values.type) and any(map(_SHORTENED_ID.fullmatch, cells.sample(values))):
            self.doubt = _SHORTENED
        if not typed.null_count:
            return typed, None
        if self.role in (Role.MOMENT, Role.CLOCK) and not self.may_be_blank:
            return typed, ~present(typed)
        if typed.null_count == values.null_count:
            return typed, None
        return typed, present(values) & ~present(typed) & ~cells.is_one_of(cells.as_text(values), cells.MISSING_MARKS)

    def finish(self) -> None:
        """Decide what only all the file's batches together show."""
        fractions, self.fractions = self.fractions, []
        may_merge = pa.types.is_floating(self.type) and any(some.are_padded for some in fractions)
        if self.span and (may_merge or self.has_only_marks):
            raise NeedsWholeFile
        if may_merge and numbers.differ_by_zeros(fractions):
            self.doubt = _WOULD_MERGE
            self._to_text(pa.nulls(0))
        elif may_merge:
            self.doubt = self.doubt or (
                "it tells rows apart and was read as numbers, so 2.10 here is the 2.1 of any other file. If those "
                f"differ, set columns: {{{self.name}: text}}; if not, columns: {{{self.name}: float}}."
            )

    @property
    def _is_free_key(self) -> bool:
        return self.is_key and self.role is Role.FREE

    def parser_type(self, first_cells: pa.Array) -> pa.DataType | None:
        """What a parser may read the cells as, where success would leave `read` nothing to decide."""
        if pa.types.is_timestamp(self.type):
            kinds = () if self.conventions.swaps_iso else ISO_TYPES
        else:
            # Other columns of whole numbers may yet turn out to be codes, which only their text shows.
            may_be_codes = pa.types.is_integer(self.type) or self._is_free_key
            is_settled = self.role is Role.DECLARED or (self.established and not may_be_codes)
            kinds = (pa.float64(),) if is_number(self.type) and is_settled and self._mark_is_point(first_cells) else ()
        return next((kind for kind in kinds if self.trusts_parser and try_cast(first_cells, kind) is not None), None)

    def _mark_is_point(self, texts: pa.Array) -> bool:
        mark = self.conventions.mark.of(self.name)
        return _shows_point(texts.drop_null()[:16].to_pylist()) if mark is None else mark == "."

    def from_parser(self, values: pa.Array) -> pa.Array | None:
        """What `read` would give for the texts of these values. If it takes those to tell: None, from now on."""
        if pa.types.is_timestamp(values.type):
            is_whole = self.role is not Role.MOMENT or not values.null_count
            typed = self._timestamps(typed_moments(values)) if is_whole else None
        else:
            typed = numbers.from_floats(values, self.type)
        self.trusts_parser = typed is not None
        return typed

    def accept(self, typed: pa.Array) -> tuple[pa.Array, None]:
        """Stands for `read` on what `from_parser` gave, and learns of the file what that would."""
        if is_number(self.type):
            self.conventions.mark.prove(self.name, {".": 1})
        return typed, None

    def complaint(self, value: object) -> str:
        if value is None:
            return "it is blank, and each row needs its event_time"
        kind = self.type
        if self.role is Role.CLOCK or pa.types.is_time(kind):
            return f"{quoted(value)} is not a time of day"
        if self.role is Role.MOMENT or is_moment(kind):
            order = {True: " with the day first", False: " with the month first", None: ""}
            return f"{quoted(value)} is not a date{order[self.conventions.dayfirst.of(self.name)]}"
        if pa.types.is_boolean(kind):
            return f"{quoted(value)} is not true or false"
        mark = self.conventions.mark.of(self.name) or "."
        if numbers.read_numbers(texts_of([str(value)])).by_mark[mark].null_count:
            return f"{quoted(value)} is not a number"
        if pa.types.is_decimal(kind):
            return f"{quoted(value)} does not fit decimal({kind.scale}) without rounding"
        return f"{quoted(value)} is {'not a whole number, or is ' * pa.types.is_integer(kind)}too large"

    def _check_nanoseconds(self, values: pa.Array, typed: pa.Array) -> None:
        problem = "its times are finer than the microseconds that are kept"
        fix = f"Add a column to key that tells the rows apart, or set columns: {{{self.name}: text}}."
        spelt = values.filter(typed.is_valid())
        if len(spelt.unique()) > len(typed.drop_null().unique()):
            raise DataError(
                f'{self.conventions.file}, column "{self.name}": {problem}, so two keys would be one. '
                f"Nothing was published. {fix}"
            )
        self.doubt = f"{problem}, and rows whose keys differ by less are one. {fix}"

    def _timestamps(self, moments: Moments) -> pa.Array:
        before, self.last_moments = self.last_moments, moments
        zone = self.conventions.timezone or self.timezone
        if self.span and self.span.start and before is None and needs_rows_above(moments.wall_times(), zone):
            raise NeedsWholeFile
        times, has_turned = self.conventions.placed(self.name, moments, self.timezone, before)
        self.doubt = SECOND_TURN if has_turned else self.doubt
        return times

    def _grow(self, kind: pa.DataType) -> None:
        if self.role is not Role.DECLARED:
            self.type = widen(self.type, kind)

    def _from_typed(self, values: pa.Array) -> pa.Array:
        kind = stored_type(values.type, self.timezone)
        if pa.types.is_uint64(values.type) and try_cast(values, kind) is None:
            kind = pa.decimal128(DECIMAL_DIGITS, 0)
        fits = {
            Role.NUMBER: is_number(kind) or pa.types.is_boolean(kind),
            Role.MOMENT: is_moment(kind),
            Role.CLOCK: pa.types.is_time(kind),
        }
        if is_moment(kind) and (is_moment(self.type) or (pa.types.is_null(self.type) and fits.get(self.role, True))):
            return self._from_moments(typed_moments(values))
        if fits.get(self.role, True) and not (pa.types.is_decimal(self.type) and pa.types.is_floating(kind)):
            self._grow(kind)
        if pa.types.is_floating(values.type):
            if values.type == self.type:
                return values
        elif kind == self.type and pa.types.is_time(kind):
            return values.cast(kind, safe=False)
        elif kind == self.type and (same := try_cast(values, kind)) is not None:
            return same
        texts = cells.as_text(values)
        if is_number(self.type) and is_number(kind):
            return self._exactly(texts, texts)
        return self._from_text(texts)

    def _from_text(self, texts: pa.Array) -> pa.Array:
        if self.has_only_marks and not cells.is_one_of(texts.drop_null(), cells.MISSING_MARKS).all():
            self.type, self.has_only_marks = pa.null(), False
        kind = self.type
        if self.role is Role.CLOCK:
            self.type = pa.time64("us")
            return read_clocks(texts)
        if self.role is Role.MOMENT or is_moment(kind):
            if self.is_quoted and any(map(_EARLY_SERIAL.fullmatch, texts.drop_null()[:1].to_pylist())):
                self.doubt = (
                    "its numbers were read as a spreadsheet's days since 1900. If they count from 1970, as Debezium's "
                    f"do, use in its place a column derived as {self.name} * 86400 + 36000, and declared as a date."
                )
            return self._from_moments(self.conventions.moments(self.name, texts, sure=True))
        if pa.types.is_string(kind):
            return texts
        if pa.types.is_boolean(kind):
            return self._booleans(texts)
        if pa.types.is_time(kind):
            clocks = read_clocks(texts)
            return clocks if self._unreadable(texts, clocks) == 0 else self._to_text(texts)
        if self.role is Role.NUMBER and pa.types.is_null(kind) and _are_truths(cells.sample(texts)):
            return self._infer(texts)
        if self.role is Role.NUMBER or is_number(kind):
            return self._numbers(texts)
        return self._to_text(texts) if self.keeps_text else self._infer(texts)

    def _infer(self, texts: pa.Array) -> pa.Array:
        sample = cells.sample(texts)
        if any(word.casefold() in cells.MISSING_MARKS for word in sample):
            filled = texts.drop_null()
            if cells.is_one_of(filled, cells.SURE_MARKS).all():
                return pa.nulls(len(texts))
            sample = cells.sample(filled.filter(to_arrow(~cells.is_one_of(filled, cells.MISSING_MARKS))))
        if not sample:
            self.has_only_marks = True
            return self._to_text(texts)
        if _are_truths(sample):
            self.type = pa.bool_()
            return self._booleans(texts)
        if all(map(_CLOCK_SHAPE.match, sample)):
            self.type = pa.time64("us")
            return self._from_text(texts)
        if _mostly(map(self.conventions.is_date, sample)):
            moments = self.conventions.moments(self.name, texts, sure=False)
            if _few(self._unreadable(texts, moments.dates("UTC")), int(moments.valid.sum())):
                return self._from_moments(moments)
            self.conventions.forget_order(self.name)
        if _mostly(map(_NUMBER_SHAPE.fullmatch, sample)):
            return self._numbers(texts)
        return self._to_text(texts)

    def _to_text(self, texts: pa.Array) -> pa.Array:
        self.type = pa.string()
        self.conventions.mark.forget(self.name)
        self.conventions.forget_order(self.name)
        return texts

    def _from_moments(self, moments: Moments) -> pa.Array:
        self._grow(pa.timestamp("us", tz=self.timezone) if moments.has_clock else pa.date32())
        return moments.dates(self.timezone) if pa.types.is_date(self.type) else self._timestamps(moments)

    def _booleans(self, texts: pa.Array) -> pa.Array:
        true = cells.is_one_of(texts, _TRUE)
        flags = to_arrow(true, true | cells.is_one_of(texts, _FALSE))
        return flags if self.role is Role.DECLARED or not self._unreadable(texts, flags) else self._to_text(texts)

    def _numbers(self, texts: pa.Array) -> pa.Array:
        may_be_text = self.role is Role.FREE and not (self.established and not pa.types.is_integer(self.type))
        if may_be_text and numbers.has_padding(texts):
            return self._to_text(texts)
        if self.role is Role.FREE and self._would_merge(texts):
            self.doubt = _WOULD_MERGE
            return self._to_text(texts)
        if self._is_free_key and (cells.raw(texts)[1] == ord(".")).any():
            self.fractions.append(numbers.fractions_in(texts))
        if (quick := self._clean_numbers(texts)) is not None:
            return quick
        plain = self.conventions.plain_numbers(self.name, texts, self.suffixes)
        fractional = cells.matches(plain, "[.e]")
        if may_be_text:
            code_like = numbers.is_code_like(texts)
            unreadable = self._unreadable(texts, plain)
            if (fractional & ~code_like).any():
                is_text = not _few(unreadable, len(plain) - plain.null_count)
            else:
                is_text = bool(unreadable or code_like.any())
                are_few = 0 < unreadable < (readable := len(plain) - plain.null_count) and _few(unreadable, readable)
                self.has_stray_words = are_few and not self.is_key and numbers.has_stray_words(texts)
            if is_text or (cells.matches(plain, _LONG_ID).any() and not _are_integers(plain)):
                return self._to_text(texts)
        if not pa.types.is_decimal(self.type):
            self._grow(pa.int64() if not fractional.any() and _are_integers(plain) else pa.float64())
        return self._exactly(plain, texts)

    def _would_merge(self, texts: pa.Array) -> bool:
        """Whether texts such as 2.1 and 2.10 are names, which as numbers would be one."""
        if self.is_key and self.is_quoted:
            return bool(cells.matches(texts, numbers.PADDED_FRACTION).any())  # the other may be in another file
        may_be_names = (self.is_key and not pa.types.is_integer(self.type)) or (self.is_quoted and not self.established)
        return may_be_names and bool((cells.raw(texts)[1] == ord(".")).any()) and numbers.has_two_spellings(texts)

    def _exactly(self, plain: pa.Array, texts: pa.Array) -> pa.Array:
        """Plain numbers in the column's type. Where a float would change one, the column is text, or says so."""
        is_first = not self.established
        typed = self._from_plain(plain)
        if not pa.types.is_floating(typed.type) or self.role is Role.DECLARED:
            return typed
        large = numbers.may_be_rounded(typed)
        long = np.diff(cells.raw(plain)[0]) > _FLOAT_CHARACTERS if is_first else large
        if not (example := numbers.first_rounded(plain, large) or numbers.first_rounded(plain, long)):
            return typed
        if self.role is Role.FREE and (self.is_key or abs(float(example)) > 1e15):
            self.doubt = "it was read as text, since it has numbers with more digits than a float keeps."
            return self._to_text(texts)
        self.doubt = (
            "it has numbers with more digits than a float keeps, which were rounded. "
            "To keep them, declare it under columns as a decimal or as text."
        )
        return typed

    def _clean_numbers(self, texts: pa.Array) -> pa.Array | None:
        """The quick way, for nothing but digits, minus signs and decimal points."""
        starts, content = cells.raw(texts)
        lowest = content.min()
        if lowest < ord("-") or content.max() > ord("9"):
            return None
        whole = lowest >= ord("0") or not (content == ord(".")).any()
        if whole and (pa.types.is_null(self.type) or pa.types.is_integer(self.type)):
            if len(content) == len(texts) and lowest >= ord("0") and not texts.null_count:
                integers = to_arrow((content - ord("0")).astype(np.int64))
            else:
                integers = try_cast(texts, pa.int64())
            if integers is not None:
                self._grow(pa.int64())
            return integers
        if not whole:
            mark = self.conventions.mark
            if mark.of(self.name) is None:
                mark.prove(self.name, {".": _shows_point(texts[:8].to_pylist()) or _shows_point(cells.sample(texts))})
            if mark.of(self.name) != ".":
                return None
        may_be_ids = self.role is Role.FREE and not self.established and np.diff(starts).max() > 15
        if may_be_ids and cells.matches(texts, _LONG_ID).any():
            return None
        before = self.type
        if not pa.types.is_decimal(before):
            self._grow(pa.float64())
        try:
            return self._exactly(texts, texts)
        except pa.ArrowInvalid:
            self.type = before
            return None

    def _from_plain(self, plain: pa.Array) -> pa.Array:
        if pa.types.is_decimal(self.type):
            typed = numbers.to_decimals(plain, self.type)
            if self.role is Role.DECLARED or typed.null_count == plain.null_count:
                return typed
            is_widest = self.type.precision == DECIMAL_DIGITS
            self.type = pa.float64() if is_widest else pa.decimal128(DECIMAL_DIGITS, self.type.scale)
            return self._from_plain(plain)
        if pa.types.is_integer(self.type):
            return numbers.to_integers(plain)
        typed = numbers.to_floats(plain)
        self.established = True
        return typed

    @staticmethod
    def _unreadable(texts: pa.Array, typed: pa.Array) -> int:
        if typed.null_count == texts.null_count:
            return 0
        return int((present(texts) & ~present(typed) & ~cells.is_one_of(texts, cells.MISSING_MARKS)).sum())


def _shows_point(words: list[str]) -> bool:
    """Whether a number has a point that cannot be a thousands mark."""
    return any(word and _PROVES_POINT.fullmatch(word) for word in words)


def _are_truths(words: list[str]) -> bool:
    return all(word.casefold() in ("true", "false") for word in words)


def _mostly(findings: Iterable[object]) -> bool:
    found = list(map(bool, findings))
    return any(found) and sum(found) * 2 >= len(found)


def _few(unreadable: int, readable: int) -> bool:
    return readable > 0 and unreadable <= max(min(readable, 2), readable // 4)


def _are_integers(plain: pa.Array) -> bool:
    return try_cast(plain, pa.int64()) is not None
