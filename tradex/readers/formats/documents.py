"""JSON documents, as records whose nested objects flatten to `a.b`."""

import json
import re
from collections.abc import Callable, Collection, Iterator
from decimal import Decimal
from itertools import takewhile, zip_longest
from typing import Any

import pyarrow as pa

from tradex.columnar.arrays import texts_of
from tradex.errors import DataError, suggest
from tradex.plurals import listed
from tradex.readers.formats.base import Batch, DataFile, Envelope, Format, cell_text
from tradex.readers.problems import Offer, Place, SeveralPartsError, quoted

JsonObject = dict[str, Any]
_START = re.compile(r'\{\s*["}]|\[\s*([\[{"\]]|$)')
# JSON below a comment or a code fence is recognised, so that it is refused and not taken for CSV.
_PREAMBLE = re.compile(r"\A((//|/\*|```|#).*\s+)+")
_DATA_KEYS = frozenset({"data", "results", "items", "records", "rows", "observations", "values", "value"})

# Lists that describe an answer.
_ABOUT = re.compile(r"(links|fields|columns|warnings|messages|errors|facets|filters|meta(data)?)(\.|$)", re.IGNORECASE)


class JsonDocument(Format):
    own_mark = "."
    quotes_text = True

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        name, path = self.name, file.hints.records
        try:
            content = file.text.whole()
            document = decoder_for(content).decode(content.decode())
            self._path, found = (path, _follow(name, document, path)) if path else self._find_records(document)
            self._records = _as_records(name, found, self._path)
            if file.names_time:
                self._records = _unnest(self._records, file.names_time)
            self._flat = flatten_all(self._records, set())
        except json.JSONDecodeError as error:
            raise DataError(
                f"{name}, line {error.lineno}, character {error.colno}: this is not valid JSON "
                f"({error.msg}). If the file is cut short, fetch it again."
            ) from error
        except (RecursionError, ValueError) as error:
            raise DataError(f"{name} is JSON that is nested too deeply, or has an endless number.") from error
        self.names = list({key: None for record in self._flat for key in record})
        # An answer may have an id beside its "data", while "items" may be those of an order.
        is_answer = bool(self._records) and self._path.rpartition(".")[2] in _DATA_KEYS - {"items"}
        if self._path and not (path or is_answer) and isinstance(document, dict) and isinstance(found, list):
            self.envelope = Envelope(self._path, list(flatten_all([document], set())[0]))

    @staticmethod
    def recognises(file: DataFile) -> bool:
        return _START.match(_PREAMBLE.sub("", file.text.start().lstrip())) is not None

    def describe(self) -> str:
        return f'JSON, records at "{self._path}"' if self._path else "JSON"

    def batches(self) -> Iterator[Batch]:
        yield Batch(columns_of(self._flat, self.names, self.file.hints.decimal), len(self._flat))

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        return {row: Place(f"record {row + 1}", cell_text(self._records[row]) or "") for row in rows}

    def _find_records(self, document: Any) -> tuple[str, Any]:
        """The path and the content of the one list of records in a document."""
        found = dict(_candidates(document, ""))
        filled = {path: value for path, value in found.items() if value}
        if all(_ABOUT.search(path) and "message" not in path.casefold() for path in filled):
            if isinstance(document, dict) and (fault := _stated_error(document)):
                raise DataError(
                    f"{self.name} holds an error message instead of data: {quoted(fault)}. Fetch it again. "
                    'If it is a record, as in a log, set read: {records: "."}.'
                )
            if not filled:
                return next(iter(found.items()), ("", document))
            # The records of an empty answer come before its links.
            if not _ABOUT.search(first := next(iter(found))):
                return first, found[first]
        named = {path for path in found if path.rpartition(".")[2] in _DATA_KEYS}
        ranked = sorted(found, key=lambda path: (path not in named, -len(found[path])))
        best, *others = [path for path in ranked if path in filled or path in named]
        rivals = [path for path in others if (path in named) == (best in named)]
        if rivals and len(found[rivals[0]]) * 4 > len(found[best]):
            raise SeveralPartsError(
                f'{self.name} holds several lists of records, such as "{best}" and "{rivals[0]}". '
                f"Say which to read, as in read: {{records: {best}}}.",
                [Offer("records", path) for path in (best, *rivals) if path in filled],
            )
        # A list that comes first may be the one that is wanted, on a day when it is empty.
        earlier = [
            path
            for path in takewhile(lambda path: path != best, found)
            if not found[path] and path.rpartition(".")[0] == best.rpartition(".")[0] and not _ABOUT.search(f"{path}s")
        ]
        left_out = [*(path for path in rivals if path in filled), *(() if best in named else earlier)]
        if unread := [quoted(path) for path in left_out if not _ABOUT.search(path)]:
            self.warnings.append(
                f"{self.name} holds several lists of records. Read: {quoted(best)}. Left out: {listed(unread, 3)}. "
                f"To choose, set read: {{records: {best}}} or another path."
            )
        return best, found[best]


def decoder_for(content: bytes) -> json.JSONDecoder:
    """A number with more digits than a float has is kept as it is written."""
    is_long = re.search(rb"[0-9]{16}\.", content) is not None
    return json.JSONDecoder(strict=False, parse_float=_exact_if_long if is_long else float)


def _exact_if_long(text: str) -> Decimal | float:
    return Decimal(text) if text.find(".") > 15 else float(text)


