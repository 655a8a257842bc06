"""Fetch a `database` source: the rows from the cursor on, and the keys that have gone."""

import json
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from tradex.config.environment import expand
from tradex.errors import SourceError, suggest
from tradex.limits import DECIMAL_DIGITS
from tradex.plurals import counted
from tradex.readers.headers import fold
from tradex.sources.database.deletes import compare_keys
from tradex.sources.database.landmarks import Ends, Nearest, UnindexedEnds
from tradex.sources.database.marks import Highest
from tradex.sources.database.sessions import Session, everything, snapshot
from tradex.sources.database.settings import DatabaseSource
from tradex.sources.database.urls import place_of
from tradex.sources.fetches import Fetch, Fetched, Position, key_renames
from tradex.sources.spool import Spool
from tradex.store.records import fingerprint, measure

# What a fetch leaves beside its cursor.
_ASKED, _IS_TEXT, _CHECKED, _ANSWER, _COLUMNS = "asked", "is text", "keys checked", "answer", "columns"
_NEAREST, _ENDS, _UNINDEXED_ENDS, _KEY = "nearest", "ends", "unindexed ends", "primary key"


def fetch_rows(source: DatabaseSource, fetch: Fetch) -> Fetched:
    with snapshot(source.url, source.label) as session:
        return _Reading(source, fetch, session).run()


