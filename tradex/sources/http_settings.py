"""The settings of an `http` source."""

from datetime import datetime, timedelta
from typing import Annotated, ClassVar, Literal, Self, get_args

from pydantic import AfterValidator, Field, model_validator

from tradex.config.base import Duration, KeyProblem, Section, Text, listed
from tradex.config.environment import VARIABLE
from tradex.durations import is_duration

CursorType = Literal["start_time", "date", "page_token", "offset", "none"]
_TIME_KEYS = ("field", "start", "lookback", "max_age", "format", "param")
_CURSOR_KEYS = {
    "date": _TIME_KEYS,
    "start_time": _TIME_KEYS,
    "page_token": ("field", "start", "param", "path"),
    "offset": ("field", "start", "param"),
    "none": (),
}


def _web_address(url: str) -> str:
    if not url.lower().startswith(("http://", "https://", "${")):
        raise ValueError("A url starts with https:// or http://.")
    return url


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

    @model_validator(mode="after")
    def _can_find_its_token(self) -> Self:
        if self.type == "page_token" and self.path is None:
            raise ValueError("Say where an answer holds the next page's token, such as path: meta.next_token.")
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
        values = (text for value in self.params.values() for text in listed(value))
        return any(placeholder in text for text in (self.url, *values, *self.headers.values()))
