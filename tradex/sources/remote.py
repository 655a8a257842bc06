"""Fetch an `http` source, or a `feed` by URL, from where the last successful run stopped."""

from contextlib import closing
from datetime import UTC
from zoneinfo import ZoneInfo

import httpx
from msgspec import Struct

from tradex.config.datasets import Dataset, read_hints
from tradex.errors import SourceError
from tradex.sources.addresses import Address, first_address
from tradex.sources.answers import Inspector
from tradex.sources.cursors import TimeCursor, first_mark, last_token
from tradex.sources.fetches import Fetch, Fetched, Position, Window
from tradex.sources.http_settings import Cursor, HttpSource
from tradex.sources.masking import Secrets, quiet_http_logs
from tradex.sources.pages import Download
from tradex.sources.paging import Pager
from tradex.sources.transport import Answer, Transport, http_date

_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}


class _Span(Struct, frozen=True):
    """What `{cursor}` and `{end}` stand for, and whether the answers may move the cursor."""

    start: str | None
    end: str | None
    moves_cursor: bool = True
    warnings: tuple[str, ...] = ()


def fetch_pages(source: HttpSource, fetch: Fetch, *, is_feed: bool = False) -> Fetched:
    """Write every page into the fetch's folder, or raise SourceError and leave none."""
    dataset, position, window, hints = fetch.dataset, fetch.position, fetch.window, read_hints(fetch.dataset)
    cursor, paginate, secrets = source.cursor, source.paginate, Secrets(source)
    clock = TimeCursor(cursor, hints, ZoneInfo(fetch.timezone), fetch.now.astimezone(UTC))
    span = _span(clock, position.cursor, window)
    address = first_address(source, span.start, span.end)
    pager = Pager(paginate, address.url, cursor.path) if paginate else None
    # That a first page is unchanged says nothing of the later ones.
    is_conditional = window is None and pager is None
    token_path = paginate.path if paginate else None
    inspector = Inspector(hints, _cursor_field(dataset, cursor), token_path, fetch.timezone, secrets)
    is_whole = dataset.is_lookup and cursor.type == "none"
    download = Download(inspector, fetch.folder, is_feed, cursor.path, fetch.has_rows and is_whole)
    conditions = _conditions(position, address) if is_conditional else {}
    with quiet_http_logs(), closing(Transport(source, address, secrets, fetch)) as transport:
        answer = download.run(transport, pager.first_url if pager else address.url, pager, conditions)
    if answer.status == httpx.codes.NOT_MODIFIED:
        return Fetched(position=position, cursor_type=cursor.type)
    if pager and pager.doubt and is_whole:
        download.discard()
        raise SourceError(
            f"{answer.request}: {secrets.mask(pager.doubt)}. Part of a lookup table would replace the "
            "whole, so nothing was kept. Check paginate, or run again later."
        )

    reached, warnings = _reached(clock, position.cursor, span, download, pager)
    validators = _validators(answer, address, secrets) if is_conditional else position.validators
    warnings = [*span.warnings, *dict.fromkeys(download.warnings), *warnings]
    return Fetched(
        pages=download.pages, position=Position(reached, validators), cursor_type=cursor.type, warnings=warnings
    )


def _cursor_field(dataset: Dataset, cursor: Cursor) -> str | None:
    if cursor.is_time:
        return cursor.field or next(iter(dataset.event_time), dataset.time)
    return cursor.field if cursor.type == "page_token" and not cursor.path else None


def _span(clock: TimeCursor, stored: str | None, window: Window | None) -> _Span:
    since, until = (bound and bound.replace(tzinfo=bound.tzinfo or clock.zone) for bound in window or (None, None))
    end = clock.spell_end(until)
    resumed = None if window else stored
    if not clock.spec.is_time:
        return _Span(first_mark(clock.spec, resumed), end)
    start, warnings = clock.within_reach(since or clock.start(resumed), resumed)
    last = clock.read(stored)
    # A backfill that starts after the cursor has not seen what lies between the two.
    leaves_gap = since is not None and last is not None and since > last
    return _Span(clock.spell(start) if start else None, end, not leaves_gap, tuple(warnings))


def _reached(
    clock: TimeCursor, stored: str | None, span: _Span, download: Download, pager: Pager | None
) -> tuple[str | None, list[str]]:
    cursor, secrets = clock.spec, download.inspector.secrets
    if pager and pager.doubt:
        return stored, [
            f"The fetch stopped early: {secrets.mask(pager.doubt)}. The pages so far are kept and the cursor "
            "stays, so the next run asks again. If this goes on, check paginate."
        ]
    if cursor.type == "none":
        return None, []
    if not span.moves_cursor:
        return stored, []
    if cursor.is_time:
        reached, warnings = clock.after(stored, download.marks)
        return reached, list(map(secrets.mask, warnings))
    if cursor.type == "offset":
        offset = int(span.start or 0) + sum(page.records for page in download.pages)
        return str(max(offset, int(first_mark(cursor, stored) or 0))), []
    tokens = download.marks if cursor.path or cursor.field else [pager and pager.token]
    token = last_token(stored, [str(token) for token in tokens if token is not None])
    if token and secrets.holds_credential(token):
        return stored, ["The cursor stays, because the server's token holds a secret. Use another type of cursor."]
    return token, []


def _conditions(position: Position, address: Address) -> dict[str, str]:
    if position.validators.get("request") != address.fingerprint():
        return {}
    return {header: position.validators[key] for key, header in _CONDITIONS.items() if key in position.validators}


def _validators(answer: Answer, address: Address, secrets: Secrets) -> dict[str, str]:
    found = {key: answer.headers[key] for key in _CONDITIONS if key in answer.headers}
    modified, sent = http_date(found.get("last-modified")), http_date(answer.headers.get("date"))
    if modified and sent and modified >= sent:
        # It counts whole seconds, so a change later in this one would go unseen.
        del found["last-modified"]
    found = {key: text for key, text in found.items() if text.isascii() and not secrets.holds_credential(text)}
    return {**found, "request": address.fingerprint()} if found else {}
