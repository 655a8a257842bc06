"""What a file's path says: its place in the order of deliveries, and the columns that its folders give."""

import re
from functools import lru_cache
from urllib.parse import unquote

from tradex.config.datasets import FILE_COLUMN, Dataset
from tradex.expressions.rows.operands import parts_with_only

_NUMBER = re.compile(r"[0-9]+")
_NUMBER_WIDTH = 40
# What Spark and Arrow call the folder of the rows that have no value.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@lru_cache(maxsize=1 << 16)
def in_order(path: str) -> tuple[str, str]:
    """The key that sorts paths with numbers as numbers, so that export_9 comes before export_10."""
    return _NUMBER.sub(lambda number: number[0].zfill(_NUMBER_WIDTH), path), path


def folder_columns(path: str) -> dict[str, str]:
    """Such as {"shop": "North"} for in/shop=North/1.csv. An empty text stands for a blank."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): unquote(value.removeprefix(_NO_VALUE)) for name, sign, value in folders if name and sign}


def path_values(dataset: Dataset, path: str) -> tuple[object, ...]:
    """All that a path adds to its file's rows. The same bytes with other such values are other rows."""
    folders = sorted(folder_columns(path).items()) if getattr(dataset, "load", None) else ()
    formulas = [formula for text in dataset.derive.values() for formula in parts_with_only(text, FILE_COLUMN)]
    if not formulas:
        return (*folders,)
    import pyarrow as pa

    from tradex.columnar.arrays import single
    from tradex.expressions.rows.values import evaluate

    table = pa.table({FILE_COLUMN: single(path)})
    return (*folders, *(evaluate(formula, table, "UTC")[0].as_py() for formula in formulas))
