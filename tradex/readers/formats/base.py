"""The Format interface: tell whether a file is of this kind, and read it as batches of named columns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
from msgspec import Struct, field

from tradex import limits
from tradex.config.datasets import ReadHints
from tradex.errors import DataError
from tradex.readers.problems import Offer, Place, ReadAgain, quoted
from tradex.readers.ranges import Extent, Lesson, Span
from tradex.readers.streams import Bytes, check_whole
from tradex.readers.text import EncodingGuess, Text

Rows = Sequence[Sequence[str]]
# Given the first cells of some columns, by index: the type that a parser may read each as, straight from the bytes.
Foresight = Callable[[Mapping[int, pa.Array]], dict[int, pa.DataType]]
HEAD_ROWS = 120


class DataFile(Struct, dict=True):
    """A file to read, with what its reader knows that a format does not."""

    content: Bytes
    hints: ReadHints
    timezone: str
    # Given the first rows of a grid of cells, the index of the one that the data follows.
    find_header: Callable[[Rows], int]
    # Whether one of several tables, from its header down, has what the dataset needs.
    suits: Callable[[Rows], bool] = bool
    # For series: whether a name is that of a column of times.
    names_time: Callable[[str], bool] | None = None
    # Some of its columns must be shown nowhere, so no line of it is.
    is_private: bool = False
    guess: EncodingGuess = field(default_factory=EncodingGuess)
    # Set if only one range is to be read, whose rows are then numbered from 0.
    span: Span | None = None
    extent: Extent = field(default_factory=Extent)

    @property
    def for_series(self) -> bool:
        return self.names_time is not None

    @cached_property
    def text(self) -> Text:
        return Text(self.content, self.hints.encoding, self.guess)


class Batch(Struct, frozen=True):
    columns: list[pa.Array]
    rows: int
    # Rows that do not split into the columns, by index in the batch, with the reason.
    broken: dict[int, str] = field(default_factory=dict)
    last: bool = False
    # The columns that the parser has typed, and how to have the same rows as text after all.
    parsed: Collection[int] = ()
    as_text: Callable[[], "Batch"] | None = None


class Envelope(Struct, frozen=True):
    """A document whose list of records was found by its shape, and that may itself be one record."""

    path: str
    names: list[str]


class Format(ABC):
    """A kind of file. An instance is one opened file, whose rows are numbered from 0 over all its batches."""

    names: list[str]
    # The rows down to the header, in formats that are a grid of cells.
    above: Rows = ()
    # The format has types of its own, so its text is text.
    typed = False
    # For rows from a database: each column's type, which holds though it has no value. Their text is not tidied.
    stated_types: Sequence[pa.DataType] = ()
    # A publisher's infinity is no value. In a written frame it is a slip, which its program can mend.
    skips_infinity = False
    # The decimal mark that the format itself writes, where it has one.
    own_mark: str | None = None
    delimiter: str | None = None
    # What an earlier reading of its cells has settled.
    lessons: Sequence[Lesson] = ()
    # Whether it heeds `DataFile.span`.
    has_ranges = False

    @property
    def has_header(self) -> bool:
        """Whether the file names its columns, and is no list of records."""
        return bool(self.above)

    # The format tells text from numbers by quotes, though quoted numbers are common.
    quotes_text = False
    # The hints that would each pick one of the tables that are being read as one.
    parts: Sequence[Offer] = ()
    envelope: Envelope | None = None

    def __init__(self, file: DataFile) -> None:
        self.file, self.name = file, file.content.name
        self.warnings: list[str] = []

    @staticmethod
    @abstractmethod
    def recognises(file: DataFile) -> bool:
        """Whether the file is of this format, judged by its start."""

    @abstractmethod
    def describe(self) -> str:
        """How the file was read, for the run's summary."""

    @abstractmethod
    def batches(self) -> Iterator[Batch]:
        """The rows, from the first, as often as it is called."""

    def parsed_batches(self, foresee: Foresight) -> Iterator[Batch]:
        """The same rows, sooner in a format whose parser can type them."""
        return self.batches()

    def require_one_mark(self, names: Collection[str]) -> None:
        """Refuse these columns if they cannot all be read by one decimal mark."""
        return

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        """Where those rows are, and their text. This may read the file again."""
        found, first = {}, 0
        for batch in self.batches():
            for row in rows:
                if first <= row < first + batch.rows:
                    found[row] = Place(f"row {row + 1}", row_text(batch.columns, row - first))
            first += batch.rows
        return found

    def place(self, row: int) -> Place:
        return self.places([row])[row]

    def all_batches(self, most: int | None = None) -> list[Batch]:
        """The batches of a file that is read whole, or only the first few."""
        while True:
            batches, size = [], 0
            with suppress(ReadAgain):
                for batch in islice(self.batches(), most):
                    batches.append(batch)
                    check_whole(self.name, size := size + sum(column.nbytes for column in batch.columns))
                return batches

    def all_warnings(self) -> list[str]:
        guess = self.file.guess
        if guess.example is None:
            return self.warnings
        gives = "" if self.file.is_private else f", which gives {quoted(guess.example)}"
        return [
            f"{self.name} is not UTF-8. Its encoding was guessed to be {guess.name}{gives}. If that is right, set "
            f"read: {{encoding: {guess.name}}}; if not, name the one that it was saved in, such as cp1250.",
            *self.warnings,
        ]


def check_width(name: str, columns: int) -> None:
    if columns > limits.COLUMNS:
        raise DataError(
            f"{name} has {columns:,} columns, and the limit is {limits.COLUMNS:,}. Check its line ends, or split it."
        )


def row_text(columns: Sequence[pa.Array | pa.ChunkedArray], row: int) -> str:
    return ",".join(cell_text(column[row].as_py()) or "" for column in columns)


def cell_text(value: Any) -> str | None:
    """Any value as a cell of text."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, bool | list | dict | tuple):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, bytes):
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value.hex()
    return str(value)
