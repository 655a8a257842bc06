"""What delimited files and workbooks share: choosing the table among their cells, and finding its header."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from tradex.errors import DataError
from tradex.plurals import listed
from tradex.readers.formats.base import HEAD_ROWS, DataFile, Rows
from tradex.readers.formats.regions import Region, Row, find_regions, guess_header
from tradex.readers.headers import day_of, fold, has_values_in_place
from tradex.readers.problems import Offer, SeveralPartsError, quoted
from tradex.readers.values.days import month_number

_SUMMARY_ROWS = 12
_WORD = re.compile(r"[^\W\d]{2,}")


class ChosenTable(Struct, frozen=True):
    region: Region
    # The index of the first row below its header.
    start: int
    # Its rows down to the header.
    above: Rows
    warnings: list[str]
    # The hints that would each pick one of the tables that it joins.
    parts: list[Offer]

    @property
    def names(self) -> list[str]:
        return list(self.above[-1])


class Grid(Struct, frozen=True, dict=True):
    """Rows of cells. A long run of data may be left out of them."""

    file: DataFile
    rows: Rows
    # The number of each row, as its user sees it, and the word for one.
    numbers: Sequence[int]
    unit: str
    # False where it is known that no table lies below another.
    may_stack: bool = True

    @cached_property
    def regions(self) -> list[Region]:
        return find_regions(self.file, self.rows, self.may_stack)

    def table(self) -> ChosenTable:
        hints, name = self.file.hints, self.file.content.name
        region, warnings = self._choose()
        rows = region.cut(self.rows, HEAD_ROWS + (hints.header_row or 0))
        if hints.header_row:
            header = sum(number < hints.header_row for number in self.numbers[region.top : region.top + len(rows)])
            if header >= len(rows):
                raise DataError(f"{name} ends before {self.unit} {hints.header_row}, which read.header_row names.")
        elif hints.names:
            header = -1
        elif any(map(any, rows)):
            header = self.file.find_header(rows)
            warnings += self._doubts_on(rows[header], rows[header + 1 :])
        else:
            raise DataError(f"{name} is empty: it has no header and no rows. Export it again, or remove it.")
        above = [*rows[: max(header, 0)], list(hints.names) or rows[header]]
        if not above[-1]:
            raise DataError(f"{name}, {self.unit} {hints.header_row}: it is empty, and read.header_row names it.")
        parts = self._parts if len(self.regions) > 1 and region not in self.regions else []
        return ChosenTable(region, region.top + header + 1, above, warnings, parts)

    def _doubts_on(self, header: Row, later: Rows) -> Iterator[str]:
        """A year, a digit or rising numbers may well name columns. Another number more likely belongs to a row."""
        numbers = [cell for cell in header if cell.isdecimal()]
        is_odd = len(numbers) * 2 < len(header) and any(len(cell) > 1 and not day_of(cell) for cell in numbers)
        is_odd &= len(numbers) < 2 or numbers != sorted(numbers)
        if is_odd and not self.file.for_series and not self.file.is_private and has_values_in_place(header, later):
            yield (
                f"{self.file.content.name}: {quoted(', '.join(header))} was taken for its header. If that is a row, "
                "name the columns, as in read: {names: [day, amount]}. If not, set header_row there."
            )

    @property
    def _parts(self) -> list[Offer]:
        return [Offer("table", number) for number in range(1, len(self.regions) + 1)]

    def _choose(self) -> tuple[Region, list[str]]:
        regions, hints, name = self.regions, self.file.hints, self.file.content.name
        whole = Region(0, len(self.rows))
        if hints.table:
            if hints.table > len(regions):
                raise DataError(
                    f"{name} has no table {hints.table}, which read.table names. It has {self._listed(regions)}."
                )
            return regions[hints.table - 1], []
        if len(regions) == 1:
            return whole, []
        if not any(region.is_certain for region in regions[1:]):
            doubt = f"{name} was read as one table. It may be {self._listed(regions)}"
            return whole, [f"{doubt}: then set read: {{table: 1}} or another number."]
        # Series that go on under the same header are told apart by their times.
        headers = {tuple(map(fold, filter(None, self._from_header(region)[0]))) for region in regions}
        if self.file.for_series and len(headers) == 1 and not any(region.is_beside_another for region in regions):
            return whole, list(self._other_titles())
        if len(likely := self._likely()) > 1:
            raise SeveralPartsError(
                f"{name} holds several tables: {self._listed(regions)}. Nothing was published. "
                f"Say which to read, as in read: {{table: {regions.index(likely[0]) + 1}}}.",
                self._parts,
            )
        others = self._listed([region for region in regions if region != likely[0]])
        return likely[0], [
            f"{name} holds several tables. Read: {self._listed(likely)}. Left out: {others}. "
            f"To choose, set read: {{table: {regions.index(likely[0]) + 1}}} or another number."
        ]

    def _other_titles(self) -> Iterator[str]:
        """A warning for series that go on under a title which differs in more than its date."""
        titles, lengths = {}, set()
        for region in self.regions:
            rows = region.cut(self.rows, HEAD_ROWS)
            header = guess_header(self.file, rows)
            above = [" ".join(filter(None, row)) for row in rows[:header] if any(row)]
            lengths |= {len(row[0]) for row in rows[header:][1:2] if row}
            for title in above[-1:]:
                titles[tuple(word for word in _WORD.findall(fold(title)) if not month_number(word))] = quoted(title)
        # Periods of two lengths are kept apart, with a warning of their own.
        if len(titles) > 1 and len(lengths) == 1:
            yield (
                f"{self.file.content.name}: the tables under {listed(list(titles.values()), 3)} were read as the same "
                "series. If they are not, set read: {table: 1} or another number."
            )

    def _likely(self) -> list[Region]:
        """The tables that the dataset may mean: those that suit it, less any summary above the main one."""
        regions = self.regions
        if line := self.file.hints.header_row:
            regions = [r for r in regions if self.numbers[r.top] <= line <= self.numbers[r.bottom - 1]] or regions
        regions = [region for region in regions if self.file.suits(self._from_header(region))] or regions
        header = guess_header(self.file, self.rows)
        main = [region for region in regions if region.bottom > header]
        tables = {region: self._from_header(region) for region in regions}
        height = max((sum(map(any, tables[region])) for region in main), default=0)
        width = max((sum(map(bool, tables[region][0])) for region in main), default=0)

        def is_summary(rows: Rows) -> bool:
            return sum(map(any, rows)) <= (max(height, _SUMMARY_ROWS) if sum(map(bool, rows[0])) < width else height)

        return [region for region in regions if region in main or not is_summary(tables[region])]

    def _from_header(self, region: Region) -> Rows:
        rows = region.cut(self.rows, HEAD_ROWS)
        return rows[guess_header(self.file, rows) :]

    def _listed(self, regions: Sequence[Region]) -> str:
        def described(region: Region) -> str:
            rows = region.cut(self.rows, HEAD_ROWS)
            header = guess_header(self.file, rows)
            place = f"{self.unit} {self.numbers[region.top + header]}"
            return f"table {self.regions.index(region) + 1} at {place}, {quoted(', '.join(filter(None, rows[header])))}"

        return "; ".join(map(described, regions[:6])) + "; …" * (len(regions) > 6)
