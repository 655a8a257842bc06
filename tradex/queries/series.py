"""Finding series, and one series beside what was known of it earlier."""

import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from operator import attrgetter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import from_micros
from tradex.columnar.arrays import is_true, take
from tradex.gold.graph import Graph
from tradex.instants import first_instant
from tradex.models.catalog import SeriesLabel
from tradex.publish.datasets import Projection, Snapshot
from tradex.queries.changes import ADDED, CHANGE, REMOVED, REVISED, changes
from tradex.queries.names import Named
from tradex.queries.paging import Listed
from tradex.queries.rows import RowReader
from tradex.queries.selection import EVERYTHING, Selection, chosen
from tradex.silver import series_states
from tradex.silver.series.observations import TIME, VALUE
from tradex.silver.views import View


class SeriesEntry(Struct, frozen=True):
    code: str
    # The dataset or report that has it. A metric has itself.
    holder: str
    name: str | None
    unit: str | None
    is_metric: bool = False
    observations: int = 0
    first: datetime | None = None
    last: datetime | None = None
    latest: float | None = None


_LABELS = ("code", "holder", "name", "unit")
_COLUMNS = {name: attrgetter(name) for name in SeriesEntry.__struct_fields__}


def described(graph: Graph, holder: str) -> dict[str, SeriesLabel]:
    if metric := graph.definition.metrics.get(holder):
        return {holder: SeriesLabel(holder, metric.description, metric.unit)}
    found = graph.published.get(holder)
    specs = Snapshot.load(graph.published.store, found.snapshot).described if isinstance(found, Projection) else ()
    return {spec.code: spec for spec in specs}


def has_words(words: str, *texts: str | None) -> bool:
    """Whether each word is in one of the texts, whatever its case and accents."""

    def folded(text: str) -> str:
        return "".join(c for c in unicodedata.normalize("NFKD", text.casefold()) if not unicodedata.combining(c))

    whole = " ".join(filter(None, texts))
    whole = whole.lower() if whole.isascii() else folded(whole)
    return all(word in whole for word in folded(words).split())


def named_series(graph: Graph, words: str, holder: str | None = None) -> list[SeriesEntry]:
    """The series and metrics whose code, name or holder has each of the words, without their values."""
    pairs = [(code, one) for code, holders in graph.holders.items() for one in holders]
    pairs = [
        pair for pair in (*pairs, *((name, name) for name in graph.definition.metrics)) if holder in (None, pair[1])
    ]
    specs = {one: described(graph, one) for one in {one for _, one in pairs}}
    labels = ((one, specs[one].get(code) or SeriesLabel(code)) for code, one in sorted(pairs))
    found = ((one, s) for one, s in labels if has_words(words, s.code, one, s.name))
    return [SeriesEntry(s.code, one, s.name, s.unit, one in graph.definition.metrics) for one, s in found]


def find_series(
    reader: RowReader, words: str, holder: str | None, number: int, selection: Selection = EVERYTHING
) -> Listed[SeriesEntry]:
    """One page of `named_series`. Values are read for that page alone, unless the selection asks about them."""
    entries, selection = named_series(reader.graph, words, holder), replace(selection, words=())
    selection.require_columns(list(_COLUMNS))
    if {selection.sort, *(one.column for one in selection.filters)} - {None, *_LABELS}:
        return Listed.of(chosen(with_values(reader, entries), _COLUMNS, selection), number)
    page = Listed.of(chosen(entries, _COLUMNS, selection), number)
    return replace(page, entries=with_values(reader, page.entries))


def with_values(reader: RowReader, entries: Sequence[SeriesEntry]) -> list[SeriesEntry]:
    asked, found = defaultdict(list), {}
    for entry in entries:
        asked[entry.holder].append(entry.holder if entry.is_metric else f"{entry.holder}:{entry.code}")
    for holder, names in asked.items():
        if reader.graph.published.get(holder) is None:
            continue
        table = reader.whole(names).table()
        if not table.num_rows:
            continue
        starts = np.flatnonzero(np.append(True, is_true(pc.not_equal(table["series"][1:], table["series"][:-1]))))
        counts = np.diff(starts, append=table.num_rows)
        firsts, lasts = take(table, starts)[TIME].to_pylist(), take(table, starts + counts - 1).to_pylist()
        for count, first, last in zip(counts.tolist(), firsts, lasts, strict=True):
            found[holder, last["series"]] = count, first, last[TIME], last[VALUE]
    return [
        SeriesEntry(e.code, e.holder, e.name, e.unit, e.is_metric, *found.get((e.holder, e.code), ())) for e in entries
    ]


def revisions(then: pa.Table, now: pa.Table) -> dict[str, pa.Table]:
    """The observations of one series that were added, revised and removed since, newest first."""
    changed = changes(then.drop_columns("series"), now.drop_columns("series"), [TIME]).sort_by([(TIME, "descending")])
    kinds = (ADDED, REVISED, REMOVED)
    return {kind: changed.filter(pc.equal(changed[CHANGE], kind)).drop_columns(CHANGE) for kind in kinds}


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
