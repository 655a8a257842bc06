"""What the views of one dataset, report, metric or series show."""

from itertools import islice
from operator import attrgetter
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec.structs import replace

from tradex.instants import span
from tradex.queries import details
from tradex.queries.diff import diff
from tradex.queries.lineage import files_between, lineage, lineage_as_of
from tradex.queries.paging import PAGE_ROWS, Page, page_of, stored_page
from tradex.queries.runs import run_document
from tradex.queries.selection import EVERYTHING, chosen
from tradex.queries.series import described, find_series, revisions, vintages
from tradex.queries.status import project_status
from tradex.queries.versions import VersionEntry, list_versions
from tradex.queries.why import why
from tradex.silver.series.observations import TIME
from tradex.web import wording
from tradex.web.views import Data
from tradex.web.visit import NotFoundError, Visit
from tradex.writers.rows import Rows

VERSION_COUNTS = ("added", "updated", "deleted", "revised", "replaced", "ignored", "held", "quarantined")
_RECENT_VERSIONS = 10


def _about(visit: Visit) -> Data:
    """What every view of one name has: how it stands, where it came from, and what it was before."""
    named, status, graph, definition = visit.named, visit.status, visit.reader.graph, visit.definition
    found = why(visit.reader, status, visit.asked)
    upstream = graph.upstream([named.name]) - {named.name}
    recent = list(islice(list_versions(visit.reader.store, named), _RECENT_VERSIONS + 1))
    as_of = visit.as_of
    return {
        "name": named.name,
        "code": named.code,
        "status": status.of(named.name),
        "attention": [concern for concern in status.attention if concern.name == named.name],
        "attention_upstream": [c for c in status.attention if c.kind == "dataset" and c.name in upstream],
        "notices": details.all_notices(graph.published, named.name),
        "checks": details.checks_of(definition, named.name),
        "formula": found.formula,
        "source_code": details.code_of(definition, named.name),
        "steps": details.steps_of(definition, named.name),
        "trigger": found.trigger,
        "recomputed": found.recomputed,
        "recomputed_reason": found.recomputed_reason,
        "last_run": found.last_run and run_document(found.last_run),
        "lineage": found.lineage,
        "as_of": visit.query.get("as_of"),
        "lineage_as_of": lineage_as_of(graph, named, as_of) if named.current and as_of is not None else None,
        "complete_to": found.complete_to,
        "read_by": [name for name, result in status.results.items() if named.name in result.inputs],
        "exported_by": [name for name, export in status.exports.items() if named.name in export.inputs],
        "versions": recent[:_RECENT_VERSIONS],
        "has_older_versions": len(recent) > _RECENT_VERSIONS,
    }


def _rows(visit: Visit, as_of: int | None) -> Page | None:
    named, number = visit.named, visit.page_number()
    if named.current is None:
        return None
    is_table = not named.code and visit.definition.kind_of(named.name) != "metric"
    is_table &= getattr(visit.definition.datasets.get(named.name), "kind", "table") == "table"
    if is_table and as_of is None and visit.selection == EVERYTHING:
        return stored_page(visit.reader.store, named, number)
    with visit.reader.open([visit.asked], as_of) as rows:
        return page_of(rows, number, visit.selection)


def dataset(visit: Visit) -> Data:
    name = visit.require("dataset").name
    visit.status = project_status(visit.backend, visit.definition)
    own = {**_about(visit), "groups": details.groups_of(visit.reader.graph.published, name)}
    if visit.definition.datasets[name].kind == "series":
        found = find_series(visit.reader, visit.query.get("q", ""), name, visit.page_number(), visit.selection)
        return {**own, "series": found, "page": None}
    return {**own, "series": None, "page": _rows(visit, visit.as_of)}


def report(visit: Visit) -> Data:
    named = visit.require("report")
    series_count = len(named.current.series_codes) if named.current else 0
    return {"page": _rows(visit, visit.as_of), **_about(visit), "series_count": series_count}


def metric(visit: Visit) -> Data:
    visit.require("metric")
    return _of_series(visit)


