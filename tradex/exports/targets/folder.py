"""A folder or an S3 prefix, with one Parquet or CSV file for each dataset and result."""

from collections.abc import Sequence
from pathlib import Path, PurePath

from tradex.exports.contents import Contents
from tradex.exports.targets.base import ExportedItem, Target
from tradex.exports.targets.files import ExportedFile
from tradex.writers.files import WRITERS
from tradex.writers.rows import Rows
from tradex.writers.text import without_formulas


class Folder(Target):
    """An address that ends in .csv or .parquet is the one file itself."""

    keys = ("format", "escape_formulas")

    def parts(self, contents: Sequence[Contents]) -> list[ExportedItem]:
        ending = "" if self.address.endswith("/") else PurePath(self.address).suffix.lower()[1:]
        is_file = ending in ("csv", "parquet")
        style = ending if is_file else self.export.format or "parquet"
        if is_file and (len(self.definition.exported(self.name)) > 1 or self.export.format not in (None, ending)):
            raise self.misconfigured("to", f"This file can hold one table, as {ending}. Give a folder, such as out/.")
        if self.export.escape_formulas and style != "csv":
            raise self.misconfigured("escape_formulas", "Only CSV needs escape_formulas. Add format: csv.")

        def write(rows: list[Rows], path: Path) -> None:
            WRITERS[style](without_formulas(rows[0]) if self.export.escape_formulas else rows[0], path)

        def address_of(name: str) -> str:
            return self.address if is_file else f"{self.address.rstrip('/')}/{name}.{style}"

        return [ExportedFile(self, address_of(one.name), [one], write) for one in contents]
