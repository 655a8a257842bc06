"""What a project file says of one dataset, beyond that dataset's own section."""

from collections.abc import Iterator

from tradex.config.definition import Definition
from tradex.expressions.rows.parser import Measure, RowFormula, parse_measure, parse_row
from tradex.publish.datasets import Head, Snapshot
from tradex.store.base import Store
from tradex.store.records import fingerprint

_SHAPING_KEYS = {
    *("kind", "read", "columns", "checks", "revisions"),
    *("event_time", "key", "replace_by", "load", "newest_by", "delete_when"),
    *("rename", "derive", "drop"),
    *("time", "code", "value", "series", "prefix", "vintage", "vintage_lag", "blanks", "names"),
}


def silver_fingerprint(definition: Definition, name: str) -> str:
    """Stands for all that decides which rows the runs of a dataset come to."""
    dataset = definition.datasets[name]
    # The other checks refuse a run or let it pass, and decide no row.
    ruled = dataset.model_copy(update={"checks": tuple(check for check in dataset.checks if check.is_strict_rule)})
    shaping = ruled.model_dump(mode="json", include=_SHAPING_KEYS, exclude_defaults=True)
    if dataset.load and dataset.orders_by:
        shaping["newest_by"] = dataset.orders_by
    if dataset.kind == "series" and dataset.max_loss:
        # It decides which withdrawals stand.
        shaping["max_loss"] = dataset.max_loss
    return fingerprint(shaping, dataset.partition_strategy, definition.timezone, dataset.effective_source.records)


def is_outdated(store: Store, definition: Definition, name: str, head: Head) -> bool:
    """Whether today's definition and rules would make other rows of a dataset's runs."""
    if head.definition != silver_fingerprint(definition, name):
        return True
    is_old_series = head.format_version == 1 and definition.datasets[name].kind == "series"
    return bool(is_old_series and head.snapshot and Snapshot.load(store, head.snapshot).corrections)


def used_columns(definition: Definition, name: str) -> tuple[frozenset[str], frozenset[str]]:
    """The columns that results read from a dataset, and those that they use as numbers."""
    used: set[str] = set()
    numeric: set[str] = set()
    for use in _uses(definition, name):
        if isinstance(use, str):
            used.add(use)
        else:
            used |= use.columns
            numeric |= use.numeric_columns
    return frozenset(used), frozenset(numeric)


def spelt_columns(definition: Definition, name: str) -> frozenset[str]:
    """The used columns, less those that may be meant for a lookup table that this dataset is joined to."""
    elsewhere: set[str] = set()
    for aggregator in definition.aggregators.values():
        if aggregator.source == name and aggregator.join:
            elsewhere.update(*(parse_row(text).columns for text in aggregator.by.values()))
    for report in definition.reports.values():
        if report.source == name and report.join:
            elsewhere.update(report.select)
    return used_columns(definition, name)[0] - elsewhere


def _uses(definition: Definition, name: str) -> Iterator[RowFormula | Measure | str]:
    dataset = definition.datasets[name]
    yield from map(parse_row, (*dataset.rules, *dataset.replace_by))
    for aggregator in definition.aggregators.values():
        if aggregator.source == name:
            yield from (parse_row(definition.filters[filter_name]) for filter_name in aggregator.filters)
            yield from map(parse_row, aggregator.by.values())
            yield from map(parse_measure, aggregator.measures.values())
            yield from (column for pairs in aggregator.join.values() for column in pairs)
        if name in aggregator.join:
            yield from aggregator.join[name].values()
            yield from (column for text in aggregator.by.values() for column in parse_row(text).columns)
            yield from (column for text in aggregator.measures.values() for column in parse_measure(text).columns)
    for report in definition.reports.values():
        if report.source == name:
            yield from (parse_row(definition.filters[filter_name]) for filter_name in report.filters)
            yield from map(parse_row, (*report.derive.values(), *([report.where] if report.where else [])))
            yield from (column for pairs in report.join.values() for column in pairs)
            yield from (report.top.by, *report.top.per) if report.top else ()
        if report.source == name or name in report.join:
            yield from (*report.select, *report.join.get(name, {}).values())
