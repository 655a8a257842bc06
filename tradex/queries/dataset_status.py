"""Where one dataset stands."""

from datetime import datetime
from functools import partial
from typing import Literal
from zoneinfo import ZoneInfo

from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import to_micros
from tradex.config.datasets import Dataset
from tradex.errors import StoreError
from tradex.gold.published import Published
from tradex.models.nodes import NodeRow
from tradex.plurals import counted
from tradex.publish.attention import Notice
from tradex.publish.datasets import Head, Projection, Snapshot
from tradex.publish.pointers import read_pointer
from tradex.queries import attention
from tradex.queries.awaited import PERIODS_BEHIND, Awaited, awaited_groups, overdue_series, waiting_for
from tradex.queries.documents import duration, moment
from tradex.queries.gaps import Gap, find_gaps, working_time
from tradex.silver.parts import Parts
from tradex.silver.spec import silver_fingerprint
from tradex.silver.versions import versions_back
from tradex.silver.watermarks import may_advance, rules_of

DatasetState = Literal["ok", "stale", "failing", "empty", "unprojected", "due"]


class DatasetStatus(Struct, frozen=True):
    name: str
    kind: str
    description: str | None
    source: str
    state: DatasetState = "empty"
    reason: str | None = None
    running: bool = False
    # What readers see.
    rows: int = 0
    series: int = 0
    version: str | None = None
    projected_version: str | None = None
    unprojected_versions: int = 0
    cursor: str | None = None
    watermark: datetime | None = None
    newest_event: datetime | None = None
    last_new_at: datetime | None = None
    last_success_at: datetime | None = None
    # Each is how far it is behind the clock.
    cursor_lag_seconds: float | None = None
    event_lag_seconds: float | None = None
    watermark_lag_seconds: float | None = None
    held_rows: int = 0
    quarantined_rows: int = 0
    consecutive_failures: int = 0
    error: str | None = None
    # True also when `state` is failing.
    stale: bool = False
    gaps: tuple[Gap, ...] = ()
    # What needs attention, less what was dismissed.
    notices: tuple[Notice, ...] = ()
    # The groups that hold its watermark, or the series that are overdue.
    awaited: tuple[Awaited, ...] = ()

    def set_aside(self, which: str) -> str:
        """Its held or quarantined rows, in words."""
        late, bad = counted(self.held_rows, "row"), counted(self.quarantined_rows, "bad row")
        return f"{late} came too late" if which == "held" else f"{bad} set aside"


def dataset_status(
    published: Published, name: str, node: NodeRow | None, now: datetime, *, running: bool, with_gaps: bool
) -> DatasetStatus:
    dataset = published.definition.datasets[name]
    status = DatasetStatus(
        name, dataset.kind, dataset.description, dataset.effective_source.description, running=running
    )
    if node and node.consecutive_failures:
        status = replace(status, consecutive_failures=node.consecutive_failures, error=node.error)
    timezone, staleness = published.definition.timezone, None
    is_edited = False
    try:
        if head := read_pointer(published.store, published.layout(name).head, Head).value:
            status = _with_head(status, head, timezone, now)
            is_edited = head.definition != silver_fingerprint(published.definition, name)
            is_edited |= _is_completeness_edited(dataset, head, now)
            staleness = _staleness(dataset, status, timezone, now)
            notices = list(attention.of_head(published.definition, name, head, now))
            status = replace(status, notices=attention.undismissed(published.store, name, notices))
            status = _with_projection(status, head, published, now, with_gaps)
            # Where all of it is late, only a series that is late beside the others stands out.
            until = status.newest_event if staleness and status.newest_event else now
            series = overdue_series(published.store, published.definition, name, head, until)
            status = replace(status, awaited=(*awaited_groups(dataset, head, timezone, now), *series))
    except StoreError as error:
        status = replace(status, error=str(error))
    if late := [one for one in status.awaited if staleness or one.stale]:
        staleness = "; ".join(filter(None, (staleness, f"it {waiting_for(name, dataset, late, timezone)}")))
    state, reason = _state(dataset, status, staleness, is_edited=is_edited)
    succeeded = (node.last_success_at if node else None) or status.last_success_at
    return replace(status, state=state, reason=reason, stale=staleness is not None, last_success_at=succeeded)


