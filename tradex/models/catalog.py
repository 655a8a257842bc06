"""The catalog: which datasets, series and metrics exist, and what each metric reads."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, select

from tradex.clock import utc_now
from tradex.config.results import Metric
from tradex.models import locks, runs
from tradex.models.statements import insert_new, upsert
from tradex.models.states import WAITING, RunState
from tradex.models.tables.control import (
    dataset_series,
    datasets,
    metric_dependencies,
    metric_inputs,
    metrics,
    series,
)
from tradex.models.tables.jobs import runs as runs_table
from tradex.models.tables.state import nodes


class SeriesLabel(Struct, frozen=True):
    code: str
    name: str | None = None
    unit: str | None = None
    frequency: str | None = None


class MetricEntry(Struct, frozen=True):
    code: str
    metric: Metric
    expression_type: str
    tree: Mapping[str, Any]
    series_codes: tuple[str, ...]
    # Datasets, and the reports and metrics that count as datasets of series.
    inputs: tuple[str, ...]
    fingerprint: str


def list_series(db: Connection, codes_by_dataset: Mapping[str, Collection[str]]) -> None:
    """Make `dataset_series` hold just these codes for these datasets."""
    links = dataset_series.c
    rows = db.execute(select(links.dataset_id, links.series_code).where(links.dataset_id.in_(codes_by_dataset)))
    known = {(name, code) for name, code in rows}
    wanted = {(name, code) for name, codes in codes_by_dataset.items() for code in codes}
    if added := sorted(wanted - known):
        locks.take_catalog(db)
    insert_new(db, series, [{"code": code, "name": code} for _, code in added])
    insert_new(db, dataset_series, [{"dataset_id": name, "series_code": code} for name, code in added])
    for name, code in known - wanted:
        db.execute(dataset_series.delete().where(links.dataset_id == name, links.series_code == code))


def describe_series(db: Connection, specs: Collection[SeriesLabel]) -> None:
    rows = [
        {
            "code": spec.code,
            "name": (spec.name or spec.code)[:500],
            "unit": _word(spec.unit),
            "frequency": _word(spec.frequency),
            "updated_at": utc_now(),
        }
        for spec in specs
    ]
    if rows:
        locks.take_catalog(db)
    upsert(db, series, rows)


def register_metrics(db: Connection, entries: Sequence[MetricEntry]) -> None:
    if not entries:
        return
    codes = [entry.code for entry in entries]
    upsert(db, metrics, [_metric_row(entry) for entry in entries])
    insert_new(db, datasets, [{"id": name, "name": name} for entry in entries for name in entry.inputs])
    insert_new(db, series, [{"code": code, "name": code} for entry in entries for code in entry.series_codes])
    db.execute(metric_dependencies.delete().where(metric_dependencies.c.metric_id.in_(codes)))
    db.execute(metric_inputs.delete().where(metric_inputs.c.metric_id.in_(codes)))
    needs = [{"metric_id": entry.code, "series_code": code} for entry in entries for code in entry.series_codes]
    reads = [
        {"metric_id": entry.code, "dataset_id": name, "wait_for": entry.metric.wait_for}
        for entry in entries
        for name in entry.inputs
    ]
    insert_new(db, metric_dependencies, needs)
    insert_new(db, metric_inputs, reads)
    upsert(db, nodes, [{"name": entry.code, "registered": entry.fingerprint} for entry in entries])


def retire_metrics(db: Connection, codes: Collection[str]) -> None:
    """Stop waking metrics that left the project file. Their history stays."""
    if not codes:
        return
    db.execute(metric_inputs.delete().where(metric_inputs.c.metric_id.in_(codes)))
    db.execute(metric_dependencies.delete().where(metric_dependencies.c.metric_id.in_(codes)))
    db.execute(nodes.update().where(nodes.c.name.in_(codes)).values(registered=None))
    waiting = runs_table.c.name.in_(codes) & runs_table.c.status.in_(WAITING) & (runs_table.c.kind == "metric")
    runs.fail_where(db, waiting, "The metric left the project file.", RunState.CANCELED)


def _metric_row(entry: MetricEntry) -> dict[str, Any]:
    return {
        "id": entry.code,
        "code": entry.code,
        "expression_type": entry.expression_type,
        "expression_json": entry.tree,
        "frequency": _word(entry.metric.frequency),
        "unit": _word(entry.metric.unit),
        "description": entry.metric.description,
        "updated_at": utc_now(),
    }


def _word(text: str | None) -> str | None:
    return text and text[:50]
