"""What the release stored opens whole, and the project goes on from there."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from alembic import command
from sqlalchemy import JSON, Boolean, DateTime, MetaData, NullPool, create_engine, make_url, text

from tests.release import archive, history
from tradex.models.migrations import alembic_config

RELEASED = json.loads((archive.RECORDED / "answers.json").read_text())


@pytest.fixture
def released(any_store):
    """The recorded project, on SQLite and a folder, or moved to PostgreSQL and S3."""
    archive.unpack(any_store.folder)
    if url := os.environ.get("TRADEX_DATABASE_URL"):
        state, store = any_store.folder / ".tradex", any_store.store
        copy_ledger(state / "ledger.db", url)
        for file in (state / "store").rglob("[!.]*"):
            if file.is_file():
                store.put(str(file.relative_to(state / "store")), file.read_bytes())
        shutil.rmtree(state)
    return any_store


def copy_ledger(file, url):
    """Into the tables that the release made on PostgreSQL."""
    engine = create_engine(make_url(url).set(drivername="postgresql+psycopg2"), poolclass=NullPool)
    with engine.begin() as db, closing(sqlite3.connect(file)) as source:
        source.row_factory = sqlite3.Row
        command.upgrade(alembic_config(db), "0001")
        tables = MetaData()
        tables.reflect(db, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            for row in source.execute(f"SELECT * FROM {table.name}"):
                values = {c.name: for_postgresql(c.type, row[c.name]) for c in table.c if row[c.name] is not None}
                db.execute(table.insert().values(values))
            if (serial := table.autoincrement_column) is not None:
                sequence = f"pg_get_serial_sequence('{table.name}', '{serial.name}')"
                db.execute(text(f"SELECT setval({sequence}, max({serial.name})) FROM {table.name}"))


def for_postgresql(kind, value):
    conversions = {JSON: lambda value: json.loads(str(value)), Boolean: bool, DateTime: "{}+00".format}
    return next((convert(value) for base, convert in conversions.items() if isinstance(kind, base)), value)


def versions(site):
    """Without the fields that were added since."""
    fields = {name: recorded[0].keys() for name, recorded in RELEASED["versions"].items()}
    today = history.versions(site)
    return {name: [{field: version[field] for field in fields[name]} for version in today[name]] for name in today}


def test_it_gives_the_same_answers_and_a_run_redoes_nothing(released, server):
    assert history.rows(released) == RELEASED["rows"]
    assert versions(released) == RELEASED["versions"]
    released.cli("verify")

    before = {run["id"] for run in released.runs()}
    released.project(clock=history.evening_of(history.NEXT_DAY)).run()
    # Two are polled. `prices` states vintages, so it is read again for its blanks, which withdraw nothing.
    assert {run["name"] for run in released.runs() if run["id"] not in before} <= {"reviews", "news", "prices"}
    assert versions(released) == RELEASED["versions"]
    assert server.requests and all(r.query["since"] == "2025-03-03" for r in server.requests if r.path == "/reviews")


def test_it_takes_one_more_day(released, server):
    history.live(released, server, history.NEXT_DAY)
    assert [row[:2] for row in released.rows("takings")] == [
        ("2025-02-27", "10.10"),
        ("2025-02-28", "21.00"),
        ("2025-03-01", "35.25"),
        ("2025-03-02", "9.75"),
        ("2025-03-05", "45.50"),
    ]
    assert released.rows("shelves") == [("Cañada", "38"), ("Móstoles", "12"), ("Peñón", "20")]
    assert [float(value) for _, _, value in released.rows("spread")] == [20, 21, 21.5, 22]
    # That day lies before the corrections and the retraction.
    rows = history.rows(released, days=["2025-03-02"])
    assert rows == {asked: RELEASED["rows a day later"][asked] for asked in rows}


def test_a_replay_of_its_bronze_gives_the_same_answers(site, server):
    archive.unpack(site.folder)
    shutil.rmtree(site.folder / "in")
    project = site.project(clock=history.evening_of(history.NEXT_DAY))
    for name in history.NAMES:
        # This range leaves out the held row.
        project.backfill(name, start="2025-01-01")
    assert history.rows(site) == RELEASED["rows"]

    project.backfill("sales")
    assert sorted(int(row[0]) for row in site.rows("sales")) == [1, 2, 3, 4, 5, 7, 8]
