"""Metrics in a wave: their place in the catalog, their waiting runs, and their events."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

from msgspec.structs import replace

from tradex.expressions.metrics.parser import parse_metric
from tradex.gold.graph import Graph
from tradex.jobs.request import JobRequest
from tradex.jobs.survey import Survey, scope
from tradex.models import catalog, definitions, nodes, outbox, runs, updates
from tradex.models.catalog import MetricEntry
from tradex.models.jobs import JobRow
from tradex.models.ledger import Transaction
from tradex.models.nodes import NodeRow
from tradex.models.states import RunState
from tradex.publish.layout import ResultLayout
from tradex.publish.results import Task
from tradex.store.records import fingerprint


class MetricRuns:
    """A metric has one waiting run, which any update of its inputs wakes, and which a wave takes over.

    All but `__init__` run in the wave's transaction, so they read nothing new from the store.
    """

    def __init__(self, graph: Graph, job: JobRow, known: Mapping[str, NodeRow]) -> None:
        self.graph, self.definition, self.job = graph, graph.definition, job
        self._registered = {name: node.registered for name, node in known.items() if node.registered}
        self._gone = [name for name in self._registered if name not in self.definition.metrics]
        unseen = [name for name in self.definition.metrics if name not in known]
        covered = scope(graph, JobRequest.from_document(job.request)) if unseen else ()
        # The metrics outside this job that the ledger has never seen, and so would not wake.
        self._newcomers = [_catalog_entry(graph, name) for name in unseen if name not in covered]

    def _own(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.definition.metrics]

    def _changed(self, found: Survey) -> list[MetricEntry]:
        judged = self._own([*(task.name for task in found.due), *found.fresh, *found.waiting, *found.wrong])
        entries = (_catalog_entry(self.graph, name) for name in judged)
        return [entry for entry in entries if self._registered.get(entry.code) != entry.fingerprint]

    def changes_catalog(self, found: Survey) -> bool:
        return bool(self._newcomers or self._gone or self._changed(found))

    def register(self, db: Transaction, found: Survey) -> None:
        """Note what the surveyed metrics read, before any update is recorded. It needs the whole ledger's lock."""
        catalog.register_metrics(db, [*self._changed(found), *self._newcomers])
        updates.wake(db, [entry.code for entry in self._newcomers])
        if self._gone and definitions.latest_hash(db) == self.job.definition_hash:
            catalog.retire_metrics(db, self._gone)

    def settle(self, db: Transaction, fresh: Collection[str], waiting: Collection[str]) -> None:
        if fresh := self._own(fresh):
            runs.discard(db, [run_id for run_id, _ in updates.waiting_runs(db, self._unmoved(db, fresh)).values()])
        updates.wake(db, self._own(waiting))

    def _unmoved(self, db: Transaction, names: Collection[str]) -> set[str]:
        """Those whose inputs have had no update since they were found up to date."""
        latest = {name: node.latest_update_id for name, node in nodes.read(db).items()}

        def is_latest(source: str) -> bool:
            update = self.graph.published.update(source)
            return update is not None and latest.get(source) == update.id

        return {name for name in names if all(map(is_latest, self.graph.needs(name).inputs))}

    def open(self, db: Transaction, names: Collection[str]) -> dict[str, str]:
        waiting = updates.wake(db, self._own(names))
        runs.move(db, RunState.QUEUED, {run: {} for run, status in waiting.values() if status == RunState.PENDING})
        return {name: run_id for name, (run_id, _) in waiting.items()}

    def start(self, db: Transaction, due: Mapping[str, Task]) -> dict[str, Task]:
        """The metrics' tasks as their steps are to get them."""
        tasks = [due[name] for name in self._own(due)]
        update_of = self.graph.published.update
        read = {task.name: [update for pin in task.inputs if (update := update_of(pin.name))] for task in tasks}
        # A pointer may be ahead of the ledger after a crash.
        updates.record(db, {update for its in read.values() for update in its})
        # A step has no use for the codes, which may be thousands.
        started = [
            task.replace(updates=tuple(replace(update, series_codes=()) for update in read[task.name]))
            for task in tasks
        ]
        updates.pin(db, {task.run_id: task.updates for task in started})
        outbox.add(db, "metric_run_requested", (_requested(self.graph, task) for task in started))
        return {task.name: task for task in started}


def _catalog_entry(graph: Graph, name: str) -> MetricEntry:
    metric, needs = graph.definition.metrics[name], graph.needs(name)
    formula = parse_metric(metric.expression)
    codes = [code for _, code in needs.providers.values()]
    codes += [ref.code[:255] for ref in formula.refs if str(ref) in needs.missing]
    identity = fingerprint(metric.model_dump(mode="json"), codes, needs.inputs)
    return MetricEntry(name, metric, formula.expression_type, formula.tree, tuple(codes), tuple(needs.inputs), identity)


def _requested(graph: Graph, task: Task) -> dict[str, Any]:
    formula = parse_metric(graph.definition.metrics[task.name].expression)
    paths = {
        u.dataset_id: {"manifestPath": u.version_manifest_path, "projectionsPath": u.projections_path}
        for u in task.updates
    }
    return {
        "type": "metric_run_requested",
        "runId": task.run_id,
        "metricCode": task.name,
        "expressionType": formula.expression_type,
        "expressionJson": formula.tree,
        "inputs": [{"datasetId": source, "seriesCode": code} for source, code in task.providers.values()],
        "catalog": {"datasets": paths},
        "output": {"basePath": ResultLayout("metric", task.name).root},
    }
