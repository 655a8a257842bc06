"""A file's cells as its format gave them, less some rows: what `erase` leaves in Bronze, whatever the format was.

It is gzip of a mark, a line of JSON, and for each batch another line and an Arrow stream.
"""

import gzip
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from tradex.columnar import parquet
from tradex.columnar.arrays import Integers, plain, to_arrow
from tradex.config.datasets import ReadHints
from tradex.errors import DataError, StoreError
from tradex.readers.formats.base import Batch, DataFile, Format
from tradex.readers.problems import Place
from tradex.readers.ranges import Lesson

MARK = b"TradeX transcript 1\n"
# These hints decide which cells a file has. The others only say what a cell means, and still apply.
_CUTTING = {"delimiter", "encoding", "escape", "header_row", "member", "names", "records", "sheet", "table", "totals"}


class _Header(msgspec.Struct, frozen=True):
    names: list[str] = []
    described: str = "unreadable"
    typed: bool = False
    has_header: bool = False
    quotes_text: bool = False
    own_mark: str | None = None
    delimiter: str | None = None
    stated_types: str | None = None
    # The rows that proved a decimal mark, or the order of day and month, may be among those that went.
    lessons: tuple[Lesson, ...] = ()
    # Of its bad rows.
    places: dict[int, Place] = {}
    # Those by which its cells were cut. None if it has no cells.
    hints: dict[str, str] | None = None


class _BatchHeader(msgspec.Struct, frozen=True):
    size: int
    rows: int
    broken: dict[int, str]


class Transcript(Format):
    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        with self._opened() as stream:
            header = self._header = msgspec.json.decode(stream.readline(), type=_Header)
        self.names, self.typed, self.quotes_text = header.names, header.typed, header.quotes_text
        self.own_mark, self.delimiter, self.lessons = header.own_mark, header.delimiter, header.lessons
        self.stated_types = parquet.schema_from_text(header.stated_types).types if header.stated_types else ()
        then, now = header.hints, _cutting(file.hints, header.delimiter)
        if then is not None and then != now:
            changed = min(name for name in _CUTTING if then.get(name) != now.get(name))
            raise DataError(
                f"An erasure has kept only the cells of {self.name}, so it cannot be read with another `{changed}`. "
                "Undo that change, or retract the file and deliver a new export of it, with other bytes."
            )

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return file.content.packing == "gzip" and file.content.start.startswith(MARK)

    @property
    def has_header(self) -> bool:
        return self._header.has_header

    def describe(self) -> str:
        return self._header.described

    def batches(self) -> Iterator[Batch]:
        with self._opened() as stream:
            stream.readline()
            while line := stream.readline():
                own = msgspec.json.decode(line, type=_BatchHeader)
                yield Batch(pa.ipc.open_stream(stream.read(own.size)).read_next_batch().columns, own.rows, own.broken)

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        known = self._header.places
        return super().places(set(rows) - known.keys()) | {row: known[row] for row in rows if row in known}

    @contextmanager
    def _opened(self) -> Iterator[gzip.GzipFile]:
        try:
            with gzip.GzipFile(self.file.content.path) as stream:
                stream.readline()
                yield stream
        except (gzip.BadGzipFile, EOFError, zlib.error, msgspec.DecodeError, pa.ArrowInvalid) as error:
            raise StoreError(f"Bronze's copy of {self.name} is damaged. Run `tradex verify`.") from error


def transcribe(
    source: Format, target: Path, without: Integers, bad: Mapping[int, Place], lessons: Sequence[Lesson]
) -> None:
    """Write all rows but those numbered in `without`, which is sorted. `bad` has the places of bad rows that stay."""
    stated = pa.schema([(str(place), kind) for place, kind in enumerate(source.stated_types)])
    header = _Header(
        names=source.names,
        described=source.describe(),
        typed=source.typed,
        has_header=source.has_header,
        quotes_text=source.quotes_text,
        own_mark=source.own_mark,
        delimiter=source.delimiter,
        stated_types=parquet.schema_to_text(stated) if source.stated_types else None,
        lessons=tuple(lessons),
        places={row - int(without.searchsorted(row)): place for row, place in bad.items()},
        hints=_cutting(source.file.hints, source.delimiter),
    )
    with _started(target, header) as stream:
        first = 0
        for batch in source.batches():
            rows = np.setdiff1d(np.arange(batch.rows), without - first, assume_unique=True)
            first += batch.rows
            if len(rows):
                # A dictionary would keep the values of the rows that go.
                columns = [plain(column).take(to_arrow(rows)) for column in batch.columns]
                kept = pa.record_batch(columns, [str(place) for place in range(len(columns))])
                with pa.ipc.new_stream(sink := pa.BufferOutputStream(), kept.schema) as writer:
                    writer.write_batch(kept)
                data = sink.getvalue()
                broken = {int(rows.searchsorted(row)): why for row, why in batch.broken.items() if row in rows}
                stream.write(msgspec.json.encode(_BatchHeader(data.size, len(rows), broken)) + b"\n")
                stream.write(data)


def _cutting(hints: ReadHints, delimiter: str | None) -> dict[str, str]:
    """Stating the delimiter that was found changes nothing."""
    stated = hints.model_dump(include=_CUTTING, exclude_defaults=True)
    return {name: str(hint) for name, hint in stated.items() if (name, hint) != ("delimiter", delimiter)}


def write_blank(target: Path) -> None:
    """A transcript with no columns and no rows."""
    with _started(target, _Header()):
        pass


@contextmanager
def _started(target: Path, header: _Header) -> Iterator[gzip.GzipFile]:
    with target.open("wb") as file, gzip.GzipFile("", "wb", 1, file, 0) as stream:
        stream.write(MARK + msgspec.json.encode(header) + b"\n")
        yield stream
