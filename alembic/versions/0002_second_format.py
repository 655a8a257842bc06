"""Bring the ledger to format 2."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

NAME = sa.String(255)


def upgrade() -> None:
    op.add_column("runs", sa.Column("source_system", sa.String(50)))
    op.create_table(
        "identity",
        sa.Column("id", sa.Integer(), autoincrement=False, nullable=False),
        sa.Column("ledger_id", NAME, nullable=False),
        sa.Column("store_id", NAME),
        sa.Column("store_url", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
