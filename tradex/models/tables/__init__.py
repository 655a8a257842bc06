"""The schema. A change here needs a revision under alembic/versions."""
