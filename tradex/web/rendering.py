"""A view's data as a page, or as JSON."""

from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from tradex.plurals import counted, listed
from tradex.queries.documents import plain
from tradex.queries.runs import by_stage
from tradex.queries.status import grouped
from tradex.web import wording
from tradex.web.chart import chart
from tradex.web.diagram import diagram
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
    return "/" + "/".join(quote(segment, safe="") for segment in segments) + (f"?{urlencode(given)}" if given else "")


_templates.globals |= {"address": address, "chart": chart, "diagram": diagram, "grouped": grouped}
_templates.filters |= {
    "counted": counted,
    "listed": listed,
    "number": wording.number,
    "label": wording.label,
    "tone": wording.tone,
    "took": wording.took,
    "cells": wording.cells,
    "reason": wording.reason,
    "stamp": wording.stamp,
    "by_stage": by_stage,
}


def as_page(view: View, template: str, visit: Visit) -> Response:
    data, definition = view(visit), visit.definition
    zone, now = definition.timezone, visit.backend.clock()

    def page_for(name: str, code: str | None = None) -> str | None:
        kind = definition.kind_of(name)
        if kind in (None, "aggregator"):
            return None
        return address("series", name, code=code) if code and kind != "metric" else address(f"{kind}s", name)

    def here(**changes: object) -> str:
        """This page, with some of its query changed."""
        return "?" + urlencode({key: value for key, value in (visit.query | changes).items() if value is not None})

    helpers = {
        "visit": visit,
        "query": visit.query,
        "project": definition.project,
        "timezone": zone,
        "page_for": page_for,
        "here": here,
        "when": partial(wording.when, timezone=zone),
        "ago": partial(wording.ago, now=now),
        "sentence": partial(wording.sentence, timezone=zone),
    }
    return HTMLResponse(_templates.get_template(f"{template}.html").render(data | helpers))


def as_json(view: View, visit: Visit) -> Response:
    return JSONResponse(plain(view(visit)))


def problem(request: Request, status: int, message: str) -> Response:
    if request.url.path.startswith("/api/"):
        return JSONResponse({"error": message}, status)
    text = _templates.get_template("problem.html").render(
        status=status, message=wording.sentence(message, "UTC"), project="TradeX", timezone=None
    )
    return HTMLResponse(text, status)
