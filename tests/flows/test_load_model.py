"""Random changes to a table, cut into deliveries, shuffled and crashed, against a plain dictionary.

LOAD_MODEL_SEEDS=0:200 tries more of them.
"""

import os
import random
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import date, datetime, timedelta

import pytest
import yaml

from tests.support.sites import FakeClock
from tradex.errors import TradexError
from tradex.silver.tables import history, staging
from tradex.silver.tables.loads import upsert
from tradex.store.local import LocalStore

SEEDS = range(*map(int, os.environ.get("LOAD_MODEL_SEEDS", "0:2").split(":")))
COLUMNS = ("id", "placed", "amount", "note")
START = datetime(2024, 6, 1)
DELIVERIES = 6


class Shop:
    """Makes random rows and changes, and runs the project, now and then with a crash first."""

    def __init__(self, site, seed, monkeypatch, **keys):
        self.site, self.random, self.monkeypatch, self.clock = site, random.Random(seed), monkeypatch, FakeClock()
        types = {"id": "integer", "amount": "integer", "note": "text"}
        dataset = {"source": {"files": "*.csv"}, "event_time": "placed", "columns": types, "max_loss": "100%", **keys}
        totals = {"from": "orders", "by": ["placed"], "measures": {"n": "count()", "total": "sum(amount)"}}
        reports = {"daily": {"from": "totals"}}
        site.configure(
            yaml.safe_dump({"datasets": {"orders": dataset}, "aggregators": {"totals": totals}, "reports": reports})
        )
        self.project = site.project(clock=self.clock)
        if seed % 2:
            for module, name in ((staging, "PART_ROWS"), (history, "_ROWS_AT_ONCE"), (upsert, "_JOINED_FILES")):
                monkeypatch.setattr(module, name, 3)

    def row(self, key):
        pick = self.random.choice
        return key, date(2024, pick([1, 2, 3]), pick([1, 28])), pick([1, 2, 50]), pick([None, "gift", "rush"])

    def changed(self, row):
        """The row with one value drawn again, which may move it, clear a note, or leave it as it was."""
        place = self.random.randrange(1, len(COLUMNS))
        return (*row[:place], self.row(row[0])[place], *row[place + 1 :])

    def evolve(self, table, keys):
        table = dict(table)
        for key in self.random.choices(keys, k=5):
            if key in table and len(table) > 1 and self.random.random() < 0.3:
                del table[key]
            else:
                table[key] = self.changed(table[key]) if key in table else self.row(key)
        return table

    def put(self, name, header, rows):
        lines = [header, *(["" if cell is None else cell for cell in row] for row in rows)]
        self.site.put(name, "".join(",".join(map(str, line)) + "\n" for line in lines))

    @contextmanager
    def _crashing(self):
        left = [self.random.randrange(12)]

        def failing(method):
            def call(*arguments, **options):
                left[0] -= 1
                if left[0] < 0:
                    raise OSError(5, "Input/output error")
                return method(*arguments, **options)

            return call

        with self.monkeypatch.context() as patch, suppress(TradexError, OSError):
            for name in ("put", "put_file", "swap"):
                patch.setattr(LocalStore, name, failing(getattr(LocalStore, name)))
            yield

    def run(self):
        """Returns the day of the run."""
        self.clock.advance(days=1)
        if self.random.random() < 0.3:
            with self._crashing():
                self.project.run(accept=True)
        self.project.run(accept=True)
        return self.clock.now.date()

    def read(self, name, columns, **options):
        rows = self.project.read_arrow(name, **options).select(columns).to_pylist()
        return Counter(tuple(v.date() if isinstance(v, datetime) else v for v in row.values()) for row in rows)

    def check(self, rows, states):
        """The rows, the history and the report are these, and still are after a replay from Bronze."""
        days = {row[1] for row in rows}
        totals = [(day, sum(r[1] == day for r in rows), sum(r[2] for r in rows if r[1] == day)) for day in days]
        for _ in ("as loaded", "replayed"):
            assert self.read("orders", COLUMNS) == Counter(rows)
            assert self.read("orders", [*COLUMNS, "valid_from", "valid_to"], history=True) == Counter(states)
            assert self.read("daily", ["placed", "n", "total"]) == Counter(totals)
            self.project.backfill("orders")


def states_of(tables):
    """From (day, table) in order: each row with the day on which it came, and that on which it changed or went."""
    since, states, last = {}, [], {}
    for day, table in tables:
        for key in {*last, *table}:
            if last.get(key) != table.get(key):
                states += [(*last[key], since[key], day)] if key in last else []
                since[key] = day
        last = table
    return [*states, *((*row, since[key], None) for key, row in last.items())]


def after(table, change):
    """A change names its key, and the values that it states. With none, it deletes."""
    key, values = change
    if values is None:
        return {other: row for other, row in table.items() if other != key}
    old = dict(zip(COLUMNS, table.get(key, (None,) * len(COLUMNS)), strict=True))
    return table | {key: tuple((old | values).values())}


def random_changes(shop, columns, table):
    for _ in range(shop.random.randint(1, 7)):
        key = shop.random.randrange(8)
        row = shop.changed(table[key]) if key in table else shop.row(key)
        values = {name: value for name, value in zip(COLUMNS, row, strict=True) if name in columns}
        change = key, None if shop.random.random() < 0.25 else values
        table = after(table, change)
        yield change


def feed_line(columns, change):
    key, values = change
    return "D" if values is None else "U", *((values or {"id": key}).get(name) for name in columns)


