"""Alerts: one when something starts to fail, goes stale or meets its `alert_when`, and one when that ends."""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from tradex.backend import Backend
from tradex.beat.webhooks import post, shortened
from tradex.config.definition import Definition
from tradex.errors import TradexError
from tradex.jobs.request import load_definition
from tradex.models import jobs, nodes
from tradex.queries.attention import INCOMPLETE
from tradex.queries.status import ProjectStatus, project_status

# A sender that has not finished by then has died, and another takes over.
_CLAIM_SECONDS = 60
_LINES, _NAMES = 10, 8


# What nodes.alerted holds is the states last told, joined by "+", and "@" with a time while a sender is at work.
_MET, _UNCHECKED = "met", "unchecked"
_UNHEALTHY = {"failing", "stale", INCOMPLETE}
_RECOVERED = ("recovered.", "recovered.")


class _Change(Struct, frozen=True):
    name: str
    found: str | None
    told: str | None
    state: str | None
    # Each state that has begun with its reason, and each that has ended with none.
    news: tuple[tuple[str, str | None], ...]

    def claim(self, since: str) -> str:
        return f"{self.told or ''}@{since}"


def alert_after(backend: Backend, job_id: str) -> list[str]:
    """`send_alerts` by the definition of a job that has ended."""
    try:
        with backend.ledger.read() as db:
            digest = jobs.get(db, job_id).definition_hash
        return send_alerts(backend, load_definition(backend.ledger, digest))
    except TradexError as error:
        return [f"No alert was sent: {error}"]


def send_alerts(backend: Backend, definition: Definition) -> list[str]:
    """Send what has changed since the last alert. A failure is given as a warning, and a later call tries again."""
    if not (url := backend.settings.alert_url):
        return []
    # Read before the status, so that an older view cannot undo what a newer one has told.
    with backend.ledger.read() as db:
        alerted = {name: node.alerted for name, node in nodes.read(db).items()}
    changes = list(_changes(project_status(backend, definition, with_gaps=False), alerted))
    since = f"{time.time():.0f}"
    if not (claimed := _claim(backend, changes, since)):
        return []
    warnings = []
    try:
        post(url, _text(definition.project, claimed))
    except TradexError as error:
        warnings.append(f"The alert was not sent: {error} It is tried again later.")
    with backend.ledger.write(names=[change.name for change in claimed]) as db:
        for change in claimed:
            nodes.swap(db, change.name, "alerted", change.claim(since), change.told if warnings else change.state)
    return warnings


def _states(status: ProjectStatus) -> Iterator[tuple[str, dict[str, str]]]:
    """For each name, the states worth an alert, with their reasons."""
    for name, dataset in status.datasets.items():
        if dataset.state in _UNHEALTHY:
            yield name, {dataset.state: dataset.reason or ""}
        else:
            silent = " ".join(notice.message for notice in dataset.notices if notice.kind == INCOMPLETE)
            yield name, {INCOMPLETE: silent} if silent else {}
    for name, result in {**status.results, **status.exports}.items():
        # One that is being tried again has not recovered yet.
        states = {"failing": result.error or ""} if result.state == "failing" or result.consecutive_failures else {}
        if (condition := result.alert_when) and condition.message:
            states[_MET if condition.holds else _UNCHECKED] = condition.message
        yield name, states


def _changes(status: ProjectStatus, alerted: Mapping[str, str | None]) -> Iterator[_Change]:
    for name, states in _states(status):
        told, _, claimed_at = (alerted.get(name) or "").partition("@")
        before = set(told.split("+")) - {""}
        if _MET in before and "failing" in states and not _is_known(status, name):
            states[_MET] = ""
        if before != states.keys() and time.time() - float(claimed_at or 0) > _CLAIM_SECONDS:
            news: list[tuple[str, str | None]] = [item for item in states.items() if item[0] not in before]
            # From failing to stale is no recovery.
            ended = before - states.keys() - (_UNHEALTHY if states.keys() & _UNHEALTHY else set())
            news += [(state, None) for state in sorted(ended)]
            yield _Change(name, alerted.get(name), told or None, "+".join(states) or None, tuple(news))


def _is_known(status: ProjectStatus, name: str) -> bool:
    """A condition whose rows cannot be read has not stopped holding."""
    return name in status.results and status.results[name].alert_when is not None


def _claim(backend: Backend, changes: Sequence[_Change], since: str) -> list[_Change]:
    if not changes:
        return []
    with backend.ledger.write(names=[one.name for one in changes]) as db:
        return [one for one in changes if nodes.swap(db, one.name, "alerted", one.found, one.claim(since))]


def _what(state: str, reason: str | None) -> tuple[str, str]:
    """The words after one name, and after several."""
    if reason is None:
        return ("no longer meets its alert_when.", "no longer meet their alert_when.") if state == _MET else _RECOVERED
    reason = shortened(reason)
    if state in _UNHEALTHY:
        return f"is {state}: {reason}", f"are {state}: {reason}"
    return f"needs a look: {reason}", f"need a look: {reason}"


def _text(project: str, changes: Sequence[_Change]) -> str:
    names = defaultdict(list)
    news = [(state, reason, change.name) for change in changes for state, reason in change.news]
    for state, reason, name in sorted(news, key=lambda one: (one[1] is None, one[0])):
        names[_what(state, reason)].append(name)
    lines = []
    for (one, several), group in names.items():
        who = ", ".join(group[:_NAMES]) + (f" and {len(group) - _NAMES:,} more" if len(group) > _NAMES else "")
        lines.append(f"TradeX ({project}): {who} {one if len(group) == 1 else several}")
    more = [f"{len(lines) - _LINES:,} more: see `tradex status`."] if len(lines) > _LINES else []
    return "\n".join([*lines[:_LINES], *more])
