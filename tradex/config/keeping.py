"""`keep`: how long old versions and Bronze's copies stay."""

import re
from typing import Annotated, Any, Self

from pydantic import BeforeValidator

from tradex.config.base import Duration, Section

# As patterns for editors. A year is no duration elsewhere, where it would have to follow the calendar.
YEARS, FOREVER = r"^([0-9]+) ?y$", "forever"
_DAYS_A_YEAR = 366
_LONGEST = "365000d"


def _in_days(value: Any) -> Any:
    if years := re.fullmatch(YEARS, str(value).strip()):
        return f"{int(years[1]) * _DAYS_A_YEAR}d"
    return _LONGEST if value == FOREVER else value


Age = Annotated[Duration, BeforeValidator(_in_days), YEARS]


class Keep(Section):
    """How old a thing may grow before `vacuum` acts on it."""

    versions: Age | None = None
    raw: Age | None = None
    compress_after: Age | None = None

    def under(self, general: "Keep | None") -> Self:
        """With the project's value for each key that it leaves out."""
        inherited = {key: getattr(general, key, None) for key, age in self if age is None}
        return self.model_copy(update=inherited)


class KeepVersions(Section):
    """How old a result's version may grow before `vacuum` removes it."""

    versions: Age | None = None
