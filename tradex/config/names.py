"""Names become folders and queues, so they must be safe as both, and distinct on any file system."""

import unicodedata
from collections.abc import Iterator

from tradex.config.definition import Definition
from tradex.config.expansion import KeyPath

NAME_BYTES = 120
Problem = tuple[KeyPath, str]


def name_problem(name: str) -> str | None:
    """Why a name cannot be used, if it cannot."""
    if not name:
        return "A name cannot be empty."
    for character in name:
        if not (character in "_.-" or character.isalnum() or unicodedata.category(character) in ("Mn", "Mc")):
            hint = " A {variable} needs a for_each that lists it." if character == "{" else ""
            return f"A name cannot hold {character!r}. Use letters, digits, _ . and -.{hint}"
    if name.startswith("."):
        return "A name cannot start with a dot. Rename it."
    if len(name.encode()) > NAME_BYTES:
        return f"A name is at most {NAME_BYTES} bytes long. Shorten it."
    return None


def name_problems(definition: Definition) -> Iterator[Problem]:
    for sections in (("filters",), ("datasets", "aggregators", "reports", "metrics", "exports")):
        taken: dict[str, tuple[str, str]] = {}
        for section in sections:
            for name in getattr(definition, section):
                if problem := name_problem(name):
                    yield (section, name), problem
                first = taken.setdefault(unicodedata.normalize("NFC", name).casefold(), (section, name))
                if first != (section, name) and not _publishes(definition, (section, name), first):
                    case = "" if first[1] == name else ", and names must differ by more than case"
                    holder = f'the {first[0].removesuffix("s")} "{first[1]}" ({definition.where(*first)})'
                    yield (section, name), f"This name is taken by {holder}{case}. Rename one."


def _publishes(definition: Definition, entry: tuple[str, str], first: tuple[str, str]) -> bool:
    """Whether `entry` is a report that reads the aggregator `first`, and shares its name."""
    section, name = entry
    return section == "reports" and first == ("aggregators", name) and definition.reports[name].source == name
