"""Download the pages of one fetch into a folder: all of them, or none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import httpx
from msgspec import Struct, field

from tradex.sources.answers import ABSENT, Contents, Inspector, at_path, is_text, suffix_of, unpacked
from tradex.sources.fetches import FetchedPage
from tradex.sources.paging import Pager
from tradex.sources.transport import Answer, RefusedError, Transport


class Download(Struct):
    """What the pages have held so far. `marks` are the values that the next cursor is chosen from."""

    inspector: Inspector
    into: Path
    is_feed: bool
    cursor_path: str | None
    keeps_empty: bool = False
    pages: list[FetchedPage] = field(default_factory=list)
    marks: list[Any] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def run(self, transport: Transport, url: httpx.URL, pager: Pager | None, conditions: Mapping[str, str]) -> Answer:
        """Keep each page from `url` on, and give the last answer."""
        try:
            answer = transport.get(url, conditions)
            while answer.status != httpx.codes.NOT_MODIFIED:
                contents = self._take(answer, pager)
                following = pager and contents and pager.following(answer, contents)
                if not pager or not following:
                    break
                try:
                    answer = transport.get(following, {})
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

    def _take(self, answer: Answer, pager: Pager | None) -> Contents | None:
        """Keep an answer that holds records. None if it repeats an earlier one."""
        secrets = self.inspector.secrets
        content = unpacked(answer)
        suffix = suffix_of(content, answer, secrets)
        if self.is_feed:
            suffix = ".xml"
        self.into.mkdir(parents=True, exist_ok=True)
        scratch = self.into / "answer.part"
        try:
            scratch.write_bytes(answer.content)
            contents = self.inspector.inspect(scratch, content, answer, is_feed=suffix == ".xml")
            if pager and pager.repeats(contents):
                return None
            if contents.count or (self.keeps_empty and content.strip() and not self.pages):
                masked = secrets.mask_page(content, contents.records) if is_text(suffix) else content
                if masked != content:
                    scratch.write_bytes(masked)
                elif content is not answer.content:
                    suffix += ".gz"
                name = f"page-{len(self.pages) + 1:05d}{suffix}"
                self.pages.append(FetchedPage(scratch.replace(self.into / name), answer.request, contents.count))
                if secrets.mask_page(contents.records, contents.records) != contents.records:
                    self.warnings.append("Some records hold one of the source's secrets, which is stored as ***.")
        finally:
            scratch.unlink(missing_ok=True)
        self.marks += contents.values
        if self.cursor_path and (mark := at_path(contents.document, self.cursor_path)) not in (ABSENT, None):
            self.marks.append(mark)
        return contents
