"""The `python` source: a generator of the project's own, run in a process of its own."""

import os
from datetime import timedelta
from typing import ClassVar

from tradex.config.base import Duration, Section
from tradex.config.code import FunctionName
from tradex.config.sources import Source
from tradex.errors import CodeError
from tradex.sources.fetches import Fetch, Fetched, FetchedPage, Position

_ADAPTER = "tradex.sources.generators:drain"


class PythonSource(Section):
    """A generator that is given the cursor, yields rows, and may return the next cursor."""

    short_form: ClassVar = {"type": "string"}
    main_key = "function"

    function: FunctionName
    timeout: Duration = timedelta(hours=1)


class Python(Source):
    python: PythonSource

    holds_records = True
    is_bulk = True
    format = "arrow"

    @property
    def description(self) -> str:
        return self.python.function

    @property
    def is_polled(self) -> bool:
        return True

    @property
    def function(self) -> str:
        return self.python.function

    def fetch(self, fetch: Fetch) -> Fetched:
        from tradex.sources.masking import mask_environment
        from tradex.usercode.process import call

        assert fetch.function
        dataset, last = fetch.dataset, fetch.position.cursor
        arguments = {"cursor": last, "folder": str(fetch.folder.absolute())}
        zone = fetch.source_zone.key
        try:
            written, cursor = call(fetch.function, _ADAPTER, arguments, zone, self.python.timeout, fetch.tick)
        except CodeError as error:
            raise CodeError(mask_environment(str(error), os.environ)) from None
        cursor = last if cursor is None else cursor
        can_empty = fetch.has_rows and dataset.takes_whole_answers and (cursor is None or dataset.load == "snapshot")
        pages = [FetchedPage(fetch.folder / name, self.function, rows) for name, rows in written if rows or can_empty]
        kind = "none" if cursor is None else "text"
        return Fetched(pages=pages, position=Position(cursor), cursor_type=kind)
