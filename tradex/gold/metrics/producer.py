"""The producer of metrics. What one reads depends on where its series are today."""

import json
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tradex.config.definition import Definition
from tradex.errors import ConfigError
from tradex.expressions.metrics.parser import parse_metric
from tradex.gold.fingerprints import metric_fingerprint, real_time_refs
from tradex.gold.holders import future_holders, places_of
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
            places = places_of(published, ref)
            needs.vintages_of.update(
                holder for holder, _ in places if ref in past and holder not in published.definition.metrics
            )
            if not places:
                needs.missing[str(ref)] = future_holders(published, ref)
            elif len(places) == 1:
                needs.providers[str(ref)] = places[0]
            elif needs.error is None:
                choices = " or ".join(f"`{holder}:{ref.code}`" for holder, _ in places)
                needs.error = ConfigError(f'The series "{ref}" is in {len(places)} datasets. Say which: {choices}.')
            needs.inputs += [holder for holder, _ in places] or needs.missing[str(ref)]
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
