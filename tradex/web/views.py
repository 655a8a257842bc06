"""What the views of the whole project show. A template gets it for the page, and the JSON route gives it as it is."""

from typing import Any

from msgspec.structs import asdict

from tradex.errors import ConfigError
from tradex.models.history import RUN_ORDERS, RunFilter
from tradex.models.states import UNFINISHED, RunState
from tradex.queries.paging import PAGE_ROWS
from tradex.queries.runs import detail_document, identify, job_detail, list_runs, run_document
from tradex.queries.selection import SelectionError
from tradex.queries.series import find_series, has_words
from tradex.queries.status import project_status
from tradex.web.visit import NotFoundError, Visit

Data = dict[str, Any]

RUN_KINDS = ("ingest", "report", "metric", "export")
RUN_OUTCOMES = {
    "failed": (RunState.FAILED, RunState.TIMED_OUT),
    "succeeded": (RunState.SUCCEEDED,),
    "unfinished": UNFINISHED,
    "canceled": (RunState.CANCELED,),
}


def overview(visit: Visit) -> Data:
    visit.status = project_status(visit.backend, visit.definition, warnings=visit.workspace.broker_warnings())
    return {**asdict(visit.status), "definition_error": visit.mistake}


def all_series(visit: Visit) -> Data:
    query = visit.query
    found = find_series(visit.reader, query.get("q", ""), query.get("in"), visit.page_number(), visit.selection)
    return {"series": found}


def search(visit: Visit) -> Data:
    definition, words = visit.definition, visit.query.get("q", "")
    sections: dict[str, Any] = {
        "report": definition.reports,
        "dataset": definition.datasets,
        "export": definition.exports,
    }
    others = [
        {"name": name, "kind": kind, "description": spec.description}
        for kind, section in sections.items()
        for name, spec in section.items()
        if words and has_words(words, name, spec.description)
    ]
    return {"others": others, **all_series(visit)}


def export(visit: Visit) -> Data:
    if (name := visit.path["name"]) not in visit.definition.exports:
        raise NotFoundError(f'There is no export "{name}".')
    target = visit.definition.exports[name].to
    # An address may hold a password, or be a mistyped one that does.
    scheme, is_url, _ = target.partition("://")
    is_secret = any(mark in target for mark in "@=$")
    return {
        "name": name,
        "status": visit.status.exports[name],
        "attention": [concern for concern in visit.status.attention if concern.name == name],
        "to": target if not is_secret else f"{scheme}://…" if is_url and scheme.isalpha() else None,
    }


def runs(visit: Visit) -> Data:
    query, selection = visit.query, visit.selection
    if selection.sort not in (None, *RUN_ORDERS):
        raise SelectionError(f"Runs can be sorted by {', '.join(RUN_ORDERS)}.", selection.sort or "")
    if not all(query.get(key, "").isprintable() for key in ("name", "kind", "status")):
        raise ConfigError("A name, kind or status cannot hold a control character.")
    wanted = RunFilter(
        name=query.get("name"),
        kind=query.get("kind"),
        statuses=RUN_OUTCOMES.get(query["status"], (query["status"],)) if "status" in query else (),
        words=selection.words,
        sort=selection.sort or "started",
        descending=selection.descending or not selection.sort,
    )
    found = list_runs(visit.backend, wanted, limit=PAGE_ROWS + 1, skip=(visit.page_number() - 1) * PAGE_ROWS)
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
