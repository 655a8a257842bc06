"""What a database holds, for `tradex init`."""

import re

import sqlalchemy as sa
from msgspec import Struct

from tradex.config.environment import VARIABLE
from tradex.sources.database.sessions import snapshot
from tradex.sources.database.urls import SECRET_OPTION, database_url

_SYSTEM_SCHEMAS = re.compile(r"information_schema$|pg_|_timescaledb")
_PASSWORD = re.compile(r"(://[^:/@]*:)([^@]+)@")
_OPTION = re.compile(r"(?<=[?&])(\w+)=([^&]+)")


class TableOutline(Struct, frozen=True):
    # With its schema, unless that is the default.
    name: str
    key: list[str]
    # The columns of times and dates, each with whether it may be blank.
    times: dict[str, bool]


def outline_tables(url: str) -> list[TableOutline]:
    with snapshot(url, "the list of tables") as session:
        inspector = sa.inspect(session.connection)
        # Elsewhere, another schema is another database.
        others = inspector.get_schema_names() if inspector.dialect.name == "postgresql" else []
        others = [name for name in others if name != inspector.default_schema_name and not _SYSTEM_SCHEMAS.match(name)]
        outlines = []
        for schema in (None, *others):
            keys = inspector.get_multi_pk_constraint(schema)
            for (_, table), columns in sorted(inspector.get_multi_columns(schema).items(), key=lambda item: item[0][1]):
                times = {c["name"]: c["nullable"] for c in columns if isinstance(c["type"], sa.DateTime | sa.Date)}
                key = keys[schema, table]["constrained_columns"]
                outlines.append(TableOutline(f"{schema}.{table}" if schema else table, key, times))
        return outlines


def without_secrets(url: str) -> str:
    """The URL with a variable, named after the database, for its password and any other secret."""
    stem = re.sub(r"\W", "_", (database_url(url).database or "").upper(), flags=re.ASCII).lstrip("_0123456789") or "DB"

    def variable(written: str, name: str) -> str:
        return written if VARIABLE.fullmatch(written) else f"${{{stem}_{name.upper()}}}"

    url = _PASSWORD.sub(lambda login: f"{login[1]}{variable(login[2], 'password')}@", url)
    return _OPTION.sub(lambda o: f"{o[1]}={variable(o[2], o[1])}" if SECRET_OPTION.search(o[1]) else o[0], url)
