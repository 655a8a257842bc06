"""What a source is given when it is asked to fetch, and what it gives back."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from msgspec import Struct, field

from tradex.backend import Backend
from tradex.config.code import Function
from tradex.config.datasets import Dataset
from tradex.readers.headers import fold
from tradex.sources.files import SourceFile

if TYPE_CHECKING:
    import pyarrow as pa

Window = tuple[datetime | None, datetime | None]
StoredColumns = Callable[[Sequence[str]], Iterable["pa.Table"]]
StoredTimes = Callable[[str, tuple[int, int]], Iterable["pa.Table"]]
# The validators by which a source leaves out an answer that it has given before. The others describe the cursor.
OF_THE_ANSWER = ("answer", "request", "etag", "last-modified")


class Position(Struct, frozen=True):
    """What a successful run leaves for the next. It holds no secret."""

    cursor: str | None = None
    validators: Mapping[str, str] = field(default_factory=dict)


class Fetch(Struct, frozen=True, kw_only=True):
    """One request to a dataset's source."""

    backend: Backend
    name: str
    dataset: Dataset
    timezone: str
    now: datetime
    # Where the last successful run stopped. A backfill starts afresh, and has a window.
    position: Position
    window: Window | None = None
    # The validators that it left, in a backfill too.
    notes: Mapping[str, str] = field(default_factory=dict)
    # An empty folder for the pages.
    folder: Path
    # Whether the dataset has had rows, which an empty answer could take away.
    has_rows: bool = False
    # For a first load: a prefix in the store, where a try that is cut off may leave what it has for the next.
    journal: str | None = None
    # These columns of the rows that the dataset has now, a part at a time. Nothing, if it lacks one of them.
    stored: StoredColumns = lambda columns: ()
    # One such column, from the parts that may have a time in this span in it.
    stored_times: StoredTimes = lambda column, span: ()
    # The code that `Source.function` names.
    function: Function | None = None
    # To be called before each slow step. It raises if the run is no longer wanted.
    tick: Callable[[], None] = lambda: None
    sleep: Callable[[float], None] = time.sleep

    @property
    def source_zone(self) -> ZoneInfo:
        """The zone of the source's times that have no offset."""
        return ZoneInfo(self.dataset.read.timezone or self.timezone)


class FetchedPage(Struct, frozen=True):
    """A file of records in any format that the readers know. `request` says what was asked for, with no secret."""

    path: Path
    request: str
    records: int
    # Under `upsert`: it holds only keys, which are to be deleted.
    deletes: bool = False
    # It is worth reading with no records, for its columns.
    states_types: bool = False

    @property
    def name(self) -> str:
        return self.path.name


class Fetched(Struct, frozen=True, kw_only=True):
    # Records, all of which are loaded. With no cursor, they are the whole of a lookup table.
    pages: list[FetchedPage] = field(default_factory=list)
    # Files that lie elsewhere, of which the new and changed are loaded.
    files: list[SourceFile] = field(default_factory=list)
    # Kept only if the run succeeds. None leaves the cursor as it is.
    position: Position | None = None
    cursor_type: str = "none"
    # The columns that the source itself names its rows by. See `key_renames`.
    key: tuple[str, ...] = ()
    # The events that this fetch answers.
    events: tuple[dict[str, Any], ...] = ()
    warnings: list[str] = field(default_factory=list)


def key_renames(dataset: Dataset) -> dict[str, str]:
    """The part of `rename` that is still to be applied to a source's key and to its pages of deleted keys.

    They keep the source's own names, so that they outlast an edit. A name that is also a new one is taken as that.
    """
    new_names = set(map(fold, dataset.rename.values()))
    return {fold(old): new for old, new in dataset.rename.items() if fold(old) not in new_names}
