"""A generator of the project's own as a source."""

import re
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tradex.sources.generators import drain

PROJECT = "datasets:\n  rows:\n    source: {python: 'sources/own.py:fetch'}\n"


def write(site, body, keys=""):
    site.configure(PROJECT + keys)
    site.put("sources/own.py", "import os, decimal, datetime\ndef fetch(cursor):\n" + re.sub(r"(?m)^", "    ", body))


def test_records_frames_and_tables_load_and_the_cursor_comes_back(site):
    body = """\
import pandas, pyarrow
n = int(cursor or 0)
yield [{"id": n, "paid": decimal.Decimal("0.10"), "who": {"name": "Ann"}}, {"id": n + 1, "tags": ["a"]}]
yield pandas.DataFrame({"id": [n + 2]})
yield pyarrow.table({"id": [n + 3]})
yield {"id": 2**60 + 1, "paid": 3}
return None if n else str(n + 4)"""
    write(site, body, "    key: id\n")
    for _ in range(3):
        site.cli("run")
    frame = site.project().read("rows").set_index("id")
    assert sorted(frame.index) == [*range(8), 2**60 + 1]
    assert (frame["paid"].dropna().sum(), frame["who.name"][4], frame["tags"][1]) == (Decimal("3.20"), "Ann", '["a"]')
    assert len(site.store.folders("datasets/rows/versions/")) == 2


def test_a_record_after_the_cursor_that_is_taken_for_a_repeat_is_warned_of(site):
    write(site, 'yield {"item": "tea"}\nreturn str(int(cursor or 0) + 1)', "    load: append\n")
    site.cli("run")
    assert "1 record came after the cursor" in site.cli("run").err


@pytest.mark.parametrize(
    ("days", "warns"), [("2, 3", True), ("2,", True), ("1, 2, 2.5, 3", False), ("2.5, 2, 3", False)]
)
def test_with_no_cursor_a_repeat_is_warned_of_unless_all_rows_of_its_times_come_again(site, days, warns):
    body = 'yield [{{"at": f"2024-01-0{{int(n)}}", "tip": float(n)}} for n in ({})]'
    write(site, body.format("1, 2, 2.5"), "    event_time: at\n")
    site.cli("run")
    write(site, body.format(days), "    event_time: at\n")
    assert ("If equal records can be new" in site.cli("run").err) == warns


@pytest.mark.parametrize(("tip", "warns"), [(1, True), (2, False)])
def test_with_no_key_a_record_that_comes_again_with_a_new_field_is_warned_of(site, tip, warns):
    write(site, 'yield {"at": "2024-01-05", "tip": 1}', "    event_time: at\n")
    site.cli("run")
    write(site, f'yield {{"at": "2024-01-05", "tip": {tip}, "till": 4}}', "    event_time: at\n")
    assert ("may count twice" in " ".join(site.cli("run").err.split())) == warns


def test_a_failure_names_its_line_hides_keys_and_keeps_nothing(site, monkeypatch):
    monkeypatch.setenv("DESK_TOKEN", "hunter2marmot")
    write(site, 'yield [{"id": 1, "after": cursor}]\nraise OSError(os.environ["DESK_TOKEN"])\nreturn "a"')
    said = repr(site.cli("run", status=1))
    assert "sources/own.py, line 4: OSError: ${DESK_TOKEN}" in said and "marmot" not in said
    write(site, 'yield [{"id": 2, "after": cursor}]')
    site.cli("run")
    assert site.rows("rows") == [("2", "")]


@pytest.mark.parametrize(
    ("body", "fix"),
    [("return [{'a': 1}]", "Yield the rows"), ("yield [1]", "a dict"), ("yield []\nreturn 5", "A cursor is text")],
)
def test_what_is_no_rows_or_no_cursor_is_refused(site, body, fix):
    write(site, body)
    assert fix in " ".join(repr(site.cli("run", status=1)).split())


@pytest.mark.both_runners
def test_the_recipe_for_an_sdk_resumes_at_its_cursor(site):
    page = (Path(__file__).parents[2] / "docs/how-to/python-sources.md").read_text()
    site.configure(re.findall(r"```yaml\n(.*?)```", page, re.DOTALL)[0])
    site.put("sources/desk.py", re.findall(r"```python\n(.*?)```", page, re.DOTALL)[0])
    sdk = "class Client:\n    def tickets(self, updated_since):\n"
    sdk += "        return [[t for t in %r if t['updated'] >= updated_since]]"
    first = {"id": 1, "state": "open", "updated": "2024-05-01T09:00:00Z"}
    unseen = {"id": 2, "state": "open", "updated": "2024-04-01T09:00:00Z"}
    for tickets in ([first], [first | {"state": "closed", "updated": "2024-05-02T09:00:00Z"}, unseen]):
        site.put("sources/helpdesk.py", sdk % tickets)
        site.cli("run")
    assert [row[:2] for row in site.rows("tickets")] == [("1", "closed")]


