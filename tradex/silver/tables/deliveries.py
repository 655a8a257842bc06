"""What is applied to a table at once, before and after it is staged."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
from msgspec import Struct, field
from msgspec.structs import replace

from tradex.bronze.runs import REMOTE, BronzeFile, BronzeRun
from tradex.errors import DataError
from tradex.publish.datasets import Part
from tradex.readers.ranges import Lesson, Seams, Span
from tradex.silver.provenance import RANKS_PER_RUN
from tradex.silver.replay import Replay


class Delivery(Struct, frozen=True):
    """What is applied at once: a file, or all the pages of one poll."""

    run: BronzeRun
    files: tuple[BronzeFile, ...]
    rank: int
    has_later_copy: bool = False
    # The event time of the half-written line that ended the file's earlier copy.
    cut_at: int | None = None
    # Gives the parts of the file's earlier copy, which it may have to read.
    earlier: Callable[[], Sequence[Part]] = tuple
    # Its parts as they were read, if some of their rows have been withdrawn since.
    stated: Sequence[Part] = ()
    # Set while only one range of its file is read.
    span: Span | None = None
    range_number: int = 0

    @classmethod
    def of(cls, run: BronzeRun, files: tuple[BronzeFile, ...], place: int, has_later_copy: bool = False) -> "Delivery":
        return cls(run, files, run.sequence * RANKS_PER_RUN + place, has_later_copy)

    def lenient(self) -> "Delivery":
        """The same, with its bad rows left out instead of refused."""
        return replace(self, run=self.run.replace(quarantine=True))

    @property
    def file(self) -> BronzeFile:
        return self.files[0]

    @property
    def label(self) -> str:
        return self.file.path


class Staged(Struct):
    delivery: Delivery
    schema: pa.Schema
    parts: list[Part] = field(default_factory=list)
    columns: set[str] = field(default_factory=set)
    # Whether it names its columns. Records do not: they leave out what is blank.
    has_header: bool = False
    # By Bronze key: the columns that each of its pages with a header gives.
    headers: dict[str, set[str]] = field(default_factory=dict)
    # Set while pages whose headers differ are read: the columns of which the present one says nothing.
    lacks: list[str] | None = None
    # Derived columns, each with a column that it needs and the delivery lacks.
    unfounded: dict[str, str] = field(default_factory=dict)
    read: int = 0
    quarantined: list[pa.Table] = field(default_factory=list)
    description: str = ""
    warnings: list[str] = field(default_factory=list)
    # See `Outcome.doubts`.
    doubts: list[str] = field(default_factory=list)
    encodings: dict[str, str] = field(default_factory=dict)
    first_bad: tuple[int, str] | None = None
    # Why an earlier copy of a file does not fit today's definition. It matters only if its rows still count.
    fault: DataError | None = None
    # The dataset's columns as they were known when it was read.
    known: pa.Schema = field(default_factory=lambda: pa.schema([]))
    seams: Seams | None = None
    decimal_mark: Lesson | None = None
    # Its pages of deleted keys that were found under another `key`. Only the rows before it tell what they delete.
    rekeyed: list[BronzeFile] = field(default_factory=list)
    # For the log, if it withdraws a group: the table's rows before earlier deliveries were applied again without that.
    shown_before: list[Part] | None = None

    @property
    def stated(self) -> set[str]:
        """The columns that it gives, or that are derived from those."""
        return self.columns - self.unfounded.keys()

    @property
    def only_deletes(self) -> bool:
        return bool(self.parts) and all(part.entry and part.entry.gone for part in self.parts)


def has_grown(replay: Replay, file: BronzeFile) -> bool:
    """Whether a file only has more bytes at the end than a copy that still counts."""
    return file.corrects and file.grown_from is not None and file.grown_from[0] not in replay.retracted_at


def deliveries_of(replay: Replay) -> Iterator[Delivery]:
    def counts(file: BronzeFile) -> bool:
        # Under another `load`, a page of deleted keys would be taken for rows.
        return file.key not in replay.retracted_at and (
            not file.deletes or replay.dataset.load in ("upsert", "snapshot")
        )

    kept = [(run, list(filter(counts, run.files))) for run in replay.runs]
    corrected_in = {file.origin: run.sequence for run, files in kept for file in files if file.corrects}
    for run, files in kept:
        is_poll = bool(files) and files[0].origin == REMOTE
        # A file keeps its place when another is retracted, as stored parts have their ranks.
        places = {file.key: place for place, file in enumerate(run.files)}
        for place, group in [(0, tuple(files))] if is_poll else [(places[file.key], (file,)) for file in files]:
            has_later_copy = corrected_in.get(group[0].origin, 0) > run.sequence
            yield Delivery.of(run, group, place, has_later_copy)
