"""Generated queries, redone in part through random deliveries, always equal DuckDB run over all the rows."""

import json
import os
import random

import duckdb
import pytest

from tests.support import queries
from tests.support.queries import STAGING, Deliveries, Query, draw_query
from tradex.gold.sql import analysis, recipes, times
from tradex.publish.results import Result

# Each seed takes a third of the shapes.
SEEDS = range(*map(int, os.environ.get("TRADEX_TEST_SQL_SEEDS", "0:1").split(":")))


def manifest(site, name):
    return Result.from_bytes(site.store.get(key := f"reports/{name}/current/manifest.json"), key)


def require_equal_to_duckdb(site, reports):
    project = site.project()
    tables = {name: project.read_arrow(name) for name in ("sales", "visits", "shops")}
    with duckdb.connect() as db:
        db.execute(f"SET TimeZone = '{queries.ZONE}'")
        for name, table in tables.items():
            db.register(f"all_{name}", table)
        db.execute("CREATE VIEW shops AS FROM all_shops")
        for name, query in reports.items():
            for table in ("sales", "visits"):
                rows = f"FROM all_{table} WHERE epoch_us(ts) <= {manifest(site, name).cutoff}"
                db.execute(f"CREATE OR REPLACE VIEW {table} AS {rows}")
            db.execute(f"CREATE VIEW {name} AS {query.text}")
            db.register("stored", project.read_arrow(name))
            found = db.sql("FROM stored")
            casts = ", ".join(f"#{place + 1}::{kind}" for place, kind in enumerate(found.types))
            expected = db.sql(query.text if query.is_ordered else f"FROM {name} ORDER BY ALL").project(casts)
            found, expected = (rows.project("COLUMNS(*)::VARCHAR").fetchall() for rows in (found, expected))
            # Rows that only pass through keep their table's order, which is not that of their columns.
            if "WHERE amount > (" in query.text or " IN (SELECT shop FROM visits" in query.text:
                found, expected = sorted(found, key=repr), sorted(expected, key=repr)
            assert found == expected, f"{query.text}\n{manifest(site, name).work.reason}"


def follow(site, draw, reports, changes):
    """Run after each change, and give the reports that were ever redone in part."""
    lines = [f"  {name}: {{sql: {json.dumps(query.text)}}}\n" for name, query in reports.items()]
    site.configure(queries.DATASETS + "reports:\n" + "".join(lines))
    deliveries, in_part = Deliveries(draw, site), set()
    for change in (None, *changes):
        if change:
            change(deliveries)
        site.cli("run", "--accept")
        require_equal_to_duckdb(site, reports)
        in_part |= {name for name in reports if manifest(site, name).work.recomputed == "part"}
    return in_part


@pytest.mark.parametrize("seed", SEEDS)
def test_generated_queries_equal_duckdb_run_whole(site, seed):
    draw = random.Random(seed)
    shapes = queries.SHAPES[seed % 3 :: 3]
    reports = STAGING | {f"q{place}": draw_query(draw, shape) for place, shape in enumerate(shapes)}
    changes = [Deliveries.append, Deliveries.add_late_rows, Deliveries.correct, Deliveries.delete]
    changes += [draw.choice([Deliveries.append, Deliveries.change_shops])]
    in_part = follow(site, draw, reports, draw.sample(changes, len(changes)))
    assert len(in_part) > len(STAGING)
    site.cli("verify", "--deep")


def takes_weeks_for_months(patch):
    patch.setitem(times._UNITS, "week", "month")
    return "SELECT date_trunc('week', ts) AS p, count(*) AS n FROM sales GROUP BY 1"


def forgets_a_shift(patch):
    patch.setattr(times.Time, "shifted", lambda time, by: time)
    return "SELECT (ts - INTERVAL 7 HOUR)::DATE AS p, count(*) AS n FROM sales GROUP BY 1"


def has_no_doubts(patch):
    patch.setattr(analysis.Relation, "doubted", lambda rows, reason: rows)
    return "SELECT ts, id, lag(amount) OVER (PARTITION BY customer ORDER BY ts, id) AS v FROM sales"


@pytest.mark.parametrize("make_hopeful", [takes_weeks_for_months, forgets_a_shift, has_no_doubts])
def test_an_analysis_made_too_hopeful_is_caught(site, monkeypatch, make_hopeful):
    recipes.choose.cache_clear()
    query = Query(make_hopeful(monkeypatch), False)
    try:
        with pytest.raises(AssertionError, match="SELECT"):
            follow(site, random.Random(0), {"hopeful": query}, [])
    finally:
        recipes.choose.cache_clear()
