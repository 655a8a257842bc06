"""Look inside an answer: is it data, how many records does it hold, and what dates them."""

import codecs
import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from msgspec import Struct

from tradex.config.datasets import ReadHints
from tradex.errors import DataError, SourceError, suggest
from tradex.readers import non_data
from tradex.readers.formats.feeds import read_feed
from tradex.readers.headers import fold
from tradex.readers.tables import TableOptions, open_table
from tradex.sources.decoding import BINARY
from tradex.sources.key_states import states_of
from tradex.sources.masking import Secrets
from tradex.sources.transport import Answer, excerpt

ABSENT = object()
_FEED = re.compile(rb"<(rss|(\w+:)?(feed|RDF))[\s>]")
_HTML = re.compile(rb"<(!doctype html|html|head|body|h1|p|br|div|title|script)[\s/>]", re.IGNORECASE)
_COUNT = re.compile(r"count$|^total|^results?$", re.IGNORECASE)
_FAILURES = {"error", "fail", "failed", "failure"}
_REFUSAL = re.compile(r"(limit|quota) (was |is )?(exceeded|reached)|too many requests|throttled", re.IGNORECASE)
_NONE_FOUND = re.compile(r"no (more )?(records?|results?|items?|data)( (were |was )?found)?[.!]?", re.IGNORECASE)
_VERDICTS = {"success", "ok", "status"}
_NOTICES = {"message", "msg", "detail", "note", "information", "status", "code", "success", "ok", "title"}


class AnswerContents(Struct, frozen=True):
    """What an answer holds: the cursor field's `values`, and `records` to tell a repeated page from a new one."""

    count: int
    values: list[Any]
    records: bytes
    document: Any = None
    # What names each record, with a hash of the record.
    identities: Sequence[tuple[tuple[Any, ...], int]] = ()
    relative_links: Sequence[str] = ()
    # See `states_of`.
    states: Sequence[pa.Table] = ()


def suffix_of(content: bytes, answer: Answer, secrets: Secrets) -> str:
    """The file ending that fits the content. An HTML page is refused."""
    if suffix := next((suffix for magic, suffix in BINARY.items() if content.startswith(magic)), None):
        return suffix
    start = content[:4096].removeprefix(codecs.BOM_UTF8).lstrip()
    if start.startswith(b"<"):
        feed, html = _FEED.search(start), _HTML.search(start)
        if html and not (feed and feed.start() < html.start()):
            raise SourceError(
                f"{answer.request} answered with an HTML page, not data: {excerpt(content, secrets)}. "
                "It may be a login or error page. Check the url and the key, or run again later."
            )
        if feed:
            return ".xml"
    return ".json" if re.match(rb'\{\s*["}]|\[\s*([\[{"\]]|$)', start) else ".csv"


def is_text(suffix: str) -> bool:
    return suffix not in BINARY.values()


def at_path(document: Any, path: str) -> Any:
    """What `a.b.0` names in a JSON document, or ABSENT. A key may itself hold dots."""
    if isinstance(document, dict) and path in document:
        return document[path]
    step, _, rest = path.partition(".")
    if isinstance(document, dict) and step in document:
        document = document[step]
    elif isinstance(document, list) and step.isdecimal() and int(step) < len(document):
        document = document[int(step)]
    else:
        return ABSENT
    return at_path(document, rest) if rest and document is not None else document


def leaves(document: Any, depth: int = 3) -> dict[str, Any]:
    """The values round the records, by path."""
    found: dict[str, Any] = {}
    for key, value in document.items() if isinstance(document, dict) and depth else ():
        if isinstance(value, dict):
            found |= {f"{key}.{path}": leaf for path, leaf in leaves(value, depth - 1).items()}
        else:
            found[key] = value
    return found


def failure_in(document: Any) -> dict[str, Any]:
    """The fields by which an answer says that it has failed."""

    def says_so(name: str, value: Any) -> bool:
        if name in ("success", "ok"):
            return value is False
        if name in _NOTICES and isinstance(value, str) and _REFUSAL.search(value):
            return True
        return str(value).lower() in _FAILURES if name == "status" else name.startswith("error") and bool(value)

    fields = document.items() if isinstance(document, dict) else ()
    return {name: value for name, value in fields if says_so(name.lower(), value)}


def _only_found_none(document: dict[str, Any]) -> bool:
    """Whether an answer says "No records found" or the like, and gives no other cause of a failure."""
    saying = {name for name, value in document.items() if _NONE_FOUND.fullmatch(str(value))}
    return bool(saying) and all(name in saying or name.lower() in _VERDICTS for name in failure_in(document))


