"""Where each dataset and result stands. All of it can be restored from the store."""

from sqlalchemy import BigInteger, Column, Index, Integer, Table, Text

from tradex.models.tables.columns import NAME, WORD, Document, Moment, metadata, stamp

pipeline_state = Table(
    "pipeline_state",
    metadata,
    Column("dataset_key", NAME, primary_key=True),
    Column("last_success_cursor_type", WORD),
    Column("last_success_cursor_value", Text),
    Column("last_success_event_time", Moment),
    Column("last_success_run_id", NAME),
    stamp("updated_at"),
)

bronze_runs = Table(
    "bronze_runs",
    metadata,
    Column("run_id", NAME, primary_key=True),
    Column("dataset_key", NAME, nullable=False),
    Column("source_system", WORD),
    Column("status", WORD, nullable=False),
    Column("sequence", Integer),
    Column("cursor_start", Text),
    Column("cursor_end", Text),
    Column("file_count", Integer),
    Column("byte_count", BigInteger),
    Column("manifest_path", Text),
    Column("error", Text),
    stamp("finished_at"),
    Index("idx_bronze_runs_dataset_key", "dataset_key", "sequence"),
)

bronze_record_index = Table(
    "bronze_record_index",
    metadata,
    Column("dataset_key", NAME, primary_key=True),
    Column("record_hash", NAME, primary_key=True),
    Column("kind", WORD, nullable=False),
    # A file's path, or the values of a record's key.
    Column("record_key", Text, nullable=False),
    Column("run_id", NAME, nullable=False),
    stamp("first_seen_at"),
)

source_files = Table(
    "source_files",
    metadata,
    Column("dataset_key", NAME, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("signature", Text, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("hash", NAME, nullable=False),
    # The path under which its rows are stored: another one, if it repeats that file's bytes.
    Column("origin", Text, nullable=False),
    Column("seen_at", Moment, nullable=False),
    Column("bronze_key", Text),
)

silver_partitions = Table(
    "silver_partitions",
    metadata,
    Column("dataset_key", NAME, primary_key=True),
    Column("partition", Text, primary_key=True),
    Column("version_id", NAME, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("min_event_time", Moment),
    Column("max_event_time", Moment),
    stamp("updated_at"),
)

gold_partitions = Table(
    "gold_partitions",
    metadata,
    Column("result_key", NAME, primary_key=True),
    Column("partition", Text, primary_key=True),
    Column("version_ts", NAME, nullable=False),
    Column("row_count", BigInteger, nullable=False),
    Column("cutoff", Moment),
    stamp("updated_at"),
)

# One row for each dataset, report and metric.
nodes = Table(
    "nodes",
    metadata,
    Column("name", NAME, primary_key=True),
    Column("status", WORD),
    Column("error", Text),
    Column("waits_for", Text),
    Column("last_run_id", NAME),
    Column("last_success_at", Moment),
    Column("consecutive_failures", Integer, nullable=False, server_default="0"),
    # The pointers whose consequences the ledger holds. A store that differs is ahead of it.
    Column("settled", NAME),
    Column("settled_projection", NAME),
    Column("latest_update_id", NAME),
    Column("registered", NAME),
    Column("scheduled_at", Moment),
    Column("alerted", WORD),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("name", NAME, nullable=False),
    Column("payload", Document, nullable=False),
    stamp(),
)

# One row: this ledger's own id, and the store that it indexes.
identity = Table(
    "identity",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("ledger_id", NAME, nullable=False),
    Column("store_id", NAME),
    Column("store_url", Text),
)
