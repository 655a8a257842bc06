"""Bringing a ledger to the schema of this release."""

from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import Column, Connection, MetaData, String, Table, inspect, select

from tradex.errors import StoreError
from tradex.models.tables import columns, control, jobs, state

if TYPE_CHECKING:
    from alembic.config import Config

# The newest revision under alembic/versions. Knowing it spares a current ledger Alembic's import.
HEAD = "0002"
TABLE_MODULES = (control, jobs, state)

_version = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


def _revision(db: Connection) -> str | None:
    return db.scalar(select(_version.c.version_num)) if inspect(db).has_table(_version.name) else None


def is_current(db: Connection) -> bool:
    return _revision(db) == HEAD


def upgrade(db: Connection) -> None:
    revision = _revision(db)
    if revision == HEAD:
        return
    if revision is None:
        # A test holds this equal to running every migration, which takes ten times as long.
        if db.dialect.name == "postgresql":
            columns.for_postgresql()
        columns.metadata.create_all(db, checkfirst=False)
        _version.create(db, checkfirst=True)
        db.execute(_version.insert().values(version_num=HEAD))
        return
    if revision > HEAD:
        raise StoreError(f"The ledger has schema {revision}, from a later TradeX. Upgrade this one.")
    from alembic import command

    command.upgrade(alembic_config(db), "head")


def alembic_config(db: Connection) -> "Config":
    from alembic.config import Config

    package = Path(__file__).parent.parent
    packaged = package / "_alembic"
    scripts = packaged if (packaged / "env.py").exists() else package.parent / "alembic"
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(scripts).replace("%", "%%"))
    return config
