"""States, times, numbers and messages, in the words of someone who reads reports."""

import math
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from markupsafe import Markup, escape

from tradex.clock import from_micros
from tradex.errors import ConfigError
from tradex.instants import first_instant
from tradex.queries.documents import duration

# State -> its label and its tone.
_STATES = {
    "ok": ("Up to date", "good"),
    "succeeded": ("Succeeded", "good"),
    "BARRIER_FORWARD": ("Done", "good"),
    "failing": ("Failing", "bad"),
    "failed": ("Failed", "bad"),
    "timed_out": ("Timed out", "bad"),
    "stale": ("Overdue", "warn"),
    "waiting": ("Waiting", "warn"),
    "pending_dependencies": ("Waiting", "warn"),
    "unprojected": ("Not published", "warn"),
    "due": ("Not updated yet", "warn"),
    "held": ("Late rows", "warn"),
    "incomplete": ("One is silent", "warn"),
    "frozen": ("Deletion waits", "warn"),
    "quarantined": ("Bad rows", "warn"),
    "ignored": ("Correction ignored", "warn"),
    "missing_column": ("Column missing", "warn"),
    "object": ("Object read as blank", "warn"),
    "twice": ("Counted twice?", "warn"),
    "text": ("Numbers became text", "warn"),
    "loss": ("Rows lost", "warn"),
    "empty": ("No data", "warn"),
    "alert": ("Alert", "warn"),
    "mixed": ("Uneven dates", "warn"),
    "stopped": ("Stopped", "bad"),
    "attention": ("Needs attention", "warn"),
    "check": ("Check broken", "warn"),
    "split": ("Looks like a split", "warn"),
    "late": ("Late", "warn"),
    "silent": ("Not waited for", "plain"),
    "level": ("Up to date", "good"),
    "ingest": ("Load", "plain"),
    "unfinished": ("Under way or waiting", "note"),
    "added": ("Added", "good"),
    "revised": ("Changed", "warn"),
    "removed": ("Removed", "bad"),
    "held_back": ("Waits for data", "note"),
    "running": ("Running", "note"),
    "dispatched": ("Starting", "note"),
    "open": ("Running", "note"),
}
# Manifests and the ledger keep these only as sentences, so they are reworded as text.
_PHRASES = [
    (re.compile(pattern), plainer)
    for pattern, plainer in (
        (r"the watermark of (\S+) moved to", r"\1 became complete to"),
        (r"held back at (\S+) by the watermark of (\S+):", r"stops at \1, since \2 is complete only to then:"),
        (r"held back at (\S+) by the series", r"stops at \1, because of the series"),
        (r"mixes cutoffs: ", ""),
        (r", the watermark of (\S+), and", r", to which \1 is complete, and"),
        (r"\b(its|the) (?:watermark|cutoff)\b", r"the date to which it is complete"),
        (r"\b(not yet|is|was) projected\b", r"\1 published"),
        (r"\bits projection is disabled", "it is set not to be published"),
        (r"\b(each|changed|\d) chunk(s?)\b", r"\1 piece\2"),
    )
]
_VERSION_OR_TIME = re.compile(r"(?<=updated to )v\d{8}_\d{6}_\d{6}|(?<=[ =])\d{4}-\d\d-\d\dT[\d:.]+Z")
# In the example rows of alerts and checks.
_LONG_NUMBER = re.compile(r"(?<==)-?\d{1,17}\.\d{9,}(?=[,.]|$)")
_REASONS = {
    "ingest": "loaded",
    "compact": "its files were tidied",
    "retract": "a load was taken back",
    "backfill": "late rows were applied (a backfill)",
    "definition": "its definition changed",
    "rebuild": "rebuilt from the files kept",
}


def label(state: str) -> str:
    return _STATES[state][0] if state in _STATES else state.replace("_", " ").capitalize()


def tone(state: str) -> str:
    return _STATES[state][1] if state in _STATES else "plain"


