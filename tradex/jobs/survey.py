"""What a job should do next, judged from the store's pointers. It reads, and changes nothing."""

from collections.abc import Collection, Mapping
from datetime import datetime

from msgspec import Struct, field

from tradex.clock import EARLIEST, LATEST, TOLERANCE, utc_now
from tradex.config.definition import Definition
from tradex.errors import TradexError
from tradex.expressions.metrics.nodes import SeriesRef
from tradex.failures import own_fault
from tradex.gold.due import Waiting, assess
from tradex.gold.graph import Graph
from tradex.gold.holders import future_holders
from tradex.gold.producer import Needs, result_fingerprint
from tradex.jobs.edits import Edits
from tradex.jobs.request import JobRequest
from tradex.publish.results import Task

# Inputs may change again while a job runs. It catches up this often, and leaves the rest to the next job.
MOST_RUNS = 3


class Survey(Struct):
    """The results in a job's scope, sorted by what is to become of each."""

    due: list[Task] = field(default_factory=list)
    fresh: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    # Not tried, since an input failed or has yet to follow its definition.
    held: dict[str, str] = field(default_factory=dict)
    wrong: dict[str, TradexError] = field(default_factory=dict)
    # Another job is writing them, perhaps by another definition, so even one that is not due is judged afterwards.
    taken: list[str] = field(default_factory=list)
    # For each result that cannot be judged yet, the names that must run first.
    awaited: list[set[str]] = field(default_factory=list)


def scope(graph: Graph, request: JobRequest) -> set[str]:
    """The datasets and results that a request covers."""
    if request.targets is None:
        return {*graph.definition.datasets, *graph.results}
    targets = graph.downstream(request.targets) if request.downstream else request.targets
    return graph.required(graph.definition.without_exports(targets))


def survey(
    graph: Graph,
    request: JobRequest,
    failed: Collection[str],
    ran: Mapping[str, int],
    locked: Collection[str],
    asked_at: datetime | None = None,
    unfinished: Collection[str] = (),
    earlier: Collection[tuple[datetime, Definition]] = (),
    *,
    is_latest: bool = False,
) -> Survey:
    """Judge each result in scope, but for those that read one of the job's `unfinished` runs.

    `ran` counts the job's runs so far, and `locked` names what others are writing. `earlier` has the time and the
    definition of each job under way that was submitted before this one with another definition. A job whose
    definition `is_latest` gives way to no other, whatever their clocks said.
    """
    found = Survey()
    names = graph.in_order(scope(graph, request))
    if unfinished:
        # Catching up with inputs that have changed again is left to the job's end.
        names = [name for name in names if name not in ran]
    graph.published.prefetch(graph.upstream(names))
    causes = {name: name for name in failed}
    unsettled, edits = set(unfinished), Edits(graph)
    for name in names:
        needs = graph.needs(name)
        if name in causes or ran.get(name, 0) >= MOST_RUNS:
            continue
        if cause := next((causes[source] for source in needs.inputs if source in causes), None):
            causes[name] = cause
            found.held[name] = f"not run, since {cause} failed"
            continue
        ahead = unsettled.intersection(needs.after) or _sharers(graph, needs, unfinished)
        if not needs.error and (inputs := ahead or _rivals(graph, needs, unfinished)):
            unsettled.add(name)
            found.awaited.append(inputs)
            continue
        try:
            if not is_latest and _is_superseded(graph, name, asked_at):
                continue
            verdict = assess(graph, name, None if name in ran else (request.redo or {}).get(name))
            verdict = verdict or _reassertion(graph, name, earlier)
        except Exception as raw:
            found.wrong[name], causes[name] = own_fault(raw), name
            continue
        if isinstance(verdict, Waiting):
            found.waiting[name] = verdict.reason
        elif name in locked:
            unsettled.add(name)
            found.taken.append(name)
        elif verdict is None:
            found.fresh.append(name)
        elif edited := edits.awaited_dataset(verdict):
            is_manual = not graph.definition.datasets[edited].projection.auto_project
            remedy = f"run it, and then `tradex project {edited}`" if is_manual else "`tradex run` does both"
            found.held[name] = f"not run, since the definition of {edited} has changed: {remedy}"
        else:
            unsettled.add(name)
            found.due.append(verdict.replace(asked_at=asked_at))
    return found


def _sharers(graph: Graph, needs: Needs, unfinished: Collection[str]) -> set[str]:
    """The reports under way that begin with the same stage. Starting beside them would do their chunks twice."""
    others = (name for name in unfinished if needs.first_stage and name in graph.definition.reports)
    return {name for name in others if graph.needs(name).first_stage == needs.first_stage}


def _rivals(graph: Graph, needs: Needs, unfinished: Collection[str]) -> set[str]:
    """The unfinished first runs that may bring a code which the formula reads, and so leave it ambiguous.

    A source that is fetched may take any time, and is not waited for.
    """
    published, datasets = graph.published, graph.definition.datasets
    codes = [code for spelled, (source, code) in needs.providers.items() if spelled == code != source]
    if not (codes and unfinished):
        return set()
    first = {name for name in published.series_sources if name in unfinished and not published.get(name)}
    first -= {name for name in first if name in datasets and datasets[name].effective_source.is_polled}
    return first and first.intersection(n for code in codes for n in future_holders(published, SeriesRef(code)))


def _reassertion(graph: Graph, name: str, earlier: Collection[tuple[datetime, Definition]]) -> Task | None:
    """A run of a result that is up to date, if an earlier job could yet publish an edit of it that was undone.

    It changes no row, and notes this job's time in the pointer, which supersedes the earlier job.
    """
    if not (current := graph.published.result(name)):
        return None
    unbarred = (other for time, other in earlier if current.asked_at is None or current.asked_at <= time)
    if not any(other.is_result(name) and result_fingerprint(other, name) != current.definition for other in unbarred):
        return None
    task = assess(graph, name, (LATEST, EARLIEST))
    return task.replace(redo=None, trigger=current.trigger) if isinstance(task, Task) else None


def _is_superseded(graph: Graph, name: str, asked_at: datetime | None) -> bool:
    """Whether a job that was submitted later has published the result by another definition."""
    current = graph.published.result(name)
    if current is None or current.asked_at is None or asked_at is None:
        return False
    # A time that has yet to come was read from a wrong clock.
    is_later = asked_at < current.asked_at < utc_now() + TOLERANCE
    return is_later and current.definition != result_fingerprint(graph.definition, name)
