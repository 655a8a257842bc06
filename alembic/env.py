"""TradeX runs these migrations itself, on a connection that holds the ledger's turn."""

from alembic import context

from tradex.models.tables.columns import metadata

context.configure(
    connection=context.config.attributes["connection"],
    target_metadata=metadata,
    render_as_batch=True,
)
with context.begin_transaction():
    context.run_migrations()
