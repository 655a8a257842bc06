import pytest
from alembic import command
from alembic.script import ScriptDirectory
from sqlalchemy import MetaData, inspect, text

from tradex.errors import StoreError
from tradex.models import migrations
from tradex.models.ledger import Ledger


def schema_of(db):
    found = inspect(db)

    def spelt(items):
        return sorted(repr(sorted((key, _spell(value)) for key, value in item.items())) for item in items)

    indexes = (
        "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
        if db.dialect.name == "sqlite"
        else "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'"
    )
    parts = (
        found.get_columns,
        found.get_foreign_keys,
        found.get_check_constraints,
        found.get_unique_constraints,
    )
    tables = {
        table: [found.get_pk_constraint(table), *(spelt(get(table)) for get in parts)]
        for table in found.get_table_names()
        if table != "alembic_version"
    }
    return tables, sorted(db.scalars(text(indexes)))


def _spell(value):
    return repr(value) if hasattr(value, "python_type") else str(value)


def test_the_migrations_give_the_schema_that_a_new_ledger_gets(url):
    ledger = Ledger(url)
    with ledger.write() as db:
        created = schema_of(db)
        everything = MetaData()
        everything.reflect(db)
        everything.drop_all(db)
        config = migrations.alembic_config(db)
        command.upgrade(config, "head")
        assert schema_of(db) == created
        assert ScriptDirectory.from_config(config).get_current_head() == migrations.HEAD
        assert migrations.is_current(db)
    ledger.close()


def test_a_ledger_from_a_later_release_is_refused(url):
    ledger = Ledger(url)
    with ledger.write() as db:
        db.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    ledger.close()
    with pytest.raises(StoreError, match="later TradeX"):
        Ledger(url)
