"""Where each report and metric stands."""

from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tradex.errors import ConfigError, StoreError
from tradex.gold.due import Waiting, assess
from tradex.gold.graph import Graph
from tradex.gold.old_results import coverage_of
from tradex.models.nodes import NodeRow
from tradex.models.states import WRITING, RunState
from tradex.publish.attention import Notice
from tradex.queries.attention import undismissed
from tradex.queries.conditions import Condition, check
from tradex.queries.dataset_status import DatasetStatus
from tradex.queries.documents import moment
from tradex.queries.holds import Hold, Holds

ResultState = Literal["ok", "failing", "waiting", "running", "due", "held_back"]

NOT_RUN = "not_run"
FAILURES = (RunState.FAILED, RunState.TIMED_OUT)


class ResultStatus(Struct, frozen=True):
    name: str
    kind: str
    description: str | None
    # That of its run under way, or else of its last one.
    status: str = NOT_RUN
    # Whether its rows can be relied on, and if not, why.
    state: ResultState = "ok"
    reason: str | None = None
    rows: int = 0
    version: str | None = None
    published_at: datetime | None = None
    last_success_at: datetime | None = None
    cutoff: datetime | None = None
    held_back: str | None = None
    waits_for: str | None = None
    error: str | None = None
    consecutive_failures: int = 0
    due: bool = False
    inputs: tuple[str, ...] = ()
    # What needs attention, less what was dismissed.
    notices: tuple[Notice, ...] = ()
    # `held_back` as values, with what to do about it.
    hold: Hold | None = None
    # Why it has no cutoff although its inputs have watermarks, and why it has no rows.
    mixes_cutoffs: str | None = None
    why_empty: str | None = None
    alert_when: Condition | None = None


def with_ledger(status: ResultStatus, node: NodeRow | None) -> ResultStatus:
    if node is None:
        return status
    return replace(
        status,
        status=node.status or NOT_RUN,
        error=node.error,
        consecutive_failures=node.consecutive_failures,
        last_success_at=node.last_success_at,
    )


class ResultStatuses:
    """Judges results in the order of their inputs, since one may wait for another."""

    def __init__(
        self,
        graph: Graph,
        known: Mapping[str, NodeRow],
        live: Mapping[str, str],
        datasets: Mapping[str, DatasetStatus],
        now: datetime,
    ) -> None:
        self.graph, self.known, self.live, self.datasets = graph, known, live, datasets
        self.holds = Holds(graph.published, now)
        self.found: dict[str, ResultStatus] = {}
        # For each node that is failing or behind one that is: the one that failed.
        self.causes = {name: name for name, status in datasets.items() if status.state == "failing"}

    def all(self) -> dict[str, ResultStatus]:
        try:
            self.graph.published.prefetch(self.graph.results)
            order = self.graph.in_order(self.graph.results)
        except StoreError:
            order = self.graph.results
        for name in order:
            status = self._from_ledger(name)
            try:
                status = self._judged(self._from_store(status))
            except (ConfigError, StoreError) as error:
                status = replace(status, state="failing", reason=str(error), error=str(error))
            if status.state == "failing":
                self.causes[name] = name
            self.found[name] = status
        return self.found

    def _from_ledger(self, name: str) -> ResultStatus:
        definition = self.graph.definition
        status = ResultStatus(name, definition.result_kind(name), definition.result(name).description)
        return with_ledger(status, self.known.get(name))

    def _from_store(self, status: ResultStatus) -> ResultStatus:
        status = replace(status, inputs=tuple(self.graph.needs(status.name).inputs))
        if (result := self.graph.published.result(status.name)) is None:
            return replace(status, status=NOT_RUN) if status.status == RunState.SUCCEEDED else status
        store, definition, coverage = self.graph.published.store, self.graph.definition, coverage_of(result)
        formula = definition.result(status.name).alert_when
        return replace(
            status,
            status=RunState.SUCCEEDED if status.status == NOT_RUN else status.status,
            rows=result.row_count,
            version=result.version_ts,
            published_at=result.created_at,
            cutoff=moment(result.cutoff),
            held_back=result.held_back,
            notices=undismissed(store, status.name, result.notices),
            hold=self.holds.of(result),
            mixes_cutoffs=coverage.mixture(),
            why_empty=coverage.emptiness(),
            alert_when=check(store, result, formula, definition.timezone) if formula else None,
        )

    def _judged(self, status: ResultStatus) -> ResultStatus:
        name, live = status.name, self.live.get(status.name)
        verdict = assess(self.graph, name)
        trigger = None if verdict is None or isinstance(verdict, Waiting) else verdict.trigger
        status = replace(status, due=trigger is not None)
        if live in WRITING:
            return replace(status, status=live, state="running", reason=trigger)
        if status.status in FAILURES:
            return replace(status, state="failing", reason=status.error)
        if cause := next((self.causes[source] for source in status.inputs if source in self.causes), None):
            self.causes[name] = cause
            why = f"waits for {cause}, which is failing"
            shown = RunState.PENDING if status.status == NOT_RUN else status.status
            return replace(status, status=shown, state="waiting", reason=why, waits_for=why)
        if isinstance(verdict, Waiting):
            shown = status.status if status.status == RunState.CANCELED and not live else RunState.PENDING
            return replace(status, status=shown, state="waiting", reason=verdict.reason, waits_for=verdict.reason)
        if trigger:
            return replace(status, status=live or status.status, state="due", reason=f"due, since {trigger}")
        inputs = filter(None, (self.found.get(source) or self.datasets.get(source) for source in status.inputs))
        if behind := [one.name for one in inputs if one.state in ("due", "running")]:
            return replace(status, state="due", reason=f"follows {', '.join(behind)}, not yet up to date")
        reason = status.held_back or status.mixes_cutoffs or status.why_empty
        return replace(status, state="held_back" if status.held_back else "ok", reason=reason)
