"""Fetch an `http` source, or a `feed` by URL, from where the last successful run stopped."""

from contextlib import closing
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import httpx
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import SECOND
from tradex.columnar.times import Integers
from tradex.config.datasets import Dataset, read_hints
from tradex.errors import SourceError
from tradex.expressions.rows.parser import parse_row
from tradex.periods import Period, period_end, period_start
from tradex.readers.headers import fold
from tradex.sources.addresses import first_address
from tradex.sources.answers import Inspector
from tradex.sources.cursors import TimeCursor, first_mark, last_token
from tradex.sources.decoding import RefusedError
from tradex.sources.fetches import Fetch, Fetched, Position, Window
from tradex.sources.headers import http_date
from tradex.sources.http_settings import Cursor, HttpSource
from tradex.sources.journal import Journal
from tradex.sources.key_states import ends_on_older_state
from tradex.sources.masking import Secrets, quiet_http_logs
from tradex.sources.pages import Download
from tradex.sources.paging import Pager
from tradex.sources.replaced_periods import ReplacedPeriods, replaced_periods, times_in
from tradex.sources.tally import asked_size
from tradex.sources.transport import Answer, Transport
from tradex.store.records import fingerprint

_CONDITIONS = {"etag": "If-None-Match", "last-modified": "If-Modified-Since"}
# Kept among the validators: where a next page's token or link has been found, and what the cursor was reached by.
_PROVEN, _ASKED = "next page", "asked"
# Also the cursor's type, and the zone in which its times were read.
_TYPE, _ZONE = "cursor type", "cursor zone"
# See `TimeCursor.seen_until`.
_SEEN = "seen until"
_STALE_STATUSES = (400, 404, 410, 422)
_Bounds = tuple[str | None, str | None]


class _Span(Struct, frozen=True):
    """What `{cursor}` and `{end}` stand for, and whether the answers may move the cursor."""

    start: str | None
    end: str | None
    moves_cursor: bool = True
    warnings: tuple[str, ...] = ()


def fetch_pages(source: HttpSource, fetch: Fetch, *, is_feed: bool = False) -> Fetched:
    """Write every page into the fetch's folder, or raise SourceError and leave none."""
    secrets, fetch = Secrets(source), replace(fetch, position=_after_edits(source, fetch))
    journal = _journal(source, fetch, secrets)
    try:
        fetched = _Poll(source, fetch, secrets, journal, is_feed).run()
    except SourceError as error:
        status = error.status if isinstance(error, RefusedError) else None
        if journal and (status is None or status in _STALE_STATUSES):
            journal.clear()
            if status and journal.recalled and not journal.has_gone_on:
                # The token or link that the last try ended with has expired.
                return fetch_pages(source, fetch, is_feed=is_feed)
        raise
    if journal:
        # Should the records prove bad, the next run must not read them again.
        journal.clear()
    return fetched


def _after_edits(source: HttpSource, fetch: Fetch) -> Position:
    """The stored position, where it still means what it did. Otherwise one that passes over no record."""
    position, cursor = fetch.position, source.cursor
    was, zone = position.validators.get(_TYPE, cursor.type), position.validators.get(_ZONE)
    if was != cursor.type and not (cursor.is_time and was in ("date", "start_time")):
        return Position()
    if zone and zone != fetch.source_zone.key and (clock := _clock(source, fetch, fetch.now)).spec.is_time:
        validators = {**position.validators, _ZONE: clock.zone.key}
        return Position(clock.moved_from(ZoneInfo(zone), position.cursor), validators)
    return position


def _journal(source: HttpSource, fetch: Fetch, secrets: Secrets) -> Journal | None:
    def request_at(now: datetime) -> str:
        span = _span(_clock(source, fetch, now), None, None)
        address = first_address(source, span.start, span.end)
        return fingerprint(source.model_dump_json(), read_hints(fetch.dataset).model_dump_json(), address.fingerprint())

    if not (source.paginate and fetch.journal):
        return None
    return Journal(fetch.backend.store, fetch.journal, secrets, fetch.now, request_at)


