"""The control plane of metrics: the catalog, dependencies, updates, runs and their lineage."""

from sqlalchemy import Boolean, CheckConstraint, Column, Index, Integer, String, Table, Text, false, text

from tradex.models.states import WAITING, RunState
from tradex.models.tables.columns import (
    NAME,
    PATH,
    WORD,
    Document,
    Moment,
    metadata,
    one_of,
    partial_index,
    refers,
    stamp,
)

metrics = Table(
    "metrics",
    metadata,
    Column("id", NAME, primary_key=True),
    Column("code", NAME, nullable=False, unique=True),
    Column("expression_type", WORD, nullable=False),
    Column("expression_json", Document, nullable=False),
    Column("frequency", WORD),
    Column("unit", WORD),
    Column("description", Text),
    stamp(),
    stamp("updated_at"),
    Index("idx_metrics_code", "code"),
    Index("idx_metrics_created_at", "created_at"),
)

series = Table(
    "series",
    metadata,
    Column("code", NAME, primary_key=True),
    Column("name", PATH),
    Column("description", Text),
    Column("unit", WORD),
    Column("frequency", WORD),
    stamp(),
    stamp("updated_at"),
    Index("idx_series_code", "code"),
)

datasets = Table(
    "datasets",
    metadata,
    Column("id", NAME, primary_key=True),
    Column("name", PATH),
    Column("description", Text),
    Column("bucket", NAME),
    stamp(),
    stamp("updated_at"),
    Index("idx_datasets_id", "id"),
)

dataset_series = Table(
    "dataset_series",
    metadata,
    refers("dataset_id", "datasets.id", primary_key=True),
    refers("series_code", "series.code", primary_key=True),
    stamp(),
    Index("idx_dataset_series_dataset_id", "dataset_id"),
    Index("idx_dataset_series_series_code", "series_code"),
)

metric_dependencies = Table(
    "metric_dependencies",
    metadata,
    refers("metric_id", "metrics.id", primary_key=True),
    refers("series_code", "series.code", primary_key=True),
    stamp(),
    Index("idx_metric_dependencies_metric_id", "metric_id"),
    Index("idx_metric_dependencies_series_code", "series_code"),
)

# A code may be in several datasets, so the dependencies alone do not say which one a metric reads.
metric_inputs = Table(
    "metric_inputs",
    metadata,
    refers("metric_id", "metrics.id", primary_key=True),
    refers("dataset_id", "datasets.id", primary_key=True),
    Column("wait_for", WORD, nullable=False),
    refers("consumed_update_id", "dataset_updates.id", nullable=True),
    Index("idx_metric_inputs_dataset_id", "dataset_id"),
)

dataset_updates = Table(
    "dataset_updates",
    metadata,
    Column("id", NAME, primary_key=True),
    refers("dataset_id", "datasets.id"),
    Column("version_manifest_path", PATH, nullable=False),
    Column("projections_path", PATH, nullable=False),
    Column("bucket", NAME),
    Column("event_key", PATH, nullable=False),
    stamp(),
    Index("idx_dataset_updates_dataset_id", "dataset_id"),
    Index("idx_dataset_updates_created_at", text("created_at DESC")),
    Index("idx_dataset_updates_event_key", "event_key", unique=True),
)

metric_runs = Table(
    "metric_runs",
    metadata,
    Column("id", NAME, primary_key=True),
    refers("metric_id", "metrics.id"),
    Column("metric_code", NAME, nullable=False),
    Column("status", WORD, nullable=False),
    stamp("requested_at"),
    Column("started_at", Moment),
    Column("finished_at", Moment),
    Column("last_heartbeat_at", Moment),
    Column("error", Text),
    Column("version_ts", NAME),
    Column("manifest_path", PATH),
    Column("row_count", Integer),
    CheckConstraint(one_of("status", list(RunState)), name="metric_runs_status_is_known"),
    Index("idx_metric_runs_metric_id", "metric_id"),
    Index("idx_metric_runs_status", "status"),
    partial_index("idx_metric_runs_pending_dependencies", "status", where="status = 'pending_dependencies'"),
    partial_index("idx_metric_runs_one_waiting", "metric_id", where=one_of("status", WAITING), unique=True),
)

metric_run_pending_datasets = Table(
    "metric_run_pending_datasets",
    metadata,
    refers("run_id", "metric_runs.id", primary_key=True),
    refers("dataset_id", "datasets.id", primary_key=True),
    Column("required_days", Integer, nullable=False, server_default="7"),
    refers("received_update_id", "dataset_updates.id", nullable=True),
    Column("received", Boolean, nullable=False, server_default=false()),
    Column("received_at", Moment),
    stamp(),
    Index("idx_metric_run_pending_datasets_run_id", "run_id"),
    Index("idx_metric_run_pending_datasets_dataset_id", "dataset_id"),
    partial_index("idx_metric_run_pending_datasets_pending", "run_id", "received", where="received = FALSE"),
)

run_dataset_updates = Table(
    "run_dataset_updates",
    metadata,
    refers("run_id", "metric_runs.id", primary_key=True),
    refers("dataset_update_id", "dataset_updates.id", primary_key=True),
    stamp(),
    Index("idx_run_dataset_updates_run_id", "run_id"),
    Index("idx_run_dataset_updates_dataset_update_id", "dataset_update_id"),
)

event_log = Table(
    "event_log",
    metadata,
    Column("event_key", PATH, primary_key=True),
    Column("event_type", String(100), nullable=False),
    Column("event_payload", Document, nullable=False),
    Column("processed_at", Moment),
    Column("run_id", NAME),
    stamp(),
    Index("idx_event_log_event_type", "event_type"),
    Index("idx_event_log_processed_at", "processed_at"),
)
