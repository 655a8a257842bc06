"""A report's rows as series, for metrics to read."""

import re
from collections.abc import Iterable
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tradex.columnar.arrays import no_rows, scalar, texts_of, to_arrow, type_name
from tradex.columnar.ranking import sort_rows
from tradex.columnar.times import event_times, integers
from tradex.config.results import SeriesOutput
from tradex.errors import DataError, FormulaError
from tradex.gold.problems import require_columns
from tradex.limits import CODE_CHARACTERS
from tradex.silver import quarantine
from tradex.silver.series import observations
from tradex.silver.series.observations import CODE, TIME, VALUE

_MONTHS_IN = {"": 1, "Q": 3, "H": 6}


def to_series(name: str, spec: SeriesOutput, tables: Iterable[pa.Table], timezone: str) -> pa.Table:
    schema = observations.stored_schema(timezone)
    pieces = [no_rows(schema), *(_observations(spec, table, timezone, schema) for table in tables)]
    table = sort_rows(pa.concat_tables(pieces), [(CODE, False), (TIME, False)]).combine_chunks()
    if table.num_rows:
        ranks, codes = observations.code_ranks(table)
        repeated = (np.diff(ranks) == 0) & (np.diff(integers(table[TIME])) == 0)
        if repeated.any():
            example = quarantine.spell(observations.as_shown(table).select([0, 1]), int(repeated.argmax()))
            raise DataError(
                f"{name} has several rows for one series and time ({example}). Nothing was published. "
                'Put the column that tells them apart in the code, as in code: "sales.{store_id}".'
            )
        if max(map(len, codes)) > CODE_CHARACTERS:
            raise DataError(f"{name} makes a series code of over {CODE_CHARACTERS} characters. Use shorter columns.")
    return table


def _observations(spec: SeriesOutput, table: pa.Table, timezone: str, schema: pa.Schema) -> pa.Table:
    # Text and column names take turns. A code that is just a column's name stands for that column.
    pieces = (
        ["", spec.code]
        if spec.code in table.column_names and spec.code != spec.value
        else re.split(r"\{([^{}]+)\}", spec.code)
    )
    used = list(dict.fromkeys([spec.time, spec.value, *pieces[1::2]]))
    require_columns(table, used)
    kind = table[spec.value].type
    if not (
        pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind) or pa.types.is_null(kind)
    ):
        raise FormulaError(f'The value column "{spec.value}" is {type_name(kind)}, not a number.')
    table = table.select(used).drop_null()
    if not table.num_rows:
        return no_rows(schema)
    parts = [
        table[text].cast(pa.string()) if place % 2 else pa.repeat(scalar(text), table.num_rows)
        for place, text in enumerate(pieces)
    ]
    # Through text, a decimal becomes the float that is nearest to it.
    values = table[spec.value].cast(pa.string()) if pa.types.is_decimal(kind) else table[spec.value]
    times = event_times(pa.table({TIME: _moments(table[spec.time], spec.time)}), [TIME], timezone)
    columns = [
        to_arrow(times, kind=schema[0].type),
        pc.binary_join_element_wise(*parts, scalar("")),
        values.cast(pa.float64(), safe=False),
    ]
    result = pa.table(columns, schema)
    return result.filter(pc.is_finite(result[VALUE]))


def _moments(column: pa.ChunkedArray, name: str) -> pa.Array | pa.ChunkedArray:
    if pa.types.is_timestamp(column.type) or pa.types.is_date32(column.type):
        return column
    coded = column.cast(pa.string()).combine_chunks().dictionary_encode()
    return (
        texts_of([str(_period_start(text, name)) for text in coded.dictionary.to_pylist()])
        .cast(pa.date32())
        .take(coded.indices)
    )


def _period_start(text: str, column: str) -> date:
    try:
        if match := re.fullmatch(r"([0-9]{4})(?:-([QH]?)([0-9]{1,2}))?", text):
            return date(int(match[1]), (int(match[3] or 1) - 1) * _MONTHS_IN[match[2] or ""] + 1, 1)
        return date.fromisoformat(text)
    except ValueError:
        raise FormulaError(f'The time column "{column}" holds "{text}", which is no date or period.') from None
