"""A whole project file, as a value that can travel through the ledger."""

import json
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from operator import not_
from typing import Any, Literal, Self

from pydantic import Field
from pydantic.fields import FieldInfo

from tradex import limits
from tradex.config.base import Section, Text, Texts, Timeout
from tradex.config.code import Function, file_of
from tradex.config.datasets import Dataset
from tradex.config.exports import Export
from tradex.config.keeping import Keep
from tradex.config.results import Aggregator, Metric, Report

PROJECT_FILE = "tradex.yaml"
# Fields of a definition that no project file may set.
FOUND_BY_LOADER = ("lines", "texts", "imports", "folder")
Kind = Literal["dataset", "report", "metric", "aggregator"]
# By `line_key`: a line of the project file, or in words a place in another file.
Lines = dict[str, int | str]


def line_key(*path: str | int) -> str:
    """The key of a place in `Definition.lines`. Names hold dots but never slashes."""
    return "/".join(map(str, path))


def locate(lines: Lines, *path: str | int) -> str:
    """The file and line of a key, or of its nearest parent that the file spells out."""
    for length in range(len(path), 0, -1):
        if line := lines.get(line_key(*path[:length])):
            return line if isinstance(line, str) else f"{PROJECT_FILE}, line {line}"
    return PROJECT_FILE


class Definition(Section):
    """Everything in `tradex.yaml` and what it includes, by name and in file order, with `for_each` expanded."""

    project: Text = "tradex"
    timezone: Text = "UTC"
    shards: int = Field(default=2, ge=1, le=limits.SHARDS)
    include: Texts = Field(default=(), exclude_if=not_)
    vars: dict[str, Any] = Field(default_factory=dict, exclude_if=not_)
    keep: Keep | None = Field(default=None, exclude_if=not_)
    vacuum: Timeout | None = Field(default=None, exclude_if=not_)
    datasets: dict[str, Dataset] = Field(default_factory=dict)
    filters: dict[str, Text] = Field(default_factory=dict)
    aggregators: dict[str, Aggregator] = Field(default_factory=dict)
    reports: dict[str, Report] = Field(default_factory=dict)
    metrics: dict[str, Metric] = Field(default_factory=dict)
    exports: dict[str, Export] = Field(default_factory=dict, exclude_if=not_)
    lines: Lines = Field(default_factory=dict)
    # The text of each Python and SQL file that is used, by path, and the files that each function's own file needs.
    texts: dict[str, str] = Field(default_factory=dict, exclude_if=not_)
    imports: dict[str, tuple[str, ...]] = Field(default_factory=dict, exclude_if=not_)
    # The project's folder, if there are exports, whose paths start from it.
    folder: str = Field(default="", exclude_if=not_)

    @classmethod
    def keys_by_spelling(cls) -> dict[str, FieldInfo]:
        return {key: field for key, field in super().keys_by_spelling().items() if key not in FOUND_BY_LOADER}

    @property
    def states_project(self) -> bool:
        """Whether the file names the project, which is otherwise called after its folder."""
        return line_key("project") in self.lines

    def to_json(self) -> str:
        return self.model_dump_json()

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        return cls.model_validate(json.loads(text))

    def where(self, *path: str | int) -> str:
        """Such as "tradex.yaml, line 12" for ("reports", "store_tpv", "select")."""
        if len(path) > 2 and path[0] != "datasets" and path[2] == "source":
            path = (*path[:2], "from")
        return locate(self.lines, *path)

    def located(self, problem: str, *path: str | int) -> str:
        """A problem, led by the place of the key that has it. For a query in a .sql file, that is its line there."""
        place = self.where(*path)
        if path[2:] == ("sql",) and place in self.texts:
            from tradex.config.query_lines import located_in

            return located_in(place, self.texts[place], self.reports[str(path[1])].sql or "", problem)
        return f"{place}: {problem}"

    def function(self, name: str) -> Function:
        """The code behind such a name as "models/forecast.py:next_week"."""
        path = file_of(name)
        return Function(path, name.removeprefix(f"{path}:"), {file: self.texts[file] for file in self.imports[path]})

    def kind_of(self, name: str) -> Kind | None:
        """What a name stands for. A report wins over the aggregator whose name it shares."""
        if name in self.datasets:
            return "dataset"
        if name in self.reports:
            return "report"
        if name in self.metrics:
            return "metric"
        return "aggregator" if name in self.aggregators else None

    def keep_of(self, name: str) -> Keep:
        """The `keep` that applies to a dataset or result. One that has left the project file keeps everything."""
        if not self.has_rows(name):
            return Keep()
        own = (self.datasets.get(name) or self.result(name)).keep
        return Keep(**dict(own or {})).under(self.keep)

    def is_result(self, name: str) -> bool:
        return name in self.reports or name in self.metrics

    def has_rows(self, name: str) -> bool:
        """Whether a name is a dataset or a result, which other results can read."""
        return name in self.datasets or self.is_result(name)

    def matching(self, pattern: str) -> list[str]:
        """The datasets and results whose names fit a pattern such as `daily_*`."""
        return [name for name in (*self.datasets, *self.reports, *self.metrics) if fnmatchcase(name, pattern)]

    def exported(self, export: str) -> list[str]:
        """The datasets and results that an export holds."""
        return list(dict.fromkeys(name for pattern in self.exports[export].of for name in self.matching(pattern)))

    def exports_of(self, names: Collection[str]) -> list[str]:
        return [export for export in self.exports if not set(names).isdisjoint(self.exported(export))]

    def without_exports(self, names: Iterable[str]) -> list[str]:
        """The names, with what each export holds in its place."""
        return [held for name in names for held in (self.exported(name) if name in self.exports else [name])]

    def result(self, name: str) -> Report | Metric:
        return self.reports.get(name) or self.metrics[name]

    def result_kind(self, name: str) -> Literal["report", "metric"]:
        """Which section defines a result, and so where the store and the ledger keep it."""
        return "report" if name in self.reports else "metric"
