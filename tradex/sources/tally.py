"""What the pages of one fetch say of its end, and whether their records stayed in place meanwhile."""

import re
from collections.abc import Mapping
from typing import Any

from tradex.errors import SourceError
from tradex.sources.addresses import Request
from tradex.sources.answers import ABSENT, AnswerContents, at_path, leaves
from tradex.sources.headers import next_link
from tradex.sources.http_settings import Paginate
from tradex.sources.transport import Answer

_TOTAL_HEADER = "x-total-count"
_ROUND_TOTAL = 1000
_MORE_PATHS = ("has_more", "hasMore", "more", "has_next", "meta.has_more")
_TOTAL = re.compile(r"total(_?(count|items|records|results|elements|rows|entries))?", re.IGNORECASE)
_SIZE = re.compile(r"\$?(limit|top|size|per_?page|page_?size|max_?results)", re.IGNORECASE)
_NEXT = re.compile(r"next_?(page)?_?(token|cursor|link|url)?", re.IGNORECASE)
_MORE = re.compile(r"has_?(more|next(_?page)?)|more", re.IGNORECASE)
# A bare "total" may be a sum of money, unless the page is full.
_ALL_RECORDS = re.compile(rf"total_?(count|items|records|results|elements|entries)|{_TOTAL_HEADER}", re.IGNORECASE)
_ALL_PAGES = re.compile(r"total_?pages|last_?page", re.IGNORECASE)
_PAGES = re.compile(r"pages|page_?count|last_?page", re.IGNORECASE)


class PageTally:
    """`skipped` is how many records or pages lie before the first that is fetched."""

    def __init__(self, spec: Paginate, first: Request, skipped: int) -> None:
        self._spec = spec
        self._records_before, self._pages_before = (skipped, 0) if spec.type == "offset" else (0, skipped)
        # An offset of 1 may name the first record or skip it, which leaves the end in doubt by one.
        self._slack = int(self._records_before > 0 and 1 in (spec.start, skipped))
        self.pages = self.records = 0
        # What the server says of further pages, if anything.
        self.more: bool | None = None
        # Whether the last page met the total, or was short, so that a 404 or a repeat after it is the end.
        self.may_have_ended = False
        # The sign that a record has moved between pages, and whether nothing else can explain it.
        self.movement: str | None = None
        self.is_sure_of_movement = False
        self._asked_size = asked_size(first)
        self._largest = 0
        self._counts: dict[str, int] = {}
        self._rows: dict[Any, int] | None = {}

    def add(self, answer: Answer, contents: AnswerContents) -> None:
        self.pages += 1
        self.records += contents.count
        around, reached = leaves(contents.document), self._records_before + self.records
        total, pages = (self._count(answer, contents, key) for key in ("total", "pages"))
        least = reached - self._slack
        if total is not None and contents.count and (least > total or _PAGES.search(self._spec.total or "")):
            raise SourceError(
                f'{answer.request}: {least:,} records have come, but "{self._spec.total}" is {total:,}. If it counts '
                f"pages, write pages: {self._spec.total} in place of total. If it is only an estimate, remove total. "
                "If the list has changed, run again."
            )
        if self._spec.more:
            self.more = self._flag(answer, contents, self._spec.more)
        elif total is not None:
            self.more = reached < total
        elif pages is not None:
            self.more = self._pages_before + self.pages < pages
        else:
            self.more = self._usual_flag(contents.document)
        # A total that `paginate` does not name never ends the walk, but says what a 404 means.
        if (seen := _number_named(_TOTAL, {"total": answer.headers.get(_TOTAL_HEADER), **around})) is not None:
            self._counts["seen"] = seen
        total = self._counts.get("seen") if total is None else total
        size = self._largest or _number_named(_SIZE, around) or self._asked_size or 0
        is_last = contents.count < size or at_path(contents.document, "next") is None
        is_short = self._spec.is_counted and self.more is None and is_last
        self.may_have_ended = reached == total or (is_short and (total is None or reached > total))
        self._largest = max(self._largest, contents.count)
        self._note_rows(contents)

    @property
    def may_lack_one(self) -> bool:
        """Whether the total is met only if the offsets count from 0."""
        return bool(self._slack) and self._records_before + self.records == self._counts.get("total")

    def sign_of_more(self) -> str | None:
        """What shows that records are left, where no page has led to another."""
        if self.more:
            return "the answer says that there is more"
        if self._counts.get("seen", 0) > self.records:
            return f"the answer has {self.records:,} of {self._counts['seen']:,} records"
        if self.records == self._asked_size and not self.may_have_ended:
            return f"the page is full, with the {self.records:,} records that were asked for"
        return None

    def shortfall(self) -> str | None:
        """How numbered pages that have ended fall short of a total that `paginate` does not name."""
        reached, total = self._records_before + self.records, self._counts.get("seen", 0)
        if self._pages_before or not 0 < reached < total:
            return None
        advice = "If pages count from 0, set start: 0." if self._spec.type == "page_number" else "Check paginate."
        return f"The pages ended after {reached:,} records, but the answers state a total of {total:,}. {advice}"

    def shrinkage(self) -> str | None:
        """How the list ends before the first offset. Some APIs state a total of 0 on any empty page."""
        total, passed = self._counts.get("total", 0), self._records_before - self._slack
        return f"The list has {total:,} records, but the cursor has passed {passed:,}" if 0 < total < passed else None

    def possible_cap(self) -> list[str]:
        """A warning if numbered pages have ended at a total so round that it may be the most that is ever stated."""
        if (total := self._counts.get("total", 1)) % _ROUND_TOTAL:
            return []
        return [
            f'The pages ended at a total of exactly {total:,}. If the API caps "{self._spec.total}" there, records '
            "are missing: remove total from paginate, or ask for fewer at a time."
        ]

    def counts_in(self, headers: Mapping[str, str]) -> dict[str, str]:
        """Those of an answer's headers that `add` reads."""
        names = filter(None, (self._spec.more, self._spec.total, self._spec.pages, _TOTAL_HEADER))
        return {name: headers[name] for name in names if name.isascii() and name in headers}

    def _count(self, answer: Answer, contents: AnswerContents, key: str) -> int | None:
        """The latest `total` or `pages`. Many APIs count on the first page only."""
        if (path := getattr(self._spec, key)) is None:
            return None
        value, last = _stated(answer, contents, path), self._counts.get(key)
        if value in (ABSENT, None) and (last is not None or not contents.count):
            return last
        if value is ABSENT:
            raise SourceError(f'{answer.request}: the answer has no "{path}". Check paginate\'s {key}.')
        if not str(value).isdecimal():
            raise SourceError(f'{answer.request}: "{path}" is not a count. Check paginate\'s {key}.')
        self._counts[key] = int(value)
        if key == "total" and int(value) < (last or 0):
            self.movement, self.is_sure_of_movement = f'"{path}" fell from {last:,} to {int(value):,}', True
        return int(value)

    def _flag(self, answer: Answer, contents: AnswerContents, path: str) -> bool:
        if (value := _stated(answer, contents, path)) is ABSENT:
            raise SourceError(f'{answer.request}: the answer has no "{path}". Check paginate\'s more.')
        return value not in (False, None) and str(value).lower() not in ("", "false", "0")

    def _usual_flag(self, document: Any) -> bool | None:
        spec = self._spec
        if spec.is_counted and spec.path and at_path(document, spec.path) is None:
            return False
        flags = (at_path(document, path) for path in filter(None, (spec.path, *_MORE_PATHS)))
        return next((flag for flag in flags if isinstance(flag, bool)), None)

    def _note_rows(self, contents: AnswerContents) -> None:
        rows = dict(contents.identities)
        if self._rows is None or len(rows) < len(contents.identities):
            # What repeats within one page does not name a record.
            self._rows = None
            return
        for identity in rows.keys() & self._rows.keys():
            self.movement = f"the record {', '.join(map(str, identity))} came again on page {self.pages}"
            self.is_sure_of_movement |= rows[identity] == self._rows[identity]
        self._rows |= rows


