"""The manifests of a dataset. Times named `first`, `last` or `watermark` are microseconds."""

from datetime import UTC, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from msgspec import field

from tradex.clock import EARLIEST, to_micros
from tradex.models.catalog import SeriesLabel
from tradex.models.updates import Update
from tradex.publish.attention import Notice
from tradex.publish.layout import DatasetLayout
from tradex.publish.summary import Counts
from tradex.store.records import Manifest, Record

_YEAR_2038 = datetime(2038, 1, 1, tzinfo=UTC)
# rows: what readers see. shadow: table rows that lost to another with their key. history: some of the values
# that a series partition has had. held: rows too late for the reprocess window. delta: a version's series.
# log: the states and deletions that a table's history is read from.
Role = Literal["rows", "shadow", "history", "held", "delta", "log"]
# What the name of a partition of the log starts with.
LOG = "log/"
# The columns that the history of a table or of series adds.
VALID_FROM, VALID_TO = "valid_from", "valid_to"


class LogEntry(Record, frozen=True, kw_only=True):
    """What holds for every row of a part of the log. See `silver.tables.log`."""

    since: int
    line: int = 0
    gone: int = 0
    lacks: tuple[str, ...] = ()


class LogOrder(Record, frozen=True, kw_only=True):
    """The columns that put the entries of a key in order, and that date them. By default their arrival does both."""

    sorts_by: str | None = None
    dated_by: str | None = None


class Part(Record, frozen=True, kw_only=True):
    """One Parquet file, which never changes. Its visible rows are a chunk."""

    key: str
    partition: str
    role: Role
    rows: int
    size: int
    hash: str
    first: int
    last: int
    # Tables: the source file of each stretch of rows, and the place of that file in the order of arrival.
    origins: tuple[tuple[str, int], ...] = ()
    rank: int = 0
    # Series: the one vintage of a file that has no column for it. Such rows need no history beside them.
    vintage: int | None = None
    # Tables: the rank of each stretch, in a file that was joined from several.
    ranks: tuple[int, ...] = ()
    entry: LogEntry | None = None
    # Under `load: snapshot`: the sum of its rows' hashes.
    content: int | None = None

    @property
    def stretch_ranks(self) -> tuple[int, ...]:
        return self.ranks or (self.rank,) * len(self.origins)


class Listing(Manifest, frozen=True, kw_only=True):
    parts: tuple[Part, ...]


class HistoryCut(Manifest, frozen=True, kw_only=True):
    """Stands in for a copy of a whole history, as format 1 kept for each version: a later one, up to a vintage."""

    history: Part
    vintage: int

    @staticmethod
    def key_for(part: Part) -> str:
        return f"{part.key.rpartition('/')[0]}/cut-{part.hash}.json"


class Partition(Record, frozen=True, kw_only=True):
    name: str
    rows: int
    held: int
    shadowed: int
    first: int
    last: int
    # Stands for the visible rows: equal digests, equal rows.
    digest: str
    # A few parts are listed in place, and more in a file of their own, so the snapshot stays small.
    parts: tuple[Part, ...] = ()
    listing: str | None = None


# Ranges of the ranks of deliveries.
Ranks = tuple[tuple[int, int], ...]


class PartitionFeed(Record, frozen=True, kw_only=True):
    """The deliveries that had rows for a partition, and the last of them that did more than add them."""

    ranks: Ranks = ()
    last_tangled: int = 0


class Growing(Record, frozen=True, kw_only=True):
    """Stands for the last copy of a file, and for how it was read. See `silver.tables.additions`."""

    copy: str
    reading: str
    has_grown: bool


class DecimalMark(Record, frozen=True, kw_only=True):
    """The mark that a dataset's files last showed, or else the first files for which it was guessed."""

    mark: str
    guessed_in: tuple[str, ...] = ()