def _is_completeness_edited(dataset: Dataset, head: Head, now: datetime) -> bool:
    """Whether an edit of `allowed_lateness`, `complete` or the like is still to reach the watermark."""
    is_edited = head.rules != rules_of(dataset) or head.lateness not in (None, to_micros(dataset.lateness))
    return is_edited and may_advance(dataset, head, now)


def _with_head(status: DatasetStatus, head: Head, timezone: str, now: datetime) -> DatasetStatus:
    def lag(time: datetime | None) -> float | None:
        return None if time is None else round((now - time).total_seconds(), 3)

    return replace(
        status,
        version=head.version_id,
        cursor=head.cursor,
        watermark=moment(head.watermark),
        newest_event=moment(head.newest),
        last_new_at=head.last_new_at,
        last_success_at=head.committed_at,
        cursor_lag_seconds=lag(_cursor_time(head, timezone)),
        event_lag_seconds=lag(moment(head.newest)),
        watermark_lag_seconds=lag(moment(head.watermark)),
        held_rows=head.held_rows,
        quarantined_rows=head.quarantined_rows,
    )


def _cursor_time(head: Head, timezone: str) -> datetime | None:
    if head.cursor is None or head.cursor_type in ("page_token", "offset"):
        return None
    try:
        time = datetime.fromisoformat(head.cursor)
    except ValueError:
        return moment(head.newest)
    return time if time.tzinfo else time.replace(tzinfo=ZoneInfo(timezone))


def _with_projection(
    status: DatasetStatus, head: Head, published: Published, now: datetime, with_gaps: bool
) -> DatasetStatus:
    store, projection = published.store, published.get(status.name)
    if isinstance(projection, Projection):
        rows, series = projection.total_data_points, len(projection.series_codes)
        status = replace(status, rows=rows, series=series, projected_version=projection.version_id)
        dataset = published.definition.datasets[status.name]
        if with_gaps and (every := dataset.expect_every):
            parts = Parts(store, Snapshot.load(store, projection.snapshot))
            status = replace(status, gaps=find_gaps(parts, every, now, dataset.business_days))
    waiting, shown = 0, status.projected_version or ""
    if (head.version_id or "") > shown:
        for version in versions_back(store, published.layout(status.name), head.version_id):
            if version.version_id <= shown:
                break
            waiting += 1
    return replace(status, unprojected_versions=waiting)


def _staleness(dataset: Dataset, status: DatasetStatus, timezone: str, now: datetime) -> str | None:
    if not (every := dataset.expect_every) or status.last_new_at is None:
        return None
    expected = f"one is expected every {duration(every.total_seconds())}"
    since = partial(working_time, end=now, days=dataset.business_days, timezone=timezone)
    if since(status.last_new_at) > every:
        return f"no new row for {duration((now - status.last_new_at).total_seconds())}; {expected}"
    if status.newest_event and since(status.newest_event) > PERIODS_BEHIND * every + dataset.allowed_lateness:
        return f"its newest row is {duration((now - status.newest_event).total_seconds())} old; {expected}"
    return None


def _state(
    dataset: Dataset, status: DatasetStatus, staleness: str | None, *, is_edited: bool
) -> tuple[DatasetState, str | None]:
    if status.error or status.consecutive_failures:
        return "failing", status.error
    if staleness:
        return "stale", staleness
    if is_edited:
        return "due", "due, since its definition changed"
    if status.unprojected_versions:
        command = f"tradex project {status.name}" if not dataset.projection.auto_project else "tradex run"
        remedy = f"`{command}` does it" if dataset.projection.enabled else "its projection is disabled"
        return "unprojected", f"{counted(status.unprojected_versions, 'version')} not yet projected; {remedy}"
    if not status.rows:
        return "empty", "it has no rows" if status.version else "it has no data yet"
    return "ok", None
