"""Durations as the project file spells them: `30s`, `15m`, `6h`, `7d`, `2w`."""

import re
from datetime import timedelta

from tradex.errors import ConfigError

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3_600, "m": 60, "s": 1}
_PART = r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])"
DURATION_PATTERN = rf"^(0|({_PART} ?)+)$"
# Longer, and subtracting one from a date could leave the calendar.
_LONGEST = timedelta(days=365_000)


def is_duration(text: str) -> bool:
    return re.fullmatch(DURATION_PATTERN, text.strip()) is not None


def parse_duration(text: str) -> timedelta:
    """Read one part, such as `15m`, or several, such as `1h30m`."""
    if not is_duration(text):
        raise ConfigError(f'"{text}" is not a duration. Write a number and a unit, such as 30s, 15m, 6h, 7d or 2w.')
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    if seconds > _LONGEST.total_seconds():
        raise ConfigError(f'"{text}" is too long. A duration is at most {_LONGEST.days}d.')
    return timedelta(seconds=seconds)


def days_and_rest(text: str) -> tuple[int, timedelta]:
    """The whole days that are written as days or weeks, which follow the calendar, and the time that is left."""
    total = parse_duration(text)
    days = int(
        sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text) if unit in "dw") // 86_400
    )
    return days, total - timedelta(days=days)


def format_duration(duration: timedelta) -> str:
    """The exact spelling in the largest unit, up to days, that divides it."""
    if duration:
        for unit in "dhm":
            count, rest = divmod(duration, timedelta(seconds=_SECONDS[unit]))
            if not rest:
                return f"{count}{unit}"
    return f"{duration.total_seconds():.6f}".rstrip("0").rstrip(".") + "s"