class _Reading:
    def __init__(self, source: DatabaseSource, fetch: Fetch, session: Session) -> None:
        self.source, self.fetch, self.session = source, fetch, session
        self.origin, self.primary_key = _origin(source, session)
        columns = session.columns(self.origin)
        self.names = [name for name, _ in columns]
        self.renamed = {fold(old): new for old, new in fetch.dataset.rename.items()}
        # The database's name for each of the dataset's columns.
        self.by_new_name = {fold(self._stored_name(name)): name for name in self.names}
        found = tuple(map(self._stored_name, self.primary_key))
        is_kept = fetch.dataset.kind == "table" and not set(map(fold, found)) & set(map(fold, fetch.dataset.drop))
        self.key = fetch.dataset.key or (found if is_kept else ())
        later = key_renames(fetch.dataset)
        self.told_key = tuple(
            own if fold(own) in later else self._stored_name(own) for own in self.primary_key if is_kept
        )
        self.is_key_unique = not self.key or (bool(found) and set(map(fold, found)) <= set(map(fold, self.key)))
        # A cursor holds for one question. After a new column or type, rows that have not changed differ too.
        field, place = source.cursor and source.cursor.field, place_of(source.url)
        self.asked = fingerprint(str(everything(self.origin)), place, field, columns if self.key else self.names)
        self.last = fetch.position if fetch.position.validators.get(_ASKED) == self.asked else Position()

    def run(self, lower: str | None = None) -> Fetched:
        """`lower` is a number to read from in place of the cursor."""
        source, fetch, cursor = self.source, self.fetch, self.source.cursor
        if fetch.dataset.load == "upsert" and not self.key:
            raise SourceError(
                f"The database's {source.label} has no primary key, so a changed row cannot be told from a new one. "
                "Set key, or load: append if its rows never change."
            )
        spool, notes = Spool(fetch.folder, "rows", source.label, fetch.tick, is_verbatim=True), {_ASKED: self.asked}
        is_table = fetch.dataset.kind == "table"
        if cursor is None:
            self.session.read(everything(self.origin), spool.add)
            return self._fetched(Fetched(pages=spool.finish(keeps_empty=is_table)), None, notes)
        field = self._cursor_column(cursor.field)
        if is_table and not self.key:
            self._require_kept(self._stored_name(field))
            notes[_COLUMNS] = self._unchanged_columns()
        old = self.last.validators
        highest = Highest(cursor, self.last.cursor, _IS_TEXT in old, fetch.now, fetch.source_zone)
        ends = Ends(self.session, self.origin, field)
        if highest.value and _ENDS in old and ends.is_refilled(highest.value, old[_ENDS]):
            return self._afresh()
        start = highest.start(lower)
        recent = self.session.since(sa.column(field), *start) if start else None
        if self.key and not fetch.dataset.key and self.session.is_inherited(self.origin.name, self.origin.schema):
            self._require_unique_key(recent)
        number = start[0] if start and isinstance(start[0], int | Decimal) else None
        nearest = Nearest(number, highest.value, None if lower else old.get(_NEAREST))
        scanned = UnindexedEnds(self.session, self.origin, field, highest.value, old.get(_UNINDEXED_ENDS))

        def take(table: pa.Table) -> None:
            if _ENDS not in old and self._is_stored_table:
                scanned.add(table)
            highest.add(table[field])
            nearest.add(table[field])
            spool.add(table)

        # Where a key may have several rows, as in a log of changes, the last must be the newest.
        rows = everything(self.origin).order_by(None if self.is_key_unique else sa.column(field))
        self.session.read(rows if recent is None else rows.where(nearest.widened(recent, sa.column(field))), take)
        highest.finish()
        has_gone_back = not highest.is_reached or scanned.is_refilled()
        if has_gone_back or (nearest.has_newcomers and not lower):
            for page in spool.finish():
                page.path.unlink()
            if not has_gone_back and nearest.floor.is_finite():
                return self.run(f"{nearest.floor:f}")
            # The table has gone back, as after a restore or when its ids start again, so any row may differ.
            return self._afresh()
        if highest.value and (start := highest.start()) and isinstance(start[0], int | Decimal):
            notes[_NEAREST] = nearest.note(highest.value)
            if _ENDS in old or self._has_index(field):
                notes[_ENDS] = ends.note(highest.value)
            else:
                notes[_UNINDEXED_ENDS] = scanned.note(highest.value)
        gone, warnings = [], []
        if self._is_check_due():
            columns = {name: self._key_column(name) for name in self.key}
            stamp = self._stamp(field)
            gone = compare_keys(self.session, rows, columns, stamp, recent, fetch, source.label, spool.add)
            notes[_CHECKED] = fetch.now.isoformat()
        elif source.check_deletes is not None:
            notes[_CHECKED] = self.last.validators.get(_CHECKED, fetch.now.isoformat())
        elif recent is None and fetch.has_rows and fetch.dataset.load == "upsert":
            warnings += self._left_over(rows)
        if fetch.dataset.load == "upsert" and not fetch.dataset.key:
            notes[_KEY] = json.dumps(self.primary_key)
            earlier = map(self._stored_name, json.loads(fetch.notes.get(_KEY, notes[_KEY])))
            if fetch.has_rows and set(map(fold, self.key)) - set(map(fold, earlier)):
                # Keys were compared with rows that the earlier key had merged.
                notes.pop(_CHECKED, None)
                warnings.append(
                    f"The primary key has changed to {', '.join(self.primary_key)}, and earlier reads now count by it, "
                    "so states that were replaced may be back. "
                    + (
                        "To remove them, set check_deletes."
                        if source.check_deletes is None
                        else "Run again to remove them."
                    )
                )
        if highest.is_text:
            notes[_IS_TEXT] = "yes"
        if is_table and not self.key and fetch.has_rows and fetch.notes.get(_ASKED, self.asked) != self.asked:
            warnings.append(
                "The source has been edited, so all its rows were read again. With no key, stored rows that it now "
                "gives otherwise stay beside the new ones. To hold only what it now gives, give the dataset a new name."
            )
        pages = spool.finish(keeps_empty=is_table and recent is None)
        if highest.value is None and any(page.records for page in pages):
            warnings.append(f'No row has a past value in "{field}", so the cursor stays and each run reads all rows.')
        return self._fetched(Fetched(pages=gone + pages, warnings=warnings), highest.value, notes)

    def _afresh(self) -> Fetched:
        self.last = Position()
        return self.run()

    @cached_property
    def _is_stored_table(self) -> bool:
        """The rows of a query or a view may all change with the clock or a join, which is no sign of a refill."""
        if self.source.table is None:
            return False
        return self.origin.name not in sa.inspect(self.session.connection).get_view_names(self.origin.schema)

    def _has_index(self, field: str) -> bool:
        if self.source.table is None:
            return False
        return self.primary_key[:1] == [field] or field in self.session.indexed_columns(
            self.origin.name, self.origin.schema
        )

    def _left_over(self, rows: sa.Select[Any]) -> list[str]:
        """A warning of stored rows that a read of all rows lacks. They stay, since the dataset may be an archive."""
        if not all(map(self._is_as_read, self.key)):
            return []
        columns, label = {name: self._key_column(name) for name in self.key}, self.source.label
        gone = compare_keys(self.session, rows, columns, {}, None, self.fetch, label, lambda table: None)
        count = sum(page.records for page in gone)
        problem = f"{label} no longer has {counted(count, 'stored row')}. Such rows stay until check_deletes is set."
        return [problem] if count else []

    def _fetched(self, found: Fetched, cursor: str | None, notes: dict[str, str]) -> Fetched:
        """An answer that is the last one again, byte for byte, need not be loaded."""
        answer = fingerprint(
            [measure(page.path) for page in found.pages], self.fetch.dataset.load, self.key, self.told_key
        )
        is_repeat = answer == self.last.validators.get(_ANSWER) and notes.get(_CHECKED) != self.fetch.now.isoformat()
        return Fetched(
            pages=[] if is_repeat else found.pages,
            position=Position(cursor, notes | {_ANSWER: answer}),
            cursor_type="column" if self.source.cursor else "none",
            key=self.told_key,
            warnings=[*found.warnings, *self._spelt_numbers()],
        )

    def _spelt_numbers(self) -> list[str]:
        dataset = self.fetch.dataset
        settled = set(map(fold, (*dataset.columns, *dataset.drop, *dataset.event_time)))
        return [
            f'"{name}" holds numbers, but is read as text, where 9 is above 10: a value is no number, or has over '
            f"{DECIMAL_DIGITS} digits. Set columns: {{{name}: float}}, or text to keep it so."
            for name in sorted(map(self._stored_name, self.session.spelt_numbers))
            if dataset.kind == "table" and fold(name) not in settled
        ]

    def _require_unique_key(self, recent: sa.ColumnElement[bool] | None) -> None:
        key: list[Any] = list(map(sa.column, self.primary_key))
        keys = sa.select(*key).select_from(self.origin)
        read = keys if recent is None else keys.where(sa.tuple_(*key).in_(keys.where(recent).correlate(None)))
        if self.session.connection.execute(read.group_by(*key).having(sa.func.count() > 1).limit(1)).first():
            raise SourceError(
                f"The database's {self.source.label} and the tables that inherit from it repeat a primary key, so one "
                "row would replace another. Nothing was loaded. Set key to columns that tell the rows apart, or read "
                "each table by itself, with a query such as SELECT * FROM ONLY the table."
            )

    def _require_kept(self, field: str) -> None:
        if fold(field) in map(fold, self.fetch.dataset.drop):
            raise SourceError(
                "With no key, a row is known by its values, and without the cursor's field a new row could be taken "
                f'for a stored one. Nothing was loaded. Take "{field}" out of drop, or set key.'
            )

    def _unchanged_columns(self) -> str:
        """With no key, a row that is read again is known by its values, and in other columns it would count twice."""
        now, dropped = json.dumps(self.names), set(map(fold, self.fetch.dataset.drop))
        first = self.fetch.notes.get(_COLUMNS, now) if self.fetch.has_rows else now
        old, new = ({self._stored_name(name) for name in names} for names in (json.loads(first), self.names))
        if differing := sorted(name for name in old ^ new if fold(name) not in dropped):
            raise SourceError(
                f"The database's {self.source.label} has gained or lost the columns {differing}. With no key, rows "
                "that are stored would be loaded again as new. Nothing was loaded. Set key, or list those columns "
                "under drop, or remove cursor and load to hold what the table holds."
            )
        return first

    def _stored_name(self, name: str) -> str:
        return self.renamed.get(fold(name), name)

    def _stamp(self, field: str) -> dict[str, str]:
        """The cursor's column by its stored name, where the dataset has it as it was read."""
        name, dataset = self._stored_name(field), self.fetch.dataset
        is_usable = fold(name) not in map(fold, (*self.key, *dataset.derive, *dataset.drop))
        return {name: field} if is_usable and next(iter(self.fetch.stored([name])), None) is not None else {}

    def _is_check_due(self) -> bool:
        if (every := self.source.check_deletes) is None or not self.fetch.has_rows:
            return False
        checked = self.last.validators.get(_CHECKED)
        return checked is None or self.fetch.now - datetime.fromisoformat(checked) >= every

    def _is_as_read(self, name: str) -> bool:
        return fold(name) in self.by_new_name and fold(name) not in map(fold, self.fetch.dataset.derive)

    def _key_column(self, name: str) -> str:
        if not self._is_as_read(name):
            raise SourceError(f'check_deletes compares keys with the database, which has no "{name}" as it is stored.')
        return self.by_new_name[fold(name)]

    def _cursor_column(self, name: str) -> str:
        for column in sorted(self.names, key=lambda column: column != name):
            if fold(column) == fold(name):
                return column
        raise SourceError(
            f'There is no column "{name}" in {self.source.label}, for the cursor.{suggest(name, self.names)}'
        )


def _origin(source: DatabaseSource, session: Session) -> tuple[Any, list[str]]:
    """What to select from, and its primary key."""
    if source.table is None:
        # A colon is the user's own text, and a comment on the last line must not take the closing bracket.
        query = expand(source.query or "").strip().rstrip(";").replace(":", r"\:")
        return sa.text(f"{query}\n").columns().subquery("asked"), []
    inspector, written = sa.inspect(session.connection), expand(source.table)
    schema, _, name = written.rpartition(".")
    if not inspector.has_table(name, schema or None):
        has_schema = not schema or inspector.has_schema(schema)
        known = (
            inspector.get_table_names(schema or None) + inspector.get_view_names(schema or None) if has_schema else []
        )
        raise SourceError(f'The database has no table "{written}", or this user may not see it.{suggest(name, known)}')
    session.learn_types(name, schema or None)
    key = inspector.get_pk_constraint(name, schema or None)["constrained_columns"]
    return sa.table(name, schema=schema or None), key
