"""What the headers of an answer say: where the next page is, whether it is whole, and how long to wait."""

import re
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx

_LINK = re.compile(r'<([^>]*)>((?:[^,"<]|"(?:[^"\\]|\\.)*")*)')
_PARAMETER = re.compile(r';\s*([^\s=;]+)\s*=\s*("(?:[^"\\]|\\.)*"|[^;]*)')
_BYTE_RANGE = re.compile(r"bytes[ =](\d+)-(\d+)/(\d+|\*)")


def next_link(headers: httpx.Headers) -> str | None:
    """The target of the `Link` whose relations hold "next". httpx knows only a lone, lower-case one."""
    for target, parameters in _LINK.findall(headers.get("link", "")):
        for name, value in _PARAMETER.findall(parameters):
            if name.lower() == "rel" and "next" in value.strip(" \"'").lower().split():
                return target.strip()
    return None


def is_fragment(response: httpx.Response, is_paged: bool) -> bool:
    """Whether a 206 that nobody asked for holds only part of what was. A range of records may be a page."""
    if response.status_code != httpx.codes.PARTIAL_CONTENT or "range" in response.request.headers:
        return False
    stated = response.headers.get("content-range", "")
    if found := _BYTE_RANGE.fullmatch(stated):
        return (found[1], found[3]) != ("0", str(int(found[2]) + 1))
    return not (stated and is_paged)


def http_date(text: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def asked_wait(response: httpx.Response, now: datetime) -> float:
    headers = response.headers
    # The server's times are measured against its own clock, where it gives that.
    now = http_date(headers.get("date")) or now
    after = headers.get("retry-after", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", after):
        return float(after)
    if until := http_date(after):
        return (until - now).total_seconds()
    reset = headers.get("x-rate-limit-reset") or headers.get("x-ratelimit-reset", "")
    if response.status_code == httpx.codes.TOO_MANY_REQUESTS and re.fullmatch(r"[0-9]{10}", reset):
        return int(reset) - now.timestamp()
    return 0
