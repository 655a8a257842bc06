"""A large file is staged range by range. That must never change what is read, or what is said of it."""

import datetime as dt
import os
import random
from collections import Counter

import pytest

from tests.readers.test_large_blocks import ODD_CELLS, ODD_LINES
from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.config.definition import Definition
from tradex.errors import DataError, FormulaError
from tradex.readers.formats import delimited
from tradex.sharding import pieces
from tradex.silver.draft import Draft
from tradex.silver.kinds import blank_snapshot
from tradex.silver.replay import Replay
from tradex.silver.tables import staging
from tradex.silver.tables.loads.ruled import Ruled
from tradex.store.local import LocalStore

SEEDS = range(*map(int, os.environ.get("RANGE_SEEDS", "0:25").split(":")))
NOW = dt.datetime(2025, 1, 1, tzinfo=dt.UTC)
HEADER = "note,rate,amount,user,code,at"
ROWS = 60
QUOTED = ['"two\nlines"', '"a\n1,2,3,4,5,2024-03-01\nb"', '"\n"', '"say ""hi""\n"""', '"open', 'in"side', "é"]


def rows_from(start=dt.datetime(2024, 3, 1), minutes=60):
    times = (start + dt.timedelta(minutes=minutes * row) for row in range(ROWS))
    return [[f"n{row}", f"{row}.5", f"{row}.25", f"{row}.0", str(row), str(at)] for row, at in enumerate(times)]


def text_of(rows, end="\n"):
    return end.join([HEADER, *map(",".join, rows), ""]).encode()


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """Stage a file whole and in ranges. Gives what was read, and whether the ranges were used."""
    store, used, join = LocalStore(tmp_path), [], staging.stage_in_ranges
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 400)
    monkeypatch.setattr(staging, "stage_in_ranges", lambda *given: used.append(one := join(*given)) or one)

    def outcome(content, definition, range_bytes):
        monkeypatch.setattr(pieces, "RANGE_BYTES", range_bytes)
        store.put("bronze/a.csv", content)
        file = BronzeFile(key="bronze/a.csv", path="a.csv", origin="a.csv", size=len(content), hash="", seen_at=NOW)
        names = dict.fromkeys(("run_id", "dataset_key", "source_system", "operation", "prefix"), "files")
        run = BronzeRun(**names, sequence=1, previous=None, created_at=NOW, files=(file,))
        replay = Replay(definition, "sales", [run], True, run.run_id)
        load = Ruled(replay, Draft(store, blank_snapshot(replay), tmp_path))
        try:
            [one] = load.stager.stage_all(load.deliveries())
        except (DataError, FormulaError) as refusal:
            return str(refusal)
        rows = [row for p in sorted(one.parts, key=lambda p: p.partition) for row in load.draft.read(p).to_pylist()]
        bad = Counter(str(row) for table in one.quarantined for row in table.to_pylist())
        return one.schema, rows, bad, one.read, one.warnings, one.description, one.unfounded

    def both(content, timezone="UTC", **keys):
        dataset = {"source": {"files": "*.csv"}, **keys}
        definition = Definition.model_validate({"timezone": timezone, "datasets": {"sales": dataset}})
        whole = outcome(content, definition, 1 << 30)
        used.clear()
        assert outcome(content, definition, 800) == whole, (content, timezone, keys)
        return whole, any(used)

    return both


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_values_of_several_lines_and_bad_rows_are_read_in_ranges_with_their_lines(compare, end):
    rows = rows_from()
    for row in rows:
        row[0] = f'"{row[0]}\n1,2.5,3,4,5,2024-03-01"'
    rows[50][5] = "soon"
    content = b"\xef\xbb\xbf" + text_of(rows, end)
    (_, read, bad, *_), in_ranges = compare(content, event_time="at", bad_rows="quarantine")
    assert in_ranges
    assert [row["code"] for row in read] == [row for row in range(ROWS) if row != 50]
    assert "'line 102'" in str(*bad)
    assert compare(content, event_time="at")[0].startswith('a.csv, line 102, column "at"')


