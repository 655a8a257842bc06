"""Cells of an .xlsx sheet that hold an error, or a formula with no saved result. The library gives them as blanks."""

import io
import re
import zipfile
from collections.abc import Iterator
from xml.etree import ElementTree

from tradex.errors import DataError
from tradex.readers.problems import quoted
from tradex.readers.streams import UNPACKING_ERRORS, Bytes

_SUSPECT = re.compile(rb"""t=["']e["']|[<:]f[ >/]""")


def fill_in_faults(content: Bytes, title: str, rows: list[list[str]]) -> set[str]:
    """Write each such cell into `rows`, as `#DIV/0!` or `=B2*2`. Returns the texts written."""
    if not content.start.startswith(b"PK"):
        return set()
    try:
        with zipfile.ZipFile(io.BytesIO(content.whole())) as book:
            faults = _faults(book, title) if "xl/workbook.xml" in book.namelist() else {}
    except (ElementTree.ParseError, KeyError, *UNPACKING_ERRORS) as error:
        raise DataError(f"{content.name} is a damaged workbook ({error}). Save it again.") from error
    # The library leaves out a last row or column that holds nothing else.
    height = max([len(rows), *(row + 1 for row, _ in faults)])
    width = max([len(rows[0]), *(column + 1 for _, column in faults)])
    if height * width > 4 * (len(rows) * len(rows[0]) + len(faults)) + 1_000_000:
        raise DataError(f'{content.name} has a formula far outside the data of sheet "{title}". Remove it.')
    rows += [[] for _ in range(height - len(rows))]
    for cells in rows if faults else ():
        cells += [""] * (width - len(cells))
    for (row, column), text in faults.items():
        rows[row][column] = text
    return set(faults.values())


def explain_fault(text: str) -> str:
    if text.startswith("="):
        return f"the formula {quoted(text)} has no saved result, which a spreadsheet program writes when it saves"
    return f"a cell holds the error {quoted(text)} (read: {{missing: [{quoted(text)}]}} would take it for a blank)"


def _faults(book: zipfile.ZipFile, title: str) -> dict[tuple[int, int], str]:
    workbook = ElementTree.fromstring(book.read("xl/workbook.xml"))
    links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
    ids = [
        value
        for sheet in workbook.iterfind(".//{*}sheet")
        if sheet.get("name") == title
        for key, value in sheet.items()
        if key.endswith("}id")
    ]
    targets = [link.get("Target", "") for link in links if link.get("Id") in ids]
    sheet = (
        book.read(targets[0].lstrip("/") if targets[0].startswith(("/", "xl/")) else f"xl/{targets[0]}")
        if targets
        else b""
    )
    if not _SUSPECT.search(sheet):
        return {}
    faults: dict[tuple[int, int], str] = {}
    zeros, has_results = {}, False
    for place, cell in _cells(sheet):
        value, formula = cell.findtext("{*}v"), cell.findtext("{*}f")
        if cell.get("t") == "e":
            # #N/A is how a sheet says that there is no value.
            faults |= {place: value} if value and value != "#N/A" else {}
        elif formula is None:
            continue
        elif value == "0":
            zeros[place] = f"={formula}"
        elif value or cell.get("t") == "inlineStr" or (value is not None and cell.get("t") == "str"):
            has_results = True
        else:
            faults[place] = f"={formula}"
    # Programs that cannot work a formula out save 0 for it, and ask the spreadsheet to work out all of them.
    is_stale = any(settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr"))
    return faults | zeros if is_stale and not has_results else faults


def _cells(sheet: bytes) -> Iterator[tuple[tuple[int, int], ElementTree.Element]]:
    row = -1
    for _, element in ElementTree.iterparse(io.BytesIO(sheet)):
        if element.tag.rpartition("}")[2] != "row":
            continue
        row, column = int(element.get("r", row + 2)) - 1, -1
        for cell in element:
            letters = cell.get("r", "").rstrip("0123456789")[:3].upper()
            column = (
                sum(26**power * (ord(c) - 64) for power, c in enumerate(letters[::-1])) - 1 if letters else column + 1
            )
            if min(row, column) >= 0:
                yield (row, column), cell
        element.clear()
