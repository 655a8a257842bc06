"""The settings of an `http` source."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tradex.config.base import Duration, KeyProblem, Section, Text
from tradex.config.environment import VARIABLE
from tradex.durations import is_duration

HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")
CursorType = Literal["start_time", "date", "page_token", "offset", "none"]
_TIME_KEYS = ("field", "start", "lookback", "max_age", "format", "param")
_CURSOR_KEYS = {
    "date": _TIME_KEYS,
    "start_time": _TIME_KEYS,
    "page_token": ("field", "start", "param", "path"),
    "offset": ("field", "start", "param"),
    "none": (),
}
# By type: the keys that it needs, and those that it may have.
_AUTH_KEYS = {
    "basic": (("user",), ("password",)),
    "bearer": (("token",), ()),
    "oauth2": (("token_url", "client_id"), ("client_secret", "refresh_token", "scope")),
}


def _is_unset(value: object) -> bool:
    """Keys that came after the first release are stored only where used, so that no definition's hash changes."""
    return value is None


def _upper(value: Any) -> Any:
    return value.upper() if isinstance(value, str) else value


def _header_name(name: str) -> str:
    if not HEADER_NAME.fullmatch(name):
        raise ValueError("Give the name of a header, such as X-Next-Page.")
    return name


def _web_address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise ValueError("A url starts with https:// or http://.")
    return url


HeaderName = Annotated[str, AfterValidator(_header_name)]
WebAddress = Annotated[str, AfterValidator(_web_address)]


class Cursor(Section):
    """Where the next run starts."""

    short_form: ClassVar = {"enum": list(get_args(CursorType))}
    main_key = "type"

    type: CursorType = "none"
    field: Text | None = None
    start: Text | None = None
    lookback: Duration = timedelta(0)
    max_age: Duration | None = None
    format: Text | None = None
    param: Text | None = None
    path: Text | None = None

    @property
    def is_time(self) -> bool:
        return self.type in ("date", "start_time")

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        for key in ("field", "start", "lookback", "max_age", "format", "param", "path"):
            if getattr(self, key) and key not in _CURSOR_KEYS[self.type]:
                fitting = " or ".join(kind for kind, keys in _CURSOR_KEYS.items() if key in keys)
                raise KeyProblem(f"{key} is for a cursor of type {fitting}. Set type, or remove it.", key)
        if self.start is None or VARIABLE.search(self.start):
            return self
        if self.type == "offset" and not self.start.isdecimal():
            raise KeyProblem(f'"{self.start}" is not an offset. Write a whole number.', "start")
        if self.is_time and not is_duration(self.start):
            try:
                datetime.fromisoformat(self.start)
            except ValueError:
                forms = "a date (2020-01-31), a time (2020-01-31T06:00:00Z) or how long ago (7d)"
                raise KeyProblem(f'"{self.start}" is not a start. Write {forms}.', "start") from None
        return self


class Paginate(Section):
    """How one run gets from a page to the next."""

    short_form: ClassVar = {"enum": ["offset", "page_number", "next_link"]}
    main_key = "type"

    type: Literal["page_token", "offset", "page_number", "next_link"]
    param: Text | None = None
    path: Text | None = None
    start: int | None = Field(default=None, ge=0)
    more: Text | None = None
    total: Text | None = None
    pages: Text | None = Field(default=None, exclude_if=_is_unset)
    header: HeaderName | None = Field(default=None, exclude_if=_is_unset)
    place: Literal["query", "body"] | None = Field(default=None, alias="in", exclude_if=_is_unset)

    @property
    def is_counted(self) -> bool:
        return self.type in ("offset", "page_number")

    @property
    def looks_in(self) -> str:
        """Where the token or link is looked for, in words."""
        return f'at "{self.path}"' if self.path else f"in the header {self.header or 'Link'}"

    @model_validator(mode="after")
    def _can_find_its_token(self) -> Self:
        if self.type == "page_token" and not (self.path or self.header):
            raise ValueError("Say where an answer holds the next page's token, such as path: meta.next_token.")
        if self.header and (self.path or self.is_counted):
            raise KeyProblem("header is where a page_token or next_link is, in place of path. Remove one.", "header")
        if self.place and self.type == "next_link":
            raise KeyProblem("A link is followed as it is. Remove this key.", "in")
        if self.pages and self.total:
            raise KeyProblem("Give a count of records or of pages, not both.", "pages")
        return self


