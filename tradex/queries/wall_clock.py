"""Sentences on holds, for the terminal. Manifests and JSON keep them with their times in UTC."""

import re
from datetime import datetime

from tradex.clock import local_time

# Only after these words, since a message may also quote the user's own text.
_TIME = re.compile(r"\b(held back at|which ends at|go past|moved to|future, from) (\d{4}-\d\d-\d\dT[\d:.]+Z)")


def on_wall_clock(message: str, timezone: str) -> str:
    """The message with its times in the project's zone, where a day in UTC could be the wrong one."""
    if timezone == "UTC":
        return message
    return _TIME.sub(lambda found: f"{found[1]} {local_time(datetime.fromisoformat(found[2]), timezone)}", message)
