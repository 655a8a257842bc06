"""Printing where a project and its runs stand."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import asdict

from tradex.cli.tables import TableLine, print_aligned, print_csv, print_section, tell
from tradex.clock import local_time
from tradex.jobs.outcome import Run
from tradex.models.history import StageRow
from tradex.plurals import counted, listed
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.documents import duration
from tradex.queries.result_status import ResultStatus
from tradex.queries.runs import JobDetail, outcome_of, seconds_taken
from tradex.queries.status import ProjectStatus, grouped
from tradex.queries.wall_clock import on_wall_clock

_RUN_TIMES = ("created_at", "started_at", "finished_at", "seconds")
RUN_FIELDS = ("id", "kind", "name", "status", "job_id", *_RUN_TIMES, "version", "rows", "trigger", "error")

_NAMES_SHOWN = 6
_CURSOR_WIDTH = 32
_GAPS_SHOWN = 10
_OUTCOME_WIDTH = 70


def _lag(seconds: float | None) -> str:
    return "" if seconds is None else duration(max(seconds, 0))


def print_status_csv(status: ProjectStatus) -> None:
    own = DatasetStatus.__struct_fields__
    # Scripts may go by position, so a dataset's fields after `gaps` follow those of results.
    fields = dict.fromkeys([*own[: own.index("gaps") + 1], *ResultStatus.__struct_fields__, *own])
    records: list[dict[str, Any]] = [
        asdict(dataset)
        | {"kind": "dataset", "gaps": len(dataset.gaps), "awaited": "; ".join(one.name for one in dataset.awaited)}
        for dataset in status.datasets.values()
    ]
    records += [
        asdict(result)
        | {"inputs": " ".join(result.inputs), "hold": result.hold and result.hold.advice}
        | {"alert_when": result.alert_when and result.alert_when.message}
        for result in (*status.results.values(), *status.exports.values())
    ]
    print_csv(list(fields), [record | {"notices": len(record["notices"])} for record in records])


def print_status(status: ProjectStatus) -> None:
    def when(time: datetime | None) -> str:
        return local_time(time, status.timezone)

    if not (status.attention or status.warnings or status.jobs):
        tell(f"{status.project}: everything is up to date.")
    for warning in status.warnings:
        tell(f"warning: {warning}")
    for concern, names in grouped(status.attention):
        reason = on_wall_clock(concern.reason or "", status.timezone).removeprefix("held back ")
        tell(f"{concern.state.replace('_', ' ')}: {listed(names, _NAMES_SHOWN)}: {reason}")
        if concern.hold:
            tell(f"  {concern.hold.advice}")
    if names := list(dict.fromkeys(concern.name for concern in status.attention if concern.needs_attention)):
        tell(
            f"Needs attention: {listed(names, _NAMES_SHOWN)}. Mend it, or if it is as it should be: tradex dismiss NAME"
        )
    for job in status.jobs:
        tell(f"running: job {job.id[:8]}: {job.chunks_done:,} of {job.chunks_sent:,} chunks done; {job.activity}")
    print_section([_dataset_line(dataset, status.timezone) for dataset in status.datasets.values()], spaced=True)
    for results in (status.reports, status.metrics, status.exports):
        print_section([_result_line(result, status.timezone) for result in results.values()], spaced=True)
    for dataset in status.datasets.values():
        if gaps := dataset.gaps:
            latest = f" (the last {_GAPS_SHOWN}; --format json has all)" if len(gaps) > _GAPS_SHOWN else ""
            tell(f"\n{dataset.name} has {counted(len(gaps), 'gap')} longer than expect_every{latest}:")
            for gap in gaps[-_GAPS_SHOWN:]:
                length = duration((gap.before - gap.after).total_seconds())
                tell(f"  no row between {when(gap.after)} and {when(gap.before)} ({length})")


def _dataset_line(dataset: DatasetStatus, timezone: str) -> TableLine:
    return {
        "dataset": dataset.name,
        "state": dataset.state,
        "rows": dataset.rows,
        "series": dataset.series or None,
        "version": dataset.version,
        "cursor": (dataset.cursor or "")[:_CURSOR_WIDTH],
        "watermark": local_time(dataset.watermark, timezone),
        "watermark lag": _lag(dataset.watermark_lag_seconds),
        "event lag": _lag(dataset.event_lag_seconds),
        "cursor lag": _lag(dataset.cursor_lag_seconds),
        "held": dataset.held_rows or None,
        "quarantined": dataset.quarantined_rows or None,
        "failures": dataset.consecutive_failures or None,
    }


def _result_line(result: ResultStatus, timezone: str) -> TableLine:
    return {
        result.kind: result.name,
        "status": result.status,
        "rows": result.rows,
        "version": result.version,
        "cutoff": local_time(result.cutoff, timezone),
        "due": "yes" if result.due else None,
        "failures": result.consecutive_failures or None,
    }


def _took(work: Run | JobDetail) -> str:
    return "" if (seconds := seconds_taken(work)) is None else f"{seconds:.1f} s"


def print_runs(runs: Sequence[Run], timezone: str) -> None:
    def line(run: Run) -> tuple[str, ...]:
        outcome = " ".join(outcome_of(run).split())
        short = outcome if len(outcome) <= _OUTCOME_WIDTH else outcome[: _OUTCOME_WIDTH - 1] + "…"
        started = local_time(run.started_at or run.created_at, timezone)
        return run.id[:8], run.kind, run.name, run.status, started, _took(run), (run.job_id or "")[:8], short

    heads = ("id", "kind", "name", "status", "started", "took", "job", "outcome")
    print_aligned(heads, [line(run) for run in runs], [head == "took" for head in heads])


def print_detail(run: Run | None, job: JobDetail | None, timezone: str) -> None:
    if run:
        tell(f"Run {run.id}: {run.kind} {run.name}, {run.status} {_took(run) and 'in ' + _took(run)}".rstrip())
        summary = run.summary
        facts = {
            "started": local_time(run.started_at, timezone),
            "error" if run.error else "rows" if summary.counts else "trigger": outcome_of(run),
            "version": summary.version,
        }
        lines = [*facts.items(), *(("note", n) for n in summary.notes), *(("warning", w) for w in summary.warnings)]
        for label, text in lines:
            if text:
                tell(f"  {label}: {on_wall_clock(text, timezone)}")
    if job is None:
        return
    tell(f"Job {job.id}: client {job.client_id}, {job.status} {_took(job) and 'in ' + _took(job)}".rstrip())
    notes = {"error": job.error, "waits for another job to finish with": job.blocked_by, **job.passed}
    for label, text in notes.items():
        if text:
            tell(f"  {label}: {text}")
    if run is None and job.runs:
        print()
        print_runs(job.runs, timezone)
    print_section([_stage_line(stage) for stage in job.stages], spaced=True)


def _stage_line(stage: StageRow) -> TableLine:
    return {
        "stage": stage.stage,
        "table": stage.table,
        "shard": stage.shard or None,
        "queue": stage.queue,
        "chunks sent": stage.chunks_sent,
        "done": stage.chunks_done,
        "barrier": stage.barrier,
        "note": (stage.error or stage.activity or "")[:_OUTCOME_WIDTH],
    }