class Inspector(Struct, frozen=True):
    """Reads the pages of one fetch. `token_path` is where an answer says that more follows."""

    hints: ReadHints
    field: str | None
    token_path: str | None
    timezone: str
    secrets: Secrets
    # The fields that name a record, where the pages are to be compared.
    key: tuple[str, ...] = ()
    # The dataset's `rename`, folded. `key` may have the new names.
    rename: Mapping[str, str] = {}
    # The fields that name a record, where the order of its states matters.
    state_key: tuple[str, ...] = ()

    def inspect(self, path: Path, content: bytes, answer: Answer, is_feed: bool) -> AnswerContents:
        try:
            if is_feed:
                feed = read_feed(path, "the answer", self.timezone)
                values = self._column(feed.column_names, feed.columns, answer) if feed.num_rows else []
                pairs = zip(feed["link"].to_pylist(), feed["id"].to_pylist(), strict=True)
                relative = [link for link, own in pairs if link and link != own and "://" not in link]
                return AnswerContents(feed.num_rows, values, repr(feed.to_pylist()).encode(), relative_links=relative)
            if not content.strip():
                return AnswerContents(0, [], b"")
            document = document_in(content)
            if document is not None and self._holds_no_record(document, content, answer):
                return AnswerContents(0, [], b"", document)
            return self._table(path, content, answer, document)
        except DataError as error:
            raise SourceError(f"{answer.request}: {self.secrets.mask(str(error))}") from None

    def _holds_no_record(self, document: Any, content: bytes, answer: Answer) -> bool:
        """Whether an answer is empty, with or without its list. An error sent with status 200 is refused."""
        path, around = self.hints.records, leaves(document)
        records = at_path(document, path) if path else ABSENT
        has_lists = any(isinstance(v, list) and v for k, v in around.items() if "error" not in k.lower())
        if (records is not ABSENT and records) or not isinstance(document, dict) or (has_lists and not path):
            return False
        is_notice = bool(document) and {key.lower() for key in document} <= _NOTICES
        # A lone record may well tell of a failure, as that of a job or a health check does.
        is_envelope = bool(path) or [] in around.values()
        if records == [] and _only_found_none(document):
            return True
        is_error = any(is_envelope or name.lower().startswith("error") for name in failure_in(document))
        if is_error or (is_notice and records is ABSENT):
            raise SourceError(
                f"{answer.request} answered with a message, not data: {excerpt(content, self.secrets)}. "
                "Check the params and the key, or run again later."
            )
        counts_none = any(v == 0 and _COUNT.search(key.rpartition(".")[2]) for key, v in around.items())
        goes_on = bool(path and self.token_path) and bool(around.get(self.token_path or ""))
        return records is not ABSENT or (not has_lists and (counts_none or goes_on))

    def _table(self, path: Path, content: bytes, answer: Answer, document: Any) -> AnswerContents:
        """Cells as they are written: typing them, and judging bad rows, is the ingest's work."""
        options = TableOptions(self.hints, self.timezone, spelt=(self.field,) if self.field else ())
        source = open_table(path, "the answer", options)
        count, values, rows, identities, states = 0, [], [], [], []
        for batch in source.all_batches():
            blank = int(non_data.empty_rows(batch.columns, batch.rows).sum()) if source.above else 0
            count += batch.rows - blank
            if batch.rows > blank:
                values += self._column(source.names, batch.columns, answer, document)
            by_name = dict(zip(map(fold, source.names), batch.columns, strict=False))
            by_name |= {new: by_name[old] for old, new in self.rename.items() if old in by_name}
            identities += self._identities(by_name)
            states += self._states(by_name)
            if document is not None:
                rows += [column.to_pylist() for column in batch.columns]
        if not count and source.above and self._is_a_sentence(source.names, answer):
            raise SourceError(
                f"{answer.request} answered with text, not data: {excerpt(content, self.secrets)}. "
                "Check the url and the key, or run again later."
            )
        records = content if document is None else repr([source.names, rows]).encode()
        return AnswerContents(count, values, records, document, identities, states=states)

    def _states(self, by_name: Mapping[str, Any]) -> list[pa.Table]:
        *key, field = map(fold, (*self.state_key, self.field or ""))
        if not key or field in key or not by_name.keys() >= {*key, field}:
            return []
        return [states_of([by_name[name] for name in key], by_name[field])]

    def _identities(self, by_name: Mapping[str, Any]) -> list[tuple[tuple[Any, ...], int]]:
        if not self.key or not by_name.keys() >= set(map(fold, self.key)):
            return []
        keys = zip(*(by_name[fold(name)].to_pylist() for name in self.key), strict=True)
        rows = zip(*(by_name[name].to_pylist() for name in sorted(by_name)), strict=True)
        return [
            (key, hash(row)) for key, row in zip(keys, rows, strict=True) if all(part not in (None, "") for part in key)
        ]

    def _is_a_sentence(self, header: list[str], answer: Answer) -> bool:
        lacks_field = self.field is not None and fold(self.field) not in map(fold, header)
        return len(header) < 2 or lacks_field or "html" in answer.headers.get("content-type", "")

    def _column(self, names: list[str], columns: list[Any], answer: Answer, document: Any = None) -> list[Any]:
        if self.field is None:
            return []
        for name, column in zip(names, columns, strict=False):
            if fold(name) == fold(self.field):
                return column.drop_null().unique().to_pylist()
        if (beside := at_path(document, self.field)) is not ABSENT:
            return [] if beside is None else [beside]
        raise SourceError(
            f'{answer.request}: the records have no field "{self.field}", which the cursor follows.'
            f"{self.secrets.mask(suggest(self.field, names))} Set the cursor's field."
        )


def document_in(content: bytes) -> Any:
    """The JSON that an answer holds. Whatever else it is, the readers say what is wrong with it."""
    if not content[:4096].removeprefix(codecs.BOM_UTF8).lstrip().startswith((b"{", b"[")):
        return None
    try:
        return json.loads(content, strict=False)
    except (ValueError, RecursionError):
        return None
