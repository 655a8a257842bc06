"""What each result reads, and so the order in which results are computed."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

from tradex.errors import ConfigError, suggest
from tradex.gold.checks.scope import datasets_read, others_read
from tradex.gold.holders import explain_unknown
from tradex.gold.producer import Needs, producer_of
from tradex.gold.published import Published
from tradex.publish.coverage import Coverage

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs
    from tradex.gold.rows import ResultRows


class Graph:
    def __init__(self, published: Published, *, runs_code: bool = True) -> None:
        self.published, self.definition, self.runs_code = published, published.definition, runs_code
        self.results = [*self.definition.reports, *self.definition.metrics]
        self._needs: dict[str, Needs] = {}
        # What `old_results` has worked out for results that store no coverage, by their manifests.
        self.old_coverages: dict[str, Coverage | None] = {}

    def needs(self, name: str) -> Needs:
        """What a result reads. A dataset reads nothing, but for its checks."""
        if name not in self._needs:
            if self.definition.is_result(name):
                self._needs[name] = self._ask_producer(name)
            else:
                is_dataset = name in self.definition.datasets
                self._needs[name] = Needs(checked_against=datasets_read(self.definition, name) if is_dataset else [])
        return self._needs[name]

    def _ask_producer(self, name: str) -> Needs:
        try:
            needs = producer_of(self.definition, name).needs(self.published, name)
        except ConfigError as error:
            needs = Needs(error=error)
        needs.inputs = list(dict.fromkeys(needs.inputs))
        if unknown := next((source for source in needs.inputs if not self.definition.has_rows(source)), None):
            offer = suggest(unknown, [*self.definition.datasets, *self.results])
            needs = Needs(error=ConfigError(f'There is no dataset, report or metric "{unknown}".{offer}'))
        if needs.error:
            needs.error = self._located(name, str(needs.error))
        try:
            needs.checked_against = others_read(self.definition, name)
        except ConfigError as error:
            needs.error = needs.error or error
        return needs

    def require_inputs(self, name: str) -> Needs:
        """What a result reads. Raises ConfigError if some of that is unknown."""
        needs = self.needs(name)
        if needs.error or needs.missing:
            raise needs.error or self.unknown_series(name, next(iter(needs.missing)))
        return needs

    def rows(self, name: str, inputs: "Inputs") -> "ResultRows":
        """A result as these inputs give it. May raise ConfigError."""
        needs = self.require_inputs(name)
        producer = producer_of(self.definition, name)
        if producer.runs_code and not self.runs_code:
            raise ConfigError(
                f"Reading {name} as of a time would run its Python code, which this page may not do. "
                "Its owner can allow that with `tradex serve --allow-python`."
            )
        return producer.rows(inputs, name, needs.providers)

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These, and all that they read."""
        return _closure(names, lambda name: self.needs(name).inputs)

    def required(self, names: Iterable[str]) -> set[str]:
        """These, and all that they or their checks read."""
        return _closure(names, lambda name: self.needs(name).after)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """These, and all that reads them."""
        readers = defaultdict(list)
        for result in self.results:
            for name in self.needs(result).after:
                readers[name].append(result)
        return _closure(names, readers.__getitem__)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Inputs before their readers. A cycle becomes an error of those in it."""
        wanted = set(names)
        edges = {name: self.needs(name).after for name in self.results if name in wanted}
        while True:
            try:
                return [name for name in TopologicalSorter(edges).static_order() if name in edges]
            except CycleError as error:
                cycle = error.args[1][::-1]
                is_checked = any(b not in self.needs(a).inputs for a, b in pairwise(cycle))
                fix = "A check cannot read what reads its own result. Move it there." if is_checked else "Break it."
                for name in cycle:
                    where = self.definition.where(f"{self.definition.result_kind(name)}s", name)
                    self.needs(name).error = ConfigError(f"{where}: {' -> '.join(cycle)} is a cycle. {fix}")
                    edges[name] = []

    @cached_property
    def follows_watermarks(self) -> set[str]:
        """The results whose cutoff matters even where it cuts off nothing."""
        definition = self.definition
        own = [name for name in self.results if producer_of(definition, name).follows_watermarks(definition, name)]
        # Silence closes a report's last period, for which a metric that sets it against another may wait.
        if idle := {name for name, one in definition.datasets.items() if one.idle_timeout is not None}:
            compared = self.upstream(name for name in definition.metrics if len(self.needs(name).inputs) > 1)
            reports = (name for name, one in definition.reports.items() if one.series and name in compared)
            own += [name for name in reports if self.upstream([name]) & idle]
        return self.upstream(own)

    @cached_property
    def cut_exactly(self) -> set[str]:
        """The results at whose exact cutoff another result's other inputs are cut."""
        cutting = [name for name in self.results if producer_of(self.definition, name).cuts_inputs]
        return self.upstream(source for name in cutting for source in self.needs(name).inputs)

    @property
    def holders(self) -> dict[str, list[str]]:
        return self.published.holders

    def unknown_series(self, name: str, code: str) -> ConfigError:
        return self._located(name, explain_unknown(self.published, name, code))

    def _located(self, name: str, problem: str) -> ConfigError:
        section, key = f"{self.definition.result_kind(name)}s", self.definition.result(name).producer
        return ConfigError(self.definition.located(problem, section, name, key))


def _closure(names: Iterable[str], neighbours: Callable[[str], Iterable[str]]) -> set[str]:
    found: set[str] = set()
    pending = list(names)
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += neighbours(name)
    return found
