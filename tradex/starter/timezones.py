"""The time zone that the files show, by the offsets of their times."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa

from tradex.clock import from_micros
from tradex.columnar.arrays import plain, texts_of, to_arrow
from tradex.errors import DataError
from tradex.readers.tables import TableOptions, open_table
from tradex.readers.values.cells import as_text
from tradex.readers.values.moments import ZONE_HOURS, read_moments
from tradex.starter.advice import Advice
from tradex.starter.proposals import Setting

_NAMED = "|".join(name for name, hours in ZONE_HOURS.items() if hours)
_OFFSET = re.compile(
    rf"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)? ?(?:(?:UTC|GMT)?([-+])(\d\d):?(\d\d)?|(?P<name>{_NAMED}))$"
)
# Where many zones keep the same clock, these are the names that people know.
_BEST_KNOWN = (
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax"),
    *("America/Santiago", "Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Kolkata", "Australia/Sydney"),
    *("Australia/Adelaide", "Pacific/Auckland"),
)
_SAMPLED_ROWS, _SAMPLED_FILES = 50, 24


def shown_timezone(files: Sequence[tuple[Path, Advice]]) -> Setting:
    """UTC, unless one zone accounts for every offset that was sampled."""
    spread = files[:: max(len(files) // _SAMPLED_FILES, 1)]
    found = {pair for path, advice in spread for pair in _offsets(path, advice)}
    offsets = sorted({offset for _, offset in found})
    if any(offsets):
        hours, minutes = divmod(offsets[0], timedelta(hours=1))
        fixed = [f"Etc/GMT{-hours:+}"] if len(offsets) == 1 and not minutes and -12 <= hours <= 14 else []
        for name in (*fixed, *_BEST_KNOWN, *sorted(available_timezones())):
            if all(moment.astimezone(ZoneInfo(name)).utcoffset() == offset for moment, offset in found):
                shown = " and ".join(sorted({f"{moment.astimezone(ZoneInfo(name)):%z}" for moment, _ in found}))
                check = (
                    "If your clocks change in summer, name your own zone" if fixed else "Name your own, if it differs"
                )
                return Setting(
                    "timezone", name, f"the files' times say {shown}, and days are cut in this zone. {check}"
                )
    return Setting("timezone", "UTC", "times with no offset are read in it, and days are cut in it")


def _offsets(path: Path, advice: Advice) -> Iterator[tuple[datetime, timedelta]]:
    try:
        batches = open_table(path, advice.path, TableOptions(advice.hints)).all_batches(1)
    except DataError:
        return
    for column in (column for batch in batches if batch.rows for column in batch.columns):
        sample = plain(column.take(to_arrow(np.linspace(0, len(column) - 1, _SAMPLED_ROWS).astype(np.int64))))
        if not (pa.types.is_string(sample.type) or pa.types.is_timestamp(sample.type)):
            continue
        if marked := [found for text in as_text(sample).to_pylist() if (found := _OFFSET.search((text or "").strip()))]:
            day_first, month_first = read_moments(texts_of([found.string for found in marked]), sure=False)
            micros = np.where(month_first.valid, month_first.micros, day_first.micros).tolist()
            for found, moment in zip(marked, micros, strict=True):
                if 0 < moment < 4e15:
                    hours = ZONE_HOURS[found["name"]] if found["name"] else int(found[2])
                    size = timedelta(hours=hours, minutes=int(found[3] or 0))
                    yield from_micros(moment), -size if found[1] == "-" else size
