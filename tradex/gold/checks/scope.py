"""Which checks a dataset or result has, and what else they read. Every run asks, so this imports no engine."""

from collections.abc import Collection, Iterator, Mapping

from tradex.config.checks import Check
from tradex.config.definition import Definition
from tradex.config.expansion import KeyPath
from tradex.errors import ConfigError
from tradex.gold.published import Published
from tradex.store.records import fingerprint


def checks_of(definition: Definition, name: str) -> dict[KeyPath, Check]:
    """The checks that need all the rows, by their keys in the project. A report's `key` is one."""
    section = f"{definition.kind_of(name)}s"
    spec = definition.datasets.get(name) or definition.result(name)
    found: dict[KeyPath, Check] = {(section, name, "checks", place): one for place, one in spec.table_checks.items()}
    if name in definition.reports and (key := definition.reports[name].key):
        return {(section, name, "key"): Check(unique=key), **found}
    return found


def tables_of(definition: Definition, path: KeyPath, check: Check) -> list[str]:
    """The tables that one check names. May raise ConfigError."""
    if not check.sql:
        return list(check.references)
    from tradex.gold.sql.engine import history_names, table_names

    try:
        names = table_names(check.sql, definition)
        if past := history_names(check.sql, definition):
            raise ConfigError(f"a check cannot read history.{past[0]}. Read it in a report, and put the check on that.")
    except ConfigError as error:
        raise ConfigError(f"{definition.where(*path)}: {error}") from None
    is_dataset = path[0] == "datasets"
    if not all(name in definition.datasets if is_dataset else definition.has_rows(name) for name in names):
        readable = "datasets" if is_dataset else "datasets, reports and metrics"
        raise ConfigError(f"{definition.where(*path)}: this check can read only {readable}. Put it on a report.")
    return names


def others_read(definition: Definition, name: str) -> list[str]:
    """The other tables that the checks of a dataset or result read. May raise ConfigError."""
    read = (
        table for path, check in checks_of(definition, name).items() for table in tables_of(definition, path, check)
    )
    return [table for table in dict.fromkeys(read) if table != name]


def dataset_basis(published: Published, name: str) -> str:
    """Stands for all but a dataset's own rows that decides how its checks come out. Empty if it has none."""
    definition = published.definition
    if not (checks := checks_of(definition, name)):
        return ""
    others = [(other, pin and pin.digest) for other in others_read(definition, name) for pin in [published.pin(other)]]
    asked = [check.model_dump(exclude_defaults=True) for check in checks.values()]
    return fingerprint(asked, others, definition.timezone)


def loading_order(definition: Definition, names: Collection[str]) -> Iterator[list[str]]:
    """Datasets in waves, each after those that its checks read."""
    waiting = {name: set(datasets_read(definition, name)) for name in names}
    while waiting:
        wave = [name for name, read in waiting.items() if read.isdisjoint(waiting)] or _in_circles(definition, waiting)
        yield wave
        waiting = {name: read for name, read in waiting.items() if name not in wave}


def _in_circles(definition: Definition, waiting: Mapping[str, set[str]]) -> list[str]:
    """Which go first when each waits for another: some that read each other, and none that only reads those."""
    reached = {name: read & waiting.keys() for name, read in waiting.items()}
    for between, further in reached.items():
        for read in reached.values():
            if between in read:
                read |= further
    circles = [name for name, read in reached.items() if all(name in reached[other] for other in read)]

    def may_refuse(name: str) -> bool:
        checks = checks_of(definition, name).items()
        read = {table for path, one in checks if one.severity == "error" for table in tables_of(definition, path, one)}
        return not (read - {name}).isdisjoint(waiting)

    # The first ones are checked against old rows, which does less harm where it only warns.
    return [name for name in circles if not may_refuse(name)] or circles


def datasets_read(definition: Definition, name: str) -> list[str]:
    """`others_read` of a dataset. A check that is wrong reads none, and fails the dataset's own run."""
    try:
        return others_read(definition, name)
    except ConfigError:
        return []