def flatten_all(records: list[JsonObject], shared: set[str]) -> list[JsonObject]:
    """`shared` gains each path that a key with a dot and a nested key both have. The first of them gets `_2`."""
    while True:
        before = len(shared)
        flat = [_flatten(record, "", shared) for record in records]
        if len(shared) == before:
            return flat


def _flatten(record: JsonObject, prefix: str, shared: set[str]) -> JsonObject:
    if not prefix and not shared and dict not in map(type, record.values()):
        return record
    flat: JsonObject = {}
    for key, value in record.items():
        path = prefix + key
        found = _flatten(value, f"{path}.", shared) if isinstance(value, dict) else {path: value}
        for name, cell in found.items():
            own = f"{name}_2" if "." in key and name in shared else name
            if own in flat:
                shared.add(name)
            flat[own] = cell
    return flat


def columns_of(records: list[JsonObject], names: list[str], mark: str | None) -> list[pa.Array]:
    """`mark` is the decimal mark by which their text will be read."""
    text_of = _with_comma if mark == "," else cell_text
    return [texts_of([text_of(record.get(name)) for record in records]) for name in names]


def _with_comma(value: Any) -> str | None:
    return str(value).replace(".", ",") if isinstance(value, float | Decimal) else cell_text(value)


def _unnest(records: list[JsonObject], names_time: Callable[[str], bool]) -> list[JsonObject]:
    """Where each record is a series with its own list of observations, one record for each of those."""
    keys = {
        key
        for record in records[:100]
        for key, value in record.items()
        if isinstance(value, list) and value and isinstance(value[0], dict) and any(map(names_time, value[0]))
    }
    if len(keys) != 1:
        return records
    key = keys.pop()
    return [
        {name: value for name, value in record.items() if name != key} | _as_record(inner)
        for record in records
        for inner in record.get(key) or ()
    ]


def _follow(name: str, document: Any, path: str) -> Any:
    for step in () if path == "." else path.split("."):
        if isinstance(document, dict) and step in document:
            document = document[step]
        elif isinstance(document, list) and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            nearest = suggest(step, document) if isinstance(document, dict) else ""
            raise DataError(f'{name} has nothing at "{step}", which records: {path} names.{nearest}')
    return [] if document is None else document


def _candidates(node: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(node, list):
        if all(isinstance(item, dict) for item in node) or _is_rows(node):
            yield path, node
            return
        if node[1:] == [None]:  # a page description, and no page
            yield path, []
        children = [(str(index), item) for index, item in enumerate(node) if isinstance(item, list)]
    elif isinstance(node, dict):
        if _is_columns(node) or _is_keyed(node) or _is_keyed_columns(node):
            yield path, node
            return
        children = list(node.items())
    else:
        return
    for key, child in children:
        yield from _candidates(child, f"{path}.{key}" if path else key)


def _is_rows(node: list[Any]) -> bool:
    return all(isinstance(row, list) and not any(isinstance(c, dict | list) for c in row) for row in node)


def _is_columns(node: JsonObject) -> bool:
    """Lists of one length, as in {"date": […], "value": […]}."""
    lists = [value for value in node.values() if isinstance(value, list)]
    return len(lists) == len(node) > 1 and len(set(map(len, lists))) == 1 and bool(lists[0]) and _is_rows(lists)


def _is_keyed(node: JsonObject) -> bool:
    """Records under their dates or ids, as in {"2024-01-31": {…}}."""
    return bool(node) and all(key[:1].isdigit() and " " not in key[:4] for key in node)


def _is_keyed_columns(node: JsonObject) -> bool:
    """Columns whose cells have the same keys, as pandas writes: {"shop": {"0": "N"}, "sold": {"0": 4}}."""
    first = next(iter(node.values()), None)
    if len(node) < 2 or not isinstance(first, dict) or not _is_keyed(first):
        return False
    # Such a key holds an answer's records, and the others describe them. Among numbered rows, "value" is a column.
    if any(key in _DATA_KEYS and not (key == "value" and "0" in first) for key in node):
        return False
    return all(
        isinstance(one, dict) and one.keys() == first.keys() and _is_rows([[*one.values()]]) for one in node.values()
    )


def _stated_error(document: JsonObject) -> Any:
    keys = [key for key in document if "error" in key.casefold() and document[key]]
    return document[keys[-1]] if keys else None


def _as_records(name: str, found: Any, path: str) -> list[JsonObject]:
    if isinstance(found, dict):
        if _is_columns(found):
            return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]
        if _is_keyed(found):
            return [{"key": key} | _as_record(value) for key, value in found.items()]
        if _is_keyed_columns(found):
            keys = next(iter(found.values()))
            return [{"key": key} | {name: cells[key] for name, cells in found.items()} for key in keys]
        return [found] if found else []
    if not isinstance(found, list):
        raise DataError(f'{name} has no list of records at "{path}". Set read: {{records: …}} to its path.')
    is_grid = len(found) > 1 and _is_rows(found) and max(map(len, found)) == len(found[0])
    if is_grid and all(isinstance(cell, str) and not cell[:1].isdigit() for cell in found[0]):
        return [dict(zip_longest(found[0], row)) for row in found[1:] if row]
    return [_as_record(item) for item in found]


def _as_record(item: Any) -> JsonObject:
    if isinstance(item, list):
        return {f"column_{index}": cell for index, cell in enumerate(item, 1)}
    return item if isinstance(item, dict) else {"value": item}