def when(time: datetime | None, timezone: str, *, seconds: bool = False) -> str:
    if time is None:
        return "–"
    local = time.astimezone(ZoneInfo(timezone))
    # The last instant of a day stands for the whole of it.
    is_day = f"{local:%H:%M}" == "00:00" or f"{local:%H:%M:%S.%f}" == "23:59:59.999999"
    clock = f", {local:%H:%M:%S}" if seconds else "" if is_day else f", {local:%H:%M}"
    if clock and local.utcoffset() != local.replace(fold=1 - local.fold).utcoffset():
        # The clocks showed this time twice.
        clock += f" {local.isoformat(timespec='seconds')[19:]}"
    return f"{local.day} {local:%b} {local.year}{clock}"


def ago(time: datetime | None, now: datetime) -> str:
    if time is None:
        return "never"
    seconds = (now - time).total_seconds()
    return "just now" if seconds < 120 else f"{duration(seconds)} ago"


def took(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds:.1f} s" if seconds < 120 else duration(seconds)


def decimals_for(value: float | Decimal, *, at_most: bool = False) -> int:
    """How many decimals a reader wants: cents of a large amount, and four digits of a small one."""
    size = abs(float(value))
    most = 2 if size >= 100 or not size else 4 if size >= 1 else min(3 - math.floor(math.log10(size)), 12)
    return most if at_most else len(f"{value:.{most}f}".partition(".")[2].rstrip("0"))


def number(value: float | None) -> str:
    if value is None:
        return "–"
    if isinstance(value, int):
        return f"{value:,}"
    if value and not 1e-6 <= abs(value) < 1e18:
        return f"{value:.4g}"
    places = decimals_for(value)
    # An amount with one decimal reads as if it had lost a digit.
    return f"{value + 0:,.{2 if places and abs(value) >= 100 else places}f}"


def apart(old: float, new: float | None) -> tuple[str, str]:
    """Two values, with all their digits if rounding would hide that they differ."""
    return (number(old), number(new)) if number(old) != number(new) else (f"{old:,}", f"{new:,}")


def plain_words(message: str, timezone: str) -> str:
    """A message made for the terminal, with its times spelt out and without the words of the trade."""

    def spell(found: re.Match[str]) -> str:
        try:
            time = when(from_micros(first_instant(found[0], timezone)), timezone)
        except ConfigError:
            return found[0]
        return f"its version of {time}" if found[0].startswith("v") else time

    for phrase, plainer in _PHRASES:
        message = phrase.sub(plainer, message)
    return _LONG_NUMBER.sub(lambda found: number(float(found[0])), _VERSION_OR_TIME.sub(spell, message))


def sentence(message: str | None, timezone: str) -> Markup:
    """`plain_words`, with `commands` set as code."""
    pieces = re.split(r"`([^`\n]+)`", plain_words(message or "", timezone))
    return Markup().join(Markup("<code>{}</code>").format(p) if n % 2 else escape(p) for n, p in enumerate(pieces))


def breakable(name: str, longest: int = 24) -> Markup:
    """A long name may wrap after its underscores and dots, and not only in the middle of a word."""
    return Markup("<wbr>").join(re.findall(r".*?[_./]+|.+", name, re.DOTALL) if len(name) > longest else [name])


def reason(text: str) -> str:
    """Why a version was made."""
    return _REASONS.get(text, text)


def because(trigger: str) -> str:
    return f"because {trigger.replace('a backfill', 'of a backfill')}"


def outcome(run: Mapping[str, Any]) -> str:
    """What a run did, or else why it ran."""
    is_only_trigger = run["trigger"] and not (run["error"] or run["counts"])
    return f"It ran {because(run['trigger'])}." if is_only_trigger else str(run["outcome"])


def stamp(time: datetime, timezone: str) -> str:
    """A time as `as_of` takes it, starting with the local date."""
    return time.astimezone(ZoneInfo(timezone)).isoformat()
