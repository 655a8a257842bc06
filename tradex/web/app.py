"""The routes. Each view is a page, and the same data as JSON under /api."""

import logging
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from tradex.errors import ConfigError, DataError, TradexError, TransientError
from tradex.failures import explain
from tradex.web import name_views, views
from tradex.web.comparison import compare
from tradex.web.downloads import download
from tradex.web.guard import Guard, is_from_elsewhere
from tradex.web.login import Login
from tradex.web.rendering import as_json, as_page, problem
from tradex.web.visit import NotFoundError, Visit
from tradex.workspace import Workspace

log = logging.getLogger(__name__)

# Path, view, template.
_VIEWS = (
    ("/", views.overview, "overview"),
    ("/search", views.search, "search"),
    ("/datasets/{name}", name_views.dataset, "dataset"),
    ("/datasets/{name}/held", partial(name_views.set_aside, "held"), "set_aside"),
    ("/datasets/{name}/quarantined", partial(name_views.set_aside, "quarantined"), "set_aside"),
    ("/reports/{name}", name_views.report, "report"),
    ("/metrics/{name}", name_views.metric, "series"),
    ("/exports/{name}", views.export, "export"),
    ("/series", views.all_series, "all_series"),
    ("/series/{name}", name_views.series, "series"),
    ("/compare", compare, "compare"),
    ("/history/{name}", name_views.history, "history"),
    ("/versions/{name}", name_views.versions, "versions"),
    ("/versions/{name}/{version}", name_views.version, "version"),
    ("/changes/{name}", name_views.changes, "changes"),
    ("/runs", views.runs, "runs"),
    ("/runs/{id}", views.job, "job"),
)
_STATUSES = ((NotFoundError, 404), (ConfigError, 400), (DataError, 422), (TransientError, 503))


def create_app(workspace: Workspace, hosts: Collection[str] | None = (), *, runs_code: bool = False) -> Starlette:
    """The page as an ASGI app. It answers to localhost, to addresses, and to `hosts`; with None, to any name.

    `runs_code` lets a visitor read a Python step as of a time, which runs it.
    """

    def route(path: str, answer: Callable[[Visit], Response]) -> Route:
        return Route(path, partial(_respond, workspace, runs_code, answer), methods=["GET"])

    routes: list[BaseRoute] = [route("/metrics", _measures), route("/download/{name}", download)]
    for path, view, template in _VIEWS:
        routes.append(route(path, partial(as_page, view, template)))
        routes.append(route("/api/status" if path == "/" else f"/api{path}", partial(as_json, view)))
    routes.append(Mount("/static", StaticFiles(directory=Path(__file__).parent / "static")))
    middleware = [Middleware(Guard, hosts)]
    if password := workspace.page_password:
        middleware.append(Middleware(Login, password))
    return Starlette(routes=routes, middleware=middleware, exception_handlers={HTTPException: _no_such_route})


def _respond(workspace: Workspace, runs_code: bool, answer: Callable[[Visit], Response], request: Request) -> Response:
    try:
        is_exposed = not workspace.page_password and is_from_elsewhere(request)
        query = request.query_params.multi_items()
        visit = Visit(workspace, request.path_params, query, runs_code=runs_code, is_exposed=is_exposed)
    except (TradexError, OSError) as raw:
        return problem(request, 503, str(explain(raw)))
    try:
        return answer(visit)
    except Exception as raw:
        error = explain(raw)
        log.debug("a request failed", exc_info=True)
        # A plain TradexError means that what was asked for has no data yet.
        otherwise = 404 if type(raw) is TradexError else 500
        return problem(request, next((n for kind, n in _STATUSES if isinstance(error, kind)), otherwise), str(error))


def _measures(visit: Visit) -> Response:
    from prometheus_client import CONTENT_TYPE_LATEST

    from tradex.queries.measures import prometheus_text

    text = prometheus_text(visit.backend, visit.definition, visit.workspace.queue_depths())
    return Response(text, media_type=CONTENT_TYPE_LATEST)


def _no_such_route(request: Request, error: Exception) -> Response:
    status = error.status_code if isinstance(error, HTTPException) else 500
    return problem(request, status, "This page only reads." if status == 405 else "There is nothing at this address.")
