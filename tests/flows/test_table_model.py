"""Random histories of files, against a model of the rules, a full replay and DuckDB.

TABLE_MODEL_SEEDS=0:500 tries more of them.
"""

import os
import random
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
import yaml

from tests.support.sales import sorted_rows
from tests.support.table_model import Row, Rules, is_emptied, rows_after
from tradex.readers.formats import delimited
from tradex.silver.tables import key_index
from tradex.silver.tables import staging as table_staging

# In seed 11 a correction empties a file that was sent twice, and in seed 5 one that was renamed too.
SEEDS = sorted({*range(*map(int, os.environ.get("TABLE_MODEL_SEEDS", "1:6").split(":"))), 11})
NOW = datetime(2025, 1, 15)
STEPS = 7
TOTALS = {"n": "count()", "total": "sum(amount)", "ids": "count_distinct(id)"}


@dataclass
class File:
    # The name under which it first arrived, and what it has held.
    origin: str
    rows: list
    earlier: list = field(default_factory=list)
    is_cut: bool = False

    def shown(self):
        if not self.is_cut:
            return self.rows
        return [*self.rows[:-1], self.rows[-1]._replace(amount=Decimal(str(self.rows[-1].amount)[:-1]))]

    def text(self):
        lines = "id,at,shop,amount\n" + "".join(",".join(map(str, row)) + "\n" for row in self.rows)
        return lines[:-2] if self.is_cut else lines


class History:
    """Changes a folder as people and exporters do, and keeps the log that the model reads."""

    def __init__(self, site, seed, rules):
        self.site, self.random, self.rules = site, random.Random(seed), rules
        self.files, self.loads, self.story, self.names = {}, [], [], 0
        # By name: the files that were skipped for their bytes, each with the origin that it repeats.
        self.resent = {}

    def step(self):
        """Change up to three files, each once."""
        changed, untouched = {}, sorted(self.files)
        self.random.shuffle(untouched)
        for _ in range(self.random.choice([1, 1, 2, 3])):
            moves = [
                self.add,
                self.grow,
                self.correct,
                self.correct,
                self.revert,
                self.rename,
                self.resend,
                self.remove,
            ]
            move = self.random.choice(moves) if untouched else self.add
            name = self._new_name() if move == self.add else untouched.pop()
            before = self.files[name].text() if name in self.files else None
            move(name)
            self.story.append((move.__name__, name))
            if name in self.files and (file := self.files[name]).text() != before:
                self.site.put(name, file.text())
                changed[name] = (file.origin, file.shown())
        before, self.loads = self.loads, self.loads + [changed[name] for name in sorted(changed)]
        self._load_orphans(before, {origin for origin, _ in changed.values()})

    def _load_orphans(self, before, corrected):
        """A skipped file is loaded after all once a correction leaves no row of the copy that it repeats."""
        after, loaded = list(self.loads), []
        for name, (origin, rows) in sorted(self.resent.items()):
            if origin in corrected and rows not in loaded and is_emptied(origin, before, after, self.rules):
                loaded.append(rows)
                self.loads.append((name, self.resent.pop(name)[1]))

    def add(self, name):
        rows = self._more([], self.random.randint(1, 9))
        if others := [row for file in self.files.values() for row in file.rows if self.random.random() < 0.2]:
            rows += {row.id: row for row in others if row.id not in {own.id for own in rows}}.values()
        self.files[name] = File(name, rows)

    def grow(self, name):
        file = self.files[name]
        self._rewrite(file, self._more(file.rows, self.random.randint(1, 4)))
        file.is_cut = self.random.random() < 0.5

    def correct(self, name):
        def corrected(row):
            change = self.random.choice([{}, {}, {}, {"amount": self._amount()}, {"at": self._time()}])
            return row._replace(**change)

        file = self.files[name]
        kept = [corrected(row) for row in file.rows if self.random.random() < 0.7]
        self._rewrite(file, self._more(kept, 1))

    def revert(self, name):
        if (file := self.files[name]).earlier:
            self._rewrite(file, self.random.choice(file.earlier))

    def rename(self, name):
        new = self._copy_name()
        (self.site.folder / name).rename(self.site.folder / new)
        self.files[new] = self.files.pop(name)

    def resend(self, name):
        self.site.put(copy := self._copy_name(), self.files[name].text())
        self.resent[copy] = self.files[name].origin, self.files[name].shown()

    def remove(self, name):
        (self.site.folder / name).unlink()
        del self.files[name]

    def retract(self):
        name = self.random.choice(sorted(self.files))
        self.story.append(("retract", name))
        self.loads = [load for load in self.loads if load[0] != self.files[name].origin]
        return name

    def _rewrite(self, file, rows):
        file.earlier.append(file.rows)
        file.rows, file.is_cut = rows, False

    def _more(self, rows, count):
        ids = self.random.sample(sorted(set(range(1, 41)) - {row.id for row in rows}), count)
        added = [Row(id, self._time(), self.random.randint(1, 2), self._amount()) for id in ids]
        twins = rows[:1] if not self.rules.keyed and self.random.random() < 0.3 else []
        return [*rows, *twins, *added]

    def _time(self):
        start = datetime(2062, 1, 1) if self.random.random() < 0.06 else datetime(2024, 1, 28)
        return start + timedelta(days=self.random.randrange(8), minutes=self.random.choice([0, 720, 1439]))

    def _amount(self):
        return Decimal(self.random.randrange(1000, 10**7)).scaleb(-2)

    def _copy_name(self):
        """One that sorts before those in use, so that it is never taken for a newer state."""
        self.names += 1
        return f"in/A{999 - self.names}.csv"

    def _new_name(self):
        self.names += 1
        return f"in/{self.random.choice('abc')}{self.names:02}.csv"


