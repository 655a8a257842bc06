"""Jobs, and the runs, barriers and steps that they are made of."""

from sqlalchemy import Boolean, CheckConstraint, Column, Index, Integer, Table, Text, false

from tradex.models.states import WRITING, RunState
from tradex.models.tables.columns import NAME, WORD, Document, Moment, metadata, one_of, partial_index, refers, stamp

definitions = Table(
    "definitions",
    metadata,
    Column("hash", NAME, primary_key=True),
    Column("body", Text, nullable=False),
    stamp("used_at"),
)

# Workers read this to learn of the queues that a project file calls for.
queues = Table(
    "queues",
    metadata,
    Column("name", NAME, primary_key=True),
    Column("kind", WORD, nullable=False),
    Column("stage", NAME, nullable=False),
    Column("shard", Integer, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", NAME, primary_key=True),
    Column("client_id", NAME, nullable=False),
    refers("definition_hash", "definitions.hash"),
    Column("request", Document, nullable=False),
    Column("status", WORD, nullable=False),
    Column("wave", Integer, nullable=False, server_default="0"),
    # Results that were held back or are waiting: name -> why.
    Column("passed", Document, nullable=False),
    Column("blocked_by", Text),
    Column("plan_failures", Integer, nullable=False, server_default="0"),
    # The process that runs a local job. A job on Celery has none.
    Column("owner", NAME),
    Column("lease_until", Moment),
    Column("error", Text),
    stamp(),
    Column("finished_at", Moment),
    Index("idx_jobs_status", "status"),
)

runs = Table(
    "runs",
    metadata,
    Column("id", NAME, primary_key=True),
    refers("job_id", "jobs.id", nullable=True),
    Column("kind", WORD, nullable=False),
    Column("name", NAME, nullable=False),
    Column("status", WORD, nullable=False),
    Column("step_id", NAME),
    Column("request", Document),
    Column("summary", Document),
    Column("error", Text),
    Column("config_error", Boolean, nullable=False, server_default=false()),
    Column("deadline", Moment),
    stamp(),
    Column("started_at", Moment),
    Column("finished_at", Moment),
    Column("source_system", WORD),
    CheckConstraint(one_of("status", list(RunState)), name="runs_status_is_known"),
    Index("idx_runs_job_id", "job_id"),
    Index("idx_runs_step_id", "step_id"),
    Index("idx_runs_status", "status"),
    Index("idx_runs_name", "name", "created_at"),
    Index("idx_runs_created_at", "created_at"),
    # The writer's lock.
    partial_index("idx_runs_one_writer", "name", where=one_of("status", WRITING), unique=True),
)

barriers = Table(
    "barriers",
    metadata,
    Column("id", NAME, primary_key=True),
    refers("job_id", "jobs.id"),
    Column("position", Integer, nullable=False),
    Column("stage", NAME, nullable=False),
    Column("client_id", NAME, nullable=False),
    Column("table_name", NAME, nullable=False),
    Column("shard", Integer, nullable=False),
    Column("queue", NAME, nullable=False),
    Column("after", Document, nullable=False),
    Column("status", WORD, nullable=False),
    Column("chunks_sent", Integer, nullable=False),
    Column("chunks_done", Integer, nullable=False, server_default="0"),
    Column("error", Text),
    Column("closed_at", Moment),
    Index("idx_barriers_job_id", "job_id", "status"),
)

steps = Table(
    "steps",
    metadata,
    Column("id", NAME, primary_key=True),
    refers("job_id", "jobs.id"),
    refers("barrier_id", "barriers.id"),
    Column("kind", WORD, nullable=False),
    Column("payload", Document),
    Column("chunks", Integer, nullable=False),
    Column("status", WORD, nullable=False),
    Column("attempts", Integer, nullable=False, server_default="0"),
    Column("deaths", Integer, nullable=False, server_default="0"),
    Column("token", NAME),
    Column("worker", NAME),
    Column("lease_until", Moment),
    Column("not_before", Moment),
    Column("sent_at", Moment),
    Column("progress", Text),
    Column("error", Text),
    Column("started_at", Moment),
    Column("finished_at", Moment),
    Index("idx_steps_job_id", "job_id", "status"),
    Index("idx_steps_barrier_id", "barrier_id"),
)
