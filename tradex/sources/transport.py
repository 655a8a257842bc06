"""One GET, with redirects, retries and limits."""

import re
import ssl
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache

import httpx
import tenacity
from msgspec import Struct

from tradex import limits
from tradex.durations import format_duration
from tradex.errors import SourceError
from tradex.sources.addresses import Address, same_origin
from tradex.sources.fetches import Fetch
from tradex.sources.http_settings import HttpSource
from tradex.sources.masking import Secrets

LONGEST_WAIT_SECONDS = 15 * 60
_REDIRECTS = 10
# An answer that trickles in never trips the timeout, so the whole of it may take this many.
_TIMEOUTS_PER_ANSWER = 20
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_FIXES = {
    400: "Check the source's params.",
    401: "Check the key or token.",
    403: "Check the key or token, and what it may read.",
    404: "Check the url.",
    429: "Run again later, or less often.",
}
_tls_context = cache(httpx.create_ssl_context)


class Answer(Struct, frozen=True):
    """A server's answer. `request` is the URL that was asked for, masked; `url` is the one that answered."""

    request: str
    url: httpx.URL
    status: int
    headers: httpx.Headers
    content: bytes
    next_link: str | None


class RefusedError(SourceError):
    """The server answered with an error, or not at all. `wait` is how long it asked for."""

    def __init__(self, message: str, may_pass: bool, status: int = 0, wait: float = 0) -> None:
        super().__init__(message)
        self.may_pass, self.status, self.wait = may_pass, status, wait


class Transport:
    """The connections of one fetch. The source's headers go to its own origin only."""

    def __init__(self, source: HttpSource, address: Address, secrets: Secrets, fetch: Fetch) -> None:
        self._source, self._address, self._secrets, self._fetch = source, address, secrets, fetch
        self._client = httpx.Client(
            timeout=source.timeout.total_seconds(),
            verify=_tls_context(),
            headers={"User-Agent": "tradex", "Accept-Encoding": "gzip, deflate"},
        )

    def close(self) -> None:
        self._client.close()

    def get(self, url: httpx.URL, conditions: Mapping[str, str]) -> Answer:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, RefusedError) and error.may_pass),
            stop=tenacity.stop_after_attempt(self._source.retries + 1),
            wait=_pause,
            sleep=lambda seconds: self._fetch.sleep(float(seconds)),
            reraise=True,
        )
        return retrying(self._attempt, url, conditions)

    def _attempt(self, url: httpx.URL, conditions: Mapping[str, str]) -> Answer:
        self._fetch.tick()
        request = self._secrets.mask(str(url))
        try:
            return self._follow(url, conditions, request)
        except httpx.TimeoutException:
            timeout = format_duration(self._source.timeout)
            message = f"{request} timed out ({timeout}). Run again later, or raise the source's timeout."
            raise RefusedError(message, may_pass=True) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            cause = self._secrets.mask(str(error)).rstrip(".") or type(error).__name__
            may_pass = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | httpx.ProxyError)
            message = f"{request} could not be fetched: {cause}. Check the url and the network, then run again."
            raise RefusedError(message, may_pass and "CERTIFICATE" not in cause) from None

    def _follow(self, url: httpx.URL, conditions: Mapping[str, str], request: str) -> Answer:
        for _ in range(_REDIRECTS + 1):
            own = self._address.headers if same_origin(url, self._address.url) else {}
            with self._client.stream("GET", url, headers={**own, **conditions}) as response:
                if response.has_redirect_location:
                    url = url.join(response.headers["location"])
                    continue
                content = self._read(response, request)
            if response.is_success or (conditions and response.status_code == httpx.codes.NOT_MODIFIED):
                next_link = response.links.get("next", {}).get("url")
                return Answer(request, url, response.status_code, response.headers, content, next_link)
            raise self._refusal(response, content, request, url)
        raise SourceError(f"{request} redirects more than {_REDIRECTS} times. Check the url.")

    def _read(self, response: httpx.Response, request: str) -> bytes:
        if "," in response.headers.get("content-encoding", ""):
            raise SourceError(f"{request} is compressed more than once. Ask its publisher for a plain answer.")
        deadline = time.monotonic() + _TIMEOUTS_PER_ANSWER * self._source.timeout.total_seconds()
        content = bytearray()
        for chunk in response.iter_bytes():
            content += chunk
            check_size(len(content), request)
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the answer is too slow")
        return bytes(content)

    def _refusal(self, response: httpx.Response, content: bytes, request: str, url: httpx.URL) -> RefusedError:
        status = response.status_code
        wait = _asked_wait(response, self._fetch.now)
        may_pass = status in _PASSING_STATUSES or (status == httpx.codes.FORBIDDEN and wait > 0)
        fix = _FIXES.get(status, "Run again later." if may_pass else "Check the url and params.")
        if may_pass and wait > LONGEST_WAIT_SECONDS:
            may_pass = False
            fix = f"Retry-After asks for {wait:.0f}s; the limit is {LONGEST_WAIT_SECONDS}s. Run again then."
        elif self._address.headers and not same_origin(url, self._address.url) and not may_pass:
            fix = "The request moved to another origin, which gets no headers. If you trust it, put it in url."
        said = excerpt(content, self._secrets)
        reason = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
        return RefusedError(f"{request} answered {reason}{f': {said}' if said else ''}. {fix}", may_pass, status, wait)


def check_size(size: int, request: str) -> None:
    if size > limits.ANSWER_BYTES:
        raise SourceError(
            f"{request}: the answer passes the limit of {limits.ANSWER_BYTES // limits.MIB} MiB. "
            "Ask for less at a time with paginate, or download it and use a files source."
        )


def excerpt(content: bytes, secrets: Secrets) -> str:
    """The start of a server's words. Masking comes first, because a cut secret would go unrecognised."""
    text = secrets.mask(content[:65_536].decode(errors="replace"))[:4_000]
    words = re.sub(r"<[^<>]*>|[\x00-\x1f\x7f-\x9f]", " ", text).split()
    return " ".join(words)[:300].rstrip(".")


def http_date(text: str | None) -> datetime | None:
    try:
        moment = parsedate_to_datetime(text or "")
    except (ValueError, OverflowError):
        return None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _asked_wait(response: httpx.Response, now: datetime) -> float:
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


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    back_off = min(0.5 * 2.0 ** (state.attempt_number - 1), 30)
    return max(back_off, error.wait if isinstance(error, RefusedError) else 0)
