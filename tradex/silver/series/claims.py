"""From Bronze files to claims: what each file says a series was, and since when."""

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.clock import LATEST, to_micros
from tradex.columnar.arrays import to_arrow
from tradex.columnar.matching import row_ids
from tradex.columnar.times import integers
from tradex.errors import DataError
from tradex.models.catalog import SeriesLabel
from tradex.readers.series.reader import SeriesReading, read_series
from tradex.silver import quarantine
from tradex.silver.replay import Replay
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, CODED, OBSERVATION, RETRACTED, TIME, VALUE, VINTAGE
from tradex.store.base import Store

# Where a claim comes from: the stored history, an earlier run that is replayed, or the run being counted.
SOURCE, LATE = "source", "late"
STORED, REPLAYED, FRESH = 0, 1, 2
_LONGEST_CODE = 255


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

    @property
    def states_vintages(self) -> bool:
        return VINTAGE in self.table.column_names

    @property
    def last_vintage(self) -> int:
        return int(integers(self.table[VINTAGE]).max()) if self.states_vintages else to_micros(self.run.created_at)

    def as_history(self, replay: Replay, piece: pa.Table) -> pa.Table:
        """Some of the table's rows, with every column."""
        alike = {VINTAGE: to_micros(self.run.created_at), RETRACTED: replay.retracted_at.get(self.file.key, LATEST)}
        history = piece.select(OBSERVATION)
        for name, value in alike.items():
            column = piece[name] if name in piece.column_names else observations.constant(value, piece.num_rows)
            history = history.append_column(name, column)
        late = replay.too_late(self.run, integers(piece[TIME]))
        return tagged(history, FRESH if replay.is_fresh(self.run) else REPLAYED, late)


def tagged(history: pa.Table, source: int, late: np.ndarray | None = None) -> pa.Table:
    table = history.append_column(SOURCE, to_arrow(np.full(history.num_rows, source, np.int8)))
    return table.append_column(
        LATE, to_arrow(np.zeros(history.num_rows, np.int8) if late is None else late.view(np.int8))
    )


def read_claims(replay: Replay, store: Store, run: BronzeRun, file: BronzeFile) -> Claims:
    replay.report(f"reading {file.path}")
    try:
        reading = _read(replay, store, run, file)
        table, quarantined = _screen(replay, run, file, reading)
    except DataError as error:
        if file.key not in replay.retracted_at:
            raise DataError(replay.blame(run, file, str(error))) from None
        return Claims(run, file, pa.table({}), 0, "", [], [])
    if file.key in replay.finished_by:
        table = table.append_column(RETRACTED, to_arrow(_retracted_at(replay, store, file, table)))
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
    )


def _read(replay: Replay, store: Store, run: BronzeRun, file: BronzeFile) -> SeriesReading:
    policy = "quarantine" if replay.quarantines(run) else "fail"
    dataset = replay.dataset.model_copy(update={"read": replay.hints, "bad_rows": policy})
    return read_series(store.path(file.key), file.path, dataset, replay.timezone)


def _observations(reading: SeriesReading) -> pa.Table:
    table = reading.table
    columns = {TIME: table[TIME], CODE: table["code"].cast(CODED), VALUE: table[VALUE]}
    return pa.table(columns | ({VINTAGE: table[VINTAGE].cast(pa.int64())} if VINTAGE in table.column_names else {}))


def _screen(
    replay: Replay, run: BronzeRun, file: BronzeFile, reading: SeriesReading
) -> tuple[pa.Table, list[pa.Table]]:
    table = _observations(reading)
    for chunk in table[CODE].chunks:
        for code in chunk.dictionary.to_pylist():
            if len(code) > _LONGEST_CODE or "\0" in code:
                raise DataError(
                    f'{file.path}: "{code[:60]}…" cannot be a series code, which is text of at most '
                    f"{_LONGEST_CODE} characters. Rename it with series, or choose another column with code."
                )
    quarantined = [quarantine.from_reader(file.path, reading.bad)] if reading.bad else []
    checks, where = replay.dataset.checks, replay.definition.where("datasets", replay.name, "checks")
    if not checks or not (replay.is_fresh(run) or replay.quarantines(run)):
        return table, quarantined
    shown, bad = observations.as_shown(table), np.zeros(table.num_rows, np.bool_)
    for reason, failing in quarantine.failed_checks(shown, checks, replay.timezone, where):
        if not replay.quarantines(run):
            raise DataError(f"{file.path}: {reason} ({quarantine.spell(shown.filter(failing))}). {quarantine.ADVICE}")
        quarantined.append(quarantine.from_rows(file.path, reason, shown.filter(failing & ~bad)))
        bad |= failing
    return table.filter(~bad), quarantined


def _retracted_at(replay: Replay, store: Store, file: BronzeFile, table: pa.Table) -> np.ndarray:
    """A value goes when its file is retracted, or when the line that it was cut from is finished."""
    moments = np.full(table.num_rows, replay.retracted_at.get(file.key, LATEST), np.int64)
    run, grown = replay.finished_by[file.key]
    whole = _observations(_read(replay, store, run, grown))
    ours, theirs = row_ids([table.select(OBSERVATION), whole.select(OBSERVATION)], OBSERVATION)
    cut = ~np.isin(ours, theirs)
    moments[cut] = np.minimum(moments[cut], to_micros(run.created_at))
    return moments
