"""What each view shows. A template gets it for the page, and the JSON route gives it as it is."""

from itertools import islice
from typing import Any, Literal

from msgspec.structs import asdict

from tradex.errors import ConfigError
from tradex.queries.diff import diff
from tradex.queries.paging import PAGE_ROWS, page_of, stored_page
from tradex.queries.runs import detail_document, identify, job_detail, list_runs, run_document
from tradex.queries.series import described, find_series, revisions, vintages
from tradex.queries.status import project_status
from tradex.queries.versions import list_versions
from tradex.queries.why import why
from tradex.web.visit import NotFoundError, Visit
from tradex.writers.rows import Rows

Data = dict[str, Any]

_RECENT_VERSIONS = 10


def overview(visit: Visit) -> Data:
    visit.status = project_status(visit.backend, visit.definition, warnings=visit.workspace.broker_warnings())
    return {**asdict(visit.status), "definition_error": visit.mistake}


def _about(visit: Visit) -> Data:
    """What every view of one name has: how it stands, where it came from, and what it was before."""
    named, status = visit.named, visit.status
    found = why(visit.reader, status, visit.asked)
    upstream = visit.reader.graph.upstream([named.name]) - {named.name}
    recent = list(islice(list_versions(visit.reader.store, named), _RECENT_VERSIONS + 1))
    return {
        "name": named.name,
        "code": named.code,
        "status": status.of(named.name),
        "attention": [concern for concern in status.attention if concern.name == named.name],
        "attention_upstream": [c for c in status.attention if c.kind == "dataset" and c.name in upstream],
        "formula": found.formula,
        "trigger": found.trigger,
        "last_run": found.last_run and run_document(found.last_run),
        "lineage": found.lineage,
        "complete_to": found.complete_to,
        "read_by": [name for name, result in status.results.items() if named.name in result.inputs],
        "versions": recent[:_RECENT_VERSIONS],
        "has_older_versions": len(recent) > _RECENT_VERSIONS,
    }


def dataset(visit: Visit) -> Data:
    named = visit.require("dataset")
    visit.status = project_status(visit.backend, visit.definition)
    if visit.definition.datasets[named.name].kind == "series":
        found = find_series(visit.reader, visit.query.get("q", ""), named.name, visit.page_number())
        return {**_about(visit), "series": found, "page": None}
    page = stored_page(visit.reader.store, named, visit.page_number()) if named.current else None
    return {**_about(visit), "series": None, "page": page}


def report(visit: Visit) -> Data:
    named = visit.require("report")
    page = stored_page(visit.reader.store, named, visit.page_number()) if named.current else None
    return {**_about(visit), "page": page, "series_count": len(named.current.series_codes) if named.current else 0}


def metric(visit: Visit) -> Data:
    spec = visit.definition.metrics[visit.require("metric").name]
    return {**_about(visit), **_values(visit), "title": spec.description, "unit": spec.unit}


def series(visit: Visit) -> Data:
    named = visit.named
    if named.code is None:
        raise NotFoundError(f"Say which series of {named.name}, with ?code=.")
    spec = described(visit.reader.graph, named.name).get(named.code)
    return {**_about(visit), **_values(visit), "title": spec and spec.name, "unit": spec and spec.unit}


def _values(visit: Visit) -> Data:
    as_of = visit.as_of
    now = visit.reader.whole([visit.asked]) if visit.named.current else None
    then = visit.reader.whole([visit.asked], as_of) if now and as_of is not None else None
    return {
        "values": now,
        "as_of": visit.query.get("as_of"),
        "values_as_of": then,
        "revisions": Rows.of(revisions(then.table(), now.table())["revised"]) if then and now else None,
        "vintages": vintages(visit.reader.graph, visit.named),
    }


def all_series(visit: Visit) -> Data:
    query = visit.query
    return {"series": find_series(visit.reader, query.get("q", ""), query.get("in"), visit.page_number())}


def versions(visit: Visit) -> Data:
    named, start = visit.named, (visit.page_number() - 1) * PAGE_ROWS
    found = list(islice(list_versions(visit.reader.store, named), start, start + PAGE_ROWS + 1))
    return {"name": named.name, "code": named.code, "versions": found[:PAGE_ROWS], "has_more": len(found) > PAGE_ROWS}


def changes(visit: Visit) -> Data:
    found = diff(visit.reader, visit.asked, visit.query.get("old"), visit.query.get("new"))
    shown = found.only(visit.query["only"]) if "only" in visit.query else found
    sides = {"name": visit.named.name, "code": visit.named.code, "old": found.old, "new": found.new}
    return {**sides, "counts": found.counts, "page": page_of(shown.rows, visit.page_number())}


def set_aside(which: Literal["held", "quarantined"], visit: Visit) -> Data:
    name = visit.require("dataset").name
    rows = visit.reader.held(name) if which == "held" else visit.reader.quarantined(name)
    return {"name": name, "which": which, "page": page_of(rows, visit.page_number())}


def runs(visit: Visit) -> Data:
    found = list_runs(visit.backend, limit=PAGE_ROWS + 1, skip=(visit.page_number() - 1) * PAGE_ROWS)
    return {"runs": [run_document(run) for run in found[:PAGE_ROWS]], "has_more": len(found) > PAGE_ROWS}


def job(visit: Visit) -> Data:
    try:
        found = identify(visit.backend, visit.path["id"])
    except ConfigError as error:
        raise NotFoundError(str(error)) from None
    return {
        "run": found.run and run_document(found.run),
        "job": detail_document(None, job_detail(visit.backend, found.job_id)) if found.job_id else None,
    }
