"""What callers hand to the Python API, as plain values: records hold no subclass, such as NumPy's and pandas'."""

from collections.abc import Iterable
from datetime import datetime
from os import PathLike
from pathlib import Path

from tradex.clock import Clock, from_micros, to_micros
from tradex.errors import ConfigError


def folder(value: object) -> Path:
    if not isinstance(value, str | PathLike):
        raise ConfigError(f"{value!r} is not a folder. Give the path of the one that holds tradex.yaml.")
    return Path(value).expanduser().resolve()


def text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise ConfigError(f"{what} must be text, not {value!r}.")
    # `str` would give an enum member's own name.
    return str.__str__(value)


def name(value: object) -> str:
    return text(value, "A name")


def names(value: object) -> list[str]:
    """One name, or several."""
    several = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return list(map(name, several))


def clock(given: object) -> Clock:
    advice = "Give a function that returns a datetime with a time zone, such as lambda: datetime.now(UTC)."
    if not callable(given):
        raise ConfigError(f"The clock is {given!r}. {advice}")

    def now() -> datetime:
        moment = given()
        if not isinstance(moment, datetime) or moment.tzinfo is None:
            raise ConfigError(f"The clock returned {moment!r}. {advice}")
        return from_micros(to_micros(moment))

    return now
