"""From Bronze files to claims: what each file says a series was, and since when."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.bronze.copies import copy_path
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.clock import EARLIEST, LATEST, to_micros
from tradex.columnar.arrays import Mask, to_arrow
from tradex.columnar.codes import encode, number
from tradex.columnar.matching import row_ids
from tradex.columnar.times import integers
from tradex.errors import DataError, MissingObjectError
from tradex.limits import CODE_CHARACTERS
from tradex.models.catalog import SeriesLabel
from tradex.plurals import listed
from tradex.readers.ranges import Lesson
from tradex.readers.series.codes import GuessedCode
from tradex.readers.series.qualifiers import Qualifiers
from tradex.readers.series.reader import SeriesReading, read_series
from tradex.silver import quarantine
from tradex.silver.draft import Draft
from tradex.silver.replay import Replay
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, CODED, OBSERVATION, RETRACTED, TIME, VALUE, VINTAGE

# Where a claim comes from: the stored history, or a file by its number, which is negative if the file is replayed
# and positive if its run is being counted.
SOURCE, STORED = "source", 0
Sources = dict[int, tuple[BronzeRun, BronzeFile]]
LATE = "late"
# Whether it is the first or last value that its file has for its series and vintage.
EDGE, OLDEST, NEWEST = "edge", 1, 2
_EDITED_BYTES = 256 * 1024


class Claims(Struct):
    run: BronzeRun
    file: BronzeFile
    # The observations, with such other columns of a history as differ among them.
    table: pa.Table
    read: int
    description: str
    warnings: list[str]
    described: list[SeriesLabel]
    quarantined: list[pa.Table] = field(default_factory=list)
    # Like `table`, with NaN for a value: the observations that the file says have none.
    blanks: pa.Table | None = None
    vintages_are_periods: bool = False
    guessed_encoding: str | None = None
    guessed_code: GuessedCode | None = None
    codes: Collection[str] = ()
    periods: dict[str, str] = field(default_factory=dict)
    decimal_mark: Lesson | None = None
    qualifiers: Qualifiers = field(default_factory=dict)
    optional_headers: Collection[str] = ()

    @property
    def states_vintages(self) -> bool:
        return VINTAGE in self.table.column_names

    @property
    def tables(self) -> list[pa.Table]:
        return [table for table in (self.table, self.blanks) if table]

    def last_vintage(self, table: pa.Table) -> int:
        return int(integers(table[VINTAGE]).max()) if self.states_vintages else to_micros(self.run.created_at)

    def as_history(self, replay: Replay, piece: pa.Table, source: int) -> pa.Table:
        """Some of its rows, with every column."""
        alike = {VINTAGE: to_micros(self.run.created_at), RETRACTED: replay.retracted_at.get(self.file.key, LATEST)}
        history = piece.select(OBSERVATION)
        for name, value in alike.items():
            column = piece[name] if name in piece.column_names else observations.constant(value, piece.num_rows)
            history = history.append_column(name, column)
        late = replay.too_late(self.run, integers(piece[TIME]))
        return tagged(history, source, late, piece[EDGE] if EDGE in piece.column_names else None)


def tagged(history: pa.Table, source: int, late: Mask | None = None, edges: pa.ChunkedArray | None = None) -> pa.Table:
    zeros = observations.constant(0, history.num_rows, "int8")
    table = history.append_column(SOURCE, observations.constant(source, history.num_rows, "int32"))
    table = table.append_column(LATE, zeros if late is None else to_arrow(late.view(np.int8)))
    return table.append_column(EDGE, zeros if edges is None else edges)


def read_claims(replay: Replay, draft: Draft, run: BronzeRun, file: BronzeFile) -> Claims:
    replay.report(f"reading {file.path}")
    try:
        reading = _read(replay, draft, run, file)
        table, quarantined = _screen(replay, run, file, reading)
    except DataError as error:
        if file.key not in replay.retracted_at:
            raise DataError(replay.blame(run, file, str(error))) from None
        return Claims(run, file, pa.table({}), 0, "", [], [])
    blanks = _observations(reading.blanks) if reading.blanks else None
    if file.key in replay.finished_by:
        table, blanks = (one and _with_retractions(replay, draft, file, one) for one in (table, blanks))
    is_first = replay.from_nothing and run is replay.runs[0] and file is run.files[0]
    if table and (VINTAGE in table.column_names or (replay.dataset.applies_revisions and not is_first)):
        table = table.append_column(EDGE, _edges(table))
    return Claims(
        run=run,
        file=file,
        table=table,
        read=reading.table.num_rows + len(reading.bad),
        description=reading.description,
        warnings=reading.warnings,
        described=[
            SeriesLabel(spec.code, spec.name, spec.unit, spec.frequency)
            for spec in reading.catalog.values()
            if spec.name or spec.unit or spec.frequency
        ],
        quarantined=quarantined,
        blanks=blanks,
        vintages_are_periods=reading.vintages_are_periods,
        guessed_encoding=reading.guess.name,
        guessed_code=reading.guessed_code,
        codes=reading.catalog.keys(),
        periods=reading.periods,
        decimal_mark=reading.decimal_mark,
        qualifiers=reading.qualifiers,
        optional_headers=reading.optional_headers,
    )


def lost_series(replay: Replay, draft: Draft, claims: Claims) -> Iterator[str]:
    """A warning if a small file, as one that is edited by hand, no longer has series that its last copy had."""
    file = claims.file
    if not (file.rewrites and file.signature and len(claims.codes) > 1) or file.size > _EDITED_BYTES:
        return
    if not (absent := set(draft.snapshot.series_codes).difference(claims.codes)):
        return
    with suppress(DataError, MissingObjectError):
        earlier = _read(replay, draft, claims.run, file.replace(key=file.rewrites))
        # A file that moves on in time may well lack a series for now.
        starts = [integers(table[TIME]).min(initial=LATEST) for table in (claims.table, earlier.table)]
        if starts[0] <= starts[1] and (lost := sorted(absent.intersection(earlier.catalog))):
            yield (
                f"{file.path} no longer has {listed(lost, 4)}, and the stored values stand. To keep only what it has "
                f"now, run `tradex retract {replay.name} {shlex.quote(file.path)}`, and save it again with any change."
            )


def _edges(table: pa.Table) -> pa.Array:
    keys = [table[name] for name in (CODE, VINTAGE) if name in table.column_names]
    (groups, places), times = number(encode(keys, table.num_rows, ordered=False)), integers(table[TIME])
    oldest, newest = np.full(len(groups), LATEST), np.full(len(groups), EARLIEST)
    np.minimum.at(oldest, places, times)
    np.maximum.at(newest, places, times)
    return to_arrow(((times == oldest[places]) * OLDEST + (times == newest[places]) * NEWEST).astype(np.int8))


def _read(replay: Replay, draft: Draft, run: BronzeRun, file: BronzeFile) -> SeriesReading:
    policy = "quarantine" if replay.quarantines(run) else "fail"
    dataset = replay.dataset.model_copy(update={"read": replay.hints, "bad_rows": policy})
    path = copy_path(draft.store, file.key, draft.folder)
    return read_series(path, file.path, dataset, replay.timezone, file.guessed_encoding)


def _observations(table: pa.Table) -> pa.Table:
    columns = {TIME: table[TIME], CODE: table["code"].cast(CODED), VALUE: table[VALUE]}
    return pa.table(columns | ({VINTAGE: table[VINTAGE].cast(pa.int64())} if VINTAGE in table.column_names else {}))


def _screen(
    replay: Replay, run: BronzeRun, file: BronzeFile, reading: SeriesReading
) -> tuple[pa.Table, list[pa.Table]]:
    table = _observations(reading.table)
    for chunk in table[CODE].chunks:
        for code in chunk.dictionary.to_pylist():
            if len(code) > CODE_CHARACTERS or "\0" in code:
                raise DataError(
                    f'{file.path}: "{code[:60]}…" cannot be a series code, which is text of at most '
                    f"{CODE_CHARACTERS} characters. Rename it with series, or choose another column with code."
                )
    quarantined = [quarantine.from_reader(file.path, reading.bad)] if reading.bad else []
    checks, where = replay.dataset.rules, replay.definition.where("datasets", replay.name, "checks")
    if not checks or not (replay.is_fresh(run) or replay.quarantines(run)):
        return table, quarantined
    shown, bad = observations.as_shown(table), np.zeros(table.num_rows, np.bool_)
    for reason, failing in quarantine.failed_checks(shown, checks, replay.timezone, where):
        if not replay.quarantines(run):
            raise DataError(f"{file.path}: {reason} ({quarantine.spell(shown.filter(failing))}). {quarantine.ADVICE}")
        quarantined.append(quarantine.from_rows(file.path, reason, shown.filter(failing & ~bad)))
        bad |= failing
    return table.filter(~bad), quarantined


def _with_retractions(replay: Replay, draft: Draft, file: BronzeFile, table: pa.Table) -> pa.Table:
    """A value goes when its file is retracted, or when the line that it was cut from is finished."""
    moments = np.full(table.num_rows, replay.retracted_at.get(file.key, LATEST), np.int64)
    run, grown = replay.finished_by[file.key]
    reading = _read(replay, draft, run, grown)
    whole = _observations(pa.concat_tables([reading.table, *filter(None, [reading.blanks])]))
    ours, theirs = row_ids([table.select(OBSERVATION), whole.select(OBSERVATION)], OBSERVATION)
    cut = ~np.isin(ours, theirs)
    moments[cut] = np.minimum(moments[cut], to_micros(run.created_at))
    return table.append_column(RETRACTED, to_arrow(moments))
