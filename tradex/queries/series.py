"""Finding series, and one series beside what was known of it earlier."""

from collections import defaultdict
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from tradex.clock import from_micros
from tradex.gold.graph import Graph
from tradex.instants import first_instant
from tradex.models.catalog import SeriesLabel
from tradex.publish.datasets import Projection, Snapshot
from tradex.queries.changes import CHANGE, REVISED, changes
from tradex.queries.names import Named
from tradex.queries.paging import PAGE_ROWS, place
from tradex.queries.rows import RowReader
from tradex.silver import series_states
from tradex.silver.series.observations import TIME, VALUE
from tradex.silver.views import View


class SeriesEntry(Struct, frozen=True):
    code: str
    # The dataset or report that has it.
    holder: str
    name: str | None
    unit: str | None
    observations: int
    first: datetime | None
    last: datetime | None
    latest: float | None


class SeriesPage(Struct, frozen=True):
    number: int
    pages: int
    total: int
    start: int
    entries: list[SeriesEntry]


def described(graph: Graph, holder: str) -> dict[str, SeriesLabel]:
    found = graph.published.get(holder)
    specs = Snapshot.load(graph.published.store, found.snapshot).described if isinstance(found, Projection) else ()
    return {spec.code: spec for spec in specs}


def find_series(reader: RowReader, words: str, holder: str | None, number: int) -> SeriesPage:
    """One page of the series whose code, name or holder has each of the words."""
    graph, wanted = reader.graph, words.casefold().split()
    pairs = [(code, one) for code, holders in graph.holders.items() for one in holders if holder in (None, one)]
    specs = {one: described(graph, one) for one in {one for _, one in pairs}}

    def matches(code: str, one: str) -> bool:
        spec = specs[one].get(code)
        text = f"{code} {one} {spec.name if spec and spec.name else ''}".casefold()
        return all(word in text for word in wanted)

    pairs = sorted(pair for pair in pairs if matches(*pair))
    number, pages, start = place(len(pairs), number)
    shown, by_holder = pairs[start : start + PAGE_ROWS], defaultdict(list)
    for code, one in shown:
        by_holder[one].append(code)
    tables = {one: reader.whole([f"{one}:{code}" for code in codes]).table() for one, codes in by_holder.items()}
    entries = [_entry(code, one, specs[one].get(code), tables[one]) for code, one in shown]
    return SeriesPage(number, pages, len(pairs), start, entries)


def _entry(code: str, holder: str, spec: SeriesLabel | None, table: pa.Table) -> SeriesEntry:
    own = table.filter(pc.equal(table["series"], code))
    first, last, latest = (own[TIME][0], own[TIME][-1], own[VALUE][-1]) if own.num_rows else [pa.scalar(None)] * 3
    name, unit = (spec.name, spec.unit) if spec else (None, None)
    return SeriesEntry(code, holder, name, unit, own.num_rows, first.as_py(), last.as_py(), latest.as_py())


def revisions(then: pa.Table, now: pa.Table) -> pa.Table:
    """The observations of one series that have another value now, newest first."""
    changed = changes(then.drop_columns("series"), now.drop_columns("series"), [TIME])
    revised = changed.filter(pc.equal(changed[CHANGE], REVISED)).drop_columns(CHANGE)
    return revised.sort_by([(TIME, "descending")])


def vintages(graph: Graph, named: Named) -> list[datetime]:
    """The moments at which more became known of a series or a metric, oldest first."""
    names = graph.upstream([named.name])
    asked: dict[str, set[str]] = defaultdict(set)
    for holder, code in (provider for name in names for provider in graph.needs(name).providers.values()):
        asked[holder].add(code)
    if named.code:
        asked[named.name].add(named.code)
    found: set[int] = set()
    for name in names & graph.definition.datasets.keys():
        projection = graph.published.get(name)
        if isinstance(projection, Projection) and projection.series_codes:
            view = View.of(graph.published.store, projection.snapshot, None)
            found.update(series_states.vintages_in(series_states.whole_history(view, asked.get(name) or None)).tolist())
        elif isinstance(projection, Projection):
            found |= {first_instant(version, "UTC") for version in projection.projected_versions}
    return [from_micros(instant) for instant in sorted(found)]
