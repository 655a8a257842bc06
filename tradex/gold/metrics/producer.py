"""The producer of metrics. What one reads depends on where its series are today."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tradex.config.definition import Definition
from tradex.expressions.metrics.parser import parse_metric
from tradex.gold.fingerprints import metric_fingerprint, real_time_refs
from tradex.gold.holders import add_series
from tradex.gold.producer import Needs, Producer
from tradex.gold.published import Published
from tradex.publish.results import Task
from tradex.store.base import Store

if TYPE_CHECKING:
    from tradex.gold.inputs import Inputs, Providers
    from tradex.gold.plans import Plan
    from tradex.gold.rows import ResultRows

# These give other values when a watermark moves past the last observation.
_WATERMARK_FUNCTIONS = {"resample", "at", "fill"}


class MetricProducer(Producer):
    def needs(self, published: Published, name: str) -> Needs:
        metric = published.definition.metrics[name]
        needs = Needs(waits_for_all=metric.wait_for == "all")
        past = real_time_refs(published.definition, name)
        for ref in dict.fromkeys((*parse_metric(metric.expression).refs, *past)):
            holders = add_series(needs, published, ref)
            needs.vintages_of.update(h for h in holders if ref in past and h not in published.definition.metrics)
        return needs

    def rows(self, inputs: "Inputs", name: str, providers: "Providers") -> "ResultRows":
        from tradex.gold.metrics.values import MetricRows, MetricValues

        return MetricRows(MetricValues(inputs, [providers]), name, providers)

    def fingerprint(self, definition: Definition, name: str) -> str:
        return metric_fingerprint(definition, name)

    def follows_watermarks(self, definition: Definition, name: str) -> bool:
        return bool(parse_metric(definition.metrics[name].expression).functions & _WATERMARK_FUNCTIONS)

    def formula(self, definition: Definition, name: str) -> str:
        expression = definition.metrics[name].expression
        return expression if isinstance(expression, str) else json.dumps(expression, ensure_ascii=False)

    def plan(self, published: Published, client_id: str) -> "Plan":
        from tradex.gold.metrics.batches import MetricPlan

        return MetricPlan(published, client_id, self.rows)

    def batch(self, store: Store, definition: Definition, tasks: Sequence[Task]) -> Callable[[Task], "ResultRows"]:
        from tradex.gold.metrics.batches import shared_rows

        return shared_rows(store, definition, tasks)


PRODUCER = MetricProducer()
