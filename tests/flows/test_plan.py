"""`tradex plan` foretells a run, and changes nothing."""

import sqlite3
from contextlib import closing

import pytest

PROJECT = """
datasets:
  sales: {source: {files: "sales_*.csv"}, event_time: sold, key: [id]}
aggregators:
  by_shop: {from: sales, by: [shop], measures: {cents: sum(cents)}}
reports:
  shops: {from: by_shop}
  daily:
    sql: SELECT sold::DATE AS day, sum(cents) / 100 AS total FROM sales GROUP BY 1
    key: [day]
    series: {time: day, code: takings, value: total}
metrics:
  doubled: takings * 2
"""
EDITS = {
    "a slip": ("/ 100", "/ 10"),
    "a new column": ("AS total", "AS total, count(*) AS n"),
    "a measure": ("{cents: sum(cents)}", "{cents: max(cents)}"),
    "a dataset's rows": ("key: [id]", "key: [shop]"),
    "a dataset's type": ("key: [id]", "key: [id], columns: {shop: text}"),
    "a watermark": ("key: [id]", "key: [id], allowed_lateness: 2d, complete: {per: [shop]}"),
}
NAMES = ("sales", "shops", "daily", "doubled")


def opened(site):
    site.configure(PROJECT)
    site.put("sales_1.csv", "id,shop,sold,cents\n1,1,2025-01-05 09:00,100\n2,2,2025-02-05 09:00,250\n")
    site.put("sales_2.csv", "id,shop,sold,cents\n3,1,2025-02-05 10:00,400\n")
    site.cli("run")
    return site


def planned(site, *names, status=0):
    return {one["name"]: one for one in site.cli("plan", *names, "--format", "json", status=status).json()}


def everything(site):
    tables = ("definitions", "jobs", "runs", "nodes", "source_files", "gold_partitions")
    stored = {entry.key: entry.signature for entry in site.store.entries("")}
    return stored, [site.ledger(f"SELECT * FROM {table}") for table in tables]


@pytest.mark.parametrize("edit", EDITS)
def test_it_says_what_the_run_then_does_and_leaves_nothing(site, edit):
    opened(site)
    old = {name: site.project().read(name) for name in NAMES}
    site.configure(PROJECT.replace(*EDITS[edit]))
    before = everything(site)
    plan = planned(site)
    assert everything(site) == before
    assert "changed" in {one["effect"] for one in plan.values()}

    site.cli("run")
    for name in NAMES:
        new, said = site.project().read(name), plan[name]
        assert said["effect"] == ("unchanged" if new.equals(old[name]) else "changed")
        if said["effect"] == "changed":
            assert said["rows"] == {"old": len(old[name]), "new": len(new)}
            totals = {column: pair["new"] for column, pair in said["totals"].items() if pair["new"] is not None}
            assert totals == pytest.approx(new.select_dtypes("number").sum().to_dict())
            done = site.cli("diff", name, "--format", "json").json()
            assert sorted(map(str, said["sample"])) == sorted(map(str, done))


def test_a_metric_finds_a_series_that_only_the_edit_brings(site):
    opened(site).configure(PROJECT.replace("takings", "income").replace("* 2", "* 4"))
    plan = planned(site)
    assert plan["daily"]["notes"] == ["it would gain the series income", "it would lose the series takings"]
    assert plan["doubled"]["totals"] == {"value": {"old": 15, "new": 30}}


def test_tables_that_share_a_note_share_a_paragraph(site):
    with closing(sqlite3.connect(site.folder / "shop.db")) as db:
        db.executescript("CREATE TABLE a AS SELECT 1 AS n; CREATE TABLE b AS SELECT 2 AS n")
    site.cli("init", f"sqlite:///{site.folder}/shop.db")
    site.cli("run")
    said = site.cli("plan").out
    assert said.startswith("a, b would stay the same\nNote: a run would also fetch") and said.count("Note") == 1


def test_it_shows_old_beside_new(any_store):
    site = opened(any_store)
    assert site.cli("plan").out == "4 would stay the same. Nothing was published.\n"
    site.configure(PROJECT.replace("/ 100 AS total", "/ 10 AS total, 1 AS one"))
    lines = [line.split() for line in site.cli("plan", "daily").out.splitlines()]
    assert ["sum", "of", "total", "7.5", "75"] in lines and ["column", "one", "integer"] in lines
    assert ["2025-02-05", "revised", "6.5", "65", "1"] in lines
    assert "doubled" not in planned(site, "daily")


@pytest.mark.parametrize(
    ("edit", "name", "words"),
    [
        (("sum(cents) /", "sum(cnets) /"), "daily", "cnets"),
        (("key: [day]", "checks: [{unique: total}, total > 5]"), "daily", "total > 5"),
        (("key: [id]", "key: [id], checks: [{unique: shop}]"), "sales", "shop=1"),
        (("key: [id]", "key: [id], columns: {cents: date}"), "sales", "sales_1.csv"),
    ],
)
def test_it_fails_where_the_run_would(site, edit, name, words):
    opened(site).configure(PROJECT.replace(*edit))
    plan = planned(site, status=1)
    assert plan[name]["effect"] == "failed" and words in plan[name]["reason"]
    assert plan["doubled"]["effect"] == "unknown"
    assert site.cli("run", status=None).status


def test_it_says_what_it_cannot_try(site):
    opened(site).put("sales_3.csv", "id,shop,sold,cents\n4,1,2025-03-01 10:00,1\n")
    added = "datasets:\n  staff: {source: {files: staff.csv}}\n"
    reports = 'reports:\n  heads: {sql: FROM staff}\n  n: {python: "n.py:count", inputs: [daily]}\n'
    site.put("n.py", "import pandas as pd\ndef count(daily):\n    return pd.DataFrame({'n': [len(daily)]})\n")
    site.configure(PROJECT.replace("datasets:\n", added).replace("reports:\n", reports))
    site.configure((site.folder / "tradex.yaml").read_text().replace("  shops: {from: by_shop}\n", ""))
    plan = planned(site)
    assert plan["shops"]["effect"] == "removed"
    assert plan["staff"]["effect"] == plan["heads"]["effect"] == "unknown"
    assert "sales_3.csv" in plan["sales"]["notes"][0]
    assert (plan["n"]["effect"], plan["n"]["totals"]) == ("new", {"n": {"old": None, "new": 2}})
