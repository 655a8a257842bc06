"""States, times, numbers and messages, in the words of someone who reads reports."""

import re
from datetime import datetime
from zoneinfo import ZoneInfo

import pyarrow as pa
from markupsafe import Markup, escape
from msgspec import Struct

from tradex.clock import from_micros
from tradex.errors import ConfigError
from tradex.instants import first_instant
from tradex.queries.documents import duration
from tradex.readers.values.types import is_number
from tradex.writers.rows import Rows
from tradex.writers.text import spelt

# State -> its label and its tone.
_STATES = {
    "ok": ("Up to date", "good"),
    "succeeded": ("Succeeded", "good"),
    "BARRIER_FORWARD": ("Forwarded", "good"),
    "failing": ("Failing", "bad"),
    "failed": ("Failed", "bad"),
    "timed_out": ("Timed out", "bad"),
    "stale": ("Stale", "warn"),
    "waiting": ("Waiting", "warn"),
    "pending_dependencies": ("Waiting", "warn"),
    "unprojected": ("Not published", "warn"),
    "due": ("Needs a run", "warn"),
    "held": ("Rows held", "warn"),
    "quarantined": ("Bad rows", "warn"),
    "ignored": ("Revision ignored", "warn"),
    "missing_column": ("Column missing", "warn"),
    "loss": ("Rows lost", "warn"),
    "empty": ("No data", "warn"),
    "alert": ("Alert", "warn"),
    "mixed": ("Mixes cutoffs", "warn"),
    "held_back": ("Held back", "note"),
    "running": ("Running", "note"),
    "dispatched": ("Starting", "note"),
    "open": ("Open", "note"),
}
# Manifests store a trigger only as a sentence, so its times are found in the text.
_VERSION_OR_TIME = re.compile(r"(?<=updated to )v\d{8}_\d{6}_\d{6}|(?<=moved to )[\d-]{10}T[\d:.]+Z")
_REASONS = {
    "ingest": "loaded",
    "retract": "a load was retracted",
    "backfill": "a backfill",
    "definition": "its definition changed",
    "rebuild": "rebuilt from the files kept",
}
_LONGEST_CELL = 300


def label(state: str) -> str:
    return _STATES[state][0] if state in _STATES else state.replace("_", " ").capitalize()


def tone(state: str) -> str:
    return _STATES[state][1] if state in _STATES else "plain"


def when(time: datetime | None, timezone: str) -> str:
    if time is None:
        return "–"
    local = time.astimezone(ZoneInfo(timezone))
    return f"{local.day} {local:%b} {local.year}" + (f", {local:%H:%M}" if local.hour or local.minute else "")


def ago(time: datetime | None, now: datetime) -> str:
    if time is None:
        return "never"
    seconds = (now - time).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s" if seconds < 120 else duration(seconds)


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    # Nine digits would cut the cents off a large amount.
    return f"{value:,.2f}".removesuffix(".00") if 1e7 <= abs(value) < 1e18 else f"{value:,.9g}"


def sentence(message: str | None, timezone: str) -> Markup:
    """A message made for the terminal: its `commands` set as code, and its times spelt out."""

    def spell(found: re.Match[str]) -> str:
        try:
            time = when(from_micros(first_instant(found[0], timezone)), timezone)
        except ConfigError:
            return found[0]
        return f"its version of {time}" if found[0].startswith("v") else time

    pieces = re.split(r"`([^`\n]+)`", _VERSION_OR_TIME.sub(spell, message or ""))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else escape(p) for n, p in enumerate(pieces))


class Cells(Struct, frozen=True):
    names: list[str]
    numeric: list[bool]
    lines: list[tuple[str, ...]]


def cells(rows: Rows, most: int | None = None) -> Cells:
    """Rows as a table's cells: spelt as in a download, except that times are the project's wall clock."""
    table, kinds = rows.table()[:most], rows.schema.types
    columns = []
    for column, kind in zip(spelt(table, False).columns, kinds, strict=True):
        texts = [text or "" for text in column.to_pylist()]
        if pa.types.is_timestamp(kind):
            are_dates = all(text[10:19] in ("", "T00:00:00") for text in texts)
            texts = [text[: 10 if are_dates else 19].replace("T", " ") for text in texts]
        columns.append([text if len(text) <= _LONGEST_CELL else text[:_LONGEST_CELL] + "…" for text in texts])
    return Cells(table.column_names, list(map(is_number, kinds)), list(zip(*columns, strict=True)))


def reason(text: str) -> str:
    """Why a version was made."""
    return _REASONS.get(text, text)


def stamp(time: datetime, timezone: str) -> str:
    """A time as `as_of` takes it, starting with the local date."""
    return time.astimezone(ZoneInfo(timezone)).isoformat()
