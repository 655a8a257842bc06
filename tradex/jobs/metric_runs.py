"""Metrics in a job's plan: their place in the catalog, their waiting runs, and their batches."""

from collections.abc import Collection, Sequence
from datetime import timedelta
from typing import Any

from msgspec.structs import replace
from sqlalchemy import Connection

from tradex.config.definition import Definition
from tradex.expressions.metrics.parser import parse_metric
from tradex.gold.graph import Graph
from tradex.models import outbox, runs, updates
from tradex.models.catalog import MetricEntry
from tradex.models.states import RunState
from tradex.publish.layout import ResultLayout
from tradex.publish.results import Task
from tradex.sharding import routes
from tradex.sharding.barriers import Barrier, Step
from tradex.store.records import fingerprint

_BATCH = 25
_SHORT_TIMEOUT = timedelta(minutes=5)


def catalog_entry(graph: Graph, name: str) -> MetricEntry:
    metric, needs = graph.definition.metrics[name], graph.needs(name)
    formula = parse_metric(metric.expression)
    codes = [code for _, code in needs.providers.values()]
    codes += [ref.code[:255] for ref in formula.refs if str(ref) in needs.missing]
    identity = fingerprint(metric.model_dump(mode="json"), codes, needs.inputs)
    return MetricEntry(name, metric, formula.expression_type, formula.tree, tuple(codes), tuple(needs.inputs), identity)


def take_waiting(db: Connection, names: Collection[str]) -> dict[str, str]:
    """The id of each metric's waiting run, which is now queued."""
    waiting = updates.wake(db, names)
    runs.move(db, RunState.QUEUED, {run_id: {} for run_id, status in waiting.values() if status == RunState.PENDING})
    return {name: run_id for name, (run_id, _) in waiting.items()}


def announce(db: Connection, graph: Graph, tasks: Sequence[Task]) -> None:
    updates.pin(db, {task.run_id: task.updates for task in tasks})
    outbox.add(db, "metric_run_requested", (_requested(graph, task) for task in tasks))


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


def batches(definition: Definition, tasks: Sequence[Task]) -> list[Barrier]:
    # Metrics on the same inputs go together, since a batch reads each input once.
    ordered = sorted(tasks, key=lambda task: [pin.name for pin in task.inputs])
    # A batch shares its time, which a short timeout cannot afford.
    alone = [task for task in ordered if definition.metrics[task.name].timeout < _SHORT_TIMEOUT]
    together = [task for task in ordered if definition.metrics[task.name].timeout >= _SHORT_TIMEOUT]
    groups = [[task] for task in alone] + [together[at : at + _BATCH] for at in range(0, len(together), _BATCH)]
    steps = [
        Step("metrics", {"tasks": [_dump(task) for task in group]}, len(group), tuple(t.run_id for t in group))
        for group in groups
    ]
    return [Barrier(routes.METRICS, "", steps)] if steps else []


def _dump(task: Task) -> dict[str, Any]:
    return task.replace(updates=tuple(replace(update, series_codes=()) for update in task.updates)).to_document()
