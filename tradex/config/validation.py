"""What no single section can check: references between definitions, cycles, formulas and schedules."""

from collections.abc import Callable, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from zoneinfo import ZoneInfo, available_timezones

from tradex.config.checks import Check
from tradex.config.datasets import Dataset
from tradex.config.definition import Definition
from tradex.config.expansion import KeyPath
from tradex.config.names import Problem, name_problems
from tradex.config.results import Aggregator, Report
from tradex.config.schedule import check_schedule
from tradex.errors import ConfigError, suggest
from tradex.expressions.metrics.parser import parse_metric
from tradex.expressions.rows.parser import parse_measure, parse_row


def problems_in(definition: Definition) -> Iterator[Problem]:
    """Each thing that is wrong, with the key that it belongs to."""
    yield from _timezone(("timezone",), definition.timezone)
    yield from name_problems(definition)
    for name, dataset in definition.datasets.items():
        yield from _dataset(("datasets", name), dataset)
        yield from _checks(definition, ("datasets", name), dataset.checks)
    yield from _formulas(("filters",), definition.filters)
    for name, aggregator in definition.aggregators.items():
        yield from _aggregator(definition, ("aggregators", name), aggregator)
    for name, report in definition.reports.items():
        yield from _report(definition, ("reports", name), report)
    inputs = {
        name: [report.source]
        for name, report in definition.reports.items()
        if report.source and report.source not in definition.aggregators
    }
    yield from _cycle("reports", "from", inputs, "Make one of them read a dataset or an aggregator.")
    yield from _metrics(definition)
    for name, export in definition.exports.items():
        for place, pattern in enumerate(export.of):
            if not definition.matching(pattern):
                missing = f'There is no dataset, report or metric "{pattern}".'
                yield ("exports", name, "of", place), missing + suggest(pattern, definition.matching("*"))


def _timezone(path: KeyPath, name: str) -> Iterator[Problem]:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        zones = available_timezones()
        same_city = [zone for zone in zones if zone.lower().endswith(f"/{name.lower().replace(' ', '_')}")]
        yield path, f'"{name}" is not a time zone.{suggest(min(same_city, default=name), zones)}'


def _dataset(path: KeyPath, dataset: Dataset) -> Iterator[Problem]:
    if zone := dataset.read.timezone:
        yield from _timezone((*path, "read", "timezone"), zone)
        if len(dataset.event_time) > 1:
            formula = 'concat(`{}`, " ", `{}`)'.format(*dataset.event_time)
            text = f"columns: {{{dataset.event_time[1]}: text}}"
            advice = f"Join them first: {text}, derive: {{at: '{formula}'}} and event_time: at."
            yield (*path, "read", "timezone"), f"A date and a time in two columns are in the project's zone. {advice}"
    yield from _formulas((*path, "replace_by"), dataset.replace_by)
    if dataset.delete_when is not None:
        yield from _attempt((*path, "delete_when"), parse_row, dataset.delete_when)
    faults = list(_formulas((*path, "derive"), dataset.derive))
    yield from faults or _spellings((*path, "derive"), dataset)
    for index, column in enumerate(dataset.drop):
        for key in ("key", "event_time"):
            if column.casefold() in map(str.casefold, getattr(dataset, key)):
                yield (*path, "drop", index), f'"{column}" is in {key}, so it cannot be dropped. Remove it from one.'
    if dataset.schedule is not None:
        yield from _attempt((*path, "schedule"), check_schedule, dataset.schedule)
    for below, message in dataset.effective_source.problems(dataset):
        yield (*path, *below), message


def _spellings(path: KeyPath, dataset: Dataset) -> Iterator[Problem]:
    """A dataset's columns are the same in any letter case, so `amount` cannot be derived beside `Amount`."""
    read = sorted({column for text in dataset.derive.values() for column in parse_row(text).columns})
    named = (*dataset.derive, *read, *dataset.drop, *dataset.key, *dataset.event_time, *dataset.columns)
    for name in dataset.derive:
        if other := next((one for one in named if one != name and one.casefold() == name.casefold()), None):
            advice = f'To overwrite it, write "{name}" in both places. For a new column, choose another name.'
            yield (*path, name), f'"{name}" and "{other}" are one column, since letter case does not count. {advice}'


def _aggregator(definition: Definition, path: KeyPath, aggregator: Aggregator) -> Iterator[Problem]:
    source = aggregator.source
    if source not in definition.datasets:
        if definition.kind_of(source):
            yield (
                (*path, "from"),
                f'An aggregator reads a dataset, and "{source}" is not one. Use a sql report.',
            )
        else:
            yield (*path, "from"), f'There is no dataset "{source}".{suggest(source, definition.datasets)}'
    yield from _filters_and_joins(definition, path, aggregator)
    yield from _formulas((*path, "by"), aggregator.by)
    yield from _formulas((*path, "measures"), aggregator.measures, parse_measure)


