"""What a name that a user gives stands for."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from msgspec import Struct
from msgspec.structs import replace

from tradex.config.names import name_problem
from tradex.errors import ConfigError, MissingObjectError, TradexError, suggest
from tradex.gold.graph import Graph
from tradex.instants import VERSION
from tradex.publish.datasets import Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout, ResultKind, ResultLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Result

_RESULT_KINDS: tuple[ResultKind, ...] = ("report", "metric")


class Named(Struct, frozen=True):
    """A dataset, report or metric, or one series of it."""

    name: str
    layout: DatasetLayout | ResultLayout
    current: Projection | Result | None
    code: str | None = None

    @property
    def holds_series(self) -> bool:
        return bool(self.code or (self.current and self.current.series_codes))

    def require_data(self) -> Projection | Result:
        if self.current is None:
            then = ", then `tradex project` if auto_project is off" if isinstance(self.layout, DatasetLayout) else ""
            raise TradexError(
                f"{self.name} has no published data yet. Run `tradex run`{then}; `tradex status` says more."
            )
        return self.current


def expand(graph: Graph, names: Iterable[str]) -> list[str]:
    """The names, with the series and metrics that match in the place of each pattern, such as `PX.*`."""
    return list(dict.fromkeys(match for name in names for match in _matches(graph, name)))


def _matches(graph: Graph, name: str) -> list[str]:
    holder, _, code = name.partition(":")
    if not {"*", "?"} & set(name) or name in graph.holders or holder in graph.holders.get(code, ()):
        return [name]
    if code and holder in graph.published.series_sources:
        known = [f"{holder}:{held}" for held, holders in graph.holders.items() if holder in holders]
    else:
        known = [*graph.holders, *graph.definition.metrics]
    # Brackets are common in codes, so they stand for themselves.
    if found := sorted(one for one in known if fnmatchcase(one, name.replace("[", "[[]"))):
        return found
    raise ConfigError(f'No series or metric matches "{name}".{suggest(name, known)}')


def find(graph: Graph, name: str) -> Named:
    """Look up a name, a series' code, or `holder:code`."""
    definition, published = graph.definition, graph.published
    if name in definition.datasets:
        return Named(name, published.layout(name), published.get(name))
    if name in definition.reports or name in definition.metrics:
        return Named(name, ResultLayout(definition.result_kind(name), name), published.get(name))
    holder, _, code = name.partition(":")
    is_qualified = holder in graph.holders.get(code, ())
    holders = [holder] if is_qualified else graph.holders.get(name, [])
    if len(holders) > 1:
        raise ConfigError(
            f'"{name}" is in {len(holders)} datasets. Say which: {" or ".join(f"{h}:{name}" for h in holders)}.'
        )
    if holders:
        found = find(graph, holders[0])
        return Named(found.name, found.layout, found.current, code if is_qualified else name)
    if removed := _removed(graph, name):
        return removed
    if name in definition.aggregators:
        raise ConfigError(f'"{name}" is an aggregator. To see its rows, add a report: {{from: {name}}}.')
    offer = suggest(name, [*definition.datasets, *graph.results, *graph.holders])
    raise ConfigError(f'There is no dataset, series, report or metric "{name}".{offer}')


def in_version(graph: Graph, named: Named, version: str) -> Named:
    """A dataset or result as one of its versions has it."""
    store, layout, current = graph.published.store, named.layout, named.require_data()
    try:
        if not VERSION.fullmatch(version):
            raise FileNotFoundError
        if not isinstance(layout, DatasetLayout):
            is_current = isinstance(current, Result) and current.version_ts == version
            return named if is_current else replace(named, current=Result.load(store, layout.manifest(version)))
        found = Version.load(store, layout.version_manifest(version))
        snapshot = Snapshot.load(store, found.snapshot)
    except (MissingObjectError, FileNotFoundError):
        raise ConfigError(
            f"{named.name} has no version {version}. `tradex versions {named.name}` lists them."
        ) from None
    state = {"snapshot": found.snapshot, "digest": snapshot.digest, "watermark": found.watermark, "last": snapshot.last}
    earlier = current.replace(version_id=version, changed_in=version, total_data_points=found.total_rows, **state)
    return replace(named, current=earlier)


def _removed(graph: Graph, name: str) -> Named | None:
    """A dataset or result that is no longer in the project file, but still in the store."""
    store = graph.published.store
    if name_problem(name):
        return None
    for layout in (DatasetLayout(name), DatasetLayout(name, external=True)):
        if projection := read_pointer(store, layout.projection, Projection).value:
            return Named(name, layout, projection)
    for kind in _RESULT_KINDS:
        if result := read_pointer(store, ResultLayout(kind, name).current, Result).value:
            return Named(name, result.layout, result)
    return None
