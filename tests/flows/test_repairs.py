"""Random deliveries, retractions, backfills and new columns: what is redone in part equals a whole replay.

REPAIR_SEEDS=0:200 tries more of them.
"""

import os
import random
from collections import Counter
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest
import yaml

from tradex.bronze import patching
from tradex.bronze.runs import history
from tradex.clock import to_micros
from tradex.config.loader import load
from tradex.errors import TradexError
from tradex.gold.reports import files as report_files
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.layout import DatasetLayout
from tradex.silver.kinds import build
from tradex.silver.parts import Parts
from tradex.silver.replay import Replay
from tradex.silver.tables import additions, partial
from tradex.silver.tables.history import read_history
from tradex.silver.views import View

SEEDS = range(*map(int, os.environ.get("REPAIR_SEEDS", "0:1").split(":")))
KEY = {"key": ["id"]}
MODES = {
    "no load": {},
    "first": KEY,
    "latest": {**KEY, "revisions": "latest"},
    "by day": {"replace_by": ["placed"]},
    "append": {"load": "append", **KEY},
    "replace_file": {"load": "replace_file"},
    "upsert": {"load": "upsert", **KEY, "delete_when": "amount == 0"},
    "dated upsert": {"load": "upsert", **KEY, "delete_when": "amount == 0", "newest_by": "stamp"},
    "snapshot": {"load": "snapshot", **KEY, "newest_by": "filename"},
}
STEPS = 7
QUERY = "select id, amount from orders"


class Trader:
    """Does random things to a table, and after each compares it with a replay of all its runs."""

    def __init__(self, site, seed, mode, monkeypatch):
        self.site, self.random = site, random.Random(f"{seed}{mode}")
        window = {"reprocess_window": "70d"} if self.random.random() < 0.5 else {}
        dataset = {"source": {"files": "*.csv"}, "event_time": "placed", "max_loss": "100%", **MODES[mode], **window}
        totals = {"from": "orders", "by": ["placed"], "measures": {"total": "sum(amount)"}}
        reports = {"daily": {"from": "totals"}, "rows": {"from": "orders"}, "queried": {"sql": QUERY}}
        # Reports take most of the time, and see only parts, whatever made them.
        self.has_reports = (seed + list(MODES).index(mode)) % len(MODES) == 2
        reports = reports if self.has_reports else {}
        site.configure(
            yaml.safe_dump({"datasets": {"orders": dataset}, "aggregators": {"totals": totals}, "reports": reports})
        )
        self.project, self.files, self.columns, self.count = site.project(), {}, [], 0
        monkeypatch.setattr(partial, "_MOST_READ", 1)
        monkeypatch.setattr(report_files, "_SIZES", (8, 2))
        for module in (patching, additions):
            monkeypatch.setattr(module, "LEAST_SHARED", 1)

    def rows(self, month, count):
        """Most keys are new. Some are their month's again, and a few another month's."""
        pick, found = self.random, {}
        for _ in range(count):
            self.count += 1
            own = month + (pick.random() < 0.1)
            key = pick.choices([self.count + 1000, own * 10 + pick.randrange(3), 1], [12, 4, 1])[0]
            amount = pick.choice([0, 1, 2, 50, 7.25 if self.count > 40 else 7])
            day = date(2024, own, pick.choice([1, 15, 28]))
            found[key] = {"id": key, "placed": day, "amount": amount, "stamp": pick.randrange(50), "size": self.count}
        return list(found.values())

    def put(self, name, month, header, rows):
        self.files[name] = month, header, rows
        lines = [header, *([row[column] for column in header] for row in rows)]
        self.site.put(name, "".join(",".join(map(str, line)) + "\n" for line in lines))

    def deliver(self, month=None):
        month, name = month or self.random.randint(1, 6), f"{date(2024, 1, 1) + timedelta(self.count)}.csv"
        self.put(name, month, ["id", "placed", "amount", "stamp", *self.columns], self.rows(month, 3))

    def add_column(self):
        self.columns = ["size"]
        self.deliver()

    def grow(self):
        name = self.random.choice(list(self.files)[-2:])
        month, header, rows = self.files[name]
        self.put(name, month, header, rows + self.rows(month, 2))
        if self.random.random() < 0.2:
            # It is read while its last line is half written.
            self.site.put(name, (self.site.folder / name).read_bytes()[:-2])

    def tidy(self):
        self.site.cli("vacuum")

    def correct(self):
        month, header, rows = self.files[name := self.random.choice(list(self.files))]
        self.put(name, month, header, list({row["id"]: row for row in rows[1:] + self.rows(month, 1)}.values()))

    def retract(self):
        runs = [run for run in history(self.site.store, "orders", head_of(self.site)) if run.files]
        target = self.random.choice([*self.files, *(run.run_id for run in runs[1:] + runs[1:][-1:] * 4)])
        self.site.cli("retract", "orders", target, status=None)

    def backfill(self):
        first = date(2024, self.random.randint(1, 4), self.random.choice([1, 15]))
        self.project.backfill("orders", start=first, end=first + timedelta(self.random.choice([0, 40])))

    def act(self):
        actions = [self.deliver, self.add_column, self.grow, self.correct, self.retract, self.backfill, self.tidy]
        action, before = self.random.choices(actions, [3, 1, 5, 1, 4, 2, 0.5])[0], dict(self.files)
        try:
            action()
            self.project.run(accept=True)
        except TradexError:
            # Such as a key twice in a file. It must be the file's fault, so it is taken back.
            assert action in (self.grow, self.correct, self.retract)
            for name, content in before.items():
                self.put(name, *content)
            self.project.run(accept=True)

    def check(self, folder, monkeypatch):
        with monkeypatch.context() as patch:
            # Each copy of a file that has grown is then read whole.
            patch.setattr(additions, "_TRIES", 0)
            stored, whole = stored_and_replayed(self.site, folder)
        assert stored.schema == whole.schema
        for role in ("rows", "held", "shadow"):
            ours, theirs = ([one.read(part) for part in one.between(roles=[role])] for one in (stored, whole))
            assert rows_of(ours) == rows_of(theirs), role
        if stored.snapshot.log:
            assert Counter(rows_of(read_history(stored))) == Counter(rows_of(read_history(whole)))
        if self.has_reports:
            self.check_readers(stored)

    def check_readers(self, stored):
        store, rows = self.site.store, rows_of(stored.read(part) for part in stored.between())
        totals = Counter()
        for row in rows:
            totals[row[1]] += row[2]
        assert rows_of([self.project.read_arrow("rows")]) == rows
        assert rows_of([self.project.read_arrow("daily")]) == sorted(totals.items())
        assert Counter(rows_of([self.project.read_arrow("queried")])) == Counter((row[0], row[2]) for row in rows)
        if rows:
            tree = duckdb.sql(f"from read_parquet('{store.url}/datasets/orders/projections/data/**/*.parquet')")
            assert Counter(tree.select(*stored.schema.names).fetchall()) == Counter(rows)