class Snapshot(Manifest, frozen=True, kw_only=True):
    """A whole state of a dataset: its schema, and the parts of each partition."""

    kind: Literal["table", "series"]
    arrow_schema: str
    timezone: str
    event_time: tuple[str, ...]
    key: tuple[str, ...]
    revisions: Literal["first", "latest"]
    partitions: tuple[Partition, ...] = ()
    digest: str = ""
    series_codes: tuple[str, ...] = ()
    # Series of which only the past is left.
    retracted_codes: tuple[str, ...] = ()
    described: tuple[SeriesLabel, ...] = ()
    # By code: the labels, such as a ticker, that its file had on every row and that the code leaves out.
    subjects: dict[str, dict[str, str]] = field(default_factory=dict)
    # The template that was first guessed for each kind of series. See `readers.series.codes.GuessedCode`.
    templates: dict[str, str] = field(default_factory=dict)
    states_vintages: bool = False
    # Whether some are only a month or a quarter.
    vintages_are_periods: bool = False
    last_vintage: int | None = None
    # Tables with a `load`: the log, and the highest `newest_by` of a whole delivery.
    log: LogOrder | None = None
    logged: tuple[Partition, ...] = ()
    newest_dump: int | float | str | None = None
    # Format 1 dropped blank cells. Since then: the last vintage that had one.
    reads_blanks: bool = False
    last_blank: int | None = None
    # Tables: the columns that some delivery has lacked, and those that the newest one did.
    sparse_columns: tuple[str, ...] = ()
    last_lacked: tuple[str, ...] = ()
    # Tables: by origin, the times between which it has replaced others' rows. None: no replay has noted them yet.
    replacers: dict[str, tuple[int, int]] | None = None
    # By partition, also one that is empty now. None: only a whole replay will do. See `silver.provenance`.
    feeds: dict[str, PartitionFeed] | None = None
    # The deliveries that changed the columns or their types, and the time from which none was too late.
    shapers: Ranks = ()
    held_before: int = EARLIEST
    # Series: whether a value was ever withdrawn or rescaled, which is judged over all partitions.
    has_wide_changes: bool = False
    # Tables: whether some files lack a column or have it in a narrower type, and the columns that those in the log
    # say nothing of. That follows from whether each delivery had a header.
    has_older_files: bool = False
    unstated: tuple[str, ...] = ()
    headers: tuple[bool, ...] = ()
    # Tables: by origin, the files whose next lines can be read alone.
    growing: dict[str, Growing] = field(default_factory=dict)
    notices: tuple[Notice, ...] = ()
    # For warnings alone. By code: the length of period, where its files spell one. See `silver.spellings`.
    periods: dict[str, str] = field(default_factory=dict)
    decimal_mark: DecimalMark | None = None

    @property
    def rows(self) -> int:
        return sum(partition.rows for partition in self.partitions)

    def derives(self, part: Part) -> bool:
        """Whether the part follows from the history beside it, so that only the head and the projection keep it."""
        return self.kind == "series" and part.role == "rows" and part.vintage is None

    @property
    def lacks_withdrawals(self) -> bool:
        """Whether the first release passed over the blanks of its vintages."""
        return self.states_vintages and not self.reads_blanks

    @property
    def lacks_summer_time(self) -> bool:
        """Whether it has series from after 2037 that the first release dated, by the clock of that year's end."""
        if self.kind != "series" or self.reads_blanks or (self.last or 0) < to_micros(_YEAR_2038):
            return False
        zone = ZoneInfo(self.timezone)
        return zone.utcoffset(datetime(2038, 1, 1)) != zone.utcoffset(datetime(2038, 7, 1))

    @property
    def corrections(self) -> list[str]:
        """Why it must be replayed after the upgrade, if it must."""
        reasons = {
            "blanks under a vintage now withdraw values": self.lacks_withdrawals,
            "dates after 2037 now have summer time": self.lacks_summer_time,
        }
        return [reason for reason, holds in reasons.items() if holds]

    @property
    def held_rows(self) -> int:
        return sum(partition.held for partition in self.partitions)

    @property
    def last(self) -> int | None:
        if not self.event_time:
            return None
        return max((partition.last for partition in self.partitions if partition.rows), default=None)


