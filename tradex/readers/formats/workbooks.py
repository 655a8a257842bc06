"""Spreadsheet workbooks: one sheet, as the text that its cells hold."""

import datetime as dt
import io
import re
import zipfile
from collections.abc import Collection, Iterator
from itertools import takewhile

from msgspec.structs import replace

from tradex.columnar.arrays import texts_of
from tradex.errors import DataError, suggest
from tradex.readers.formats import sheet_cells
from tradex.readers.formats.base import Batch, DataFile, Format
from tradex.readers.formats.grids import Grid
from tradex.readers.headers import fold
from tradex.readers.problems import Place
from tradex.readers.ranges import FROM_1904
from tradex.readers.streams import UNPACKING_ERRORS, Bytes, check_whole

# The sheet that a new workbook comes with.
_UNNAMED = re.compile(r"(Sheet|Hoja|Feuil|Feuille|Tabelle|Foglio|Planilha|Folha|Blad|Ark|Arkusz|Лист|工作表) ?\d*")


class Workbook(Format):
    def __init__(self, file: DataFile) -> None:
        # Every file is offered to this format, and only a workbook needs the XML parser.
        from tradex.readers.formats.sheet_faults import explain_fault, fill_in_faults

        super().__init__(file)
        hints = file.hints
        self.own_mark = mark = hints.decimal or "."
        visible = _sheets(file.content, hints.sheet, mark)
        if not (sheets := {title: one for title, one in visible.items() if any(map(any, one.rows))}):
            raise DataError(f"{self.name} is empty: no cell has a value. Export it again, or remove it.")
        # Notes and covers come beside the data, and hold fewer numbers than it does.
        sizes = {title: sum(cell[:1].isdigit() for row in one.rows for cell in row) for title, one in sheets.items()}
        self._sheet = next(title for title in sheets if sizes[title] * 4 >= max(sizes.values()))
        # A blank sheet before it may be the one that is wanted, on a day with no rows.
        before = takewhile(lambda title: title != self._sheet, visible)
        rivals = {*sheets, *(title for title in before if not _UNNAMED.fullmatch(title))} - {self._sheet}
        if others := [f'"{title}"' for title in visible if title in rivals]:
            self.warnings.append(
                f'{self.name}: sheet "{self._sheet}" was read, and not {", ".join(others)}. '
                "Set read: {sheet: …} to choose."
            )
        sheet = sheets[self._sheet]
        rows = sheet.rows
        faults = fill_in_faults(file.content, self._sheet, rows) - set(hints.missing)
        self._faults = {fault: explain_fault(fault) for fault in faults}
        self.lessons = [FROM_1904] if _counts_from_1904(file.content) else []
        margin = 0
        if hints.names:
            margin = min(next(index for index, cell in enumerate(row) if cell) for row in rows if any(row))
            rows = [row[margin:] for row in rows]
        table = Grid(file, rows, range(1, len(rows) + 1), "row").table()
        self.above, self.names, self.parts, self._start = table.above, table.names, table.parts, table.start
        left, right = table.region.left + margin, table.region.right and table.region.right + margin
        body = replace(table.region, top=table.start, left=left, right=right)
        self.warnings += [*table.warnings, *sheet_cells.fill_merged(self.name, sheet, body, self.names)]
        self._rows = body.cut(sheet.rows)
        self._turned: dict[int, str] = {}
        self._compare_cells(list(sheet_cells.columns_in(sheet, body, self.names)))
        if self._rows and len(self.names) > len(self._rows[0]):
            raise DataError(f"{self.name} has {len(self._rows[0])} columns, and read.names has {len(self.names)}.")

    def _compare_cells(self, columns: list[sheet_cells.Column]) -> None:
        """Cells with types of their own may lie among texts that are written otherwise."""
        for column in columns:
            self._turned |= sheet_cells.turned_dates(column, self.file.is_private)
            if not self.file.is_private:
                self.warnings += sheet_cells.mixed_percentages(self.name, column)
        self._with_commas = columns if not self.file.hints.decimal and sheet_cells.decimal_comma(columns) else []
        # Series are read together, once it is known which columns hold them.
        for column in () if self.file.for_series else self._with_commas:
            sheet_cells.require_one_mark(self.file, [column])
        if self._with_commas and not sheet_cells.like_thousands(columns):
            self.own_mark = None

    def require_one_mark(self, names: Collection[str]) -> None:
        chosen = set(map(fold, names))
        sheet_cells.require_one_mark(self.file, [column for column in self._with_commas if fold(column.name) in chosen])

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return file.content.start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    def describe(self) -> str:
        return f'workbook, sheet "{self._sheet}", data below row {self._start}'

    def batches(self) -> Iterator[Batch]:
        columns = [texts_of([row[index] for row in self._rows]) for index in range(len(self.names))]
        broken = dict(self._turned)
        for index, row in enumerate(self._rows if self._faults or self.file.hints.names else ()):
            # In series, such a cell is one unreadable value, and the rest of its row stands.
            if not self.file.for_series and (fault := next((cell for cell in row if cell in self._faults), None)):
                broken[index] = self._faults[fault]
            elif any(row[len(self.names) :]):
                broken[index] = f"it has more cells than the {len(self.names)} that read.names has"
        yield Batch(columns, len(self._rows), broken, last=True)

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        return {row: Place(f"row {self._start + row + 1}", ",".join(self._rows[row])) for row in rows}


