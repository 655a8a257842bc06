"""One request, and the one state of the project that answers it."""

from collections.abc import Mapping
from datetime import datetime
from functools import cached_property

from tradex.clock import from_micros
from tradex.errors import ConfigError, TradexError
from tradex.instants import as_of_instant, first_instant
from tradex.queries.names import Named, find
from tradex.queries.rows import RowReader
from tradex.queries.status import ProjectStatus, project_status
from tradex.workspace import Workspace


class NotFoundError(TradexError):
    """The address names nothing in this project."""


class Visit:
    def __init__(
        self, workspace: Workspace, path: Mapping[str, str], query: Mapping[str, str], *, runs_code: bool = False
    ) -> None:
        self.workspace, self.backend = workspace, workspace.backend
        self.definition, self.mistake = workspace.last_good()
        self.reader = RowReader(self.backend, self.definition, runs_code=runs_code)
        self.path = path
        # A form sends its empty fields too.
        self.query = {key: value for key, value in query.items() if value}

    @cached_property
    def status(self) -> ProjectStatus:
        return project_status(self.backend, self.definition, with_gaps=False)

    @cached_property
    def asked(self) -> str:
        """The name asked for, as `show` takes it. A code may hold any character, so it travels in the query."""
        name, code = self.path["name"], self.query.get("code")
        if self.definition.kind_of(name) in (None, "aggregator"):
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

    @property
    def as_of(self) -> int | None:
        return as_of_instant(self.query.get("as_of"), self.definition.timezone)

    def time_of(self, text: str) -> datetime:
        return from_micros(first_instant(text, self.definition.timezone))

    def page_number(self) -> int:
        text = self.query.get("page", "1")
        if not (text.isascii() and text.isdigit() and len(text) < 10):
            raise ConfigError(f'"{text}" is not a page. Give a number, from 1.')
        return max(int(text), 1)
