"""The rows of a delimited file around each place where another table may begin."""

import re
from itertools import islice

from msgspec import Struct, field

from tradex.readers.formats import lines
from tradex.readers.text import Text

_BLOCK_BYTES = 32 * 1024
_FIRST_BLOCKS = 2
# A file with more gaps than this is no report of several tables.
_MOST_BLOCKS = 128
_GAP = re.compile(rb'\n[ \t,;|"\r]*\n(?!\Z)')
_NO_DIGIT = re.compile(rb"\n[^0-9\n]*\n(?!\Z)")


class Outline(Struct):
    rows: list[list[str]] = field(default_factory=list)
    # For each row, its line from 1, and where it starts in the text.
    numbers: list[int] = field(default_factory=list)
    offsets: list[int] = field(default_factory=list)
    end: int = 0
    # Whether it has any gap or line of words.
    has_marks: bool = False
    # Whether the whole file was searched, and not just its start.
    is_complete: bool = True

    def add(self, records: list[lines.DelimitedRow], line: int, offset: int) -> None:
        for record in records:
            self.rows.append(list(map(str.strip, record.cells)))
            self.numbers.append(line + record.line)
            self.offsets.append(offset)
            offset += len(record.text.encode())
        self.end = offset


def outline_of(text: Text, dialect: lines.Dialect, head: list[lines.DelimitedRow], whole: bool) -> Outline:
    """The first rows, `head`, and the blocks with a gap or a line of words. With `whole`, the last block too."""
    outline = Outline(has_marks=_changes_width(head))
    outline.add(head, 1, 0)
    mark = _NO_DIGIT if all(re.search(r"\d", record.text) for record in head[-4:] if record.cells) else _GAP
    line, offset, kept, follows = 1, 0, 0, False
    for number, (block, last) in enumerate(lines.blocks(text, _BLOCK_BYTES, dialect)):
        searched = (b"\n" if number else b"") + (block if b"\n" in block else block.replace(b"\r", b"\n"))
        searched += b"" if last else b"0"
        places = (found.start() + 1 for found in islice(mark.finditer(searched), 50))
        has_mark = kept < _MOST_BLOCKS and any(lines.open_quote(searched, at, dialect) < 0 for at in places)
        outline.has_marks |= has_mark
        if (has_mark or follows or (last and whole)) and (skip := max(outline.end - offset, 0)) < len(block):
            kept += 1
            outline.add(
                list(lines.records(block[skip:], dialect)), line + lines.count_lines(block[:skip]), offset + skip
            )
        if not last and not whole and number + 1 >= _FIRST_BLOCKS:
            outline.is_complete = False
            break
        line, offset, follows = line + (0 if last else lines.count_lines(block)), offset + len(block), has_mark
    return outline


def _changes_width(head: list[lines.DelimitedRow]) -> bool:
    """Whether a line of words, below one with figures, starts rows of another width."""
    return any(
        len(above.cells) != len(row.cells) == len(below.cells) > 1
        and re.search(r"\d", above.text)
        and not re.search(r"\d", row.text)
        for above, row, below in zip(head, head[1:], head[2:], strict=False)
    )
