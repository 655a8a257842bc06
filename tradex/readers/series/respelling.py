"""Codes that differ only as one header does from edition to edition: in case, spacing or a footnote mark."""

import re

from tradex.readers.headers import fold

# A mark ends a code, or the label before its header. A capital in brackets is a unit, as in Temp (C).
_STARS = re.compile(r"[*†‡]+(?=\.|$)")
_NUMBERED = re.compile(r"( ?[(\[]([a-z]|\d\d?)[)\]]| \d\d?[/)]|[¹²³⁴-⁹]+)(?=\.|$)")
_SPACE = re.compile(r"(?<!\d) | (?!\d)")


def unmarked(code: str) -> str:
    return _SPACE.sub("", fold(_NUMBERED.sub("", _STARS.sub("", code))))


def are_respelt(one: str, other: str) -> bool:
    """Two different numbered marks, as in `Line (1)` and `Line (2)`, are likelier to be two series."""
    marks = {found[2] or found[1] for code in (one, other) if (found := _NUMBERED.search(code))}
    return len(marks) < 2 and unmarked(one) == unmarked(other)
