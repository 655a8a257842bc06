"""What `tradex verify` has to say."""

from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

REBUILD = "Run `tradex rebuild`."
NEXT_RUN = "The next `tradex run` finishes it."


class Finding(Struct, frozen=True):
    # A note is for what mends itself, or what was given up on purpose.
    level: Literal["problem", "note"]
    name: str
    what: str
    repair: str
    key: str | None = None


def problem(name: str, what: str, repair: str = REBUILD, key: str | None = None) -> Finding:
    return Finding("problem", name, what, repair, key)


def note(name: str, what: str, repair: str = NEXT_RUN, key: str | None = None) -> Finding:
    return Finding("note", name, what, repair, key)


def problems_among(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == "problem"]