def project_file(rules, chance):
    dataset = {
        "source": {"files": "in/*.csv"},
        "columns": {"amount": "decimal(2)"},
        "revisions": "latest" if rules.latest else "first",
        "projection": {"partition_strategy": chance.choice(["year_month", "year_month", "event_date", "year"])},
        **({} if rules.lookup else {"event_time": "at"}),
        **({"key": ["id"]} if rules.keyed else {}),
        **({"replace_by": ["date(at)", "shop"]} if rules.replaces_groups else {}),
    }
    by = {"month": "year_month(at)", "shop": "shop"}
    return {
        "timezone": chance.choice(["UTC", "America/New_York", "Asia/Tokyo"]),
        "shards": chance.randint(1, 3),
        "datasets": {"sales": dataset},
        "filters": {"large": "amount >= 20000"},
        "aggregators": {"months": {"from": "sales", "filters": ["large"], "by": by, "measures": TOTALS}},
        "reports": {
            "totals": {"from": "months"},
            "large_sales": {"from": "sales", "filters": ["large"], "select": ["id", "amount"]},
        },
    }


def stored(project):
    rows = sorted_rows(project.read_arrow("sales").select(Row._fields))
    return sorted(Row(id, at.replace(tzinfo=None), shop, amount) for id, at, shop, amount in rows)


def assert_reports_equal_duckdbs(project, rows, rules):
    types = {"id": pa.int64(), "at": pa.timestamp("us"), "shop": pa.int64(), "amount": pa.decimal128(18, 2)}
    table = pa.Table.from_pylist([row._asdict() for row in rows if rules.lookup or row.at <= NOW], pa.schema(types))
    queries = {
        "totals": """strftime("at", '%Y-%m'), shop, count(*), sum(amount), count(DISTINCT id)
                     FROM sales WHERE amount >= 20000 GROUP BY ALL""",
        "large_sales": "id, amount FROM sales WHERE amount >= 20000",
    }
    with duckdb.connect() as database:
        database.register("sales", table)
        for name, query in queries.items():
            assert sorted_rows(project.read_arrow(name)) == sorted(database.sql(f"SELECT {query}").fetchall())


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_of_files_equals_the_model_a_replay_and_duckdb(site, monkeypatch, seed):
    monkeypatch.setattr(table_staging, "PART_ROWS", 3)
    monkeypatch.setattr(key_index, "_SEGMENT_ENTRIES", 16)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 128)
    chance = random.Random(-seed)
    rules = Rules(seed % 4 > 0, seed % 4 == 2, lookup=seed % 7 == 5, replaces_groups=seed % 5 == 4, now=NOW)
    site.configure(yaml.safe_dump(project_file(rules, chance), sort_keys=False))
    project, history = site.project(), History(site, seed, rules)

    for step in range(STEPS):
        if history.files and chance.random() < 0.15:
            site.cli("retract", "sales", history.retract())
        else:
            history.step()
            project.run(*(["sales"] if step % 3 else []))
        expected = rows_after(history.loads, rules)
        assert stored(project) == expected, history.story
    assert_reports_equal_duckdbs(project, expected, rules)

    project.backfill("sales")
    assert stored(project) == expected, history.story
