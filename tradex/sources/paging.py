"""From one page to the next, and when to stop."""

import hashlib
from typing import Any

import httpx

from tradex import limits
from tradex.errors import ConfigError, SourceError
from tradex.sources.addresses import with_credentials, with_param
from tradex.sources.answers import ABSENT, Contents, at_path, leaves
from tradex.sources.http_settings import Paginate
from tradex.sources.transport import Answer

# A filtered search may have an empty page or two before its next records.
EMPTY_PAGES = 10
_PARAMS = {"page_token": "page_token", "offset": "offset", "page_number": "page", "next_link": ""}
_MORE = ("has_more", "hasMore", "more", "has_next", "meta.has_more")


class Pager:
    """The walk through one fetch's pages. `doubt` says why records may be left unread, if they may."""

    def __init__(self, spec: Paginate, first: httpx.URL, cursor_path: str | None) -> None:
        self.doubt: str | None = None
        self.token: str | None = None
        self._spec, self._first, self._cursor_path = spec, first, cursor_path
        self._param = spec.param or _PARAMS[spec.type]
        self._is_counted = spec.type in ("offset", "page_number")
        self._start = self._first_number() if self._is_counted else 0
        self._pages = self._records = self._empty = self._largest = 0
        self._may_have_ended = False
        self._seen: set[bytes] = set()
        self.first_url = with_param(first, self._param, str(self._start)) if self._is_counted else first
        self._asked = {str(self.first_url)}

    def repeats(self, contents: Contents) -> bool:
        """Whether these records came on an earlier page, which ends the walk."""
        digest = hashlib.sha256(contents.records).digest()
        if contents.count and digest in self._seen:
            self.doubt = f"the server repeated an earlier page as page {self._pages + 1}, so paging is stuck"
            return True
        self._seen.add(digest)
        return False

    def ends_with(self, status: int) -> bool:
        """Whether an error means the end, as a 404 past the last page does. After a full page it could be a fault."""
        return self._is_counted and self._may_have_ended and status in (404, 416)

    def following(self, answer: Answer, contents: Contents) -> httpx.URL | None:
        self._pages += 1
        self._records += contents.count
        self._empty = 0 if contents.count else self._empty + 1
        more = self._says_more(answer, contents.document)
        if more is False:
            return None
        url = self._by_count(contents, more) if self._is_counted else self._by_pointer(answer, contents, more)
        if url is None:
            return None
        if str(url) in self._asked:
            self.doubt = f"the server repeated a page token or link on page {self._pages}"
        elif self._empty >= EMPTY_PAGES:
            self.doubt = f"the server said there was more after {self._empty} empty pages in a row"
        elif self._pages >= limits.PAGES:
            raise SourceError(
                f"{answer.request}: the fetch passes the limit of {limits.PAGES:,} pages. "
                "Ask for larger pages, or start later."
            )
        self._asked.add(str(url))
        return None if self.doubt else url

    def _by_count(self, contents: Contents, more: bool | None) -> httpx.URL | None:
        if not contents.count:
            if more:
                self.doubt = f"page {self._pages} was empty, though the server said there was more"
            return None
        is_last = contents.count < self._largest or at_path(contents.document, "next") is None
        self._may_have_ended = more is None and is_last
        self._largest = max(self._largest, contents.count)
        step = self._records if self._spec.type == "offset" else self._pages
        return with_param(self._first, self._param, str(self._start + step))

    def _by_pointer(self, answer: Answer, contents: Contents, more: bool | None) -> httpx.URL | None:
        path = self._spec.path
        if path and contents.document is None and answer.status != httpx.codes.NO_CONTENT:
            raise SourceError(f'{answer.request}: the answer is not JSON, so it has no "{path}". Check paginate.')
        pointer = at_path(contents.document, path) if path else answer.next_link or ABSENT
        if pointer is ABSENT or pointer is None or pointer is False or pointer == "":
            if more:
                self.doubt = f"page {self._pages} said there was more, but not where"
            elif pointer is ABSENT and self._pages == 1:
                self._doubt_the_path(contents.document)
            return None
        if isinstance(pointer, dict | list | bool):
            raise SourceError(f'{answer.request}: "{path}" holds no token or link. Check paginate\'s path.')
        if self._spec.type == "page_token":
            self.token = str(pointer)
            return with_param(self._first, self._param, self.token)
        try:
            return with_credentials(answer.url.join(str(pointer)), self._first)
        except httpx.InvalidURL:
            raise SourceError(f"{answer.request}: its next link is not a URL. Check paginate's path.") from None

    def _doubt_the_path(self, document: Any) -> None:
        """Note a token that is plainly somewhere else, since a wrong path looks like a last page."""
        for path, value in leaves(document).items():
            if value and "next" in path.lower() and path != self._cursor_path:
                self.doubt = f'paginate finds no next page, yet the answer has "{path}" (try path: {path})'

    def _says_more(self, answer: Answer, document: Any) -> bool | None:
        """What the server says of further pages, if anything."""
        spec = self._spec
        if spec.more:
            return self._stated(answer, document, "more", spec.more) not in (False, None, "", "false")
        if spec.total:
            total = str(self._stated(answer, document, "total", spec.total))
            if not total.isdecimal():
                raise SourceError(f'{answer.request}: "{spec.total}" is not a count. Check paginate\'s total.')
            return (self._start if spec.type == "offset" else 0) + self._records < int(total)
        if self._is_counted and spec.path and at_path(document, spec.path) is None:
            return False
        flags = (at_path(document, path) for path in filter(None, (spec.path, *_MORE)))
        return next((flag for flag in flags if isinstance(flag, bool)), None)

    def _stated(self, answer: Answer, document: Any, key: str, path: str) -> Any:
        if (value := at_path(document, path)) is ABSENT:
            raise SourceError(f'{answer.request}: the answer has no "{path}". Check paginate\'s {key}.')
        return value

    def _first_number(self) -> int:
        usual = int(self._spec.type == "page_number") if self._spec.start is None else self._spec.start
        given = self._first.params.get(self._param, str(usual))
        if not given.isdecimal():
            raise ConfigError(f'paginate counts in the parameter "{self._param}". Make it a number, or remove it.')
        return int(given)
