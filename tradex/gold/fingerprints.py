"""Fingerprints of the definitions of filters, aggregators and results. They are stored, so none may ever change."""

from collections.abc import Collection, Sequence

from tradex.config.definition import Definition
from tradex.expressions.metrics.nodes import REAL_TIME, SeriesRef
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.rows.parser import parse_measure, parse_row
from tradex.store.records import fingerprint


def filters_fingerprint(definition: Definition, names: Sequence[str]) -> str:
    return fingerprint([parse_row(definition.filters[name]).canonical for name in names], definition.timezone)


def aggregator_fingerprint(definition: Definition, name: str) -> str:
    aggregator = definition.aggregators[name]
    return fingerprint(
        aggregator.source,
        filters_fingerprint(definition, aggregator.filters),
        aggregator.join,
        {column: parse_row(text).canonical for column, text in aggregator.by.items()},
        {column: parse_measure(text).canonical for column, text in aggregator.measures.items()},
    )


def report_fingerprint(definition: Definition, name: str) -> str:
    report = definition.reports[name]
    source = report.source or ""
    return fingerprint(
        report.model_dump(mode="json", exclude={"description", "filters", "alert_when", "keep"}, exclude_defaults=True),
        filters_fingerprint(definition, report.filters),
        aggregator_fingerprint(definition, source) if source in definition.aggregators else None,
    )


def metric_fingerprint(definition: Definition, name: str) -> str:
    metric, (formula, *rest) = definition.metrics[name], _what_gives_values(definition, name)
    checks = [check.model_dump(exclude_defaults=True) for check in metric.checks]
    return fingerprint(formula, checks, metric.reprocess_window, *rest)


def formula_fingerprint(definition: Definition, name: str) -> str:
    """Of a metric, without its checks and its window."""
    return fingerprint(*_what_gives_values(definition, name))


def _what_gives_values(definition: Definition, name: str) -> tuple[object, ...]:
    metric = definition.metrics[name]
    formula = parse_metric(metric.expression).canonical
    # These are worked out again for each vintage, so their formulas are a part of this one.
    inner = [definition.metrics[str(ref)] for ref in real_time_refs(definition, name) if str(ref) in definition.metrics]
    formulas = (parse_metric(one.expression).canonical for one in inner)
    return (formula, definition.timezone, *formulas)


def real_time_refs(definition: Definition, name: str, functions: Collection[str] = REAL_TIME) -> list[SeriesRef]:
    """The series that a metric reads inside `first_release` or `known`, through any metrics between."""
    refs = parse_metric(definition.metrics[name].expression).refs_in(functions)
    for ref in refs:
        if metric := definition.metrics.get(str(ref)):
            refs.extend(inner for inner in parse_metric(metric.expression).refs if inner not in refs)
    return refs
