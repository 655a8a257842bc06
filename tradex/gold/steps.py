"""Gold's steps: those that prepare a producer's work, and those that publish results."""

from collections.abc import Collection, Mapping
from typing import Any

from tradex.config.producers import PRODUCERS
from tradex.gold.cache import SCRATCH
from tradex.gold.producer import producer_of
from tradex.gold.publishing import Publisher
from tradex.publish.attempt import Attempt
from tradex.publish.results import Task


def perform(attempt: Attempt, payload: Mapping[str, Any], unfinished: Collection[str]) -> None:
    """Do one step of a producer's plan. `unfinished` has the ids of its runs that have not ended."""
    if "tasks" not in payload:
        # The steps of built-in reports name no producer.
        PRODUCERS[payload.get("producer", "from")].prepare(attempt, payload)
        return
    store, definition = attempt.backend.store, attempt.definition
    tasks = [Task.from_document(task) for task in payload["tasks"] if task["run_id"] in unfinished]
    if tasks:
        rows_of = producer_of(definition, tasks[0].name).batch(store, definition, tasks)
        with store.scratch(SCRATCH) as folder:
            Publisher(attempt, folder).publish(tasks, rows_of)
