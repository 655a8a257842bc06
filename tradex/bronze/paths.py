"""What a file's path says: its place in the order of deliveries, and the columns that its folders give."""

import re
from urllib.parse import unquote

_NUMBER = re.compile(r"[0-9]+")
_NUMBER_WIDTH = 40
# What Spark and Arrow call the folder of the rows that have no value.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


def in_order(path: str) -> tuple[str, str]:
    """The key that sorts paths with numbers as numbers, so that export_9 comes before export_10."""
    return _NUMBER.sub(lambda number: number[0].zfill(_NUMBER_WIDTH), path), path


def folder_columns(path: str) -> dict[str, str]:
    """Such as {"shop": "North"} for in/shop=North/1.csv. An empty text stands for a blank."""
    folders = (folder.partition("=") for folder in path.split("/")[:-1])
    return {unquote(name): unquote(value.removeprefix(_NO_VALUE)) for name, sign, value in folders if name and sign}
