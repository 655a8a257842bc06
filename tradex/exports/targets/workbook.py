"""A workbook, with a sheet for each dataset and result."""

from collections.abc import Iterator, Sequence
from itertools import chain, count
from pathlib import Path

from tradex.exports.contents import Contents
from tradex.exports.targets.base import ExportedItem, Target
from tradex.exports.targets.files import ExportedFile
from tradex.writers.rows import Rows
from tradex.writers.workbooks import write_workbook

_TITLE_LENGTH = 31


class WorkbookTarget(Target):
    # Its text is never taken for a formula, so the guard always holds.
    keys = ("escape_formulas",)
    keeps_dropped = False

    def parts(self, contents: Sequence[Contents]) -> list[ExportedItem]:
        titles = dict(_titles(self.definition.exported(self.name)))

        def write(rows: list[Rows], path: Path) -> None:
            write_workbook(dict(zip((titles[one.name] for one in contents), rows, strict=True)), path)

        return [ExportedFile(self, self.address, contents, write)]


def _titles(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each name with its sheet's title, which is cut to what Excel allows, and numbered if it is then taken."""
    taken = {"history"}  # Excel keeps this one for itself.
    for name in names:
        for mark in chain([""], (f"~{number}" for number in count(2))):
            if (title := name[: _TITLE_LENGTH - len(mark)] + mark).lower() not in taken:
                taken.add(title.lower())
                yield name, title
                break
