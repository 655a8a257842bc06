"""What each report and metric reads. For a metric that depends on where its series are today."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import Struct, field

from tradex.config.datasets import Dataset
from tradex.errors import ConfigError, suggest
from tradex.expressions.metrics.parser import SeriesRef, parse_metric
from tradex.gold.published import Published
from tradex.publish.datasets import Projection

# These give other values when a watermark moves past the last observation.
_WATERMARK_FUNCTIONS = ("resample", "at")
_CHOICES_SHOWN = 6


class Needs(Struct):
    inputs: list[str] = field(default_factory=list)
    # Series as the formula spells it -> (input, code).
    providers: dict[str, tuple[str, str]] = field(default_factory=dict)
    # Series that no input has yet, and those inputs that may bring each.
    missing: dict[str, list[str]] = field(default_factory=dict)
    error: ConfigError | None = None


class Graph:
    def __init__(self, published: Published) -> None:
        self.published, self.definition = published, published.definition
        self.results = [*self.definition.reports, *self.definition.metrics]
        self._needs: dict[str, Needs] = {}

    def needs(self, name: str) -> Needs:
        if name not in self._needs:
            needs = self._needs[name] = Needs()
            try:
                if name in self.definition.reports:
                    needs.inputs += self._report_inputs(name)
                elif name in self.definition.metrics:
                    self._resolve(name, needs)
            except ConfigError as error:
                section, key = ("reports", "sql") if name in self.definition.reports else ("metrics", "expression")
                needs.error = ConfigError(f"{self.definition.where(section, name, key)}: {error}")
            needs.inputs[:] = dict.fromkeys(needs.inputs)
        return self._needs[name]

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These, and all that they read."""
        return _closure(names, lambda name: self.needs(name).inputs)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These, and all that reads them."""
        readers = defaultdict(list)
        for result in self.results:
            for name in self.needs(result).inputs:
                readers[name].append(result)
        return _closure(names, readers.__getitem__)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Inputs before their readers. A cycle becomes an error of those in it."""
        wanted = set(names)
        edges = {name: list(self.needs(name).inputs) for name in self.results if name in wanted}
        while True:
            try:
                return [name for name in TopologicalSorter(edges).static_order() if name in edges]
            except CycleError as error:
                cycle = error.args[1][::-1]
                for name in cycle:
                    where = self.definition.where("reports" if name in self.definition.reports else "metrics", name)
                    self.needs(name).error = ConfigError(f"{where}: {' -> '.join(cycle)} is a cycle. Break it.")
                    edges[name] = []

    @cached_property
    def follows_watermarks(self) -> set[str]:
        """The results whose cutoff matters even where it cuts off nothing."""
        metrics = self.definition.metrics
        return self.upstream(name for name in metrics if _reads_watermark(parse_metric(metrics[name].expression).tree))

    @cached_property
    def cuts_queries(self) -> set[str]:
        """The results at whose exact cutoff a query's other inputs are cut."""
        queries = [name for name, report in self.definition.reports.items() if report.sql]
        return self.upstream(source for name in queries for source in self.needs(name).inputs)

    @cached_property
    def holders(self) -> dict[str, list[str]]:
        """Series code -> the datasets and reports that have it, or else those that had it before a retraction."""
        self.published.prefetch(self._series_sources)
        holders, former = defaultdict(list), defaultdict(list)
        for name in self._series_sources:
            found = self.published.get(name)
            for code in found.series_codes if found else ():
                holders[code].append(name)
            for code in found.retracted_codes if isinstance(found, Projection) else ():
                former[code].append(name)
        return {**former, **holders}

    @cached_property
    def _series_sources(self) -> list[str]:
        datasets = [name for name, dataset in self.definition.datasets.items() if dataset.kind == "series"]
        return [*datasets, *(name for name, report in self.definition.reports.items() if report.series)]

    def _report_inputs(self, name: str) -> Iterator[str]:
        definition = self.definition
        report = definition.reports[name]
        if report.sql:
            yield from self._query_inputs(name, report.sql)
        elif aggregator := definition.aggregators.get(report.source or ""):
            yield from (aggregator.source, *aggregator.join)
        elif report.source:
            yield report.source
        yield from report.join

    def _query_inputs(self, name: str, query: str) -> list[str]:
        """Starting DuckDB takes longer than a run with nothing new, and a query's last result says what it reads."""
        from tradex.gold.due import result_fingerprint

        current = self.published.result(name)
        if current and current.definition == result_fingerprint(self.definition, name):
            names = [pin.name for pin in current.inputs]
            if all(self.definition.kind_of(name) not in (None, "aggregator") for name in names):
                return names
        from tradex.gold.sql.engine import table_names

        return table_names(query, self.definition)

    def _resolve(self, name: str, needs: Needs) -> None:
        ambiguous = []
        for ref in parse_metric(self.definition.metrics[name].expression).refs:
            places = self.places_of(ref)
            if len(places) > 1:
                ambiguous.append((ref, [place for place, _ in places]))
            elif places:
                needs.providers[str(ref)] = places[0]
            else:
                needs.missing[str(ref)] = [source for source in self._series_sources if self._may_bring(source, ref)]
            needs.inputs += [place for place, _ in places] or needs.missing[str(ref)]
        for ref, holders in ambiguous:
            choices = " or ".join(f"`{holder}:{ref.code}`" for holder in holders)
            raise ConfigError(f'The series "{ref}" is in {len(holders)} datasets. Say which: {choices}.')

    def places_of(self, ref: SeriesRef) -> list[tuple[str, str]]:
        """Each (input, code) that a series could be."""
        if str(ref) in self.definition.metrics:
            return [(str(ref), str(ref))]
        if ref.dataset and ref.dataset in self.holders.get(ref.code, ()):
            return [(ref.dataset, ref.code)]
        return [(holder, str(ref)) for holder in self.holders.get(str(ref), ())]

    def _may_bring(self, source: str, ref: SeriesRef) -> bool:
        is_qualified = ref.dataset in self._series_sources
        if is_qualified and source != ref.dataset:
            return False
        code = ref.code if is_qualified else str(ref)
        if dataset := self.definition.datasets.get(source):
            return _may_hold(dataset, code)
        output = self.definition.reports[source].series
        return output is not None and _fits(output.code, code)

    def unknown_series(self, name: str, code: str) -> ConfigError:
        known = [*self.holders, *(other for other in self.definition.metrics if other != name)]
        if ":" in code:
            known += [f"{holder}:{held}" for held, holders in self.holders.items() for holder in holders]
        where = self.definition.where("metrics", name, "expression")
        found = self.published.get(code) if code in self._series_sources else None
        if found and found.series_codes:
            choices = ", ".join(f"`{code}:{held}`" for held in found.series_codes[:_CHOICES_SHOWN])
            more = ", …" if len(found.series_codes) > _CHOICES_SHOWN else "."
            return ConfigError(f'{where}: "{code}" holds series, and is not one. Name one of them: {choices}{more}')
        offer = suggest(code, known)
        return ConfigError(f'{where}: there is no series "{code}".{offer}')


def _may_hold(dataset: Dataset, code: str) -> bool:
    prefix = dataset.prefix or ""
    if dataset.series:
        return any(_fits(prefix + spec.code, code) for spec in dataset.series.values())
    return _fits(prefix + "{code}", code)


def _fits(template: str, code: str) -> bool:
    return bool(re.fullmatch(".*".join(map(re.escape, re.split(r"(?:\{[^{}]*\})+", template))), code, re.DOTALL))


def _reads_watermark(tree: Any) -> bool:
    if isinstance(tree, Mapping):
        return tree.get("op") in _WATERMARK_FUNCTIONS or any(map(_reads_watermark, tree.values()))
    return isinstance(tree, list | tuple) and any(map(_reads_watermark, tree))


def _closure(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += neighbours(name)
    return found
