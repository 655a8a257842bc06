"""What goes into a dataset's rows, a definition and the successful runs in order, and what comes of it."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.clock import to_micros
from tradex.columnar.arrays import Mask
from tradex.columnar.times import Integers
from tradex.config.datasets import Dataset, ReadHints, read_hints
from tradex.config.definition import Definition
from tradex.publish.summary import Counts
from tradex.readers.headers import fold
from tradex.silver.spec import used_columns
from tradex.sources.fetches import key_renames

_MOST_REREAD = 5


class NeedsReplay(Exception):
    """The new run cannot be applied on top of what is stored, so every run is applied again.

    Its arguments, if any, are the cause and the way out, for a user whose earlier files have expired.
    """


class Replay(Struct, frozen=True, dict=True):
    definition: Definition
    name: str
    # Every run, or only the newest if the draft holds the others already.
    runs: Sequence[BronzeRun]
    from_nothing: bool
    # The run whose rows are counted and reported.
    fresh: str | None = None
    report: Callable[[str], None] = lambda progress: None
    # Whether a table gets a log even if it has no `load`.
    logs: bool = False
    # Whether it starts from a checkpoint, whose columns stay.
    resumes: bool = False
    # In a replay of a part: the ranks of the deliveries to apply, and for series the periods. See `silver.provenance`.
    only: frozenset[int] | None = None
    periods: frozenset[str] | None = None

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset's definition. If that states no key, it has the one that its source last told."""
        dataset = self.definition.datasets[self.name]
        if dataset.key or not (self.runs and dataset.effective_source.finds_key):
            return dataset
        renames = key_renames(dataset)
        return dataset.model_copy(update={"key": tuple(renames.get(fold(name), name) for name in self.runs[-1].key)})

    @property
    def timezone(self) -> str:
        return self.definition.timezone

    @cached_property
    def hints(self) -> ReadHints:
        return read_hints(self.dataset)

    @cached_property
    def used_columns(self) -> frozenset[str]:
        return used_columns(self.definition, self.name)[0]

    @cached_property
    def retracted_at(self) -> dict[str, int]:
        """When each retracted file was first retracted, by its Bronze key."""
        return {key: to_micros(run.created_at) for run in reversed(self.runs) for key in run.retracted}

    @cached_property
    def finished_by(self) -> dict[str, tuple[BronzeRun, BronzeFile]]:
        """By the Bronze key of a file that ended in the middle of a line: the copy that went on."""
        return {file.finishes: (run, file) for run in self.runs for file in run.files if file.finishes}

    def is_fresh(self, run: BronzeRun) -> bool:
        return run.run_id == self.fresh

    def is_from_release(self, run: BronzeRun) -> bool:
        return run.format_version == 1 and not self.is_fresh(run)

    def quarantines(self, run: BronzeRun) -> bool:
        return run.quarantine or self.dataset.bad_rows == "quarantine"

    def too_late(self, run: BronzeRun, times: Integers) -> Mask:
        """Rows that fell outside the reprocess window, and that no backfill has let in since."""
        # After an edit of `event_time`, the horizon says nothing of these times.
        is_moved = run.horizon_of and set(run.horizon_of).isdisjoint(self.dataset.time_names)
        if run.horizon is None or self.dataset.is_lookup or is_moved:
            return np.zeros(len(times), np.bool_)
        late = times < run.horizon
        for later in self.runs:
            if later.released and later.sequence >= run.sequence:
                late &= (times < later.released[0]) | (times > later.released[1])
        return late

    def blame(self, run: BronzeRun, file: BronzeFile, message: str) -> str:
        if self.is_fresh(run):
            return message
        is_correctable = self.dataset.kind == "table" and not run.holds_records and file.signature
        advice = "Correct the file, or to leave that whole load out" if is_correctable else "To leave that load out"
        # Each of two such loads would stop the retraction of the other.
        if any(other.retracted and self.is_fresh(other) for other in self.runs):
            advice = (
                "If an edit has made several loads unreadable, undo it until all are retracted, or give the "
                f"dataset a new name. {advice}"
            )
        return (
            f"{message}\nThat is the copy of {file.path} loaded on {run.created_at:%Y-%m-%d}, read again with "
            f"today's definition. {advice}: tradex retract {self.name} {run.run_id[:8]}"
        )


class Outcome(Struct):
    """What the fresh run did."""

    counts: Counts = field(default_factory=Counts)
    replayed: bool = False
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Warnings that are given even by a poll that changes no row.
    doubts: list[str] = field(default_factory=list)
    quarantined: list[pa.Table] = field(default_factory=list)
    # A replay's bad rows of earlier runs, and whether they have been added to `quarantined`.
    still_bad: list[pa.Table] = field(default_factory=list)
    restates_bad_rows: bool = False
    # One stored key that came with another value, in words.
    revision_example: str | None = None
    # The new records of an HTTP source or a feed, with the columns that name them.
    records: list[pa.Table] = field(default_factory=list)
    record_key: Sequence[str] = ()
    # The series that the version adds to.
    codes: set[str] = field(default_factory=set)
    # The corrected files of which no earlier row is left.
    emptied: set[str] = field(default_factory=set)
    # By path: each file that repeats earlier bytes and changed rows, and the origins whose rows gave way.
    undone: dict[str, set[str]] = field(default_factory=dict)
    # By Bronze key: the encodings that were guessed.
    encodings: dict[str, str] = field(default_factory=dict)

    def absorb(self, other: "Outcome") -> None:
        self.counts.add(other.counts)
        self.revision_example = self.revision_example or other.revision_example
        self.records += other.records
        self.codes |= other.codes
        self.emptied |= other.emptied
        self.undone |= other.undone
        self.notes += other.notes
        self.warnings += other.warnings
        self.doubts += other.doubts
        self.quarantined += other.quarantined

    def note_rereading(self, warnings: Sequence[str]) -> None:
        """Pass on what today's reader says of files that the first release loaded, as their rows may differ."""
        self.warnings += [
            f"Loaded before the upgrade, and read again: {warning}" for warning in warnings[:_MOST_REREAD]
        ]
        if len(warnings) > _MOST_REREAD:
            self.warnings.append(f"The files loaded before the upgrade gave {len(warnings) - _MOST_REREAD:,} more.")

    def describe(self, readings: Sequence[tuple[str, str]]) -> None:
        """Say, from (file, description), how the files were read: one line for each way."""
        first = {description: label for label, description in reversed(readings)}
        self.notes[:0] = [
            f"{first[description]}{f' and {count - 1:,} more' if count > 1 else ''}: {description}"
            for description, count in Counter(description for _, description in readings).items()
        ]
