"""What a run would do, and why. It changes nothing."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from tradex.errors import TradexError
from tradex.exports.due import why_due
from tradex.failures import explain
from tradex.jobs.orders import Orders
from tradex.jobs.request import JobRequest
from tradex.jobs.submission import Submission
from tradex.jobs.survey import scope, survey
from tradex.plurals import listed

Action = Literal["run", "may run", "wait", "fail", "skip"]
_FILES_NAMED = 3


class Foreseen(Struct, frozen=True):
    name: str
    kind: str
    action: Action
    reason: str


def preview(orders: Orders, names: Sequence[str]) -> list[Foreseen]:
    """Datasets, then results in the order in which they would run, then exports."""
    graph, request = orders.graph, JobRequest(targets=orders.targets(names))
    seen = {name: _of_dataset(orders.submission, name) for name in orders.datasets_for(request.targets)}
    found = survey(graph, request, [name for name in seen if seen[name].action == "fail"], {}, ())
    triggers = {task.name: task.trigger for task in found.due}
    for name in graph.in_order(scope(graph, request)):
        needs = graph.needs(name)
        moving = [source for source in needs.after if source in seen and seen[source].action in ("run", "may run")]
        action: Action
        if name in found.held:
            action, reason = "wait", found.held[name]
        elif name in found.wrong and (needs.error or not moving):
            action, reason = "fail", str(found.wrong[name])
        elif name in triggers:
            action, reason = "run", triggers[name]
        elif moving and graph.published.get(name) is None:
            action, reason = "run", f"it has no result yet; after {', '.join(moving)}"
        elif moving:
            action, reason = "may run", f"if {' or '.join(moving)} changes"
        else:
            action, reason = ("wait", found.waiting[name]) if name in found.waiting else ("skip", "up to date")
        seen[name] = Foreseen(name, graph.definition.kind_of(name) or "", action, reason)
    for name in graph.definition.exports:
        if held := [seen[one] for one in graph.definition.exported(name) if one in seen]:
            moving = [one.name for one in held if one.action in ("run", "may run")]
            if trigger := why_due(graph.published, name):
                seen[name] = Foreseen(name, "export", "run", trigger)
            else:
                reason = f"if {' or '.join(moving)} changes" if moving else "up to date"
                seen[name] = Foreseen(name, "export", "may run" if moving else "skip", reason)
    return list(seen.values())


def _of_dataset(submission: Submission, name: str) -> Foreseen:
    try:
        pending = submission.look_at(name)
        files = pending.paths_to_load()
    except (TradexError, OSError) as error:
        return Foreseen(name, "dataset", "fail", str(explain(error)))
    reasons: list[str] = [*pending.reasons]
    if files:
        reasons.insert(0, f"new or changed: {listed(files, _FILES_NAMED)}")
    return Foreseen(
        name, "dataset", "run" if reasons else "skip", "; ".join(reasons or pending.warnings) or "up to date"
    )