class Auth(Section):
    """How requests log in."""

    type: Literal["basic", "bearer", "oauth2"]
    user: Text | None = None
    password: str | None = None
    token: Text | None = None
    token_url: WebAddress | None = None
    client_id: Text | None = None
    client_secret: Text | None = None
    refresh_token: Text | None = None
    scope: Text | None = None

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        needed, optional = _AUTH_KEYS[self.type]
        for key, value in self:
            if value is None and key in needed:
                raise ValueError(f'The key "{key}" is missing, and {self.type} needs it. Add it.')
            if value is not None and key not in ("type", *needed, *optional):
                raise KeyProblem(f"{self.type} takes {', '.join((*needed, *optional))}, and no {key}. Remove it.", key)
        if self.type == "oauth2" and not (self.client_secret or self.refresh_token):
            raise ValueError("oauth2 needs a client_secret, a refresh_token or both. Add one.")
        return self


class HttpSource(Section):
    """An API, or a file behind a URL."""

    short_form: ClassVar = {"type": "string"}
    main_key = "url"

    url: WebAddress
    params: dict[str, str | tuple[str, ...]] = Field(default_factory=dict)
    headers: dict[str, str] = Field(default_factory=dict)
    records: Text | None = None
    cursor: Cursor = Field(default_factory=Cursor)
    paginate: Paginate | None = None
    timeout: Duration = timedelta(seconds=30)
    retries: int = Field(default=4, ge=0, le=20)
    method: Annotated[Literal["GET", "POST"] | None, BeforeValidator(_upper)] = Field(
        default=None, exclude_if=_is_unset
    )
    body: dict[str, Any] | list[Any] | None = Field(default=None, exclude_if=_is_unset)
    auth: Auth | None = Field(default=None, exclude_if=_is_unset)

    @property
    def verb(self) -> str:
        return self.method or ("GET" if self.body is None else "POST")

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if self.paginate and self.paginate.place == "body" and (self.verb == "GET" or isinstance(self.body, list)):
            raise KeyProblem("To page in the body, set method: POST, and make any body a mapping.", "paginate", "in")
        if self.auth and "authorization" in map(str.lower, self.headers):
            raise KeyProblem("auth sets the header Authorization, which headers has too. Remove one.", "auth")
        return self

    @model_validator(mode="after")
    def _can_keep_its_cursor(self) -> Self:
        cursor, paging = self.cursor, self.paginate and self.paginate.type
        if not self.timeout:
            raise KeyProblem("No server answers in no time. Write at least 1s.", "timeout")
        if cursor.type == "none" and self.mentions("{cursor}"):
            raise KeyProblem("{cursor} needs a cursor, such as cursor: {type: date, field: date}.", "cursor")
        if cursor.type == "page_token" and not (cursor.path or cursor.field or paging == "page_token"):
            raise KeyProblem("Say where the token is: path (in the answer) or field (in a record).", "cursor")
        if "{cursor}" in self.url.partition("?")[0] and cursor.start is None and cursor.type != "offset":
            raise KeyProblem("The url's path holds {cursor}, so the first run needs a start. Add one.", "cursor")
        return self

    def mentions(self, placeholder: str) -> bool:
        return placeholder in self.url or any(placeholder in text for _, text in self.named_texts())

    def named_texts(self) -> Iterator[tuple[str, str]]:
        """Each text that is sent in a parameter, a header or the body, with its name there."""
        return _named_texts("", [self.params, self.headers, self.body])


def _named_texts(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else ((name, item) for item in value):
            yield from _named_texts(key, item)
