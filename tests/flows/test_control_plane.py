"""The nine tables of the control plane, and the life of a metric's run in them."""

import threading
from itertools import product

import pandas as pd
import pytest
from sqlalchemy import inspect

from tests.support.series import metric_runs, shown
from tradex import TradexError
from tradex.errors import IllegalTransitionError
from tradex.gold.metrics.values import MetricValues
from tradex.models import runs
from tradex.models.states import RunState

# Table -> its columns, with * before those of the primary key; and the endings of its indexes' names.
TABLES = {
    "metrics": (
        "*id code expression_type expression_json frequency unit description created_at updated_at",
        "code created_at",
    ),
    "series": ("*code name description unit frequency created_at updated_at", "code"),
    "datasets": ("*id name description bucket created_at updated_at", "id"),
    "dataset_series": ("*dataset_id *series_code created_at", "dataset_id series_code"),
    "metric_dependencies": ("*metric_id *series_code created_at", "metric_id series_code"),
    "dataset_updates": (
        "*id dataset_id version_manifest_path projections_path bucket event_key created_at",
        "dataset_id created_at event_key",
    ),
    "metric_runs": (
        "*id metric_id metric_code status requested_at started_at finished_at last_heartbeat_at error version_ts "
        "manifest_path row_count",
        "metric_id status pending_dependencies",
    ),
    "metric_run_pending_datasets": (
        "*run_id *dataset_id required_days received_update_id received received_at created_at",
        "run_id dataset_id pending",
    ),
    "run_dataset_updates": ("*run_id *dataset_update_id created_at", "run_id dataset_update_id"),
    "event_log": ("*event_key event_type event_payload processed_at run_id created_at", "event_type processed_at"),
}
LEGAL = {
    "pending_dependencies": "queued failed canceled",
    "queued": "dispatched failed canceled",
    "dispatched": "running failed canceled",
    "running": "succeeded failed timed_out canceled",
}


def configure(site, settings=""):
    site.configure(f"""
        datasets:
          a: {{kind: series, revisions: latest}}
          b: {{kind: series, revisions: latest}}
        metrics:
          total: {{expression: A + B, {settings}}}
        """)
    return site.project()


def write(project, **values):
    for code, value in values.items():
        project.write(code.lower(), pd.Series(float(value), pd.to_datetime(["2024-01-01"]), name=code))


def states(site):
    return [status for _, status in metric_runs(site)]


def test_the_nine_tables_have_the_specified_columns_keys_indexes_and_cascades(any_store):
    site = any_store
    project = configure(site)
    write(project, A=1, B=2)
    project.run()
    ledger = project._workspace.backend.ledger
    schema = inspect(ledger.engine)
    on_sqlite = "SELECT name, sql FROM sqlite_master WHERE type = 'index'"
    indexes = dict(site.ledger(on_sqlite if ledger.is_sqlite else "SELECT indexname, indexdef FROM pg_indexes"))
    references = 0
    for table, (columns, endings) in TABLES.items():
        primary = schema.get_pk_constraint(table)["constrained_columns"]
        found = {column["name"]: column["type"] for column in schema.get_columns(table)}
        assert ["*" * (name in primary) + name for name in found] == columns.split()
        assert {f"idx_{table}_{ending}" for ending in endings.split()} <= indexes.keys()
        for key in schema.get_foreign_keys(table):
            assert key["options"]["ondelete"] == "CASCADE"
            references += 1
        if not ledger.is_sqlite:
            assert all(kind.timezone for name, kind in found.items() if name.endswith("_at"))
            assert all(str(kind) == "JSONB" for name, kind in found.items() if name.endswith(("_json", "_payload")))
    assert references == 11
    assert "pending_dependencies" in indexes["idx_metric_runs_pending_dependencies"].partition("WHERE")[2]
    assert "received" in indexes["idx_metric_run_pending_datasets_pending"].partition("WHERE")[2]
    assert "DESC" in indexes["idx_dataset_updates_created_at"]

    site.verifies = False
    with ledger.write() as db:
        db.exec_driver_sql("DELETE FROM metrics")
        db.exec_driver_sql("DELETE FROM datasets")
    assert {table for table in TABLES if site.ledger(f"SELECT * FROM {table}")} == {"series", "event_log"}