class DateRange(Record, frozen=True, kw_only=True):
    min_obs_time: str | None
    max_obs_time: str | None


class Version(Manifest, frozen=True, kw_only=True):
    version_id: str
    dataset_id: str
    created_at: datetime
    data_points_count: int
    series_count: int
    series_codes: tuple[str, ...]
    date_range: DateRange
    parquet_files: tuple[str, ...]
    partitions: tuple[str, ...]
    partition_strategy: str
    file_hashes: dict[str, str]
    parent: str | None
    run_id: str
    reason: str
    source_files: tuple[str, ...]
    counts: Counts
    total_rows: int
    quarantine: str | None
    # Whether its quarantine has every row that is still bad, and not only its run's.
    restates_bad_rows: bool = False
    definition: str
    snapshot: str
    watermark: int | None


class KeySegment(Record, frozen=True, kw_only=True):
    key: str
    hash: str
    entries: int
    lowest: int
    highest: int


class BadRows(Record, frozen=True, kw_only=True):
    """The rows of one source file in a version's quarantine."""

    file: str
    key: str
    rows: int


class GroupEnd(Record, frozen=True, kw_only=True):
    """How far one group of `complete.per` has come."""

    values: tuple[str | None, ...]
    newest: int
    # The time up to which its rows make it complete.
    reach: int
    # When `newest` last moved on.
    heard_at: datetime

    @property
    def name(self) -> str:
        return "/".join(value or "" for value in self.values)


class Head(Manifest, frozen=True, kw_only=True):
    """The pointer to a dataset's newest snapshot, version and run. A run has succeeded once the head names it."""

    token: str
    run_id: str
    definition: str
    # A copy of the newest Bronze manifest, from which that manifest and _SUCCESS are rolled forward.
    last_run: str | None
    snapshot: str | None
    version_id: str | None
    key_index: tuple[KeySegment, ...] = ()
    cursor_type: str = "none"
    cursor: str | None = None
    validators: dict[str, str] = field(default_factory=dict)
    watermark: int | None = None
    # The `allowed_lateness` that it was worked out with.
    lateness: int | None = None
    # The newest event that was not in the future, and the first that was.
    newest: int | None = None
    next_event: int | None = None
    # With keys such as `complete`: their fingerprint, the time up to which `newest` makes it complete, and each group.
    rules: str = ""
    reach: int | None = None
    groups: tuple[GroupEnd, ...] = ()
    committed_at: datetime
    last_new_at: datetime
    held_rows: int = 0
    bad_rows: tuple[BadRows, ...] = ()
    # Stands for the paths of the files that made the last snapshot.
    listing: str = ""
    # The source's patterns of files, as they were written.
    patterns: tuple[str, ...] = ()
    notices: tuple[Notice, ...] = ()
    # Stands for the checks of all its rows that were last made, and the other tables as they then were.
    checked: str = ""
    events: tuple[dict[str, Any], ...] = ()

    @property
    def quarantined_rows(self) -> int:
        return sum(entry.rows for entry in self.bad_rows)


class Projection(Manifest, frozen=True, kw_only=True):
    """The pointer to the snapshot that readers see."""

    dataset_id: str
    token: str
    version_id: str
    projected_versions: tuple[str, ...]
    last_projection_date: datetime
    total_data_points: int
    partitions: tuple[str, ...]
    series_codes: tuple[str, ...]
    retracted_codes: tuple[str, ...] = ()
    snapshot: str
    digest: str
    # The version that last changed the visible rows, and the event of another system that brought it.
    changed_in: str
    event: dict[str, Any] | None = None
    watermark: int | None
    last: int | None

    def update(self, layout: DatasetLayout, bucket: str | None, description: str | None) -> Update:
        event = self.event or {}
        return Update(
            dataset_id=self.dataset_id,
            version=self.changed_in,
            version_manifest_path=event.get("version_manifest_path", layout.version_manifest(self.changed_in)),
            projections_path=event.get("projections_path", layout.tree),
            bucket=event.get("bucket", bucket),
            series_codes=self.series_codes,
            description=description,
            announce=not layout.external,
        )
