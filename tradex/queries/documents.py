"""Answers as JSON, and amounts and times as people say them."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import asdict

from tradex.clock import from_micros, iso
from tradex.plurals import counted
from tradex.writers.rows import Rows
from tradex.writers.text import json_blocks

_UNITS = (("year", 365 * 86_400), ("day", 86_400), ("hour", 3_600), ("minute", 60))


def plain(value: Any) -> Any:
    """A value as JSON can hold it: structs become objects, and times ISO 8601 in UTC."""
    if isinstance(value, Rows):
        # As text, since a float would lose a long decimal's digits.
        return Raw(b"".join(json_blocks(value)))
    if isinstance(value, Struct):
        return plain(asdict(value))
    if isinstance(value, Mapping):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return iso(value) if isinstance(value, datetime) else value


def as_json(value: Any, indent: int = 2) -> str:
    """With an indent of -1 it has no spaces."""
    # The hook takes subclasses, such as NumPy's floats.
    text = msgspec.json.encode(plain(value), enc_hook=lambda other: Raw(json.dumps(other)))
    return msgspec.json.format(text, indent=indent).decode()


def moment(instant: int | None) -> datetime | None:
    return None if instant is None else from_micros(instant)


def duration(seconds: float) -> str:
    """A length of time in words, such as "36 hours": in the largest unit that fits twice."""
    unit, size = next(((unit, size) for unit, size in _UNITS if seconds >= 2 * size), ("second", 1))
    return counted(int(seconds // size), unit)
