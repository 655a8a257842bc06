"""One request, with its login, redirects, retries and limits."""

import re
import ssl
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any
from urllib.request import getproxies

import httpx
import tenacity
from msgspec import Struct

from tradex.durations import format_duration
from tradex.errors import SourceError
from tradex.sources.addresses import Address, Request, same_origin
from tradex.sources.decoding import RefusedError, as_utf8, check_size, inflated
from tradex.sources.fetches import Fetch
from tradex.sources.headers import asked_wait, is_fragment
from tradex.sources.http_settings import HttpSource
from tradex.sources.masking import Secrets
from tradex.sources.oauth import Grant
from tradex.sources.watchdog import PROGRESS_BYTES, Watchdog

LONGEST_WAIT_SECONDS = 15 * 60
_REDIRECTS = 10
_PASSING_STATUSES = {408, 425, 429, *range(500, 600)} - {501, 505}
_FIXES = {
    400: "Check the source's params.",
    401: "Check the key or token.",
    403: "Check the key or token, and what it may read.",
    404: "Check the url.",
    405: "Check the source's method.",
    407: "Check the proxy's user and password.",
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
    # In an answer that an earlier try kept, and masked: its token or link to the next page.
    pointer: str | int | None = None


class Transport:
    """The connections of one fetch. The source's headers and body go to its own origin only."""

    def __init__(self, source: HttpSource, address: Address, secrets: Secrets, fetch: Fetch) -> None:
        self._source, self._address, self._secrets, self._fetch = source, address, secrets, fetch
        auth, seconds = source.auth, source.timeout.total_seconds()
        self.grant = Grant(auth, secrets, self._post_form) if auth and auth.type == "oauth2" else None
        self._watchdog = Watchdog(seconds)
        headers = {"User-Agent": "tradex", "Accept-Encoding": "gzip, deflate"}
        try:
            self._client = httpx.Client(timeout=seconds, verify=_tls_context(), headers=headers)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            # The cause is left out, since it may quote the proxy's password.
            fix = "For SOCKS, install httpx[socks]" if isinstance(error, ImportError) else "Write http://host:port"
            raise SourceError(f"The proxy in {_proxy_settings()} cannot be used. {fix}, or unset it.") from None

    def close(self) -> None:
        self._client.close()

    def send(self, request: Request, conditions: Mapping[str, str]) -> Answer:
        try:
            return self._retried(lambda: self._follow(request, conditions))
        except RefusedError as refusal:
            # A token may be revoked, or expire sooner than it said.
            if not (self.grant and self.grant.is_held and refusal.status == httpx.codes.UNAUTHORIZED):
                raise
        self.grant.drop()
        return self._retried(lambda: self._follow(request, conditions))

    def _retried(self, attempt: Callable[[], Answer]) -> Answer:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(lambda error: isinstance(error, RefusedError) and error.may_pass),
            stop=tenacity.stop_after_attempt(self._source.retries + 1),
            wait=_pause,
            sleep=lambda seconds: self._fetch.sleep(float(seconds)),
            reraise=True,
        )
        return retrying(attempt)

    def _follow(self, request: Request, conditions: Mapping[str, str]) -> Answer:
        url, method, body = request.url, self._source.verb, request.body
        label = self._secrets.mask(str(url))
        for _ in range(_REDIRECTS + 1):
            headers = {}
            if same_origin(url, self._address.url):
                headers = {**self._address.headers, **(self.grant.header() if self.grant else {})}
            elif body is not None:
                raise SourceError(
                    f"{label} leads to another origin, which gets no body. If you trust it, put it in url."
                )
            response, content = self._exchange(label, method, url, headers={**headers, **conditions}, json=body)
            if not response.has_redirect_location:
                break
            with self._explained(label):
                url = url.join(response.headers["location"])
            if response.status_code == httpx.codes.SEE_OTHER:
                method, body = "GET", None
        else:
            raise SourceError(f"{label} redirects more than {_REDIRECTS} times. Check the url.")
        if not (response.is_success or (conditions and response.status_code == httpx.codes.NOT_MODIFIED)):
            has_left = (self._address.headers or self.grant) and not same_origin(url, self._address.url)
            fix = "The request moved to another origin, which gets no headers. If you trust it, put it in url."
            raise self._refusal(response, content, label, fix if has_left else None)
        if is_fragment(response, self._source.paginate is not None):
            raise RefusedError(
                f"{label} answered 206 Partial Content, though all of it was asked for. "
                "If the API gives its records in pages, set paginate; otherwise run again later.",
                may_pass=True,
            )
        charset = None if self._fetch.dataset.read.encoding else response.charset_encoding
        return Answer(label, url, response.status_code, response.headers, as_utf8(content, charset, label))

    def _post_form(self, url: httpx.URL, form: Mapping[str, str], headers: Mapping[str, str]) -> bytes:
        label, data = self._secrets.mask(str(url)), {name: text for name, text in form.items() if text}
        response, content = self._exchange(
            label, "POST", url, data=data, headers={"Accept": "application/json", **headers}
        )
        if not response.is_success:
            raise self._refusal(response, content, label, "Check auth: its token_url, client, scope and refresh_token.")
        return content

    def _exchange(self, label: str, method: str, url: httpx.URL, **options: Any) -> tuple[httpx.Response, bytes]:
        self._fetch.tick()
        watchdog, raw, goal = self._watchdog, bytearray(), PROGRESS_BYTES
        with (
            self._explained(label),
            watchdog.watching(),
            self._client.stream(method, url, extensions={"trace": watchdog.trace}, **options) as response,
        ):
            watchdog.allow_more()
            for chunk in response.iter_raw():
                raw += chunk
                check_size(len(raw), label)
                if len(raw) >= goal:
                    goal = len(raw) + PROGRESS_BYTES
                    watchdog.allow_more()
        encoding = response.headers.get("content-encoding", "").lower()
        if "," in encoding:
            raise SourceError(f"{label} is compressed more than once. Ask its publisher for a plain answer.")
        return response, inflated(bytes(raw), label) if encoding in ("gzip", "x-gzip", "deflate") else bytes(raw)

    @contextmanager
    def _explained(self, label: str) -> Iterator[None]:
        try:
            yield
        except httpx.TimeoutException:
            timeout = format_duration(self._source.timeout)
            message = f"{label} timed out ({timeout}). Run again later, or raise the source's timeout."
            raise RefusedError(message, may_pass=True) from None
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError, UnicodeError) as error:
            cause = self._secrets.mask(str(error)).rstrip(".") or type(error).__name__
            may_pass = isinstance(error, httpx.NetworkError | httpx.RemoteProtocolError | httpx.ProxyError)
            proxy = f", the proxy in {settings}" if (settings := _proxy_settings()) else ""
            message = f"{label} could not be fetched: {cause}. Check the url{proxy} and the network, then run again."
            raise RefusedError(message, may_pass and "CERTIFICATE" not in cause) from None

    def _refusal(self, response: httpx.Response, content: bytes, label: str, fix: str | None) -> RefusedError:
        """`fix` is the advice for an error that will not pass, in place of the usual."""
        status = response.status_code
        wait = asked_wait(response, self._fetch.now)
        may_pass = status in _PASSING_STATUSES or (status == httpx.codes.FORBIDDEN and wait > 0)
        if may_pass and wait > LONGEST_WAIT_SECONDS:
            may_pass = False
            fix = f"Retry-After asks for {wait:.0f}s; the limit is {LONGEST_WAIT_SECONDS}s. Run again then."
        elif may_pass or not fix:
            fix = _FIXES.get(status, "Run again later." if may_pass else "Check the url and params.")
        said = excerpt(content, self._secrets)
        reason = f"{status} {httpx.codes.get_reason_phrase(status)}".strip()
        return RefusedError(f"{label} answered {reason}{f': {said}' if said else ''}. {fix}", may_pass, status, wait)


def excerpt(content: bytes, secrets: Secrets) -> str:
    """The start of a server's words. Masking comes first, because a cut secret would go unrecognised."""
    text = secrets.mask(content[:65_536].decode(errors="replace"))[:4_000]
    words = re.sub(r"<[^<>]*>|[\x00-\x1f\x7f-\x9f]", " ", text).split()
    return " ".join(words)[:300].rstrip(".")


def _proxy_settings() -> str:
    return " or ".join(f"{scheme.upper()}_PROXY" for scheme in ("http", "https", "all") if scheme in getproxies())


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    back_off = min(0.5 * 2.0 ** (state.attempt_number - 1), 30)
    return max(back_off, error.wait if isinstance(error, RefusedError) else 0)
