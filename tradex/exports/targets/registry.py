"""Which kind of target an export's `to` names."""

from pathlib import PurePath

from tradex.config.definition import Definition
from tradex.config.environment import expand
from tradex.errors import ConfigError
from tradex.exports.targets.base import Target
from tradex.registry import Registry

TARGETS = Registry[type[Target]](
    postgresql="tradex.exports.targets.postgres:Postgres",
    mysql="tradex.exports.targets.mysql:Mysql",
    sqlite="tradex.exports.targets.sqlite:Sqlite",
    duckdb="tradex.exports.targets.duckdb:Duckdb",
    xlsx="tradex.exports.targets.workbook:WorkbookTarget",
    folder="tradex.exports.targets.folder:Folder",
)
_SCHEMES = {"postgres": "postgresql", "mariadb": "mysql"}
_ENDINGS = {".duckdb": "duckdb", ".ddb": "duckdb", ".sqlite": "sqlite", ".sqlite3": "sqlite", ".db": "sqlite"}


def target_of(definition: Definition, name: str) -> Target:
    address = expand(definition.exports[name].to).strip()
    if (kind := _kind_of(address)) not in TARGETS:
        # The address may hold a password, so it is not repeated.
        problem = (
            "to names no place that TradeX has a driver for. Give a postgresql://, mysql://, sqlite:/// or s3:// "
            "URL, a folder, or a .duckdb or .xlsx file."
        )
        raise ConfigError(definition.located(problem, "exports", name, "to"))
    return TARGETS[kind](definition, name, address)


def _kind_of(address: str) -> str:
    scheme, is_url, _ = address.partition("://")
    ending = "" if address.endswith("/") else PurePath(address).suffix.lower()
    if is_url and scheme != "s3":
        backend = scheme.partition("+")[0]
        return _SCHEMES.get(backend, backend)
    # Such a text is a mistyped connection string, and must not become the name of a folder.
    if not address or "password=" in address.lower() or (not is_url and ":" in address.rpartition("@")[0]):
        return ""
    if ending in _ENDINGS:
        return "" if is_url else _ENDINGS[ending]
    return "xlsx" if ending == ".xlsx" else "folder"
