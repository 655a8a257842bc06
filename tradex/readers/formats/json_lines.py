"""JSON Lines. Arrow parses the blocks whose fields are as in the first lines; the others go line by line."""

import re
from collections.abc import Collection, Iterator

import pyarrow as pa

from tradex import limits
from tradex.columnar.arrays import whole
from tradex.readers.formats import lines
from tradex.readers.formats.base import Batch, DataFile, Format, check_width
from tradex.readers.formats.documents import JsonDocument, JsonObject, columns_of, decoder_for, flatten_all
from tradex.readers.problems import Place, ReadAgain
from tradex.readers.values.numbers import may_be_rounded

BLOCK_BYTES = 8 * limits.MIB
_OBJECT_LINE = re.compile(r'^\{".*\}\s*$', re.MULTILINE)
_OTHER_START = re.compile(r"<|\[\s*[\[{\]]")
_ARROW_TYPES: dict[frozenset[type], pa.DataType] = {
    frozenset(): pa.null(),
    frozenset({str}): pa.string(),
    frozenset({bool}): pa.bool_(),
    frozenset({int}): pa.int64(),
    frozenset({float}): pa.float64(),
    frozenset({int, float}): pa.float64(),
}


class JsonLines(Format):
    own_mark = "."
    quotes_text = True

    def __init__(self, file: DataFile) -> None:
        super().__init__(file)
        self._text = file.text
        self.names = []
        self._shared: set[str] = set()
        self._learn(_parse_lines(next(lines.blocks(self._text, 64 * 1024, None))[0], self._shared)[0])

    @staticmethod
    def recognises(file: DataFile) -> bool:
        text = file.text
        if file.hints.records not in (None, "."):
            return False
        is_named = re.search(r"\.(jsonl|ndjson)(\.gz|\.zst)?$", text.name, re.IGNORECASE) is not None
        if not (start := text.start().lstrip()).startswith("{") or not JsonDocument.recognises(file):
            # Its first lines may be bad ones, such as a banner or a bare null.
            return is_named and not _OTHER_START.match(start) and _OBJECT_LINE.search(start) is not None
        if is_named:
            return True
        first, _, rest = next(text.chunks(limits.MIB)).lstrip().partition(b"\n")
        return rest.lstrip().startswith(b"{") and first.rstrip().endswith(b"}")

    def describe(self) -> str:
        return "JSON Lines"

    def batches(self) -> Iterator[Batch]:
        for block, _ in lines.blocks(self._text, BLOCK_BYTES, None):
            if self._schema and (batch := _parse_block(block, self._schema)):
                yield batch
                continue
            records, broken = _parse_lines(block, self._shared)
            if self._learn(records):
                raise ReadAgain
            yield Batch(columns_of(records, self.names, self.file.hints.decimal), len(records), broken)

    def places(self, rows: Collection[int]) -> dict[int, Place]:
        wanted, found = set(rows), {}
        row = number = 0
        for block, _ in lines.blocks(self._text, BLOCK_BYTES, None):
            for line in block.splitlines(keepends=True):
                number += 1
                if line.strip():
                    if row in wanted:
                        bare = line.rstrip(b"\r\n")
                        found[row] = Place(f"line {number}", bare.decode(), bare == line)
                    row += 1
            if len(found) == len(wanted):
                break
        return found

    def _learn(self, records: list[JsonObject]) -> bool:
        """Add the fields not seen before, and say whether there were any."""
        before = len(self.names)
        self.names = list(dict.fromkeys(self.names) | {key: None for record in records for key in record})
        check_width(self.name, len(self.names))
        self._schema = None if self._shared else _schema(records, self.names)
        return len(self.names) > before


def _parse_lines(block: bytes, shared: set[str]) -> tuple[list[JsonObject], dict[int, str]]:
    records: list[JsonObject] = []
    broken = {}
    decode = decoder_for(block).decode
    for line in block.splitlines():
        if not line.strip():
            continue
        try:
            record = decode(line.decode())
            if isinstance(record, dict):
                records.append(record)
                continue
            broken[len(records)] = "it is not a JSON object"
        except (ValueError, RecursionError) as error:
            broken[len(records)] = f"it is not valid JSON ({getattr(error, 'msg', 'too deep or too long')})"
        records.append({})
    return flatten_all(records, shared), broken


def _schema(records: list[JsonObject], names: list[str]) -> pa.Schema | None:
    """Stated types keep Arrow from taking text for times, which would lose their offsets."""
    kinds = [frozenset(type(record.get(name)) for record in records) - {type(None)} for name in names]
    if not names or not all(kind in _ARROW_TYPES for kind in kinds):
        return None
    return pa.schema([(name, _ARROW_TYPES[kind]) for name, kind in zip(names, kinds, strict=True)])


def _parse_block(block: bytes, schema: pa.Schema) -> Batch | None:
    import pyarrow.json

    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(block),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(block) + 1),
            pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="error"),
        )
    except pa.ArrowException:
        return None
    if table.num_rows != block.count(b"\n") + (not block.endswith(b"\n")):
        return None
    columns = [whole(column) for column in table.columns]
    # Only its text shows whether a float has kept every digit of a long number.
    if any(pa.types.is_floating(column.type) and may_be_rounded(column).any() for column in columns):
        return None
    return Batch(columns, table.num_rows)