def asked_size(request: Request) -> int | None:
    return _number_named(_SIZE, {**request.url.params, **leaves(request.body)})


def leads_on(answer: Answer, contents: AnswerContents, *, by_flag_only: bool) -> bool:
    """Whether an answer plainly says that it is one page of several. A token to resume from looks like a next page."""
    around = {_TOTAL_HEADER: answer.headers.get(_TOTAL_HEADER), **leaves(contents.document)}
    named = [(path.rpartition(".")[2], str(value or False).lower()) for path, value in around.items()]
    flags = {value for name, value in named if _MORE.fullmatch(name)} & {"true", "false"}
    if flags or by_flag_only:
        return "true" in flags
    has_sign = any(_NEXT.fullmatch(name) and value not in ("false", "0", "-1") for name, value in named)
    is_full = _number_named(_SIZE, around) == contents.count
    is_short = (_number_named(_TOTAL if is_full else _ALL_RECORDS, around) or 0) > contents.count > 0
    return has_sign or is_short or (_number_named(_ALL_PAGES, around) or 0) > 1 or bool(next_link(answer.headers))


def _stated(answer: Answer, contents: AnswerContents, path: str) -> Any:
    """What a path names in the answer, or else the header of that name."""
    value = at_path(contents.document, path)
    return answer.headers.get(path, ABSENT) if value is ABSENT and path.isascii() else value


def _number_named(name: re.Pattern[str], values: dict[str, Any]) -> int | None:
    named = (str(value) for path, value in values.items() if name.fullmatch(path.rpartition(".")[2]))
    return next((int(text) for text in named if text.isdecimal()), None)
