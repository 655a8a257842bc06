"""The locks that writing transactions take on PostgreSQL. SQLite has one writer at a time, and needs none.

They end with their transaction, so a pooler may share the session. Each transaction takes them in this order, and
so none can deadlock:

1. The ledger: shared, or alone for rare work that may touch any row.
2. One job, to plan it or to move its barriers.
3. All its names at once. A name covers the rows of one dataset, result or export, and its runs.
4. The catalog of series, which datasets have in common.

A step's own row, and its barrier's count, are guarded by the WHERE of the one statement that changes each.
"""

from collections.abc import Collection

from sqlalchemy import Connection

# The key that earlier releases took for every write.
_LEDGER = 7472616465
_RELAY = 7472616466
_JOB, _NAME, _CATALOG = 747261, 747262, 747263
# Names share this many locks, since the server has room for only some thousands.
_NAME_LOCKS = 1024

# Each statement must see what the last holder of a lock committed. A frozen process loses its locks before its lease.
_BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 15000"
_TAKE_JOB = f"SELECT pg_advisory_xact_lock({_JOB}, hashtext(%(job)s))"
# An update of a name wakes the metrics that read it. Which those are changes only under the whole ledger's lock.
_TAKE_NAMES = f"""
    WITH own AS (SELECT unnest(%(names)s::text[]) AS name UNION SELECT name FROM runs WHERE step_id = %(step)s)
    SELECT count(pg_advisory_xact_lock({_NAME}, key)) FROM (
        SELECT hashtext(name) & {_NAME_LOCKS - 1} AS key FROM own
        UNION SELECT hashtext(metric_id) & {_NAME_LOCKS - 1} FROM metric_inputs JOIN own ON dataset_id = name
        ORDER BY key
    ) AS keys"""


def begin(db: Connection, job: str | None, names: Collection[str] | None, step: str | None) -> None:
    """Begin a transaction and take its locks, in one round trip."""
    if db.dialect.name == "sqlite":
        db.exec_driver_sql("BEGIN IMMEDIATE")
        return
    is_whole = job is None and names is None and step is None
    statements = [_BEGIN, f"SELECT pg_advisory_xact_lock{'' if is_whole else '_shared'}({_LEDGER})"]
    statements += [_TAKE_JOB] if job else []
    statements += [_TAKE_NAMES] if names or step else []
    db.exec_driver_sql("; ".join(statements), {"job": job, "names": list(names or ()), "step": step})


def take_names(db: Connection, names: Collection[str]) -> None:
    """Lock names in a transaction that began with a job's lock alone, and has written nothing yet."""
    if names and db.dialect.name != "sqlite":
        db.exec_driver_sql(_TAKE_NAMES, {"names": list(names), "step": None})


def take_catalog(db: Connection) -> None:
    if db.dialect.name != "sqlite":
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_CATALOG}, 0)")


def begin_relay(db: Connection) -> bool:
    """Begin a transaction that tries for the right to send the outbox."""
    return bool(db.exec_driver_sql(f"{_BEGIN}; SELECT pg_try_advisory_xact_lock({_RELAY})").scalar())