@pytest.mark.parametrize(
    ("column", "usual", "telling", "first"),
    [
        (4, "7", "007", "7"),
        (4, "7", "7.5", 7.0),
        (4, "", "7", None),
        (1, '"1,234"', '"1,5"', 1.234),
        (5, "01/02/2024", "01/30/2024", dt.date(2024, 1, 2)),
        (5, "01.02.2024", "01.30.2024", dt.date(2024, 1, 2)),
        (5, "01.02.2024", "30.01.2024", dt.date(2024, 2, 1)),
        (4, "NA", "7.5", None),
        (4, "NA", "ZA", "NA"),
        (5, "2024-01-02", "2024-01-02 10:00", dt.datetime(2024, 1, 2, tzinfo=dt.UTC)),
    ],
)
def test_the_last_range_settles_how_the_first_is_read(compare, column, usual, telling, first):
    rows = [[*row[:column], usual, *row[column + 1 :]] for row in rows_from()]
    rows[-2][column] = telling
    (_, read, *_), _ = compare(text_of(rows))
    assert list(read[0].values())[column] == first


def test_keys_that_differ_by_a_zero_may_lie_in_different_ranges(compare):
    rows = rows_from()
    rows[-2][1] = "0.50"
    (_, read, *_), _ = compare(text_of(rows), key=["rate"])
    assert [row["rate"] for row in read] == [row[1] for row in rows]


def test_a_header_in_another_order_is_refused_in_any_range(compare):
    rows = rows_from()
    rows[50] = ["note", "amount", "rate", "user", "code", "at"]
    assert "line 52" in compare(text_of(rows), bad_rows="quarantine")[0]


def test_ranges_that_prove_different_marks_are_not_joined(compare):
    rows = rows_from()
    for turn in range(15, 21):
        changed = [[row[0], '"1,5"' if number >= turn else "1.5", *row[2:]] for number, row in enumerate(rows)]
        assert '"1,5" is not a number' in compare(text_of(changed), columns={"rate": "float"})[0]


def test_an_hour_that_comes_twice_may_lie_across_two_ranges(compare):
    for before in range(12, 18):
        start = dt.datetime(2024, 10, 27) - dt.timedelta(minutes=15 * before)
        rows = rows_from()
        for number, row in enumerate(rows):
            moment = start + dt.timedelta(minutes=15 * number)
            row[5] = str(moment + dt.timedelta(hours=2 if moment < dt.datetime(2024, 10, 27, 1) else 1))
        compare(text_of(rows), "Europe/Madrid", event_time="at")


def test_odd_cells_and_lines_anywhere_are_read_as_in_the_whole_file(compare, monkeypatch):
    joined = 0
    for seed in SEEDS:
        chance, rows = random.Random(seed), rows_from()
        for _ in range(chance.choice([1, 1, 2])):
            place, column, cell = chance.randrange(ROWS), chance.randrange(6), chance.choice(ODD_CELLS + QUOTED * 2)
            if chance.random() < 0.2:
                rows[place] = [chance.choice([*ODD_LINES, "\nname,size\nx,1\ny,2"])]
                continue
            for row in rows[place : place + chance.choice([1, 1, 20, ROWS])]:
                row[column : column + 1] = [cell]
        options = {
            "event_time": "at",
            "columns": {"amount": "decimal(2)", "user": "integer"},
            "bad_rows": "quarantine",
            "checks": ["not is_null(note)"],
            "derive": {"code": "coalesce(code, 1)", "twice": "rate * 2"},
            "timezone": "Europe/Madrid",
        }
        monkeypatch.setattr(delimited, "FORESEEN_FROM_BYTES", chance.choice([0, 1 << 30]))
        chosen = {key: value for key, value in options.items() if chance.random() < 0.5}
        joined += compare(text_of(rows, chance.choice(["\n", "\r\n"])), **chosen)[1]
    assert joined > len(SEEDS) // 5