class _Poll:
    def __init__(self, source: HttpSource, fetch: Fetch, secrets: Secrets, journal: Journal | None, is_feed: bool):
        self.source, self.fetch, self.secrets, self.journal, self.is_feed = source, fetch, secrets, journal, is_feed
        # What changed on the first pages since they were read must lie after the cursor.
        self.clock = _clock(source, fetch, journal.started if journal else fetch.now)
        self.is_whole = fetch.dataset.takes_whole_answers and source.cursor.type == "none"
        # An answer that takes the place of the whole table must not end with a backfill's range.
        window = None if self.is_whole and fetch.dataset.load and not fetch.dataset.replace_by else fetch.window
        self.span = _span(self.clock, fetch.position.cursor, window)
        self.address = first_address(source, self.span.start, self.span.end)
        # That a first page is unchanged says nothing of the later ones.
        self.is_conditional = fetch.window is None and source.paginate is None and source.verb == "GET"
        # An answer that was added to the earlier ones must come again to take their place.
        self.request_id = self.address.fingerprint() + (" whole" if self.is_whole else "")

    def run(self) -> Fetched:
        position, secrets, journal = self.fetch.position, self.secrets, self.journal
        download, answer, transport = self._download_whole_periods()
        pager, cursor_type = download.pager, self.source.cursor.type
        if answer.status == httpx.codes.NOT_MODIFIED:
            return Fetched(position=position, cursor_type=cursor_type)
        if pager and pager.doubt and self.is_whole:
            download.discard()
            raise SourceError(
                f"{answer.request}: {secrets.mask(pager.doubt)}. Part of a lookup table or a snapshot would replace "
                "the whole, so nothing was kept. Check paginate, or run again later."
            )
        reached, warnings = _reached(self.clock, position.cursor, self.span, download, pager)
        validators = _validators(answer, self.request_id, secrets) if self.is_conditional else position.validators
        if pager and pager.is_proven and self.source.paginate:
            validators = {_PROVEN: self.source.paginate.looks_in}
        warnings = [*self.span.warnings, *dict.fromkeys(download.warnings), *warnings]
        warnings += [*(pager.warnings if pager else ()), *(transport.grant.warnings if transport.grant else ())]
        records = sum(page.records for page in download.pages)
        if self.source.cursor.is_time and not (pager or warnings) and records == asked_size(self.address.request):
            warnings.append(
                f"The answer is full, with the {records:,} records that were asked for. If it lacks older ones, the "
                f"cursor has passed them: set paginate, and run: tradex backfill {self.fetch.name}"
            )
        if ends_on_older_state(download.states, self.clock):
            column = _unranked_column(self.fetch.dataset, self.source.cursor)
            warnings.append(
                f'A key came in several states, and the last one stands, though another has a later "{column}". '
                f"If that one is the newest, set newest_by: {column}."
            )
        if cursor_type != "none":
            validators = {**validators, _ASKED: (asked := _question(self.source, secrets)), _TYPE: cursor_type}
            validators |= {_ZONE: self.clock.zone.key} if cursor_type == "start_time" else {}
            validators.pop(_SEEN, None)
            if reached is None and self.clock.has_moving_start and (start := self.clock.start(None)):
                seen = start + self.source.cursor.lookback if pager and pager.doubt else self.clock.now
                validators[_SEEN] = seen.isoformat()
            if position.cursor and position.validators.get(_ASKED, asked) != asked:
                warnings.append(
                    "The request has changed, and still starts at the cursor. If it now covers older records, fetch "
                    f"them: tradex backfill {self.fetch.name}"
                )
        if cursor_type == "offset" and pager and (shrinkage := pager.tally.shrinkage()):
            warnings.append(
                f"{shrinkage}, so new ones are passed over. An offset suits only a list that never loses a record. "
                f"To read it from its start: tradex backfill {self.fetch.name} --reset-cursor"
            )
        if journal and journal.recalled:
            went_on = f"The load went on from {journal.recalled:,} of its pages, read since {journal.started:%F}."
            if self.source.paginate and self.source.paginate.is_counted:
                went_on += (
                    " If the source has deleted records since, others have moved up and were passed over. "
                    f"To fetch them: tradex backfill {self.fetch.name}"
                )
            warnings.append(went_on)
        return Fetched(
            pages=download.pages, position=Position(reached, validators), cursor_type=cursor_type, warnings=warnings
        )

    def _download_whole_periods(self) -> tuple[Download, Answer, Transport]:
        """Where stored rows at a bound did not come, ask past it, to tell a deletion from a bound that is left out."""
        clock, start, end = self.clock, self.span.start, self.span.end
        download, *_ = found = self._download(start, end)
        until = self.fetch.window[1] if self.fetch.window and self.source.mentions("{end}") else None
        if until and (sooner := clock.end_that_cuts_no_period(until, download.marks)):
            download.discard()
            download, *_ = found = self._download(start, end := sooner)
        replaced = _replaced_periods(self.source.cursor, self.fetch)
        # Times that `derive` has overwritten cannot be compared with the answer's.
        if replaced is None or replaced.column in self.fetch.dataset.derive:
            return found

        def widened(start: str | None, end: str | None, before: Integers, after: Integers) -> _Bounds:
            return clock.past_start(start, before), clock.past_end(end, after) if until else end

        lacked = replaced.passed_over(times_in(download.marks, clock))
        if (wider := widened(start, end, *lacked)) == (start, end):
            return found
        # Its pages must not overwrite those of the first answer, which stands if the rows were deleted.
        self.fetch = replace(self.fetch, folder=self.fetch.folder / "wider")
        self.fetch.folder.mkdir()
        try:
            wide, answer, transport = self._download(*wider)
        except SourceError as error:
            if not isinstance(error, RefusedError) or error.may_pass or error.wait:
                download.discard()
                raise
            download.warnings.append(
                f"Stored rows at the edge of a {replaced.period} did not come again and count as deleted, since the "
                "API refused a wider request. If it leaves out {cursor} or {end} itself, set key and load: upsert in "
                "place of replace_by."
            )
            return found
        times = times_in(wide.marks, clock)
        if not np.isin(np.concatenate(lacked) // SECOND, times // SECOND).any():
            wide.discard()
            return found
        download.discard()
        if widened(*wider, *replaced.passed_over(times)) != wider:
            wide.discard()
            raise SourceError(
                f"{answer.request}: the API gives only a part of a {replaced.period}, as when its days are of another "
                f"zone than {self.fetch.timezone}, and under replace_by that would replace the whole. Nothing was "
                "kept. Set key and load: upsert in place of replace_by, or ask with a cursor of type start_time."
            )
        return wide, answer, transport

    def _download(self, start: str | None, end: str | None) -> tuple[Download, Answer, Transport]:
        self.address = address = first_address(self.source, start, end)
        with quiet_http_logs(), closing(Transport(self.source, address, self.secrets, self.fetch)) as transport:
            return *self._steady_walk(transport), transport

    def _steady_walk(self, transport: Transport) -> tuple[Download, Answer]:
        """Walk twice if a record seems to have moved between pages, for then another has been passed over."""
        download, answer = self._walk(transport, self.journal)
        if not ((first := download.pager) and first.movement) or first.doubt:
            return download, answer
        # A link only looks numbered, which is too little to fail a run on.
        is_counted = self.source.paginate is not None and self.source.paginate.is_counted
        last = first
        if not (self.journal and self.journal.recalled):
            download.discard()
            download, answer = self._walk(transport, None)
            last = download.pager or first
            # A log of changes has several states of one record, and the same ones each time.
            if not (last.movement and (last.tally.is_sure_of_movement or last.digests != first.digests)):
                return download, answer
        elif is_counted:
            first.doubt = f"the list changed between the tries of this load ({first.movement})"
            return download, answer
        moved = f"{self.secrets.mask(str(last.movement))}, so records moved between pages and some may be missing."
        advice = "Ask the API for a fixed order, such as by id, or"
        if is_counted:
            download.discard()
            raise SourceError(f"{answer.request}: {moved} Nothing was kept. {advice} run again.")
        download.warnings.append(f"In this fetch {moved} {advice} run: tradex backfill {self.fetch.name}")
        return download, answer

    def _walk(self, transport: Transport, journal: Journal | None) -> tuple[Download, Answer]:
        fetch, cursor, paginate, first = self.fetch, self.source.cursor, self.source.paginate, self.address.request
        is_proven = paginate is not None and fetch.position.validators.get(_PROVEN) == paginate.looks_in
        pager = Pager(paginate, first, cursor.path, is_proven) if paginate else None
        field, token_path = _cursor_field(fetch.dataset, cursor), paginate.path if paginate else None
        key = _key_inputs(fetch.dataset) if paginate and paginate.type != "page_token" else ()
        rename = {fold(old): fold(new) for old, new in fetch.dataset.rename.items()}
        state_key = _key_inputs(fetch.dataset) if _unranked_column(fetch.dataset, cursor) else ()
        inspector = Inspector(self.clock.hints, field, token_path, fetch.timezone, self.secrets, key, rename, state_key)
        keeps_empty = fetch.has_rows and self.is_whole
        download = Download(inspector, fetch, self.is_feed, cursor.path, keeps_empty, pager, journal)
        is_conditional = self.is_conditional and self.request_id.startswith(self.address.fingerprint())
        conditions = _conditions(fetch.position, self.request_id) if is_conditional else {}
        return download, download.run(transport, pager.first if pager else first, conditions)


def _question(source: HttpSource, secrets: Secrets) -> str:
    """Stands for which records are asked for. It is too short to give back a secret that is written out."""
    return fingerprint(source.url, source.params, source.body, source.cursor.field, *secrets.choices)[:8]


def _clock(source: HttpSource, fetch: Fetch, now: datetime) -> TimeCursor:
    seen = fetch.position.validators.get(_SEEN)
    hints, replaces = read_hints(fetch.dataset), _replaced_period(source.cursor, fetch)
    return TimeCursor(source.cursor, hints, fetch.source_zone, now.astimezone(UTC), seen, replaces)


def _replaced_periods(cursor: Cursor, fetch: Fetch) -> ReplacedPeriods | None:
    return replaced_periods(fetch, _cursor_field(fetch.dataset, cursor)) if cursor.is_time else None


def _replaced_period(cursor: Cursor, fetch: Fetch) -> tuple[Period, str] | None:
    """See `TimeCursor.replaces`. A date is asked for on the source's clock."""
    if (replaced := _replaced_periods(cursor, fetch)) is None:
        return None
    if cursor.type == "start_time":
        return replaced.period, fetch.timezone
    return None if replaced.period == "day" else (replaced.period, fetch.source_zone.key)


def _cursor_field(dataset: Dataset, cursor: Cursor) -> str | None:
    if cursor.is_time:
        column = next(iter(dataset.event_time), dataset.time)
        return cursor.field or next((old for old, new in dataset.rename.items() if new == column), column)
    return cursor.field if cursor.type == "page_token" and not cursor.path else None


def _unranked_column(dataset: Dataset, cursor: Cursor) -> str | None:
    """The column that a time cursor follows by default, where a key's last state wins. A change may move it back."""
    last_wins = dataset.key and (dataset.load == "upsert" or dataset.revisions == "latest") and not dataset.orders_by
    return next(iter(dataset.event_time), None) if last_wins and cursor.is_time and not cursor.field else None


def _key_inputs(dataset: Dataset) -> tuple[str, ...]:
    """The columns that name a record before `derive` is applied."""
    names = list(dataset.key)
    for made, formula in reversed(dataset.derive.items()):
        if made in names:
            names = [*(name for name in names if name != made), *sorted(parse_row(formula).columns)]
    return tuple(names) or ("id",)


def _span(clock: TimeCursor, stored: str | None, window: Window | None) -> _Span:
    since, until = (bound and bound.replace(tzinfo=bound.tzinfo or clock.zone) for bound in window or (None, None))
    since, until = since and clock.widened(since, period_start), until and clock.widened(until, period_end)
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
    tokens = download.marks if cursor.path or cursor.field else [pager and pager.last_page]
    token = last_token(stored, [str(token) for token in tokens if token is not None])
    if token and secrets.holds_credential(token):
        return stored, ["The cursor stays, because the server's token holds a secret. Use another type of cursor."]
    return token, []


def _conditions(position: Position, request_id: str) -> dict[str, str]:
    if position.validators.get("request") != request_id:
        return {}
    return {header: position.validators[key] for key, header in _CONDITIONS.items() if key in position.validators}


def _validators(answer: Answer, request_id: str, secrets: Secrets) -> dict[str, str]:
    found = {key: answer.headers[key] for key in _CONDITIONS if key in answer.headers}
    modified, sent = http_date(found.get("last-modified")), http_date(answer.headers.get("date"))
    if modified and sent and modified >= sent:
        # It counts whole seconds, so a change later in this one would go unseen.
        del found["last-modified"]
    found = {key: text for key, text in found.items() if text.isascii() and not secrets.holds_credential(text)}
    return {**found, "request": request_id} if found else {}
