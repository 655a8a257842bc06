"""Delimited text as blocks of whole records, and as single records where Arrow cannot split a block."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np

from tradex import limits
from tradex.errors import DataError
from tradex.readers.ranges import Extent, NeedsWholeFile, Span
from tradex.readers.text import Text

# For a file of one column: a character that no text holds.
NO_DELIMITER = "\x1f"
_DELIMITERS = "\t;|,"
_QUOTE = ord('"')
_FIRST_QUOTED = re.compile(rf'"[^"]*"([{_DELIMITERS}])')
_BARE_COMMA = re.compile(r"(?<!\d),|,(?!\d)")
_LOOK_BACK_BYTES = limits.MIB

csv.field_size_limit(max(csv.field_size_limit(), 2 * limits.LINE_BYTES))


class Dialect(NamedTuple):
    delimiter: str
    # The character before a quote that is part of a value, where quotes are not doubled.
    escape: str | None = None


class DelimitedRow(NamedTuple):
    cells: list[str]
    line: int  # from 0, in its block
    text: str
    closed: bool = True


def blocks(text: Text, size: int, dialect: Dialect | None) -> Iterator[tuple[bytes, bool]]:
    """Valid UTF-8 that ends where a record does, and whether it is the last. No dialect: no quoting."""
    return _whole_records(text, text.chunks(size), size, dialect)


def blocks_of_range(
    text: Text, size: int, dialect: Dialect, span: Span, extent: Extent
) -> Iterator[tuple[bytes, bool]]:
    """Those of the `blocks` that lie in a span, if `extent` proves to start where that of the span before stops."""
    content, size = text.content, min(size, span.stop or size)
    places = content.chunk_ends(size, span.start, span.stop)
    if len(places) < 2 or (span.stop is not None and places[-1] == content.size):
        raise NeedsWholeFile
    if places[0]:
        # A quoted value may go on over the line end. The bytes before it nearly always tell.
        back = max(places[0] - _LOOK_BACK_BYTES, 0)
        places[0] = back + _last_record_end(next(content.between([back, places[0]])), dialect)
    elif content.start.startswith(codecs.BOM_UTF8):
        places[0] = len(codecs.BOM_UTF8)
    extent.start = places[0]
    chunks = content.between(places if span.stop is None else [*places, places[-1]])
    for data, last in _whole_records(text, chunks, size, dialect):
        if last and span.stop is not None:
            extent.stop = places[-1] - len(data)
        else:
            yield data, last


def lines_before(text: Text, place: int) -> int:
    count, last = 0, b""
    for chunk in text.content.between([*range(0, place, limits.MIB), place]):
        count += count_lines(chunk) - (last + chunk[:1] == b"\r\n")
        last = chunk[-1:]
    return count


def _whole_records(
    text: Text, chunks: Iterator[bytes], size: int, dialect: Dialect | None
) -> Iterator[tuple[bytes, bool]]:
    data = next(chunks)
    for chunk in chunks:
        _check_line(text.name, data)
        cut = _last_record_end(data, dialect)
        if not cut and len(data) > limits.LINE_BYTES:
            cut = _last_record_end(data, None)  # no record is this long, so its quote is a stray one
        if cut:
            yield text.checked(data[:cut]), False
        # A long line doubles the reading, so that it is not copied over and over.
        more = () if cut else islice(chunks, len(data) // size // 2)
        data = b"".join([part for part in (data[cut:], chunk, *more) if part])
    _check_line(text.name, data)
    yield text.checked(data), True


def _check_line(name: str, data: bytes) -> None:
    """Only the first line of a block can be longer than the chunk that it ends in."""
    limit = limits.LINE_BYTES
    if len(data) > limit and max(data.find(b"\n", 0, limit), data.find(b"\r", 0, limit)) < 0:
        raise DataError(
            f"{name} has a line longer than {limit // limits.MIB} MiB, which is the limit. "
            "Check its line ends, or save it in another format."
        )


def _last_record_end(data: bytes, dialect: Dialect | None) -> int:
    end = len(data)
    while True:
        # A last carriage return may be half of a line end.
        cut = data.rfind(b"\n", 0, end) + 1 or data.rfind(b"\r", 0, max(end - 1, 0)) + 1
        if dialect is None or (end := open_quote(data, cut, dialect)) < 0:
            return cut


def open_quote(data: bytes, end: int, dialect: Dialect) -> int:
    """Where the quote that is still open at `end` starts, or -1.

    An odd run of quotes in the middle of a field always leaves the text outside quotes, so the search
    goes back only that far.
    """
    if dialect.escape:
        mark = dialect.escape.encode()
        data = data.replace(mark * 2, b"__").replace(mark + b'"', b"__")
    field_starts = b"\r\n" + dialect.delimiter.encode()
    opening, inside = -1, False
    while (last := data.rfind(b'"', 0, end)) >= 0:
        end = last
        while end and data[end - 1] == _QUOTE:
            end -= 1
        if (last - end) % 2:
            continue
        if end and data[end - 1] not in field_starts:
            break
        opening, inside = max(opening, end), not inside
    return opening if inside else -1


def is_well_quoted(data: bytes, dialect: Dialect) -> bool:
    """Whether each quote opens a field, closes one or is doubled, so that a strict and a lenient parser agree."""
    if dialect.escape:
        return False
    text = np.frombuffer(b"\n" + data + b"\n", np.uint8)
    quotes = np.flatnonzero(text == _QUOTE)
    is_edge = np.zeros(256, np.bool_)
    is_edge[list(b'\r\n"' + dialect.delimiter.encode())] = True
    beside = np.concatenate([text[quotes[::2] - 1], text[quotes[1::2] + 1]])
    return len(quotes) % 2 == 0 and bool(is_edge[beside].all())


def records(block: bytes, dialect: Dialect) -> Iterator[DelimitedRow]:
    """Every record, and empty lines as records with no cells. A quote left open spoils only its line."""
    lines = io.StringIO(block.decode(), newline="").readlines()
    at, (delimiter, escape) = 0, dialect
    while at < len(lines):
        line = lines[at]
        if '"' not in line and not (escape and escape in line):
            bare = line.rstrip("\r\n")
            yield DelimitedRow(bare.split(delimiter) if bare else [], at, line)
            at += 1
            continue
        rest = (lines[index] for index in range(at, len(lines)))
        reader = csv.reader(
            rest, delimiter=delimiter, escapechar=escape, skipinitialspace=delimiter != " ", strict=True
        )
        try:
            cells = next(reader)
        except csv.Error:
            cells = next(csv.reader([line.rstrip("\r\n") + "\n"], delimiter=delimiter, skipinitialspace=True))
            yield DelimitedRow(cells, at, line, closed=not cells[-1].endswith("\n"))
            at += 1
        else:
            yield DelimitedRow(cells, at, "".join(lines[at : at + reader.line_num]))
            at += reader.line_num


def needs_escape(block: bytes, delimiter: str, width: int) -> str | None:
    """A line that splits into its fields only if a backslash escapes the quote after it."""
    if b"\\" not in block:
        return None

    def splits(line: str, escape: str | None) -> bool:
        try:
            return len(next(csv.reader([line], delimiter=delimiter, escapechar=escape, strict=True))) == width
        except csv.Error:
            return False

    suspects = (line.decode() for line in block.splitlines() if b'\\"' in line)
    return next((line for line in islice(suspects, 500) if splits(line, "\\") and not splits(line, None)), None)


def count_lines(block: bytes) -> int:
    feeds = int(np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")))
    return feeds + block.count(b"\r") - block.count(b"\r\n") if b"\r" in block else feeds


def sniff_delimiter(head: bytes) -> str:
    """The separator that gives most rows the same number of fields."""
    best, best_score = NO_DELIMITER, (0, False)
    numeric: set[str] = set()
    for delimiter in _DELIMITERS:
        if delimiter.encode() not in head:
            continue
        rows = list(islice((row for row in records(head, Dialect(delimiter)) if row.text.strip()), 80))
        widths = [
            1 if _is_misquoted(row, delimiter) or (delimiter == "," and row.text in numeric) else len(row.cells)
            for row in rows
        ]
        counts = Counter(width for width in widths if width > 1)
        if not counts:
            continue
        width, count = counts.most_common(1)[0]
        # Trailing separators may be on the header alone, or on every row but the header.
        score = (count + (abs(widths[0] - width) == 1 and widths[0] > 1), widths[0] == width)
        # A short table may have more lines of titles and notes than rows.
        is_table = widths[-1] == width > 2 or _has_table(rows, widths, width, delimiter)
        if score > best_score and (widths[0] > 1 or count > len(widths) / 2 or is_table):
            best, best_score = delimiter, score
            if delimiter != ",":
                numeric = _with_commas_only_in_numbers([row.text for row in rows if len(row.cells) == width > 2])
    return best


def _with_commas_only_in_numbers(table: list[str]) -> set[str]:
    """Of the lines that another separator splits evenly, below a header that no comma splits."""
    header = next((line for line in table if not any(map(str.isdigit, line))), ",")
    return set() if "," in header else {line for line in table if not _BARE_COMMA.search(line)}


def _has_table(rows: list[DelimitedRow], widths: list[int], width: int, delimiter: str) -> bool:
    """Whether three rows in a row have that width. One comma may be a decimal mark or prose, so it takes a header."""
    for own, run in groupby(range(len(rows)), widths.__getitem__):
        has_digits = [any(map(str.isdigit, rows[at].text)) for at in run]
        is_headed = not has_digits[0] and all(has_digits[1:])
        if own == width and len(has_digits) > 2 and (width > 2 or delimiter != "," or is_headed):
            return True
    return False


def _is_misquoted(row: DelimitedRow, delimiter: str) -> bool:
    """Whether the row starts with a quoted field that another separator ends."""
    found = _FIRST_QUOTED.match(row.text)
    return found is not None and found[1] != delimiter
