"""The manifests of reports and metrics, and the inputs that they are pinned to."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import accumulate
from typing import Literal

from tradex.clock import EARLIEST, LATEST
from tradex.models.updates import Update
from tradex.publish.attention import Notice
from tradex.publish.coverage import Coverage
from tradex.publish.layout import ResultKind, ResultLayout
from tradex.store.records import Manifest, Record, fingerprint

# In the name of a file that goes on with the rows of a partition: what comes before the number of its first row.
FROM_ROW = "/row="


class Pin(Record, frozen=True, kw_only=True):
    """One input, as it was when the run started."""

    name: str
    kind: Literal["dataset", "report", "metric"]
    version: str
    # A dataset's snapshot, or the manifest of a result's version.
    manifest: str
    digest: str
    watermark: int | None
    last: int | None
    # Of a result. A version's own manifest may have an earlier one.
    coverage: Coverage | None = None

    def with_history(self, version: str) -> "Pin":
        """A dataset for a reader of its past, which may change while its rows do not. `version` is its newest."""
        return self.replace(version=version, digest=fingerprint(self.manifest, version))

    @property
    def has_history(self) -> bool:
        return self == self.with_history(self.version)


class OutputFile(Record, frozen=True, kw_only=True):
    # None: the partition has no row in the result.
    key: str | None
    rows: int
    hash: str
    partition: str = ""
    # How many chunks of the partition it was made from, and which, so that it can be carried on.
    chunks: int = 0
    source: str = ""
    # The span of the first of its result's `time_columns`, if there are any.
    first: int = EARLIEST
    last: int = LATEST

    @property
    def whole_partition(self) -> str:
        return self.partition.partition(FROM_ROW)[0]


def numbered(partition: str, files: Sequence[OutputFile]) -> Iterator[OutputFile]:
    """The files of one partition, each named by its first row."""
    for file, start in zip(files, accumulate((file.rows for file in files), initial=0), strict=False):
        yield file.replace(partition=f"{partition}{FROM_ROW}{start}" if start else partition)


class Work(Record, frozen=True, kw_only=True):
    """How a result was computed, for `why` and for the next run."""

    recomputed: Literal["part", "whole"] = "whole"
    reason: str = "it is always computed from all its inputs"
    # Stands for all that decides the rows of a part, but that part of the inputs.
    identity: str = ""
    # The tags of the slices that were merged into its one file.
    slices: tuple[str, ...] = ()
    # Columns that are never blank, and in each row lie in one calendar month.
    time_columns: tuple[str, ...] = ()
    # Whether ties or sums of floats may give one run over all rows another right answer.
    depends_on_order: bool = False
    # The rows and periods of its inputs when the promise of `incremental` was last tested.
    tested: tuple[int, int] | None = None


class Outputs(Record, frozen=True, kw_only=True):
    data_prefix: str
    files: tuple[str, ...]


class Result(Manifest, frozen=True, kw_only=True):
    kind: ResultKind
    name: str
    metric_code: str | None
    run_id: str
    version_ts: str
    created_at: datetime
    row_count: int
    outputs: Outputs
    previous: str | None
    files: tuple[OutputFile, ...]
    arrow_schema: str
    digest: str
    series_file: OutputFile | None = None
    series_codes: tuple[str, ...] = ()
    # While it has no series at all: those that it last had, which are empty for what reads them.
    retracted_codes: tuple[str, ...] = ()
    last: int | None = None
    # What it was computed from. A run that changes no value replaces these in the current manifest alone.
    basis: str
    definition: str
    inputs: tuple[Pin, ...]
    cutoff: int | None
    held_back: str | None
    coverage: Coverage | None = None
    trigger: str
    # When the job that computed it was submitted.
    asked_at: datetime | None = None
    notices: tuple[Notice, ...] = ()
    # None in what the first release computed.
    work: Work | None = None

    @property
    def layout(self) -> ResultLayout:
        return ResultLayout(self.kind, self.name)

    @property
    def manifest_key(self) -> str:
        return self.layout.manifest(self.version_ts)

    @property
    def pin(self) -> Pin:
        return Pin(
            name=self.name,
            kind=self.kind,
            version=self.version_ts,
            manifest=self.manifest_key,
            digest=self.digest,
            watermark=self.coverage.lowest if self.coverage else self.cutoff,
            last=self.last,
            coverage=self.coverage,
        )

    def update(self, bucket: str | None) -> Update:
        prefix = self.outputs.data_prefix
        return Update(self.name, self.version_ts, self.manifest_key, prefix, bucket, self.series_codes)


class Task(Record, frozen=True, kw_only=True):
    """A run of a report or a metric, as its step is told of it."""

    run_id: str
    name: str
    basis: str
    definition: str
    inputs: tuple[Pin, ...]
    trigger: str
    # Metrics: the input that holds each series, and its code there.
    providers: dict[str, tuple[str, str]]
    updates: tuple[Update, ...]
    # A backfill's range: nothing kept is trusted, and no result in the range is frozen.
    redo: tuple[int, int] | None = None
    # The other tables that its checks read, of those that have data.
    checked_against: tuple[Pin, ...] = ()
    # What was wrong with the current version, if that is why it runs.
    fault: str | None = None
    asked_at: datetime | None = None