def drained(tmp_path, fetch):
    pages, _ = drain(fetch, None, str(tmp_path))
    return [row for name, _ in pages for row in pq.read_table(tmp_path / name).to_pylist()]


def test_records_may_hold_the_blanks_and_numbers_of_pandas(tmp_path):
    day, long = datetime(2024, 5, 1), 2**60 + 1
    columns = {
        "text": (["a", np.nan], ["a", None]),
        "time": ([pd.Timestamp(day), pd.NaT], [day, None]),
        "count": ([9, pd.NA], [9, None]),
        "id": ([long, np.nan], [long, None]),
        "whole": ([np.int64(9), 10], [9, 10]),
        "share": ([np.float64(9.5), 10], [9.5, 10]),
        "flag": ([np.True_, False], [True, False]),
        "times": ([pd.Timestamp(day), day], [day, day]),
        "days": ([day.date(), day], [day, day]),
    }
    given, wanted = ([{name: both[side][row] for name, both in columns.items()} for row in (0, 1)] for side in (0, 1))
    assert drained(tmp_path, lambda cursor: iter([given])) == wanted


def test_a_frame_may_be_filled_anew_once_it_is_yielded(tmp_path):
    def fetch(cursor):
        frame = pd.DataFrame({"n": [1, 2]})
        yield frame
        frame.loc[:, "n"] = [3, 4]
        yield frame

    assert [row["n"] for row in drained(tmp_path, fetch)] == [1, 2, 3, 4]


def test_a_list_in_a_record_may_change_once_it_is_yielded(tmp_path):
    def fetch(cursor):
        seen = []
        for n in (1, 2):
            seen.append(n)
            yield {"seen": seen}

    assert [row["seen"] for row in drained(tmp_path, fetch)] == ["[1]", "[1, 2]"]


def test_under_upsert_a_nested_field_that_is_none_clears_its_columns(site):
    write(
        site, 'yield {"id": 1, "owner": None if cursor else {"id": 7}}\nreturn "a"', "    key: id\n    load: upsert\n"
    )
    for _ in range(2):
        site.cli("run")
    assert site.project().read("rows")["owner.id"].isna().all()


def test_a_function_that_yields_its_latest_records_gets_no_warning(site):
    for first in (0, 3):
        write(
            site,
            f'yield [{{"at": f"2024-01-0{{1 + n // 4}}", "n": n}} for n in range({first}, {first + 10})]',
            "    event_time: at\n",
        )
        assert "equal records" not in site.cli("run").err


def test_under_upsert_each_frame_keeps_the_values_that_it_lacks(site):
    body = """\
import pyarrow as pa
if cursor:
    yield pa.table({"id": [1, 3], "a": [10, 30]})
    yield pa.table({"id": [2, 3], "b": [None, 60]})
    yield {"id": 4, "a": 40}
else:
    yield pa.table({"id": [1, 2, 3, 4], "a": [1, 2, 3, 4], "b": [4, 5, 6, 7]})
return "a"
"""
    write(site, body, "    key: id\n    load: upsert\n    derive: {twice: 'coalesce(a, 0) * 2'}\n")
    site.cli("run")
    assert "Warning" not in site.cli("run").err
    rows = site.project().read_arrow("rows").sort_by("id").drop_columns("id").to_pydict()
    assert rows == {"a": [10, 2, 30, 40], "b": [4, None, 60, None], "twice": [20, 4, 60, 80]}


@pytest.mark.parametrize("other", ["", 'yield pa.table({"id": [1], "b": [6]})'], ids=["alone", "beside another"])
@pytest.mark.parametrize(("policy", "status"), [("fail", 1), ("quarantine", 0)])
def test_under_upsert_a_new_key_is_checked_on_a_column_that_its_frame_lacks(site, other, policy, status):
    body = f"""\
import pyarrow as pa
if cursor:
    yield pa.table({{"id": [2]}})
    {other}
else:
    yield pa.table({{"id": [1], "b": [5]}})
return "a"
"""
    write(site, body, f"    key: id\n    load: upsert\n    checks: ['not is_null(b)']\n    bad_rows: {policy}\n")
    site.cli("run")
    assert "does not hold for 1 row, such as id=2" in site.cli("run", status=status).err


def test_a_long_id_that_a_later_fetch_turns_into_text_is_warned_of(site):
    write(site, 'yield {"x": 0.5 if cursor else 2**53 + 1}\nreturn "a"')
    site.cli("run")
    assert "becomes text" in site.cli("run").err
