"""Rows as text: the one spelling of dates, times and numbers that every output shares."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tradex.clock import DAY, SECOND
from tradex.columnar.arrays import Column, is_text, no_rows, null, scalar, texts_of, to_arrow, value_type
from tradex.columnar.texts import as_text
from tradex.columnar.times import integers
from tradex.columnar.zones import to_wall, without_zone
from tradex.writers.rows import Rows

_ROWS_AT_ONCE = 100_000


def spelt(table: pa.Table, is_series: bool) -> pa.Table:
    """Every column as text. A series whose times are all midnights has dates."""
    columns = [_with_infinities(_spell(c)) if pa.types.is_temporal(c.type) else _spell(c) for c in table.columns]
    if is_series and table.num_rows:
        columns[0] = pc.if_else(holds_dates(table), pc.utf8_slice_codeunits(columns[0], 0, 10), columns[0])
    return pa.table(columns, names=table.column_names)


def holds_dates(series: pa.Table) -> pa.ChunkedArray:
    """For each observation, whether all of its series falls on local midnights."""
    times, zone = integers(series["obs_time"]), series.schema.field("obs_time").type.tz
    # Where a clock change skips midnight, the day starts an hour later.
    starts_a_day = to_wall(times, zone) // DAY != to_wall(times - 1, zone) // DAY
    return pc.invert(pc.is_in(series["series"], series["series"].filter(to_arrow(~starts_a_day)).unique()))


def _spell(column: pa.ChunkedArray) -> pa.ChunkedArray:
    kind = column.type
    if pa.types.is_nested(kind) or pa.types.is_interval(kind) or pa.types.is_binary(kind):
        return pa.chunked_array(
            [texts_of([None if v is None else json.dumps(v, default=str) for v in column.to_pylist()])]
        )
    if pa.types.is_timestamp(kind) and kind.tz:
        walls = without_zone(column)
        return _glued(_spell(walls), "Z" if kind.tz == "UTC" else _offsets(column, walls))
    text = as_text(column)
    if pa.types.is_time(kind):
        # SQL allows the end of the day, which is out of Arrow's range.
        text = pc.replace_substring_regex(text, r"^<.* 86400+>$", "24:00:00")
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        return pc.replace_substring(pc.replace_substring_regex(text, r"\.0+$", ""), " ", "T")
    if pa.types.is_floating(kind) and pc.any(has_exponent := pc.match_substring(text, "e+")).as_py():
        # Arrow writes 12345678901.5 with an exponent.
        whole = text.combine_chunks()
        marked = pc.fill_null(has_exponent, scalar(False)).combine_chunks()
        plain = [repr(value).removesuffix(".0") for value in column.filter(marked).to_pylist()]
        return pa.chunked_array([pc.replace_with_mask(whole, marked, texts_of(plain))])
    return text


def _with_infinities(times: pa.ChunkedArray) -> pa.ChunkedArray:
    """Arrow spells an infinite date or time as <value out of range: N>."""
    if not pc.any(pc.starts_with(times, "<")).as_py():
        return times
    return pc.replace_substring_regex(times, r"^<[^-\d]*(-?).*", r"\1infinity")


def _offsets(times: pa.ChunkedArray, walls: pa.ChunkedArray) -> pa.ChunkedArray:
    coded = pc.subtract(walls, times.cast(walls.type, safe=False)).cast(pa.int64()).combine_chunks().dictionary_encode()
    labels = [
        "{}{:02}:{:02}".format("-" if offset < 0 else "+", *divmod(abs(offset) // (60 * SECOND), 60))
        for offset in coded.dictionary.to_pylist()
    ]
    return pa.chunked_array([texts_of(labels).take(coded.indices)])


def _batches(rows: Rows) -> Iterator[pa.Table]:
    for piece in rows.pieces:
        text = spelt(piece, rows.is_series)
        yield from (text.slice(start, _ROWS_AT_ONCE) for start in range(0, text.num_rows, _ROWS_AT_ONCE))


def _joined(lines: pa.ChunkedArray, separator: str) -> bytes:
    whole = lines.combine_chunks()
    one_list = pa.ListArray.from_arrays(to_arrow(np.array([0, len(whole)], np.int32)), whole)
    return pc.binary_join(one_list, scalar(separator))[0].as_buffer().to_pybytes()


def _glued(*parts: pa.ChunkedArray | str, between: str = "") -> pa.ChunkedArray:
    return pc.binary_join_element_wise(*(scalar(part) if isinstance(part, str) else part for part in (*parts, between)))


def _csv_cell(text: pa.ChunkedArray, is_alone: bool) -> pa.ChunkedArray:
    text = pc.fill_null(text, scalar(""))
    needs_quotes = pc.match_substring_regex(text, '[",\r\n]|^$' if is_alone else '[",\r\n]')
    if not pc.any(needs_quotes).as_py():
        return text
    return pc.if_else(needs_quotes, _glued('"', pc.replace_substring(text, '"', '""'), '"'), text)


def csv_blocks(rows: Rows) -> Iterator[bytes]:
    if not rows.schema.names:
        return
    yield _joined(_csv_cell(pa.chunked_array([texts_of(rows.schema.names)]), False), ",") + b"\n"
    for text in _batches(rows):
        cells = [_csv_cell(column, text.num_columns == 1) for column in text.columns]
        yield _joined(_glued(*cells, between=","), "\n") + b"\n"


def without_formulas(rows: Rows) -> Rows:
    """The rows with an apostrophe before each name and text that a spreadsheet would take for a formula."""

    def escaped(text: Column) -> Column:
        return pc.replace_substring_regex(text.cast(pa.string()), r"^([=+\-@\t\r])", r"'\1", max_replacements=1)

    def guarded(table: pa.Table) -> pa.Table:
        return pa.table([escaped(c) if is_text(value_type(c.type)) else c for c in table.columns], names)

    names = escaped(texts_of(rows.schema.names, keeps_empty=True)).to_pylist()
    return replace(rows, schema=guarded(no_rows(rows.schema)).schema, pieces=map(guarded, rows.pieces))


def _json_cell(text: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    if pa.types.is_floating(kind):
        text = pc.if_else(pc.match_substring_regex(text, "nan|inf"), null(text.type), text)
    elif not (pa.types.is_integer(kind) or pa.types.is_decimal(kind) or pa.types.is_boolean(kind)):
        if pc.any(pc.match_substring_regex(text, r'["\\\x00-\x1f]')).as_py():
            for character in ("\\", '"', *map(chr, range(32))):
                text = pc.replace_substring(text, character, json.dumps(character)[1:-1])
        text = _glued('"', text, '"')
    return pc.fill_null(text, scalar("null"))


def json_blocks(rows: Rows) -> Iterator[bytes]:
    """Rows as a JSON list of objects. A decimal is a number with all its digits."""
    opening = b"[\n"
    for text in _batches(rows):
        parts = []
        for place, field in enumerate(rows.schema):
            parts += [
                f"{', ' if place else '{'}{json.dumps(field.name, ensure_ascii=False)}: ",
                _json_cell(text[place], field.type),
            ]
        yield opening + _joined(_glued(*parts, "}"), ",\n")
        opening = b",\n"
    yield b"[]\n" if opening == b"[\n" else b"\n]\n"
