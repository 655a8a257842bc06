"""What a file's path says: its place in the order of deliveries, and the columns that its folders give."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from urllib.parse import unquote

from tradex.bronze.runs import BronzeFile, live_origin
from tradex.config.datasets import FILE_COLUMN, FILENAME, Dataset
from tradex.errors import DataError
from tradex.expressions.rows.operands import parts_with_only
from tradex.store.records import fingerprint

PACKED = (".gz", ".zst")
_NUMBER = re.compile(r"[0-9]+")
_NUMBER_WIDTH = 40
_DOWNLOAD = re.compile(r" ?(?=\(\d{1,3}\)[^/]*$)")
_WORD_OR_NUMBER = re.compile(r"[^\W\d_]+|\d+")
# The ending that each rotation of a log exchanges.
_ROTATED = re.compile(r"(\.\d{1,3})?(\.gz|\.zst)?$")
# What Spark and Arrow call the folder of the rows that have no value.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


@lru_cache(maxsize=1 << 16)
def in_order(path: str) -> tuple[str, str]:
    """The key that sorts paths with numbers as numbers, so that export_9 comes before export_10.

    A browser's second download, export (1).csv, comes after export.csv.
    """
    return _NUMBER.sub(lambda number: number[0].zfill(_NUMBER_WIDTH), _DOWNLOAD.sub("/", path)), path


def is_in_sequence(path: str, other: str) -> bool:
    """Whether numbers put two paths in order, as in p_1.csv and p_2_final.csv, and not the alphabet."""
    ours, theirs = (re.split(f"({_NUMBER.pattern})", text) for text in (path, other))
    return next((own.isdigit() for own, their in zip(ours, theirs, strict=False) if own != their), True)


def without_numbers(path: str) -> str:
    """The same for the files of one series, such as 2025-03-01/prices.csv and 2025-03-09/prices.csv."""
    return "".join(c for c in path if not c.isdigit())


def folder_columns(path: str) -> dict[str, str]:
    """Such as {"shop": "North"} for in/shop=North/1.csv. An empty text stands for a blank."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): unquote(value.removeprefix(_NO_VALUE)) for name, sign, value in folders if name and sign}


def date_in_name(dataset: Dataset, path: str, timezone: str) -> int:
    """The time that `newest_by: filename` gives a file."""
    from tradex.columnar.times import integers
    from tradex.readers.series.vintages import file_vintage

    try:
        return int(integers(file_vintage(path, dataset.read.dayfirst).moments.timestamps(timezone))[0])
    except DataError:
        raise DataError(
            f"{path} has no clear date in its name, and the dataset has newest_by: filename. Nothing was published. "
            "Rename it as in prices_2024-01-31.csv, or for a date such as 03-04-2024 set read: {dayfirst: true}."
        ) from None


def path_values(dataset: Dataset, path: str) -> tuple[object, ...]:
    """All that a path adds to its file's rows. The same bytes with other such values are other rows."""
    folders: Sequence[object] = sorted(folder_columns(path).items()) if dataset.load else ()
    if dataset.reads_file_names:
        return (fingerprint(path.rpartition("/")[2]),)
    if dataset.orders_by == FILENAME:
        # A name with no date is refused when its file is loaded.
        with suppress(DataError):
            folders = (*folders, date_in_name(dataset, path, "UTC"))
    formulas = [formula for text in dataset.derive.values() for formula in parts_with_only(text, FILE_COLUMN)]
    if not formulas:
        return (*folders,)
    import pyarrow as pa

    from tradex.columnar.arrays import single
    from tradex.expressions.rows.values import evaluate

    table = pa.table({FILE_COLUMN: single(path)})
    return (*folders, *(evaluate(formula, table, "UTC")[0].as_py() for formula in formulas))


def may_be_new_name(dataset: Dataset, path: str, earlier: str) -> bool:
    """Whether it is an earlier path once rotated, or only adds to it and changes no value but the name itself."""
    # With no other ending, as in stock.001, the number may be a shop's.
    is_rotated = (live := _ROTATED.sub("", path)) == _ROTATED.sub("", earlier) and "." in live.rpartition("/")[2]
    if is_rotated or any(path == earlier + ending for ending in PACKED):
        return True
    words = iter(_WORD_OR_NUMBER.findall(path))
    if not all(word in words for word in _WORD_OR_NUMBER.findall(_ROTATED.sub("", earlier))):
        return False
    ours, theirs = path_values(dataset, path), path_values(dataset, earlier)
    name, old_name = path.rpartition("/")[2], earlier.rpartition("/")[2]
    return len(ours) == len(theirs) and all(
        own == their or (name in str(own) and old_name in str(their)) for own, their in zip(ours, theirs, strict=True)
    )


def path_for_rows(dataset: Dataset, file: BronzeFile) -> str:
    """What `_file` stands for. A file that was rotated or put away keeps its first path, as its stored rows do."""
    first = live_origin(file.origin)
    return first if first != file.path and may_be_new_name(dataset, file.path, first) else file.path