def series(visit: Visit) -> Data:
    if visit.named.code is None:
        raise NotFoundError(f"Say which series of {visit.named.name}, with ?code=.")
    return _of_series(visit)


def _of_series(visit: Visit) -> Data:
    named, as_of, reader = visit.named, visit.as_of, visit.reader
    spec = described(reader.graph, named.name).get(named.code or named.name)
    now = reader.whole([visit.asked]) if named.current else None
    then = reader.whole([visit.asked], as_of) if now and as_of is not None else None
    changed = revisions(then.table(), now.table()) if then and now else {}
    selection, page = visit.selection, None
    if shown := then or now:
        newest_first = selection if selection.sort else replace(selection, sort=TIME, descending=True)
        within = reader.within(shown.table(), TIME, visit.span).drop_columns("series")
        page = page_of(Rows.of(within), visit.page_number(), newest_first)
    return {
        **_about(visit),
        "title": spec and spec.name,
        "unit": spec and spec.unit,
        "values": now,
        "values_as_of": then,
        **{
            key: Rows.of(changed[kind]) if changed else None
            for key, kind in (("revisions", "revised"), ("removals", "removed"), ("additions", "added"))
        },
        "vintages": vintages(reader.graph, named),
        "page": page,
    }


def history(visit: Visit) -> Data:
    """Every state of the rows or values; with `time`, the releases of one value."""
    named, time = visit.named, visit.query.get("time")
    within = span(time, time, visit.definition.timezone) if time else visit.span
    with visit.reader.history([visit.asked], None, within) as rows:
        page = page_of(rows, visit.page_number(), visit.selection)
    return {"name": named.name, "code": named.code, "time": time, "page": page}


def versions(visit: Visit) -> Data:
    named, start, zone = visit.named, (visit.page_number() - 1) * PAGE_ROWS, ZoneInfo(visit.definition.timezone)
    entries = list_versions(visit.reader.store, named)
    if visit.selection != EVERYTHING:

        def cause(entry: VersionEntry) -> str:
            return " ".join([wording.plain_words(wording.reason(entry.reason), zone.key), *entry.files])

        columns = {name: attrgetter(name) for name in ("version", "rows", *VERSION_COUNTS)}
        made = {"made": lambda entry: entry.created_at.astimezone(zone), "why": cause}
        entries = iter(chosen(list(entries), {**columns, **made}, visit.selection))
    found = list(islice(entries, start, start + PAGE_ROWS + 1))
    return {"name": named.name, "code": named.code, "versions": found[:PAGE_ROWS], "has_more": len(found) > PAGE_ROWS}


def version(visit: Visit) -> Data:
    wanted, latest = visit.path["version"], visit.named
    entries = list_versions(visit.reader.store, replace(latest, code=None))
    if (entry := next((one for one in entries if one.version <= wanted), None)) is None or entry.version != wanted:
        raise NotFoundError(f"{latest.name} has no version {wanted}.")
    is_current = wanted == getattr(latest.current, "version_id", getattr(latest.current, "version_ts", None))
    visit.go_back(wanted)
    return {
        "name": latest.name,
        "code": latest.code,
        "version": entry,
        "is_current": is_current,
        "lineage": lineage(visit.reader.graph, visit.named),
        "page": _rows(visit, None),
    }


def changes(visit: Visit) -> Data:
    named = visit.named
    found = diff(visit.reader, visit.asked, visit.query.get("old"), visit.query.get("new"))
    shown = found.only(visit.query["only"]) if "only" in visit.query else found
    return {
        "name": named.name,
        "code": named.code,
        "old": found.old,
        "new": found.new,
        "counts": found.counts,
        "notes": found.notes,
        "files": files_between(visit.reader.graph, named, found.old, found.new) if named.current else [],
        "page": page_of(shown.rows, visit.page_number(), visit.selection),
    }


def set_aside(which: Literal["held", "quarantined"], visit: Visit) -> Data:
    name = visit.require("dataset").name
    rows = visit.reader.held(name) if which == "held" else visit.reader.quarantined(name)
    return {"name": name, "which": which, "page": page_of(rows, visit.page_number(), visit.selection)}