@pytest.mark.parametrize("seed", SEEDS)
def test_upserts_fold_in_the_order_of_newest_by_however_they_come(site, monkeypatch, seed):
    keys = {"load": "upsert", "newest_by": "updated", "delete_when": 'op == "D"', "drop": ["op"]}
    shop = Shop(site, seed, monkeypatch, key=["id"], **keys)
    headers = [COLUMNS, *(shop.random.choice([COLUMNS, COLUMNS[:3]]) for _ in range(DELIVERIES - 1))]
    files, tables, table = [[] for _ in headers], [], {}
    for _ in range(DELIVERIES):
        number = shop.random.randrange(DELIVERIES) if tables else 0
        for change in random_changes(shop, headers[number], table):
            table, updated = after(table, change), (START + timedelta(days=len(tables))).date()
            tables.append((updated, table))
            for place in {number, shop.random.randrange(DELIVERIES)}:
                if headers[place] == headers[number]:
                    files[place].append((updated, *feed_line(headers[number], change)))
    for number in [0, *shop.random.sample(range(1, DELIVERIES), DELIVERIES - 1)]:
        shop.random.shuffle(files[number])
        shop.put(f"feed_{number}.csv", ("updated", "op", *headers[number]), files[number])
        if shop.random.random() < 0.7:
            shop.run()
    shop.run()
    # Each state has an `updated` of its own, so each change is a state even if nothing else differs.
    timed = [(day, {key: (*row, _last_change(files, key, day)) for key, row in rows.items()}) for day, rows in tables]
    shop.check(list(table.values()), [(*state[:4], *state[5:]) for state in states_of(timed)])


def _last_change(files, key, day):
    return max(line[0] for lines in files for line in lines if line[2] == key and line[0] <= day)


@pytest.mark.parametrize("seed", SEEDS)
def test_upserts_with_no_newest_by_apply_as_they_come(site, monkeypatch, seed):
    shop = Shop(site, seed, monkeypatch, key=["id"], load="upsert", delete_when='op == "D"', drop=["op"])
    tables, table = [], {}
    for number in range(DELIVERIES):
        changes = [(9, dict(zip(COLUMNS, shop.row(9), strict=True))), *random_changes(shop, COLUMNS, table)]
        for change in changes:
            table = after(table, change)
        shop.put(f"feed_{number}.csv", ("op", *COLUMNS), [feed_line(COLUMNS, change) for change in changes])
        tables.append((shop.run(), table))
    shop.check(list(table.values()), states_of(tables))


@pytest.mark.parametrize("seed", SEEDS)
def test_feeds_that_grow_in_turn_apply_each_line_once(site, monkeypatch, seed):
    shop = Shop(site, seed, monkeypatch, key=["id"], load="upsert", delete_when='op == "D"', drop=["op", "filler"])
    # Of a large file only the new lines are read.
    filler = "x" * shop.random.choice([1, 600])
    files, tables, table = [[], []], [], {}
    for _ in range(DELIVERIES):
        number = shop.random.randrange(2)
        for change in [(9, dict(zip(COLUMNS, shop.row(9), strict=True))), *random_changes(shop, COLUMNS, table)]:
            table = after(table, change)
            files[number].append((f"{filler}{number}", *feed_line(COLUMNS, change)))
        shop.put(f"feed_{number}.csv", ("filler", "op", *COLUMNS), files[number])
        tables.append((shop.run(), table))
    shop.check(list(table.values()), states_of(tables))


@pytest.mark.parametrize("seed", SEEDS)
def test_dated_snapshots_apply_in_the_order_of_their_dates(site, monkeypatch, seed):
    shop = Shop(site, seed, monkeypatch, key=["id"], load="snapshot", newest_by="filename")
    tables = []
    for number in range(DELIVERIES):
        tables.append(((START + timedelta(days=number)).date(), shop.evolve(tables[-1][1] if tables else {}, range(9))))
    for day, table in shop.random.sample(tables, len(tables)):
        rows = shop.random.sample(list(table.values()), len(table))
        cut = shop.random.choice([len(rows), shop.random.randint(1, len(rows))])
        for name, piece in ((f"a_{day}.csv", rows[:cut]), (f"b_{day}.csv", rows[cut:])):
            if piece:
                shop.put(name, COLUMNS, piece)
            if shop.random.random() < 0.6:
                shop.run()
    shop.run()
    shop.check(list(tables[-1][1].values()), states_of(tables))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("load", ["snapshot", "replace_file"])
def test_the_table_is_what_its_files_hold_now(site, monkeypatch, seed, load):
    shop = Shop(site, seed, monkeypatch, load=load, **({"key": ["id"]} if seed % 4 < 2 else {}))
    files, tables = {}, []
    for _ in range(DELIVERIES):
        for number in shop.random.sample(range(3), shop.random.randint(1, 2)):
            if load == "snapshot" and number in files and len(files) > 1 and shop.random.random() < 0.3:
                del files[number]
                (site.folder / f"part_{number}.csv").unlink()
            else:
                files[number] = shop.evolve(files.get(number, {}), range(number * 10, number * 10 + 5))
                shop.put(f"part_{number}.csv", COLUMNS, files[number].values())
        tables.append((shop.run(), {key: row for table in files.values() for key, row in table.items()}))
    shop.check(list(tables[-1][1].values()), states_of(tables))


@pytest.mark.parametrize("seed", SEEDS)
def test_appended_rows_stay_as_a_file_grows_and_starts_afresh(site, monkeypatch, seed):
    shop = Shop(site, seed, monkeypatch, load="append")
    lines, table, tables = [], {}, []
    for number in range(DELIVERIES):
        lines = [] if shop.random.random() < 0.3 else lines
        for row in shop.random.choices([shop.row(number), shop.row(number)], k=3):
            lines.append(row)
            table = table | {len(table): row}
        shop.put("log.csv", COLUMNS, lines)
        tables.append((shop.run(), table))
    shop.check(list(table.values()), states_of(tables))