def _sheets(content: Bytes, wanted: str | int | None, mark: str) -> dict[str, sheet_cells.Sheet]:
    """The visible sheets, or the one asked for."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    data = io.BytesIO(content.whole())
    try:
        if content.start.startswith(b"PK"):
            check_whole(content.name, sum(part.file_size for part in zipfile.ZipFile(data).infolist()))
            data.seek(0)
        book = CalamineWorkbook.from_filelike(data)
        grids = (sheet for sheet in book.sheets_metadata if sheet.typ != SheetTypeEnum.ChartSheet)
        titles = [sheet.name for sheet in grids if sheet.visible == SheetVisibleEnum.Visible]
        if wanted is not None:
            titles = [_sheet_title(content.name, wanted, book.sheet_names)]
        sheets = {}
        for title in titles:
            sheet = book.get_sheet_by_name(title, load_merged_cells=True)
            cells = sheet.to_python(skip_empty_area=False)
            rows = [[_cell_text(cell, mark) for cell in row] for row in cells]
            sheets[title] = sheet_cells.Sheet(cells, rows, sheet.merged_cell_ranges or ())
    except (CalamineError, *UNPACKING_ERRORS) as error:
        raise DataError(
            f"{content.name} cannot be opened as a workbook ({error}). "
            "If it is damaged or has a password, save it again."
        ) from error
    return sheets


def _counts_from_1904(content: Bytes) -> bool:
    """The library applies this only to cells that are formatted as dates."""
    if not content.start.startswith(b"PK"):
        return False
    with zipfile.ZipFile(io.BytesIO(content.whole())) as book:
        settings = book.read("xl/workbook.xml") if "xl/workbook.xml" in book.namelist() else b""
    return re.search(rb"""\sdate1904=["'](1|true)""", settings) is not None


def _sheet_title(name: str, wanted: str | int, titles: list[str]) -> str:
    for title in titles:
        if title.strip().casefold() == str(wanted).strip().casefold():
            return title
    if str(wanted).isdecimal() and 1 <= int(wanted) <= len(titles):
        return titles[int(wanted) - 1]
    raise DataError(f'{name} has no sheet "{wanted}".{suggest(str(wanted), titles)}')


def _cell_text(cell: object, mark: str) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 1e18 else repr(cell).replace(".", mark)
    if isinstance(cell, dt.date | dt.time):
        return cell.isoformat()
    return str(cell).strip()
