"""The overview's verdict, and its lists of reports, metrics, datasets and exports."""

from datetime import datetime
from operator import attrgetter
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from tradex.plurals import listed
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.paging import Listed
from tradex.queries.result_status import ResultStatus
from tradex.queries.selection import chosen
from tradex.queries.series import SeriesEntry, with_values
from tradex.queries.status import STOPPED, ProjectStatus
from tradex.web import wording
from tradex.web.visit import Visit

_SHOWN_OF_EACH = 20


class OverviewLine(Struct, frozen=True):
    """One line of a list."""

    name: str
    description: str | None
    state: str
    complete_to: datetime | None
    changed: datetime | None
    rows: int
    # Of a metric.
    values: SeriesEntry | None = None


def verdict(status: ProjectStatus, mistake: str | None) -> tuple[str, str]:
    """Its tone and its words. It is green only if nothing is listed under it."""

    def names(state: str) -> list[str]:
        return [concern.name for concern in status.attention if concern.state == state]

    def subject(found: list[str], one: str, several: str) -> str:
        return f"{listed(found, 2)} {one if len(found) == 1 else several}"

    flagged = list(dict.fromkeys(concern.name for concern in status.attention if concern.needs_attention))
    if names(STOPPED):
        return "bad", "The last update stopped before it was done"
    if failing := names("failing"):
        return "bad", f"Some numbers are out of date: {subject(failing, 'is', 'are')} failing"
    if status.warnings or mistake:
        return "warn", "Updates cannot go on"
    if flagged:
        return "warn", f"Some numbers are not complete or may be wrong: {subject(flagged, 'needs', 'need')} attention"
    if stale := names("stale"):
        return "warn", f"Some numbers are out of date: {subject(stale, 'is', 'are')} overdue"
    if status.jobs:
        return "note", "An update is under way"
    if any(one.state not in ("alert", "held_back") for one in status.attention):
        return "warn", "Some numbers are not complete"
    if alerts := names("alert"):
        return "warn", f"{subject(alerts, 'has', 'have')} raised an alert"
    if waiting := names("held_back"):
        return "note", f"Up to date so far, but {subject(waiting, 'waits', 'wait')} for later data"
    if not status.datasets:
        return "note", "This project has no datasets yet"
    return "good", "Everything is up to date with the data loaded"


def shown_state(name: str, status: ProjectStatus) -> str:
    """A mild state would hide what the list of concerns says of the same name."""
    own = status.of(name)
    if own is None or own.state not in ("ok", "held_back"):
        return own.state if own else "removed"
    concern = next((one for one in status.attention if one.name == name), None)
    return own.state if concern is None else "attention" if concern.needs_attention else concern.state


def node_lists(visit: Visit) -> dict[str, Listed[OverviewLine]]:
    """The first few of each kind, or with `only` one page of one kind."""
    status, zone, only = visit.status, ZoneInfo(visit.definition.timezone), visit.query.get("only")

    def node(one: DatasetStatus | ResultStatus) -> OverviewLine:
        times = (one.watermark, one.last_new_at) if isinstance(one, DatasetStatus) else (one.cutoff, one.published_at)
        complete_to, changed = (time and time.astimezone(zone) for time in times)
        description = one.description or (one.source if isinstance(one, DatasetStatus) else None)
        return OverviewLine(one.name, description, shown_state(one.name, status), complete_to, changed, one.rows)

    columns = {name: attrgetter(name) for name in ("name", "description", "complete_to", "changed", "rows")}
    found = {}
    for kind in ("reports", "metrics", "datasets", "exports"):
        if (section := getattr(status, kind)) and only in (None, kind):
            nodes = [node(one) for one in section.values()]
            nodes = chosen(nodes, {**columns, "state": lambda one: wording.label(one.state)}, visit.selection)
            page = Listed.of(nodes, visit.page_number() if only else 1)
            found[kind] = page if only else replace(page, pages=1, entries=page.entries[:_SHOWN_OF_EACH])
    if metrics := found.get("metrics"):
        units = visit.definition.metrics
        asked = [SeriesEntry(one.name, one.name, None, units[one.name].unit, True) for one in metrics.entries]
        pairs = zip(metrics.entries, with_values(visit.reader, asked), strict=True)
        found["metrics"] = replace(metrics, entries=[replace(one, values=values) for one, values in pairs])
    return found
