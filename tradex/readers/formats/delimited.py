"""CSV and its relatives. Arrow splits each block; a block that it cannot split goes record by record."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv
from msgspec import Struct
from msgspec.structs import replace

from tradex import limits
from tradex.columnar.arrays import texts_of, whole
from tradex.plurals import counted
from tradex.readers.formats import lines
from tradex.readers.formats.base import HEAD_ROWS, Batch, DataFile, Foresight, Format
from tradex.readers.formats.grids import Grid
from tradex.readers.formats.outlines import outline_of
from tradex.readers.formats.unreadable import refuse_unreadable
from tradex.readers.headers import is_value
from tradex.readers.problems import AmbiguityError, Offer, Place, ReadAgain, quoted
from tradex.readers.ranges import NeedsWholeFile
from tradex.readers.text import Text
from tradex.readers.totals.labels import is_total_label

BLOCK_BYTES = 8 * limits.MIB
# Below this size, looking at a block's first cells costs more than typing it in the parser saves.
FORESEEN_FROM_BYTES = 256 * 1024
_HEAD_BYTES = 16 * 1024
_FEW_ROWS = 6
_SEP_LINE = re.compile(rb'"?sep=(.)"?[,;\t]*[\r\n]', re.IGNORECASE)
_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", lines.NO_DELIMITER: "one column"}


class _Block(Struct, dict=True):
    """Whole records. Those before `start` are the header, or above it."""

    data: bytes
    start: int
    last: bool

    @cached_property
    def has_quotes(self) -> bool:
        return self.data.find(b'"', self.start) >= 0


class Delimited(Format):
    delimiter: str
    has_ranges = True

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._text = file.text
        refuse_unreadable(self._text)
        self._find_table(whole=bool(file.hints.table))
        if file.span and file.span.searches:
            before = self._skip, self._end, self._width, self._region.left, self._region.right, self.warnings
            self._find_table(whole=True)
            if before != (self._skip, self._end, self._width, self._region.left, self._region.right, self.warnings):
                raise NeedsWholeFile

    def _find_table(self, whole: bool) -> None:
        """Other tables are looked for near the start, unless the `whole` file is to be searched."""
        text, hints = self._text, self.file.hints
        if whole and self.file.span and not self.file.span.searches:
            raise NeedsWholeFile
        wanted = HEAD_ROWS + (hints.header_row or 0)
        head = _head(text, wanted)
        sep_line = _SEP_LINE.match(head)
        stated = hints.delimiter or (sep_line[1].decode(errors="replace") if sep_line else None)
        # Most files start with a header and even rows, and for them a few lines say it all.
        for lines_read in (b"".join(head[:4096].splitlines(keepends=True)[:-1][:_FEW_ROWS]), head):
            self.delimiter = stated or lines.sniff_delimiter(lines_read)
            self._dialect = lines.Dialect(self.delimiter, hints.escape)
            found = list(islice(lines.records(lines_read, self._dialect), wanted))
            if not hints.header_row and _is_plain([list(map(str.strip, record.cells)) for record in found]):
                break
        # The head may end inside a quoted value.
        while len(found) > 1 and len(head) >= _HEAD_BYTES and not all(record.closed for record in found[-20:]):
            found.pop()
        outline = outline_of(text, self._dialect, found, whole)
        if sep_line:
            outline.rows[0] = []
        grid = Grid(self.file, outline.rows, outline.numbers, "line", may_stack=outline.has_marks)
        if len(grid.regions) > 1 and not whole:
            return self._find_table(whole=True)
        table, offsets = grid.table(), [*outline.offsets, outline.end]
        self.above, self.names, self.warnings, self.parts = table.above, table.names, table.warnings, table.parts
        self._region, self._is_searched = table.region, outline.is_complete
        self._header_line = outline.numbers[table.start - 1] if table.start else 0
        self._skip = len(sep_line[0]) if sep_line and not table.start else offsets[table.start]
        self._end = offsets[table.region.bottom] if table.region.bottom < len(outline.rows) else None
        self._width = _usual_width(self.names, outline.rows[table.start : table.region.bottom])
        # Arrow takes a quote after a space for part of the value.
        spaced = re.escape(self.delimiter.encode()) + rb' +"[^",;\r\n]'
        self._spaced = b'"' in head and re.search(spaced, head) is not None
        return None

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return True

    def describe(self) -> str:
        parts = [f"CSV ({_NAMES.get(self.delimiter, repr(self.delimiter))})", self._text.encoding]
        if self._header_line > 1:
            parts.append(f"data below line {self._header_line}")
        return ", ".join(parts)

    def batches(self) -> Iterator[Batch]:
        return self.parsed_batches(lambda first_cells: {})

    def parsed_batches(self, foresee: Foresight) -> Iterator[Batch]:
        is_regular = True
        for block in self._blocks():
            self._check_escapes(block)
            types = self._foreseen(block, foresee) if is_regular else {}
            if types and (batch := self._split_fast(block, types)):
                yield replace(batch, parsed=types.keys(), as_text=partial(self._split, block))
                continue
            # A file that has surprised the parser once is not parsed twice again.
            is_regular &= not types
            batch = self._split(block)
            is_odd = not self._is_searched and (types or batch.broken or _has_gaps(block, batch.rows))
            if is_odd and self.file.span:
                self.file.extent.needs_search = True
            elif is_odd:
                before = self._skip, self._end
                self._find_table(whole=True)
                if before != (self._skip, self._end):
                    raise ReadAgain
            yield batch

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        wanted, found = set(rows), {}
        row, line = 0, 0
        for block in self._blocks():
            line = line or 1 + lines.lines_before(self._text, self.file.extent.start)
            first_line = line + lines.count_lines(block.data[: block.start])
            batch = self._split_fast(block, {})
            if batch and not any(row <= index < row + batch.rows for index in wanted):
                row += batch.rows
            else:
                for record in self._records(block):
                    if row in wanted:
                        bare = record.text.rstrip("\r\n")
                        found[row] = Place(f"line {first_line + record.line}", bare, bare == record.text)
                    row += 1
            if len(found) == len(wanted):
                break
            line += lines.count_lines(block.data)
        return found

    def _blocks(self) -> Iterator[_Block]:
        start, offset = self._skip, 0
        if span := self.file.span:
            if self._end is not None or self._text.encoding != "utf-8" or start > BLOCK_BYTES // 2:
                raise NeedsWholeFile
            start = 0 if span.start else start
            blocks = lines.blocks_of_range(self._text, BLOCK_BYTES, self._dialect, span, self.file.extent)
        else:
            blocks = lines.blocks(self._text, BLOCK_BYTES, self._dialect)
        try:
            for data, last in blocks:
                if self._end is not None and offset + len(data) >= self._end:
                    yield _Block(data[: self._end - offset], max(start - offset, 0), last=True)
                    return
                yield _Block(data.removesuffix(b"\x1a"), max(start - offset, 0), last)
                offset += len(data)
        except ReadAgain:  # in another encoding
            self._find_table(whole=self._is_searched)
            raise

    def _check_escapes(self, block: _Block) -> None:
        if self._dialect.escape or not (block.has_quotes or block.data.find(b'"', 0, block.start) >= 0):
            return
        if line := lines.needs_escape(block.data, self.delimiter, self._width):
            where = "" if self.file.is_private else f", in the line {quoted(line)}"
            raise AmbiguityError(
                f"{self.name} has a backslash before a quote inside a value{where}. "
                'Nothing was published. Set read: {escape: "\\\\"}.',
                Offer("escape", "\\"),
            )

    def _rows_of(self, block: _Block) -> bytes:
        data, escape = block.data[block.start :], self._dialect.escape
        if escape != "\\":
            return data
        # Databases that escape their quotes write \N for no value.
        apart = re.escape(self.delimiter.encode()) + rb"\r\n"
        return re.sub(rb"\\N(?<![^%b]..)(?![^%b])" % (apart, apart), b"", data)

    def _records(self, block: _Block) -> Iterator[lines.DelimitedRow]:
        return (record for record in lines.records(self._rows_of(block), self._dialect) if record.cells)

    def _foreseen(self, block: _Block, foresee: Foresight) -> dict[int, pa.DataType]:
        if len(block.data) < FORESEEN_FROM_BYTES:
            return {}
        head = block.data[block.start : block.data.rfind(b"\n", 0, block.start + _HEAD_BYTES) + 1]
        if (batch := self._split_fast(_Block(head, 0, last=False), {})) is None:
            return {}
        # Under a header that is a word, a header that is repeated among the rows stops the parser.
        named = (index for index, name in enumerate(self.names[: self._width]) if name and not is_value(name))
        return foresee({index: batch.columns[index] for index in named})

    def _split(self, block: _Block) -> Batch:
        return self._split_fast(block, {}) or self._split_slowly(block)

    def _split_fast(self, block: _Block, types: Mapping[int, pa.DataType]) -> Batch | None:
        data, start = block.data, block.start
        if self._spaced or self._region.is_beside_another or not self.delimiter.isascii() or start >= len(data):
            return None
        escape = self._dialect.escape
        if has_quotes := bool(escape) or block.has_quotes:
            data, start = self._rows_of(block), 0
            if lines.open_quote(data, len(data), self._dialect) >= 0:
                return None
        columns = {str(index): types.get(index, pa.string()) for index in range(self._width)}
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(pa.py_buffer(data).slice(start)),
                pyarrow.csv.ReadOptions(use_threads=False, column_names=list(columns), block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, escape_char=escape or False, newlines_in_values=has_quotes
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=columns, null_values=[""], strings_can_be_null=True, check_utf8=False
                ),
            )
        except pa.ArrowInvalid:
            return None
        # A record of several lines may be a stray quote that swallowed its neighbours.
        has_long_records = has_quotes and table.num_rows < (data.count(b"\n") or data.count(b"\r"))
        if has_long_records and not lines.is_well_quoted(data, self._dialect):
            return None
        cells = [whole(column) for column in table]
        width = len(self.names)
        if any(column.null_count < len(column) for column in cells[width:]):
            return None
        cells += [pa.nulls(table.num_rows, pa.string())] * (width - len(cells))
        return Batch(cells[:width], table.num_rows, last=block.last)

    def _split_slowly(self, block: _Block) -> Batch:
        width = len(self.names)
        rows: list[list[str]] = []
        broken = {}
        region = self._region
        for fields, _, _, closed in self._records(block):
            cells = fields[region.left : region.right]
            if not closed:
                broken[len(rows)] = "a quote is opened and never closed"
            elif region.is_beside_another and not "".join(cells[width:]).strip():
                pass  # a line is short once the table on the right has ended
            elif len(cells) == width + 1 and not cells[0] and is_total_label(cells[-1]):
                cells[0] = cells.pop()  # a total whose label stands after its last column
            elif len(cells) not in (width, self._width) or "".join(cells[width:]).strip():
                amount = "few" if len(cells) < width else "many"
                broken[len(rows)] = (
                    f"too {amount} fields: it has {counted(len(cells), 'field')}, and the header has {width}"
                )
                if not "".join(cells[:width]).strip():
                    cells = list(filter(str.strip, cells))  # or it would pass for an empty row
            rows.append(cells if len(cells) == width else (cells + [""] * width)[:width])
        columns = [texts_of([row[index] for row in rows]) for index in range(width)]
        return Batch(columns, len(rows), broken, block.last)


def _head(text: Text, rows: int) -> bytes:
    head = b""
    for block, _ in lines.blocks(text, _HEAD_BYTES, None):
        head += block
        count = head.count(b"\n") or head.count(b"\r")
        if count >= rows or (count > 3 and len(head) > 2 * limits.MIB):
            break
    return head


def _has_gaps(block: _Block, rows: int) -> bool:
    return int(np.count_nonzero(np.frombuffer(block.data, np.uint8)[block.start :] == ord("\n"))) > rows


def _is_plain(rows: list[list[str]]) -> bool:
    if len(rows) < _FEW_ROWS or len(rows[0]) < 3 or not all(rows[0]) or any(map(is_value, rows[0])):
        return False
    return all(len(row) == len(rows[0]) and any(map(is_value, row)) for row in rows[1:])


def _usual_width(header: list[str], body: list[list[str]]) -> int:
    """The number of fields in a row, which a trailing separator may make differ from the header's."""
    named = max((index + 1 for index, name in enumerate(header) if name), default=0)
    widths = Counter(len(row) for row in body if any(row))
    width, count = widths.most_common(1)[0] if widths else (0, 0)
    return width if width >= named and count > widths.total() / 2 else len(header)
