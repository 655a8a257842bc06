"""The producer of reports that have `from`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from tradex.config.definition import Definition
from tradex.gold.producer import Needs, Producer
from tradex.gold.published import Published
from tradex.publish.attempt import Attempt
from tradex.publish.results import Task
from tradex.store.base import Store

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs, Providers
    from tradex.gold.plans import Plan
    from tradex.gold.rows import ResultRows


class ReportProducer(Producer):
    def needs(self, published: Published, name: str) -> Needs:
        report = published.definition.reports[name]
        source = report.source or ""
        if aggregator := published.definition.aggregators.get(source):
            inputs, stages = [aggregator.source, *aggregator.join, *report.join], [*aggregator.filters, source]
        else:
            inputs, stages = [source, *report.join], [*report.filters]
        return Needs(inputs, first_stage=(inputs[0], stages[0]) if stages else None)

    def rows(self, inputs: "Inputs", name: str, providers: "Providers") -> "ResultRows":
        from tradex.gold.reports.rows import ReportRows

        return ReportRows(inputs, name)

    def row_key(
        self, definition: Definition, name: str, columns: Sequence[str], labels: list[str]
    ) -> Sequence[str] | None:
        """Its dataset's key, or all of its aggregator's columns that are not computed."""
        computed: set[str] = set()
        report = definition.reports.get(name)
        while report and report.source:
            computed |= report.derive.keys()
            if aggregator := definition.aggregators.get(report.source):
                return [column for column in columns if column not in computed | aggregator.measures.keys()]
            if dataset := definition.datasets.get(report.source):
                key = ("series", "obs_time") if dataset.kind == "series" else dataset.key
                return key if key and set(key) <= set(columns) else None
            report = definition.reports.get(report.source)
        return labels or None

    def plan(self, published: Published, client_id: str) -> "Plan":
        from tradex.gold.reports.stages import ReportPlan

        return ReportPlan(published, client_id)

    def prepare(self, attempt: Attempt, payload: Mapping[str, Any]) -> None:
        from tradex.gold.reports.stages import ChunkWork

        ChunkWork.from_document(payload).process(attempt)

    def batch(self, store: Store, definition: Definition, tasks: Sequence[Task]) -> Callable[[Task], "ResultRows"]:
        from tradex.gold.inputs import Inputs
        from tradex.gold.reports.rows import ReportRows, SharedGroups

        shared = SharedGroups()
        return lambda task: ReportRows(Inputs.of_task(store, definition, task), task.name, shared)


PRODUCER = ReportProducer()