def _report(definition: Definition, path: KeyPath, report: Report) -> Iterator[Problem]:
    if report.source in definition.metrics:
        yield (*path, "from"), f'"{report.source}" is a metric. Read it with sql: SELECT … instead of from.'
    elif report.source and not definition.kind_of(report.source):
        valid = [*definition.datasets, *definition.aggregators, *(definition.reports.keys() - {path[-1]})]
        missing = f'There is no dataset, aggregator or report "{report.source}".'
        yield (*path, "from"), missing + suggest(report.source, valid)
    yield from _filters_and_joins(definition, path, report)
    yield from _formulas((*path, "derive"), report.derive)
    if report.where is not None:
        yield from _attempt((*path, "where"), parse_row, report.where)
    yield from _checks(definition, path, report.checks)
    if report.alert_when is not None:
        yield from _attempt((*path, "alert_when"), parse_row, report.alert_when)


def _filters_and_joins(definition: Definition, path: KeyPath, result: Aggregator | Report) -> Iterator[Problem]:
    for index, name in enumerate(result.filters):
        if name not in definition.filters:
            advice = suggest(name, definition.filters) or " Define it in the filters section."
            yield (*path, "filters", index), f'There is no filter "{name}".{advice}'
    for name in result.join:
        if name in definition.datasets and definition.datasets[name].is_lookup:
            continue
        if definition.kind_of(name):
            message = (
                f'"{name}" is not a lookup table, which is a table without event_time. '
                "Join anything else in a sql report."
            )
        else:
            lookups = [lookup for lookup, dataset in definition.datasets.items() if dataset.is_lookup]
            message = f'There is no lookup table "{name}".{suggest(name, lookups)}'
        yield (*path, "join", name), message


def _checks(definition: Definition, owner: KeyPath, checks: tuple[Check, ...]) -> Iterator[Problem]:
    for place, check in enumerate(checks):
        path = (*owner, "checks", place)
        if check.rule:
            yield from _attempt(path, parse_row, check.rule)
        for name in check.references:
            if not definition.has_rows(name):
                offer = suggest(name, [*definition.datasets, *definition.reports, *definition.metrics])
                yield (*path, "references", name), f'There is no dataset, report or metric "{name}".{offer}'
            elif owner[0] == "datasets" and name not in definition.datasets:
                yield (*path, "references", name), "A dataset's check can read only datasets. Put it on a report."


def _metrics(definition: Definition) -> Iterator[Problem]:
    holders = {name for name, dataset in definition.datasets.items() if dataset.kind == "series"}
    holders |= {name for name, report in definition.reports.items() if report.series}
    inputs: dict[str, list[str]] = {}
    for name, metric in definition.metrics.items():
        path = ("metrics", name, "expression")
        yield from _checks(definition, ("metrics", name), metric.checks)
        if metric.alert_when is not None:
            yield from _attempt(("metrics", name, "alert_when"), _check_observation_formula, metric.alert_when)
        try:
            refs = parse_metric(metric.expression).refs
        except ConfigError as error:
            yield path, str(error)
            continue
        inputs[name] = [ref.code for ref in refs if ref.dataset is None and ref.code in definition.metrics]
        for holder in (ref.dataset for ref in refs if ref.dataset and ref.dataset not in holders):
            if definition.kind_of(holder):
                yield path, f'"{holder}" holds no series. Give a dataset kind: series, or a report series.'
            else:
                yield path, f'There is no dataset of series "{holder}".{suggest(holder, holders)}'
    fix = "Break the cycle. For a series that shares a metric's name, write dataset:CODE."
    yield from _cycle("metrics", "expression", inputs, fix)


def _check_observation_formula(text: str) -> None:
    if unknown := sorted(parse_row(text).columns - {"obs_time", "series", "value"}):
        raise ConfigError(f'A metric has no column "{unknown[0]}". Use value or obs_time, as in value > 5.')


def _cycle(section: str, key: str, inputs: Mapping[str, list[str]], fix: str) -> Iterator[Problem]:
    try:
        TopologicalSorter(inputs).prepare()
    except CycleError as error:
        cycle = error.args[1][::-1]
        yield (section, cycle[0], key), f"These {section} form a cycle: {' -> '.join(cycle)}. {fix}"


def _formulas(
    path: KeyPath, formulas: Mapping[str, str] | tuple[str, ...], parse: Callable[[str], object] = parse_row
) -> Iterator[Problem]:
    for key, formula in enumerate(formulas) if isinstance(formulas, tuple) else formulas.items():
        yield from _attempt((*path, key), parse, formula)


def _attempt(path: KeyPath, check: Callable[[str], object], text: str) -> Iterator[Problem]:
    try:
        check(text)
    except ConfigError as error:
        yield path, str(error)
