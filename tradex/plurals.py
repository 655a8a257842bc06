"""Counts and lists of names, worded for messages."""

from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1 and not noun.endswith('s'))}"


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
