"""Taking out of the ledger every text that may quote a row."""

from collections.abc import Collection

from sqlalchemy import Connection, null, select

from tradex.errors import TransientError
from tradex.models.ledger import Ledger
from tradex.models.tables.columns import metadata
from tradex.models.tables.control import dataset_series, metric_dependencies, metric_runs, series
from tradex.models.tables.jobs import barriers, jobs, runs, steps
from tradex.models.tables.state import bronze_runs, nodes

_GONE = "Its message was removed by an erasure."


def forget_texts(ledger: Ledger, names: Collection[str]) -> None:
    """Blank the texts of these names, and rewrite the database, whose free pages would still hold them."""
    with ledger.write() as db:
        _forget(db, names)
    with ledger.read() as db:
        if not ledger.is_sqlite:
            db.exec_driver_sql(f"VACUUM (FULL, ANALYZE) {', '.join(table.name for table in metadata.sorted_tables)}")
            return
        db.exec_driver_sql("VACUUM")
        if db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar():
            raise TransientError("A program is reading the ledger, so its log cannot be emptied. Close it.")


def _forget(db: Connection, names: Collection[str]) -> None:
    own = runs.c.name.in_(names) & runs.c.finished_at.is_not(None)
    for run_id, summary in db.execute(select(runs.c.id, runs.c.summary).where(own)).all():
        if summary and (summary.get("notes") or summary.get("warnings")):
            db.execute(runs.update().where(runs.c.id == run_id).values(summary=summary | {"notes": [], "warnings": []}))
    db.execute(runs.update().where(own).values(request=null()))
    ended = select(jobs.c.id).where(jobs.c.finished_at.is_not(None), jobs.c.id.in_(select(runs.c.job_id).where(own)))
    for table in (steps, barriers):
        db.execute(table.delete().where(table.c.job_id.in_(ended)))
    for table, chosen in (
        (runs, own),
        (jobs, jobs.c.id.in_(ended)),
        (nodes, nodes.c.name.in_(names)),
        (bronze_runs, bronze_runs.c.dataset_key.in_(names)),
        (metric_runs, metric_runs.c.metric_code.in_(names)),
    ):
        db.execute(table.update().where(chosen, table.c.error.is_not(None)).values(error=_GONE))
    # A report may have made a series of each customer.
    unused = (series.c.code.not_in(select(table.c.series_code)) for table in (dataset_series, metric_dependencies))
    db.execute(series.delete().where(*unused))
