"""From one page to the next, and when to stop."""

import hashlib
import re
from typing import Any
from urllib.parse import unquote

import httpx

from tradex import limits
from tradex.errors import ConfigError, SourceError
from tradex.sources.addresses import Request, with_credentials
from tradex.sources.answers import ABSENT, AnswerContents, at_path, leaves
from tradex.sources.headers import next_link
from tradex.sources.http_settings import Paginate
from tradex.sources.tally import PageTally
from tradex.sources.transport import Answer

# A filtered search may have an empty page or two before its next records.
EMPTY_PAGES = 10
_PARAMS = {"page_token": "page_token", "offset": "offset", "page_number": "page", "next_link": ""}
_NUMBERED_LINK = re.compile(r"[?&](page|offset|\$?skip|page\[(number|offset)\])=[0-9]+(&|$)")
_LEADS_ON = re.compile(r"next|cursor|token|after|continu|scroll|marker|bookmark|forward|resum", re.IGNORECASE)
_LEADS_ELSEWHERE = re.compile(
    r"prev|before|self|current|start|sync|delta|csrf|xsrf|access|retry|request|limit|update|nextjs", re.IGNORECASE
)


class Pager:
    """The walk through one fetch's pages. `doubt` says why records may be left unread, if they may.

    `is_proven` says that an earlier fetch found a token or link where `spec` looks for one.
    """

    def __init__(self, spec: Paginate, first: Request, cursor_path: str | None, is_proven: bool) -> None:
        self.doubt: str | None = None
        self.warnings: list[str] = []
        # The last token or link that led on.
        self.pointer: str | int | None = None
        # The one that led to the last page. A look past a total that was met does not count.
        self.last_page: str | int | None = None
        self.is_proven = is_proven
        # Of each page's records.
        self.digests: set[bytes] = set()
        self._spec, self._first, self._cursor_path = spec, first, cursor_path
        self._param = spec.param or _PARAMS[spec.type]
        self._start = self._first_number() if spec.is_counted else 0
        self.tally = PageTally(spec, first, max(self._start - (spec.type == "page_number" and spec.start != 0), 0))
        self._empty = 0
        self.first = self._asking(self._start) if spec.is_counted else first
        self._asked = {self.first.identity()}

    @property
    def movement(self) -> str | None:
        """The sign that records have moved between pages. Only numbered pages pass over others for that."""
        has_numbered_links = self._spec.type == "next_link" and _NUMBERED_LINK.search(unquote(str(self.pointer)))
        return self.tally.movement if self._spec.is_counted or has_numbered_links else None

    def repeats(self, contents: AnswerContents) -> bool:
        """Whether these records came on an earlier page, which ends the walk."""
        digest = hashlib.sha256(contents.records).digest()
        if contents.count and digest in self.digests:
            if not self.tally.may_have_ended:
                self.doubt = f"the server repeated an earlier page as page {self.tally.pages + 1}, so paging is stuck"
            return True
        self.digests.add(digest)
        return False

    def ends_with(self, status: int) -> bool:
        """Whether an error means the end, as a 404 past the last page does. After a full page it could be a fault."""
        ends = (400, 404, 410, 416, 422) if self.tally.more is False else (404, 416)
        return self.tally.may_have_ended and status in ends

    def is_unexpected_blank(self, answer: Answer) -> bool:
        """Whether a page has no content, where nothing has shown that the list is at its end."""
        return answer.status == httpx.codes.OK and not answer.content.strip() and self.expects_more

    @property
    def expects_more(self) -> bool:
        return self.tally.records > 0 and not self.tally.may_have_ended

    def following(self, answer: Answer, contents: AnswerContents) -> Request | None:
        tally = self.tally
        if self.is_unexpected_blank(answer):
            if tally.more:
                self.doubt = f"page {tally.pages + 1} had no content at all, though the server said there was more"
                return None
            self.warnings.append(
                f"Page {tally.pages + 1} had no content at all, and was taken for the end. If the source has more "
                "records, fetch them with tradex backfill."
            )
        tally.add(answer, contents)
        self._empty = 0 if contents.count else self._empty + 1
        if tally.more is False:
            return self._past_total(answer, contents)
        request = self._by_count(contents) if self._spec.is_counted else self._by_pointer(answer, contents)
        self.last_page = self.pointer
        if request is None:
            return None
        if request.identity() in self._asked:
            self.doubt = f"the server repeated a page token or link on page {tally.pages}"
        elif self._empty >= EMPTY_PAGES:
            self.doubt = f"the server said there was more after {self._empty} empty pages in a row"
        elif tally.pages >= limits.PAGES:
            raise SourceError(
                f"{answer.request}: the fetch passes the limit of {limits.PAGES:,} pages. "
                "Ask for larger pages, or start later."
            )
        self._asked.add(request.identity())
        return None if self.doubt else request

    def _past_total(self, answer: Answer, contents: AnswerContents) -> Request | None:
        """A search may cap its total, so a token or link on the page that meets it is tried. Records there fail."""
        spec = self._spec
        if spec.more or not (spec.total and contents.count):
            return None
        if self.tally.may_lack_one:
            return self._by_count(contents)
        if spec.is_counted:
            self.warnings += self.tally.possible_cap()
            return None
        if answer.pointer is None and self._pointer_in(answer, contents) is ABSENT:
            return None
        request = self._by_pointer(answer, contents)
        return request if request and request.identity() not in self._asked else None

    def _asking(self, value: str | int) -> Request:
        return self._first.setting(self._param, value, in_body=self._spec.place == "body")

    def _by_count(self, contents: AnswerContents) -> Request | None:
        tally = self.tally
        if not contents.count:
            if tally.more:
                self.doubt = f"page {tally.pages} was empty, though the server said there was more"
            elif shortfall := tally.shortfall():
                self.warnings.append(shortfall)
            return None
        return self._asking(self._start + (tally.records if self._spec.type == "offset" else tally.pages))

    def _by_pointer(self, answer: Answer, contents: AnswerContents) -> Request | None:
        pointer = self._pointer_in(answer, contents) if answer.pointer is None else answer.pointer
        self.is_proven |= pointer is not ABSENT
        if pointer is ABSENT or pointer is None or pointer is False or pointer == "":
            if not self.is_proven:
                self._doubt_the_place(answer, contents)
            if self.tally.more:
                self.doubt = f"page {self.tally.pages} said there was more, but not where"
            return None
        if isinstance(pointer, dict | list | bool):
            raise SourceError(f'{answer.request}: "{self._spec.path}" holds no token or link. Check paginate\'s path.')
        if self._spec.type == "page_token":
            self.pointer = pointer if isinstance(pointer, int) else str(pointer)
            return self._asking(self.pointer)
        try:
            url = answer.url.join(str(pointer))
        except httpx.InvalidURL:
            raise SourceError(f"{answer.request}: its next link is not a URL. Check paginate's path.") from None
        self.pointer = str(url)
        return Request(with_credentials(url, self._first.url), self._first.body)

    def _pointer_in(self, answer: Answer, contents: AnswerContents) -> Any:
        path, header = self._spec.path, self._spec.header
        if header and header.lower() != "link":
            return answer.headers.get(header, ABSENT)
        if not path:
            return next_link(answer.headers) or ABSENT
        if contents.document is None and answer.status != httpx.codes.NO_CONTENT:
            raise SourceError(f'{answer.request}: the answer is not JSON, so it has no "{path}". Check paginate.')
        return at_path(contents.document, path)

    def _doubt_the_place(self, answer: Answer, contents: AnswerContents) -> None:
        """Refuse a token that is plainly somewhere else, since a wrong path looks like a last page."""
        places = [("path", *leaf) for leaf in leaves(contents.document).items() if leaf[0] != self._cursor_path]
        places += [("header", *header) for header in answer.headers.items()]
        for key, name, value in places:
            if self._could_lead_on(name, value):
                raise SourceError(
                    f"{answer.request}: paginate finds no next page {self._spec.looks_in}, yet the answer has "
                    f'"{name}". To follow that, try {key}: {name}. If there is no other page, remove paginate.'
                )
        if sign := self.tally.sign_of_more():
            raise SourceError(
                f"{answer.request}: paginate finds no next page {self._spec.looks_in}, yet {sign}. "
                "Correct paginate. If it is right, ask for pages of another size. If there are never others, remove it."
            )
        if contents.count and (self._spec.path or self._spec.header) and not self.tally.may_have_ended:
            self.warnings.append(
                f"No answer has yet had a next page {self._spec.looks_in}, so only the first page was read. "
                "If there are more, correct paginate."
            )

    def _could_lead_on(self, name: str, value: Any) -> bool:
        if (
            not (value and isinstance(value, str | int))
            or isinstance(value, bool)
            or str(value) in self._first.url.params.values()
        ):
            return False
        if name.lower().endswith("offset"):
            # A number is where this page starts. Anything else is a token.
            return not str(value).isdecimal()
        fits = self._spec.type == "page_token" or "next" in name.lower()
        return fits and bool(_LEADS_ON.search(name)) and not _LEADS_ELSEWHERE.search(name)

    def _first_number(self) -> int:
        usual = int(self._spec.type == "page_number") if self._spec.start is None else self._spec.start
        sent = leaves(self._first.body, 8) if self._spec.place == "body" else self._first.url.params
        if not (given := str(sent.get(self._param, usual))).isdecimal():
            raise ConfigError(f'paginate counts in the parameter "{self._param}". Make it a number, or remove it.')
        return int(given)
