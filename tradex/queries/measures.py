"""Where everything stands, in the text that Prometheus scrapes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from tradex.backend import Backend
from tradex.clock import utc_now
from tradex.config.definition import Definition
from tradex.config.schedule import next_turn
from tradex.models import history, nodes, runs
from tradex.models.nodes import NodeRow
from tradex.queries.result_status import ResultState
from tradex.queries.status import ProjectStatus, project_status

Value = float | datetime | None
# Each queue's waiting messages and consumers, or None if the broker cannot be asked.
Depths = Mapping[str, tuple[int, int]] | None

# Each is a time series in Prometheus, so only the slowest of a dataset are given.
_MOST_AWAITED = 100

# Metric -> the field of a status that it shows, and its help.
_OF_DATASETS = {
    "cursor_lag_seconds": ("cursor_lag_seconds", "How far a cursor that is a time is behind the clock."),
    "event_lag_seconds": ("event_lag_seconds", "How far the newest event is behind the clock."),
    "watermark_lag_seconds": ("watermark_lag_seconds", "How far the watermark is behind the clock."),
    "consecutive_failures": ("consecutive_failures", "Runs that have failed since the last success."),
    "stale": ("stale", "1 if no new row has come within expect_every."),
    "rows": ("rows", "Rows that readers see."),
    "held_rows": ("held_rows", "Rows that came too late, and wait for a backfill."),
    "quarantined_rows": ("quarantined_rows", "Bad rows that were set aside."),
    "last_success_timestamp_seconds": ("last_success_at", "When a run last succeeded."),
}
_OF_RESULTS = {
    "consecutive_failures": ("consecutive_failures", "Runs that have failed since the last success."),
    "rows": ("rows", "Rows in the current version."),
    "cutoff_timestamp_seconds": ("cutoff", "The time up to which its inputs were complete."),
    "last_success_timestamp_seconds": ("last_success_at", "When a run last succeeded."),
}


@dataclass(frozen=True)
class _Collected(Collector):
    families: Sequence[Metric]

    def collect(self) -> Sequence[Metric]:
        return self.families


def prometheus_text(backend: Backend, definition: Definition, queue_depths: Depths) -> bytes:
    """The body of /metrics."""
    status = project_status(backend, definition, with_gaps=False)
    with backend.ledger.read() as db:
        timed = _run_times(history.run_totals(db), history.last_runs(db))
        busy = {run.name for run in runs.unfinished(db)}
        resting = [node for node in nodes.read(db).values() if node.name not in busy]
    states = [*_states(status), _expectations(definition), _missed_turns(definition, resting, status), *_waits(status)]
    return generate_latest(_Collected([*states, *_work(status, queue_depths), *timed]))


def _gauge(name: str, text: str, labels: Sequence[str], samples: Iterable[tuple[Sequence[str], Value]]) -> Metric:
    family = GaugeMetricFamily(f"tradex_{name}", text, labels=labels)
    for values, value in samples:
        if value is not None:
            family.add_metric(values, value.timestamp() if isinstance(value, datetime) else float(value))
    return family


def _states(status: ProjectStatus) -> Iterator[Metric]:
    datasets, results = status.datasets.values(), status.results.values()
    for name, (field, text) in _OF_DATASETS.items():
        yield _gauge(f"dataset_{name}", text, ["dataset"], (([one.name], getattr(one, field)) for one in datasets))
    for name, (field, text) in _OF_RESULTS.items():
        samples = (([one.kind, one.name], getattr(one, field)) for one in results)
        yield _gauge(f"result_{name}", text, ["kind", "name"], samples)
    states = (([one.kind, one.name, state], one.state == state) for one in results for state in get_args(ResultState))
    yield _gauge("result_state", "1 for the state that a report or metric is in.", ["kind", "name", "state"], states)
    notices = [([one.name], len(one.notices)) for one in datasets] + [([one.name], len(one.notices)) for one in results]
    yield _gauge("notices", "How many things need attention in a dataset, report or metric.", ["name"], notices)


def _expectations(definition: Definition) -> Metric:
    datasets = definition.datasets.items()
    samples = (([name], every.total_seconds()) for name, dataset in datasets if (every := dataset.expect_every))
    return _gauge("dataset_expect_every_seconds", "How often a new row is expected.", ["dataset"], samples)


def _missed_turns(definition: Definition, resting: Iterable[NodeRow], status: ProjectStatus) -> Metric:
    """A run by hand that finds news counts as a turn, and so does one that beat passes over while the dataset fails."""
    samples = []
    for node in resting:
        turns = [time for time in (node.scheduled_at, node.last_success_at) if time]
        if turns and (dataset := definition.datasets.get(node.name)) and dataset.schedule:
            late = status.checked_at - next_turn(dataset.schedule, max(turns), definition.timezone)
            samples.append(([node.name], max(late.total_seconds(), 0)))
    return _gauge("dataset_overdue_seconds", "For how long its turn on the schedule has waited.", ["dataset"], samples)


def _waits(status: ProjectStatus) -> Iterator[Metric]:
    results = status.results.values()
    awaited = (
        ([dataset.name, one.kind, one.name], (status.checked_at - one.newest_event).total_seconds())
        for dataset in status.datasets.values()
        for one in dataset.awaited[:_MOST_AWAITED]
    )
    text = "How far the newest row of a group or series that is waited for is behind the clock."
    yield _gauge("dataset_awaited_lag_seconds", text, ["dataset", "kind", "awaited"], awaited)
    holds = (([one.kind, one.name, hold.input, hold.series or ""], 1) for one in results if (hold := one.hold))
    text = "1 for the input, and the series of it, that holds a result back."
    yield _gauge("result_held_back_by", text, ["kind", "name", "input", "series"], holds)
    alerts = (([one.kind, one.name], one.alert_when.holds) for one in results if one.alert_when)
    yield _gauge("result_alert", "1 while its alert_when holds.", ["kind", "name"], alerts)


def _work(status: ProjectStatus, depths: Depths) -> Iterator[Metric]:
    yield _gauge("broker_unreachable", "1 while the broker cannot be asked.", [], [([], depths is None)])
    depths = depths or {}
    yield _gauge("queue_messages", "Messages that wait.", ["queue"], (([q], n) for q, (n, _) in depths.items()))
    yield _gauge("queue_consumers", "Workers that serve it.", ["queue"], (([q], n) for q, (_, n) in depths.items()))
    oldest = max(((utc_now() - job.created_at).total_seconds() for job in status.jobs), default=0)
    yield _gauge("jobs_running", "Jobs under way.", [], [([], len(status.jobs))])
    yield _gauge("oldest_job_seconds", "For how long the oldest job under way has run.", [], [([], oldest)])


def _run_times(totals: Iterable[history.RunTotal], last: Iterable[history.LastRun]) -> Iterator[Metric]:
    family = SummaryMetricFamily("tradex_run_seconds", "The time that ended runs took.", labels=["kind", "status"])
    for total in totals:
        family.add_metric([total.kind, total.status], total.count, float(total.seconds))
    yield family
    samples = (([run.kind, run.name], run.seconds) for run in last)
    yield _gauge("last_run_seconds", "The time that the last run took.", ["kind", "name"], samples)
