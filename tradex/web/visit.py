"""One request, and the one state of the project that answers it."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property

from tradex.clock import from_micros
from tradex.errors import ConfigError, TradexError
from tradex.gold.producer import producer_of
from tradex.instants import as_of_instant, first_instant, span
from tradex.queries.names import Named, find, in_version
from tradex.queries.rows import RowReader
from tradex.queries.selection import TESTS, Filter, Selection, words_of
from tradex.queries.status import ProjectStatus, project_status
from tradex.workspace import Workspace

_OFF = {(key, value) for key in ("desc", "escape_formulas") for value in ("0", "false")}


class NotFoundError(TradexError):
    """The address names nothing in this project."""


class Visit:
    def __init__(
        self,
        workspace: Workspace,
        path: Mapping[str, str],
        query: Iterable[tuple[str, str]],
        *,
        runs_code: bool = False,
        is_exposed: bool = False,
    ) -> None:
        self.workspace, self.backend = workspace, workspace.backend
        self.definition, self.mistake = workspace.last_good()
        self.reader = RowReader(self.backend, self.definition, runs_code=runs_code)
        self.path, self.is_exposed = path, is_exposed
        # A form sends its empty fields too.
        given = [(key, value) for key, value in query if value and (key, value.lower()) not in _OFF]
        self.compared = list(dict.fromkeys(value for key, value in given if key == "with"))
        starts = tuple(f"{test}." for test in TESTS)
        self.query = {key: value for key, value in given if key != "with" and not key.startswith(starts)}
        # A key is like `min.amount`, and may come more than once.
        self.filters = [pair for pair in dict.fromkeys(given) if pair[0].startswith(starts)]
        # The form that adds a filter has three fields. Links carry it as one.
        column, test, value = (self.query.pop(key, None) for key in ("column", "test", "value"))
        if column and value and (key := f"{test or 'is'}.{column}").startswith(starts):
            kept = (pair for pair in self.filters if pair[0] != key or test in ("not", "has"))
            self.filters = list(dict.fromkeys([*kept, (key, value)]))
        # Why the visitor's filter was left out, if it was.
        self.refusal: str | None = None

    @cached_property
    def status(self) -> ProjectStatus:
        return project_status(self.backend, self.definition, with_gaps=False)

    @cached_property
    def asked(self) -> str:
        """The name asked for, as `show` takes it. A code may hold any character, so it travels in the query."""
        name, code = self.path["name"], self.query.get("code")
        if not self.definition.has_rows(name):
            raise NotFoundError(f'There is no dataset, report or metric "{name}".')
        if code and name not in self.reader.graph.holders.get(code, ()):
            raise NotFoundError(f'{name} has no series "{code}".')
        return f"{name}:{code}" if code else name

    @cached_property
    def named(self) -> Named:
        return find(self.reader.graph, self.asked)

    def require(self, kind: str) -> Named:
        if self.definition.kind_of(self.named.name) != kind or self.named.code:
            raise NotFoundError(f'There is no {kind} "{self.asked}".')
        return self.named

    def go_back(self, version: str) -> None:
        """Read the name that was asked for as an earlier version has it."""
        self.named = in_version(self.reader.graph, self.named, version)
        self.reader.graph.published.go_back(self.named.name, self.named.require_data())

    @property
    def as_of(self) -> int | None:
        return as_of_instant(self.query.get("as_of"), self.definition.timezone)

    @property
    def can_read_as_of(self) -> bool:
        """Not if that would run a Python step, unless the owner has allowed it."""
        graph = self.reader.graph
        results = filter(self.definition.is_result, graph.upstream([self.named.name]))
        return graph.runs_code or not any(producer_of(self.definition, name).runs_code for name in results)

    @property
    def span(self) -> tuple[int, int]:
        return span(self.query.get("from"), self.query.get("to"), self.definition.timezone)

    @property
    def narrowing(self) -> dict[str, list[str]]:
        """The search and the filters of the query."""
        pairs = [*(pair for pair in self.query.items() if pair[0] == "q"), *self.filters]
        return {key: [value for other, value in pairs if other == key] for key, _ in pairs}

    @property
    def selection(self) -> Selection:
        keys = ((key.partition("."), value) for key, value in self.filters)
        filters = tuple(Filter(column, test, value) for (test, _, column), value in keys if column)
        words = words_of(self.query.get("q", ""))
        # Each row of one series has its code, so 10 would find all of GS10.
        is_one_series = "code" in self.query or self.path.get("name") in self.definition.metrics
        unsearched = "series" if words and is_one_series else None
        return Selection(words, filters, self.query.get("sort"), "desc" in self.query, unsearched)

    def leave_out(self, column: str, why: str) -> None:
        """Drop what the query asks of a column."""
        self.refusal = why
        self.filters = [pair for pair in self.filters if pair[0].partition(".")[2] != column]
        self.query = {key: value for key, value in self.query.items() if (key, value) != ("sort", column)}

    def time_of(self, text: str) -> datetime:
        return from_micros(first_instant(text, self.definition.timezone))

    def page_number(self) -> int:
        text = self.query.get("page", "1")
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise ConfigError(f'"{text}" is not a page. Give a number, from 1.')
        return max(int(text), 1)
