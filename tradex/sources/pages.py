"""Download the pages of one fetch into a folder: all of them, or none."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urljoin

import httpx
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from tradex.columnar.arrays import texts_of
from tradex.errors import SourceError
from tradex.readers.formats.feeds import with_links
from tradex.sources.addresses import Request
from tradex.sources.answers import (
    ABSENT,
    AnswerContents,
    Inspector,
    at_path,
    document_in,
    failure_in,
    is_text,
    suffix_of,
)
from tradex.sources.decoding import GZIP, RefusedError, inflated
from tradex.sources.fetches import Fetch, FetchedPage
from tradex.sources.journal import Journal
from tradex.sources.paging import Pager
from tradex.sources.tally import leads_on
from tradex.sources.transport import Answer, Transport, excerpt

_LONGEST_EMPTY_PAGE = 16 * 1024


class Download(Struct):
    """What the pages have held so far. `marks` are the values that the next cursor is chosen from."""

    inspector: Inspector
    fetch: Fetch
    is_feed: bool
    cursor_path: str | None
    keeps_empty: bool
    pager: Pager | None
    journal: Journal | None
    pages: list[FetchedPage] = field(default_factory=list)
    marks: list[Any] = field(default_factory=list)
    states: list[pa.Table] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def run(self, transport: Transport, first: Request, conditions: Mapping[str, str]) -> Answer:
        """Keep each page from `first` on, and give the last answer."""
        pager, journal = self.pager, self.journal

        def ask(request: Request) -> Answer:
            return (journal and journal.recall(request)) or transport.send(request, conditions)

        def again(request: Request, blank: Answer) -> Answer:
            """Some lists end in a blank page, but so does a server's passing fault."""
            try:
                return transport.send(request, conditions)
            except RefusedError as refusal:
                if refusal.may_pass or refusal.wait:
                    raise
                return blank  # Its token may serve only once.

        try:
            answer = ask(first)
            while answer.status != httpx.codes.NOT_MODIFIED:
                taken = self._take(answer)
                if taken and not pager and leads_on(answer, taken[0], by_flag_only=bool(self.cursor_path)):
                    self.warnings.append("The answer has a next page, which was not read. To read it, set paginate.")
                if not (pager and taken and (following := pager.following(answer, taken[0]))):
                    break
                if journal:
                    journal.keep(taken[1], pager.tally.counts_in(answer.headers), pager.pointer)
                try:
                    answer = ask(following)
                    if pager.is_unexpected_blank(answer) or (pager.expects_more and self._is_null(answer)):
                        answer = again(following, answer)
                except RefusedError as refusal:
                    if pager.ends_with(refusal.status):
                        break
                    raise
        except BaseException:
            self.discard()
            raise
        return answer

    def discard(self) -> None:
        for page in self.pages:
            page.path.unlink(missing_ok=True)

    def _is_null(self, answer: Answer) -> bool:
        """Some servers write an empty list as null, and others a query that has failed."""
        path = self.inspector.hints.records
        if path is None or len(answer.content) > _LONGEST_EMPTY_PAGE:
            return False
        return (document := document_in(answer.content)) is not None and at_path(document, path) is None

    def _take(self, answer: Answer) -> tuple[AnswerContents, bytes] | None:
        """Keep an answer that holds records. Gives its contents and masked bytes, or None if it is a repeat."""
        secrets = self.inspector.secrets
        content = inflated(answer.content, answer.request) if answer.content.startswith(GZIP) else answer.content
        suffix = suffix_of(content, answer, secrets)
        if self.is_feed:
            suffix = ".xml"
        scratch = self.fetch.folder / "answer.part"
        try:
            scratch.write_bytes(answer.content)
            contents = self.inspector.inspect(scratch, content, answer, is_feed=suffix == ".xml")
            if answer.status == httpx.codes.ACCEPTED and not contents.count:
                raise SourceError(f"{answer.request} answered 202 Accepted, with no records yet. Run again later.")
            if self.pager and self.pager.repeats(contents):
                return None
            if contents.count and self.inspector.hints.records and (failure := failure_in(contents.document)):
                quoted = excerpt(json.dumps(failure, ensure_ascii=False).encode(), secrets)
                self.warnings.append(f"An answer has an error beside its records, so some may be lacking: {quoted}.")
            masked = secrets.mask_page(content, contents.records) if is_text(suffix) else content
            if contents.relative_links:
                masked = with_links(masked, self._resolved(contents.relative_links, answer.url))
            if contents.count or (self.keeps_empty and content.strip() and not self.pages):
                if masked != content:
                    scratch.write_bytes(masked)
                elif content is not answer.content:
                    suffix += ".gz"
                name = f"page-{len(self.pages) + 1:05d}{suffix}"
                self.pages.append(
                    FetchedPage(scratch.replace(self.fetch.folder / name), answer.request, contents.count)
                )
                if secrets.mask_page(contents.records, contents.records) != contents.records:
                    self.warnings.append("Some records hold one of the source's secrets, which is stored as ***.")
        finally:
            scratch.unlink(missing_ok=True)
        self.marks += contents.values
        self.states += contents.states
        if self.cursor_path and (mark := at_path(contents.document, self.cursor_path)) not in (ABSENT, None):
            self.marks.append(mark)
        return contents, masked

    def _resolved(self, links: Sequence[str], url: httpx.URL) -> dict[str, str]:
        """A link that an earlier version stored as it was written stays so, or its entry would seem revised."""
        wanted, columns = texts_of(links), (part["link"].cast("string") for part in self.fetch.stored(["link"]))
        stored = {link for column in columns for link in column.filter(pc.is_in(column, wanted)).to_pylist()}
        base, resolved = url.copy_with(query=None), {}
        if self.inspector.secrets.holds_credential(str(base)):
            base = base.join("/")
        for link in sorted(set(links) - stored):
            with suppress(ValueError):
                resolved[link] = urljoin(str(base), link)
        return resolved
