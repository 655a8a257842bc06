"""Webhook alerts: one when something starts to fail or goes stale, and one when it recovers."""

import json
import time
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from msgspec import Struct

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import ConfigError, TradexError, TransientError
from tradex.jobs.request import load_definition
from tradex.models import jobs, nodes
from tradex.queries.status import ProjectStatus, project_status

_TIMEOUT_SECONDS = 5
# A sender that has not finished by then has died, and another takes over.
_CLAIM_SECONDS = 60
_LINES, _NAMES, _CHARACTERS = 10, 8, 400


class _Change(Struct, frozen=True):
    name: str
    # What nodes.alerted holds: the last state told, and "@" with a time while a sender is at work.
    found: str | None
    told: str | None
    state: str | None
    reason: str | None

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
        _post(url, _text(definition.project, claimed))
    except TradexError as error:
        warnings.append(f"The alert was not sent: {error} It is tried again later.")
    with backend.ledger.write() as db:
        for change in claimed:
            nodes.swap(db, change.name, "alerted", change.claim(since), change.told if warnings else change.state)
    return warnings


def _states(status: ProjectStatus) -> Iterator[tuple[str, str | None, str | None]]:
    for name, dataset in status.datasets.items():
        yield name, dataset.state if dataset.state in ("failing", "stale") else None, dataset.reason
    for name, result in status.results.items():
        # One that is being tried again has not recovered yet.
        is_failing = result.state == "failing" or result.consecutive_failures
        yield name, "failing" if is_failing else None, result.error


def _changes(status: ProjectStatus, alerted: Mapping[str, str | None]) -> Iterator[_Change]:
    for name, state, reason in _states(status):
        told, _, claimed_at = (alerted.get(name) or "").partition("@")
        if (told or None) != state and time.time() - float(claimed_at or 0) > _CLAIM_SECONDS:
            yield _Change(name, alerted.get(name), told or None, state, reason if state else None)


def _claim(backend: Backend, changes: Sequence[_Change], since: str) -> list[_Change]:
    if not changes:
        return []
    with backend.ledger.write() as db:
        return [one for one in changes if nodes.swap(db, one.name, "alerted", one.found, one.claim(since))]


def _text(project: str, changes: Sequence[_Change]) -> str:
    names = defaultdict(list)
    for change in sorted(changes, key=lambda change: change.state or "z"):
        names[change.state, " ".join((change.reason or "").split())[:_CHARACTERS]].append(change.name)
    lines = []
    for (state, reason), group in names.items():
        who = ", ".join(group[:_NAMES]) + (f" and {len(group) - _NAMES:,} more" if len(group) > _NAMES else "")
        what = f"{'is' if len(group) == 1 else 'are'} {state}: {reason}" if state else "recovered."
        lines.append(f"TradeX ({project}): {who} {what}")
    more = [f"{len(lines) - _LINES:,} more: see `tradex status`."] if len(lines) > _LINES else []
    # A chat would read <!channel> or <link|text> in a bad row as markup.
    return "\n".join([*lines[:_LINES], *more]).replace("<!", "< !").replace("<@", "< @").replace("<http", "< http")


class _NoRedirects(HTTPRedirectHandler):
    """Refuses a redirect, which would turn the POST into a GET, and lose the alert behind a success."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def _post(url: str, text: str) -> None:
    """Post with urllib, since httpx logs each URL and this one is a secret. No error here repeats it."""
    headers = {"Content-Type": "application/json", "User-Agent": "tradex"}
    try:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise ValueError
        credentials, _, host = parts.netloc.rpartition("@")
        if credentials:
            headers["Authorization"] = f"Basic {b64encode(unquote(credentials).encode()).decode()}"
        request = Request(parts._replace(netloc=host).geturl(), json.dumps({"text": text}).encode(), headers)
        build_opener(_NoRedirects).open(request, timeout=_TIMEOUT_SECONDS).close()
    except HTTPError as error:
        error.close()
        raise TransientError(f"the webhook at TRADEX_ALERT_URL answered {error.code}.") from None
    except (OSError, HTTPException):
        raise TransientError("the webhook at TRADEX_ALERT_URL did not answer.") from None
    except ValueError:
        raise ConfigError("TRADEX_ALERT_URL is not an http:// or https:// URL.") from None
