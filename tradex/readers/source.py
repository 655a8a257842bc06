"""What every format gives: named columns of untyped cells, in batches, and the place of each row."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import pyarrow as pa
from msgspec import Struct, field

from tradex import limits
from tradex.errors import DataError

Rows = Sequence[Sequence[str]]
# Given the first rows of a file, the index of the one that the data follows.
HeaderFinder = Callable[[Rows], int]
# Given the first cells of some columns, by index: the type that a parser may read each as, straight from the bytes.
Foresight = Callable[[Mapping[int, pa.Array]], dict[int, pa.DataType]]
HEAD_ROWS = 120


class ReadAgain(Exception):
    """A guess made from the start of the file was wrong. It is corrected, and reading starts over."""


class BadRow(Struct, frozen=True):
    where: str
    column: str | None
    reason: str
    text: str

    def message(self, name: str) -> str:
        column = "" if self.column is None else f', column "{self.column}"'
        return f"{name}, {self.where}{column}: {self.reason}"


class Place(Struct, frozen=True):
    where: str
    text: str
    unfinished: bool = False


class Batch(Struct, frozen=True):
    columns: list[pa.Array]
    rows: int
    # Rows that do not split into the columns, by index in the batch, with the reason.
    broken: dict[int, str] = field(default_factory=dict)
    last: bool = False
    # The columns that the parser has typed, and how to have the same rows as text after all.
    parsed: Collection[int] = ()
    as_text: Callable[[], "Batch"] | None = None


class Source(ABC):
    """One opened file. Rows are numbered from 0, over all its batches."""

    names: list[str]
    # The rows down to the header, in formats that are a grid of cells.
    above: Rows = ()
    # The format has types of its own, so its text is text.
    typed = False
    # The decimal mark that the format itself writes, where it has one.
    own_mark: str | None = None
    delimiter: str | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        self.warnings: list[str] = []

    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def batches(self) -> Iterator[Batch]: ...

    def parsed_batches(self, foresee: Foresight) -> Iterator[Batch]:
        """The same rows, sooner in a format whose parser can type them."""
        return self.batches()

    @abstractmethod
    def places(self, rows: Collection[int]) -> dict[int, Place]:
        """Where those rows are. This may read the file again."""

    def where(self, row: int) -> str:
        return self.places([row])[row].where

    def check_width(self, columns: int) -> None:
        if columns > limits.COLUMNS:
            raise DataError(
                f"{self.name} has {columns:,} columns, and the limit is {limits.COLUMNS:,}. "
                "Check its line ends, or split it."
            )


def refuse(name: str, row: BadRow, offer_text: bool = False) -> DataError:
    """The error for the first bad row of a dataset that does not quarantine them."""
    text = f" If the column holds text, set columns: {{{row.column}: text}}." if offer_text else ""
    return DataError(
        f"{row.message(name)}. Nothing was published. "
        f"Fix the {row.where.split()[0]}, or set bad_rows: quarantine.{text}"
    )


def bad_row(place: Place, column: str | None, reason: str) -> BadRow:
    if place.unfinished:
        reason += "; the line has no line end, so the file may still be being written"
    return BadRow(place.where, column, reason, place.text)


def quoted(value: object) -> str:
    """A cell as a message shows it: short, and with nothing that a terminal would act on."""
    text = str(value)
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:60])
    return f'"{shown}{"…" if len(text) > 60 else ""}"'
