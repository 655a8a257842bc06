"""A view's data as a page, or as JSON."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from tradex.instants import VERSION
from tradex.plurals import counted, listed
from tradex.queries import documents
from tradex.queries.runs import by_stage
from tradex.queries.selection import TESTS, SelectionError
from tradex.queries.status import grouped
from tradex.web import cells, chart, overview, wording
from tradex.web.comparison import reference
from tradex.web.diagram import diagram
from tradex.web.name_views import VERSION_COUNTS
from tradex.web.views import RUN_KINDS, RUN_OUTCOMES
from tradex.web.visit import Visit

View = Callable[[Visit], dict[str, Any]]

_templates = Environment(
    loader=PackageLoader("tradex.web"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def address(*segments: str, **query: object) -> str:
    given = {key: value for key, value in query.items() if value is not None}
    return (
        "/"
        + "/".join(quote(segment, safe="") for segment in segments)
        + (f"?{urlencode(given, doseq=True)}" if given else "")
    )


_templates.globals |= {
    "address": address,
    "change_grid": cells.change_grid,
    "comparison_chart": chart.comparison_chart,
    "diagram": diagram,
    "grid": cells.grid,
    "grouped": grouped,
    "Heading": cells.Heading,
    "node_lists": overview.node_lists,
    "reference": reference,
    "report_chart": chart.report_chart,
    "series_chart": chart.series_chart,
    "apart": wording.apart,
    "is_version": VERSION.fullmatch,
    "RUN_KINDS": RUN_KINDS,
    "RUN_OUTCOMES": RUN_OUTCOMES,
    "TESTS": TESTS,
    "verdict": overview.verdict,
    "VERSION_COUNTS": VERSION_COUNTS,
}
_templates.filters |= {
    "because": wording.because,
    "breakable": wording.breakable,
    "by_stage": by_stage,
    "counted": counted,
    "label": wording.label,
    "listed": listed,
    "number": wording.number,
    "outcome": wording.outcome,
    "reason": wording.reason,
    "row_count": lambda rows: rows.table().num_rows,
    "shown_state": overview.shown_state,
    "stamp": wording.stamp,
    "tone": wording.tone,
    "took": wording.took,
}
_templates.policies["json.dumps_kwargs"] = {"separators": (",", ":")}


def as_page(view: View, template: str, visit: Visit) -> Response:
    try:
        text = _templates.get_template(f"{template}.html").render(view(visit) | _helpers(visit))
    except SelectionError as error:
        # A slip in a filter should not cost the visitor the page.
        asked = visit.selection
        visit.leave_out(error.column, str(error))
        if visit.selection == asked:
            raise
        return as_page(view, template, visit)
    return HTMLResponse(text, 400 if visit.refusal else 200)


def _helpers(visit: Visit) -> dict[str, Any]:
    definition = visit.definition
    zone, now = definition.timezone, visit.backend.clock()

    def page_for(name: str, code: str | None = None, **query: object) -> str | None:
        if not definition.has_rows(name):
            return address("exports", name) if name in definition.exports else None
        kind = definition.kind_of(name)
        return (
            address("series", name, code=code, **query)
            if code and kind != "metric"
            else address(f"{kind}s", name, **query)
        )

    def kept(*left_out: str) -> list[tuple[str, str]]:
        """This page's query, for a form to carry on."""
        pairs = [*visit.query.items(), *visit.filters, *(("with", name) for name in visit.compared)]
        return [pair for pair in pairs if pair[0] not in left_out]

    def here(changes: Mapping[str, object] | None = None, **more: object) -> str:
        """This page, with some of its query changed, and from its first page unless `page` is."""
        changes = {"page": None, **(changes or {}), **more}
        return "?" + urlencode(
            [*kept(*changes), *(pair for pair in changes.items() if pair[1] is not None)], doseq=True
        )

    return {
        "visit": visit,
        "query": visit.query,
        "project": definition.project,
        "timezone": zone,
        "page_for": page_for,
        "kept": kept,
        "here": here,
        "when": partial(wording.when, timezone=zone),
        "ago": partial(wording.ago, now=now),
        "sentence": partial(wording.sentence, timezone=zone),
    }


def as_json(view: View, visit: Visit) -> Response:
    return Response(documents.as_json(view(visit), indent=-1), media_type="application/json")


def problem(request: Request, status: int, message: str) -> Response:
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message}, status)
    return _bare("problem", status, wording.sentence(message, "UTC"))


def login_form(status: int, message: str | None) -> Response:
    return _bare("login", status, message)


def _bare(template: str, status: int, message: str | None) -> Response:
    """A page that says nothing of the project."""
    page = _templates.get_template(f"{template}.html")
    return HTMLResponse(page.render(status=status, message=message, project="TradeX", visit=None), status)
