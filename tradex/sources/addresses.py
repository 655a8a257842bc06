"""The URL and headers of a source's first request."""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import quote, unquote_plus, urlencode

import httpx

from tradex.config.base import listed
from tradex.config.environment import VARIABLE, expand
from tradex.errors import ConfigError
from tradex.sources.http_settings import HttpSource
from tradex.sources.masking import basic_token, is_credential

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


@dataclass(frozen=True)
class Address:
    url: httpx.URL = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)

    def fingerprint(self) -> str:
        """Enough to tell one request from another, and too short to give a secret back."""
        return hashlib.sha256(repr((str(self.url), sorted(self.headers.items()))).encode()).hexdigest()[:8]


def first_address(source: HttpSource, cursor: str | None, end: str | None) -> Address:
    """Fill in the first request. A parameter or header whose `{cursor}` or `{end}` has no value is left out."""
    values = {"{cursor}": cursor, "{end}": end}

    def is_known(text: str) -> bool:
        return all(value is not None or key not in text for key, value in values.items())

    def fill(text: str, in_url: bool = False) -> str:
        for key, value in values.items():
            text = text.replace(key, quote(value or "", safe=":") if in_url else value or "")
        return text

    base, _, query = source.url.partition("#")[0].partition("?")
    query = VARIABLE.sub(lambda match: quote(expand(match[0]), safe="%"), query)
    base, _, inner_query = expand(base).partition("?")
    parts = [fill(part, True) for part in f"{inner_query}&{query}".split("&") if part and is_known(part)]
    pairs = [(name, expand(text)) for name, value in source.params.items() for text in listed(value)]
    parts += [urlencode({name: fill(text)}) for name, text in pairs if is_known(text)]
    url = _web_url(fill(base, True) + ("?" + "&".join(parts) if parts else ""))
    headers = {name: fill(expand(text)).strip() for name, text in source.headers.items() if is_known(text)}
    if url.userinfo:
        user, _, password = url.userinfo.decode().partition(":")
        headers = {"Authorization": f"Basic {basic_token(user, password)}", **headers}
    for name, text in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and text.isascii() and text.isprintable()):
            raise ConfigError(f'The header "{name}" cannot be sent: use one line of ASCII for its name and value.')
    url = url.copy_with(userinfo=b"")
    if cursor is not None and (carrier := cursor_param(source)):
        url = with_param(url, carrier, cursor)
    return Address(url, headers)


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


def _web_url(text: str) -> httpx.URL:
    try:
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and (url.port or 0) < 65_536:
            return url
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ConfigError("The source's url is not a web address. Check it and its variables: https://host/path.")
