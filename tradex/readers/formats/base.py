"""The Format interface: tell whether a file is of this kind, and read it as batches of named columns."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
from msgspec import Struct, field

from tradex import limits
from tradex.config.datasets import ReadHints
from tradex.errors import DataError
from tradex.readers.problems import Place
from tradex.readers.streams import Bytes, Text

Rows = Sequence[Sequence[str]]
# Given the first cells of some columns, by index: the type that a parser may read each as, straight from the bytes.
Foresight = Callable[[Mapping[int, pa.Array]], dict[int, pa.DataType]]
HEAD_ROWS = 120


class ReadAgain(Exception):
    """A guess made from the start of the file was wrong. It is corrected, and reading starts over."""


class DataFile(Struct, dict=True):
    """A file to read, with what its reader knows that a format does not."""

    content: Bytes
    hints: ReadHints
    timezone: str
    # Given the first rows of a grid of cells, the index of the one that the data follows.
    find_header: Callable[[Rows], int]
    # For series: whether a record found inside another is a row in its own right.
    is_row: Callable[[dict[str, Any]], bool] | None = None

    @cached_property
    def text(self) -> Text:
        return Text(self.content, self.hints.encoding)


class Batch(Struct, frozen=True):
    columns: list[pa.Array]
    rows: int
    # Rows that do not split into the columns, by index in the batch, with the reason.
    broken: dict[int, str] = field(default_factory=dict)
    last: bool = False
    # The columns that the parser has typed, and how to have the same rows as text after all.
    parsed: Collection[int] = ()
    as_text: Callable[[], "Batch"] | None = None


class Format(ABC):
    """A kind of file. An instance is one opened file, whose rows are numbered from 0 over all its batches."""

    names: list[str]
    # The rows down to the header, in formats that are a grid of cells.
    above: Rows = ()
    # The format has types of its own, so its text is text.
    typed = False
    # The decimal mark that the format itself writes, where it has one.
    own_mark: str | None = None
    delimiter: str | None = None

    def __init__(self, file: DataFile) -> None:
        self.name = file.content.name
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