def head_of(site):
    return Head.from_bytes(site.store.get(DatasetLayout("orders").head), "")


def stored_and_replayed(site, folder):
    store, head = site.store, head_of(site)
    replay = Replay(load(site.folder), "orders", history(store, "orders", head), from_nothing=True)
    return Parts(store, Snapshot.load(store, head.snapshot)), build(store, replay, folder, None)[0]


def rows_of(tables):
    return [tuple(row.values()) for table in tables for row in table.to_pylist()]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("mode", MODES)
def test_what_is_redone_in_part_equals_a_whole_replay(site, monkeypatch, tmp_path, seed, mode):
    trader = Trader(site, seed, mode, monkeypatch)
    for month in (1, 2, 3, 4, 5, 6, 6, 3):
        trader.deliver(month)
    trader.project.run(accept=True)
    for _ in range(STEPS):
        trader.act()
        trader.check(tmp_path, monkeypatch)


# In seed 1 a held value is retracted, and the stored one then comes again.
@pytest.mark.parametrize("seed", sorted({*SEEDS, 1}))
@pytest.mark.parametrize("keys", [{"vintage": "filename"}, {"revisions": "latest", "reprocess_window": "400d"}])
def test_series_that_are_redone_in_part_equal_a_whole_replay(site, tmp_path, seed, keys):
    chance, names = random.Random(seed), []
    strategy = chance.choice(["year", "series_year"])
    dataset = {"kind": "series", "source": {"files": "*.csv"}, "projection": {"partition_strategy": strategy}, **keys}
    site.configure(yaml.safe_dump({"datasets": {"orders": dataset}}))
    for step, day in enumerate(chance.sample(range(300), 4 + STEPS)):
        year = 2020 + step if step < 4 else chance.randint(2020, 2023)
        if step < 4 or chance.random() < 0.5:
            days = chance.sample([f"{year}-01-01", f"{year}-07-01", f"{year + 1}-01-01"], 2)
            rows = "".join(f"{day},{chance.choice('112')},{chance.choice([*'1122334', ''])}\n" for day in days)
            site.put(name := f"v_{date(2025, 1, 1) + timedelta(day)}.csv", f"date,A,{chance.choice('BBC')}\n{rows}")
            names.append(name)
            if step < 3:
                continue
            site.cli("run")
        elif chance.random() < 0.6:
            site.cli("retract", "orders", chance.choice(names), status=None)
        else:
            site.cli("backfill", "orders", "--from", f"{year}-01-01", "--to", f"{year}-03-01")
        stored, whole = stored_and_replayed(site, tmp_path)
        for field in ("series_codes", "retracted_codes", "last_vintage", "held_rows"):
            assert getattr(stored.snapshot, field) == getattr(whole.snapshot, field)
        for moment in (None, *(to_micros(datetime(2025, month, 1, tzinfo=UTC)) for month in (3, 6, 9))):
            ours, theirs = (View(parts, None, moment).series() for parts in (stored, whole))
            assert rows_of([ours]) == rows_of([theirs])
