"""Metrics in batches: one step computes many, and reads each of their inputs once."""

from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

from tradex.config.definition import Definition
from tradex.gold.cache import Cache
from tradex.gold.inputs import Inputs
from tradex.gold.metrics.values import MetricRows, MetricValues
from tradex.gold.plans import Plan, Publication
from tradex.publish.results import Task
from tradex.sharding import routes
from tradex.store.base import Store

_BATCH = 25
_SHORT_TIMEOUT = timedelta(minutes=5)


class MetricPlan(Plan):
    def add(self, task: Task) -> None:
        self.tasks.append(task)

    def stages(self) -> Iterator[Publication]:
        metrics = self.definition.metrics
        ordered = sorted(self.tasks, key=lambda task: [pin.name for pin in task.inputs])
        # A batch shares its time, which a short timeout cannot afford.
        alone = [[task] for task in ordered if metrics[task.name].timeout < _SHORT_TIMEOUT]
        together = [task for task in ordered if metrics[task.name].timeout >= _SHORT_TIMEOUT]
        batches = alone + [together[at : at + _BATCH] for at in range(0, len(together), _BATCH)]
        yield Publication("", batches, queue=routes.METRICS, kind="metrics")


def shared_rows(store: Store, definition: Definition, tasks: Sequence[Task]) -> Callable[[Task], MetricRows]:
    inputs = Inputs.pinned(store, definition, (pin for task in tasks for pin in task.inputs), Cache(store))
    values = MetricValues(inputs, [task.providers for task in tasks])
    return lambda task: MetricRows(values, task.name, task.providers)
