"""The URL, headers and body of a source's first request."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote_plus, urlencode

import httpx

from tradex.config.base import listed
from tradex.config.environment import VARIABLE, expand
from tradex.errors import ConfigError
from tradex.sources.http_settings import HEADER_NAME, Auth, HttpSource
from tradex.sources.masking import basic_token, is_credential


@dataclass(frozen=True)
class Request:
    """What differs from one page to the next. `body` is sent as JSON."""

    url: httpx.URL = field(repr=False)
    body: Any = field(default=None, repr=False)

    def setting(self, name: str, value: str | int, *, in_body: bool) -> "Request":
        if in_body:
            return Request(self.url, _with_field(self.body, name.split("."), value))
        return Request(with_param(self.url, name, str(value)), self.body)

    def identity(self) -> str:
        return str(self.url) if self.body is None else f"{self.url} {json.dumps(self.body)}"


@dataclass(frozen=True)
class Address:
    request: Request
    headers: Mapping[str, str] = field(repr=False)

    @property
    def url(self) -> httpx.URL:
        return self.request.url

    def fingerprint(self) -> str:
        """Enough to tell one request from another, and too short to give a secret back."""
        return hashlib.sha256(repr((self.request.identity(), sorted(self.headers.items()))).encode()).hexdigest()[:8]


def first_address(source: HttpSource, cursor: str | None, end: str | None) -> Address:
    """Fill in the first request. A parameter, header or field whose `{cursor}` or `{end}` has no value is left out."""
    values = {"{cursor}": cursor, "{end}": end}

    def is_known(text: str) -> bool:
        return all(value is not None or key not in text for key, value in values.items())

    def fill(text: str, in_url: bool = False) -> str:
        for key, value in values.items():
            text = text.replace(key, quote(value or "", safe=":") if in_url else value or "")
        return text

    def fill_body(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: fill_body(item) for key, item in value.items() if not isinstance(item, str) or is_known(item)}
        if isinstance(value, list):
            # A condition in a list of them goes whole, since half of one means nothing.
            return [fill_body(item) for item in value if is_known(json.dumps(item))]
        if not isinstance(value, str):
            return value
        is_number = source.cursor.type == "offset" or source.cursor.format in ("unix", "unix_ms")
        text = fill(expand(value))
        return int(text) if value in values and is_number and text.isdecimal() else text

    base, _, query = source.url.partition("#")[0].partition("?")
    query = VARIABLE.sub(lambda match: quote(expand(match[0]), safe="%"), query)
    base, _, inner_query = expand(base).partition("?")
    parts = [fill(part, True) for part in f"{inner_query}&{query}".split("&") if part and is_known(part)]
    pairs = [(name, expand(text)) for name, value in source.params.items() for text in listed(value)]
    parts += [urlencode({name: fill(text)}) for name, text in pairs if is_known(text)]
    url = web_url(fill(base, True) + ("?" + "&".join(parts) if parts else ""))
    headers = {name: fill(expand(text)).strip() for name, text in source.headers.items() if is_known(text)}
    if login := _login(source.auth, url):
        headers = {"Authorization": login, **headers}
    for name, text in headers.items():
        if not (HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable()):
            raise ConfigError(f'The header "{name}" cannot be sent: use one line of ASCII for its name and value.')
    request = Request(url.copy_with(userinfo=b""), fill_body(source.body))
    if cursor is not None and (carrier := cursor_param(source)):
        paginate = source.paginate
        in_body = paginate is not None and paginate.place == "body" and carrier == (paginate.param or paginate.type)
        request = request.setting(carrier, cursor, in_body=in_body)
    return Address(request, headers)


def _login(auth: Auth | None, url: httpx.URL) -> str | None:
    if auth and auth.token:
        return f"Bearer {expand(auth.token).strip()}"
    if auth and auth.user:
        return f"Basic {basic_token(expand(auth.user), expand(auth.password or ''))}"
    return f"Basic {basic_token(url.username, url.password)}" if url.userinfo else None


def _with_field(body: Any, path: list[str], value: str | int) -> Any:
    fields = body if isinstance(body, dict) else {}
    return {**fields, path[0]: _with_field(fields.get(path[0]), path[1:], value)} if path else value


def cursor_param(source: HttpSource) -> str | None:
    """The parameter that carries the cursor where the source spells out no `{cursor}`."""
    cursor, paginate = source.cursor, source.paginate
    if cursor.param or source.mentions("{cursor}") or cursor.type not in ("offset", "page_token"):
        return cursor.param
    return paginate.param if paginate and paginate.type == cursor.type and paginate.param else cursor.type


def with_param(url: httpx.URL, name: str, value: str) -> httpx.URL:
    """Set one parameter, and leave the spelling of the others alone."""
    parts = url.query.decode().split("&")
    others = [part for part in parts if part and unquote_plus(part.partition("=")[0]) != name]
    return url.copy_with(query="&".join([*others, urlencode({name: value})]).encode())


def with_credentials(url: httpx.URL, first: httpx.URL) -> httpx.URL:
    """Add the first request's key to a link to the next page, from which many APIs leave it out."""
    if same_origin(url, first):
        for name, value in first.params.items():
            if is_credential(name) and name not in url.params:
                url = with_param(url, name, value)
    return url


def same_origin(one: httpx.URL, other: httpx.URL) -> bool:
    return (one.scheme, one.host, one.port) == (other.scheme, other.host, other.port)


def web_url(text: str, key: str = "url") -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65_536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ConfigError(f"The source's {key} is not a web address. Check it and its variables: https://host/path.")
