"""The view of several series side by side."""

from functools import reduce

import pyarrow as pa

from tradex.charts.chart import MOST_LINES
from tradex.errors import ConfigError
from tradex.queries.names import find
from tradex.queries.paging import page_of
from tradex.queries.selection import Selection
from tradex.queries.series import SeriesEntry, described, named_series
from tradex.silver.series.observations import TIME, VALUE
from tradex.web.views import Data
from tradex.web.visit import NotFoundError, Visit
from tradex.writers.rows import Rows

_MOST_OFFERS = 30


def reference(entry: SeriesEntry) -> str:
    """A series or a metric, as `with=` and `show` name it."""
    return entry.code if entry.is_metric else f"{entry.holder}:{entry.code}"


def compare(visit: Visit) -> Data:
    reader, words = visit.reader, visit.query.pop("add", None)
    offers = named_series(reader.graph, words) if words else []
    exact = [
        one for one in offers if (words or "").strip().casefold() in (one.code.casefold(), (one.name or "").casefold())
    ]
    if len(exact) == 1 or len(offers) == 1:
        visit.compared, offers, words = (
            list(dict.fromkeys([*visit.compared, reference((exact or offers)[0])])),
            [],
            None,
        )
    if len(visit.compared) > MOST_LINES:
        raise ConfigError(f"A chart has room for {MOST_LINES} series. Go back, and choose fewer.")
    entries = [_entry(visit, name) for name in visit.compared]
    codes = [entry.code for entry in entries]
    labels = [one.code if [*codes, TIME].count(one.code) == 1 else f"{one.holder}:{one.code}" for one in entries]
    columns = [
        reader.whole([reference(entry)], visit.as_of).table().select([TIME, VALUE]).rename_columns([TIME, label])
        for entry, label in zip(entries, labels, strict=True)
        if reader.graph.published.get(entry.holder)
    ]
    values, page, selection = None, None, visit.selection
    if columns:
        values = Rows.of(reduce(_side_by_side, columns).sort_by(TIME))
        selection = selection if selection.sort else Selection(selection.words, selection.filters, TIME, True)
        page = page_of(Rows.of(reader.within(values.table(), TIME, visit.span)), visit.page_number(), selection)
    return {"series": entries, "wanted": words, "offers": offers[:_MOST_OFFERS], "values": values, "page": page}


def _side_by_side(left: pa.Table, right: pa.Table) -> pa.Table:
    return left.join(right.cast(right.schema.set(0, left.schema.field(TIME))), TIME, join_type="full outer")


def _entry(visit: Visit, name: str) -> SeriesEntry:
    named = find(visit.reader.graph, name)
    is_metric = named.name in visit.definition.metrics
    if not (named.code or is_metric):
        raise NotFoundError(f"{name} is not one series, so it cannot be compared.")
    code = named.code or named.name
    spec = described(visit.reader.graph, named.name).get(code)
    return SeriesEntry(code, named.name, spec.name if spec else None, spec.unit if spec else None, is_metric)
