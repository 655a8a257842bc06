"""One exported table. Its rows and its state change in one transaction, which rewrites the months that differ."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import pyarrow as pa
from msgspec import Struct, field

from tradex.columnar import parquet
from tradex.columnar.arrays import no_rows
from tradex.errors import ExportError
from tradex.exports.contents import Contents
from tradex.exports.months import FIRST, LAST, UNDATED, MonthlyRows, Tallies, total
from tradex.exports.targets.base import ExportedItem, Turn, foreign
from tradex.plurals import counted

if TYPE_CHECKING:
    from tradex.exports.targets.databases import DatabaseTarget

# The table in each schema that has the state of the others.
STATES = "_tradex_exports"
# In a statement, the place of a value. No name can hold it.
VALUE = "\0"
_SPANS_AT_ONCE = 100

# Each column's type, as the database spells it.
Columns = dict[str, str]


class State(Struct, frozen=True):
    """What a table holds. With no digest nothing is known of its rows."""

    project: str = ""
    # Those that TradeX made. Others were added by its readers, and are left alone.
    columns: tuple[str, ...] = ()
    digest: str = ""
    shape: str = ""
    months: Tallies = field(default_factory=dict)
    # By the hash of each stored file, which then need not be read again.
    pieces: dict[str, Tallies] = field(default_factory=dict)


class Table(ExportedItem):
    def __init__(self, db: "DatabaseTarget", contents: Contents) -> None:
        self.db, self.contents, self.name = db, contents, contents.name
        self.rows = MonthlyRows(contents, db.definition.timezone)
        self.what = f'The table "{self.name}"'
        self._is_own = f"lower(name) = lower({VALUE})" if db.ignores_case else f"name = {VALUE}"

    def update(self, turn: Turn) -> str | None:
        with self.db.explained(f"{self.what} was not written"):
            found, state = self._look()
            is_alike = state.shape == self.rows.shape and not turn.is_backfill
            is_whole = is_alike and state.digest == self.contents.digest and self._fits(found, state)
            if is_whole and self._count() == self.contents.row_count:
                return None
            pieces = self.rows.tallies(state.pieces if is_alike else {})
            return self.db.retrying(lambda: self._write(pieces, turn))

    def _write(self, pieces: dict[str, Tallies], turn: Turn) -> str | None:
        db, names = self.db, tuple(self.rows.schema.names)
        months = total(pieces[piece.hash] for piece in self.contents.pieces)
        with db.writing(self.name):
            # With the lock held, no later attempt can write before this one has ended.
            turn.fence()
            found, state = self._look()
            changed = None
            if not self._fits(found, state):
                if not db.reshapes_in_transactions:
                    self._store(State(db.project, tuple({*state.columns, *names}) if found else ()))
                db.reshape(self.name, found, self._wanted(found, state), _watched(self.rows.batches(), turn))
            elif state.shape == self.rows.shape and not turn.is_backfill and self._clear_changed(state.months, months):
                changed = _differing(state.months, months)
                db.insert(self.name, _watched(self.rows.batches_of(changed, pieces), turn))
            else:
                db.run(f"DELETE FROM {db.table(self.name)}")
                db.insert(self.name, _watched(self.rows.batches(), turn))
            self._store(State(db.project, names, self.contents.digest, self.rows.shape, months, pieces))
            turn.fence()
        if changed is None or self.rows.time is None:
            return None if changed == set() else f"{self.name}: {counted(self.contents.row_count, 'row')} written"
        written = sum(months[month].rows for month in changed if month in months)
        return (
            f"{self.name}: {counted(len(changed), 'month')} rewritten, with {counted(written, 'row')}"
            if changed
            else None
        )

    def _look(self) -> tuple[Columns, State]:
        db, state = self.db, State()
        if not (found := db.columns_of(self.name)):
            return found, state
        if self.name == STATES or not db.is_marked(self.name):
            raise foreign(self.what)
        if db.columns_of(STATES):
            stored = db.run(f"SELECT state FROM {db.table(STATES)} WHERE {self._is_own}", self.name)
            for (text,) in stored:
                with suppress(msgspec.DecodeError):
                    state = msgspec.json.decode(text, type=State)
            # Of states under two spellings, nothing tells which was written last.
            state = State(state.project, state.columns) if len(stored) > 1 else state
        db.require_own(self.what, state.project)
        return found, state

    def _store(self, state: State) -> None:
        states, text = self.db.table(STATES), msgspec.json.encode(state).decode()
        self.db.run(f"DELETE FROM {states} WHERE {self._is_own}", self.name)
        self.db.run(f"INSERT INTO {states} (name, state) VALUES ({VALUE}, {VALUE})", self.name, text)

    def _wanted(self, found: Columns, state: State) -> Columns:
        ours = self.db.columns_for(self.rows.schema, found)
        return ours | {name: kind for name, kind in found.items() if name not in ours and name not in state.columns}

    def _fits(self, found: Columns, state: State) -> bool:
        return found == self._wanted(found, state)

    def _count(self) -> int:
        return self.db.run(f"SELECT count(*) FROM {self.db.table(self.name)}")[0][0]

    def _clear_changed(self, old: Tallies, new: Tallies) -> bool:
        """Delete the months that differ. False if the rest is not what it should be, as when someone deleted rows."""
        changed = _differing(old, new)
        spans = list(self._spans(sorted(old), changed))
        for start in range(0, len(spans), _SPANS_AT_ONCE):
            conditions, bounds = zip(*spans[start : start + _SPANS_AT_ONCE], strict=True)
            values = [value for pair in bounds for value in pair]
            self.db.run(f"DELETE FROM {self.db.table(self.name)} WHERE ({') OR ('.join(conditions)})", *values)
        return self._count() == sum(tally.rows for month, tally in old.items() if month not in changed)

    def _spans(self, months: list[int], changed: set[int]) -> Iterator[tuple[str, list[object]]]:
        """A condition and its values for each unbroken stretch of the changed months."""
        column = self.rows.time and self.db.quoted(self.rows.time.name)
        for (is_changed, is_undated), stretch in groupby(months, lambda month: (month in changed, month == UNDATED)):
            if is_changed and is_undated:
                yield f"{column} IS NULL" if column else "1 = 1", []
            elif is_changed:
                within = list(stretch)
                edges = {">=": within[0], "<": within[-1] + 1}
                edges = {sign: month for sign, month in edges.items() if FIRST < month <= LAST}
                condition = " AND ".join([f"{column} IS NOT NULL", *(f"{column} {sign} {VALUE}" for sign in edges)])
                yield condition, [self.db.bound(self.rows.start_of(month)) for month in edges.values()]

    def difference(self) -> str | None:
        from tradex.gold.sql.comparison import compare

        db = self.db
        with db.explained(f"{self.what} cannot be read"), tempfile.TemporaryDirectory(prefix="tradex-") as folder:
            found, state = self._look()
            if not self._fits(found, state):
                return f"{self.what} has other columns or types." if found else f"{self.what} is missing."
            schema = db.sent(no_rows(self.rows.schema)).schema
            theirs, ours = Path(folder) / "theirs.parquet", Path(folder) / "ours.parquet"
            query = f"SELECT {', '.join(map(db.selected, schema))} FROM {db.table(self.name)}"
            try:
                parquet.write_stream(theirs, db.read(query, schema), schema)
            except (pa.ArrowException, ArithmeticError) as error:
                raise ExportError(f"{self.what} holds a value of another type: {error}.") from None
            parquet.write_stream(ours, map(db.sent, self.rows.batches()), schema)
            difference = compare([theirs], [ours], schema, self.rows.timezone)
        return f"{difference.told(self.what, 'the store')}." if difference else None


def _differing(old: Tallies, new: Tallies) -> set[int]:
    return {month for month in old.keys() | new.keys() if old.get(month) != new.get(month)}


def _watched(tables: Iterable[pa.Table], turn: Turn) -> Iterator[pa.Table]:
    for table in tables:
        turn.tick()
        yield table
    turn.fence()