def test_a_run_waits_for_its_datasets_gathers_a_burst_and_is_pinned_to_the_updates_it_read(any_store):
    site = any_store
    project = configure(site)
    write(project, A=1)
    project.run()
    [(run_id, status)] = site.ledger("SELECT id, status FROM metric_runs")
    lacking = "SELECT dataset_id FROM metric_run_pending_datasets WHERE run_id = :id AND received = FALSE"
    assert (status, site.ledger(lacking, id=run_id)) == ("pending_dependencies", [("b",)])

    for value in (10, 20):
        write(project, B=value, A=value + 1)
    assert site.ledger("SELECT id, status FROM metric_runs") == [(run_id, "queued")]
    assert site.ledger(lacking, id=run_id) == []
    project.run()
    assert site.ledger("SELECT id, status FROM metric_runs") == [(run_id, "succeeded")]
    assert shown(site, "total") == {"2024-01-01": 41}

    latest = "SELECT * FROM dataset_updates WHERE dataset_id = :name ORDER BY created_at DESC LIMIT 1"
    used = """SELECT du.* FROM run_dataset_updates rdu JOIN dataset_updates du ON rdu.dataset_update_id = du.id
              WHERE rdu.run_id = :id"""
    pins = site.ledger(latest, name="a") + site.ledger(latest, name="b")
    write(project, A=5)
    assert sorted(site.ledger(used, id=run_id)) == sorted(pins)
    for _, dataset, path, _, _, key, _ in pins:
        assert site.store.exists(path) and key == f"{dataset}:{path}"
        assert site.ledger("SELECT 1 FROM event_log WHERE event_key = :key AND processed_at IS NOT NULL", key=key)
    dependants = """SELECT DISTINCT m.* FROM metrics m JOIN metric_dependencies md ON m.id = md.metric_id
                    JOIN dataset_series ds ON md.series_code = ds.series_code WHERE ds.dataset_id = 'b'"""
    assert [row[1] for row in site.ledger(dependants)] == ["total"]
    timed = "SELECT id FROM metric_runs WHERE requested_at <= started_at AND last_heartbeat_at <= finished_at"
    assert site.ledger(timed) == [(run_id,)]


class Gate:
    """Stops the first metric that is computed, until it is opened."""

    def __init__(self, monkeypatch):
        self.reached, self.opened, self.thread = threading.Event(), threading.Event(), None
        compute = MetricValues.compute

        def stopped(*arguments):
            if not self.reached.is_set():
                self.thread = threading.current_thread()
                self.reached.set()
                assert self.opened.wait(60)
            return compute(*arguments)

        monkeypatch.setattr(MetricValues, "compute", stopped)


def test_a_canceled_run_that_finishes_late_does_not_overwrite_the_newer_result(site, monkeypatch):
    project, gate = configure(site), Gate(monkeypatch)
    write(project, A=1, B=1)
    job = project.submit()
    assert gate.reached.wait(60)
    write(project, A=100)
    assert states(site) == ["running", "queued"]
    job.cancel()
    project.run()
    gate.opened.set()
    gate.thread.join()
    assert states(site) == ["canceled", "succeeded"]
    assert shown(site, "total") == {"2024-01-01": 101}


def test_a_run_past_its_timeout_ends_as_timed_out_and_publishes_nothing(site, monkeypatch):
    project, gate = configure(site, "timeout: 1s"), Gate(monkeypatch)
    write(project, A=1, B=1)
    job = project.submit()
    assert gate.reached.wait(60)
    site.ledger("UPDATE runs SET deadline = datetime(deadline, '-2 seconds')")
    gate.opened.set()
    with pytest.raises(TradexError, match=r"total: .*timeout"):
        job.wait()
    assert states(site) == ["timed_out"]
    site.cli("show", "total", status=1)
    configure(site).run()
    assert states(site) == ["timed_out", "succeeded"]


def test_a_run_goes_through_its_states_in_order_and_a_failed_one_records_why(site):
    project = configure(site, "checks: [value > 0]")
    project.run()
    site.ledger("CREATE TABLE seen (status TEXT)")
    site.ledger(
        "CREATE TRIGGER t AFTER UPDATE OF status ON metric_runs BEGIN INSERT INTO seen VALUES (old.status); END"
    )
    write(project, A=-5, B=1)
    site.cli("run", status=1)
    assert site.ledger("SELECT * FROM seen") == [(state,) for state in LEGAL]
    [(status, error)] = site.ledger("SELECT status, error FROM metric_runs")
    assert status == "failed" and "value > 0" in error


def test_every_transition_outside_the_table_is_refused(site):
    project = configure(site)
    project.run()
    site.verifies = False
    [(run_id,)] = site.ledger("SELECT id FROM metric_runs")
    assert len(RunState) == 8
    with project._workspace.backend.ledger.write() as db:
        for old, new in product(RunState, RunState):
            for table in ("runs", "metric_runs"):
                db.exec_driver_sql(f"UPDATE {table} SET status = '{old}'")
            if is_legal := new in LEGAL.get(old, "").split():
                runs.move(db, new, {run_id: {}})
            else:
                with pytest.raises(IllegalTransitionError):
                    runs.move(db, new, {run_id: {}})
            assert db.exec_driver_sql("SELECT status FROM metric_runs").scalar() == (new if is_legal else old)
