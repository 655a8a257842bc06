"""The settings that it takes to read a file, gathered from what the reader's errors offer."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar
from zoneinfo import available_timezones

from msgspec import Struct, field

from tradex.config.datasets import ReadHints
from tradex.readers.problems import AmbiguityError, BadRow, Offer, quoted
from tradex.readers.text import EncodingGuess
from tradex.starter.proposals import Proposal, Setting, Value

T = TypeVar("T")

_FEW_BAD = 0.05
# A cell such as "12.00 CR" is a good value in a spelling that TradeX does not know. "#DIV/0!" is not.
_HOLDS_A_FIGURE = re.compile(r'"[^#"]*\d')
# A line above the header, such as "# Missing: -99". "Items missing: 99" is a count.
_STATED_MARK = re.compile(
    r"^(?:\W*missing ?|[^,;\t\n]*\bmissing\b(?= value| data| code|.*[:=] *-)[^,;\t\n]*?)"
    r'[:=] *(-?99+(?:\.\d+)?)[",;\t \r]*$',
    re.IGNORECASE | re.MULTILINE,
)
# In a JSON document, before its lists.
_STATED_ZONE = re.compile(r'\A\s*\{[^[]*"time_?zone"\s*:\s*"(\w+/[\w/+-]+)"', re.IGNORECASE)
# What each choice of a hint means, for those that only the user can settle.
_CHOICES: dict[str, dict[str | bool, str]] = {
    "dayfirst": {True: "01/02/2024 is 1 February", False: "01/02/2024 is 2 January"},
    "decimal": {",": "1,234 is a little over one", ".": "1.234 is a little over one"},
}


class Advice(Struct):
    """What it took to read one file."""

    path: str
    settings: dict[str, str] = field(default_factory=dict)
    read: dict[str, Value] = field(default_factory=dict)
    # Hints that the file does not settle. It was read with the first choice, only to learn its shape.
    open_hints: list[str] = field(default_factory=list)
    habits: Sequence[Offer] = ()
    bad: Sequence[BadRow] = ()
    rows: int = 0
    guess: EncodingGuess = field(default_factory=EncodingGuess)
    needs_utf8: bool = False

    @property
    def hints(self) -> ReadHints:
        return ReadHints.model_validate({key: next(iter(_CHOICES[key])) for key in self.open_hints} | self.read)

    def named(self, path: str) -> str:
        """The path to call a dataset after: that of its list or member, where it is one part of a file."""
        part = str(self.read.get("records", "")).rpartition(".")[2] or str(self.read.get("member", ""))
        return part.replace("[0-9]*", "") if re.search(r"[^\W\d]", part.partition(".")[0]) else path

    def take_hint(self, offer: Offer) -> None:
        self.read[offer.key] = list(offer.value) if isinstance(offer.value, tuple) else offer.value or ""

    def take_stated(self, start: str) -> None:
        """Take the hints that the start of the file gives."""
        if (zone := _STATED_ZONE.match(start)) and zone[1] in available_timezones():
            self.take_hint(Offer("timezone", zone[1]))
        if marks := _STATED_MARK.findall(start):
            self.take_hint(Offer("missing", tuple(dict.fromkeys(marks))))

    def follow(self, read: Callable[[], T]) -> T:
        """`read` uses this advice, and is called again each time it grows."""
        while True:
            try:
                return read()
            except AmbiguityError as error:
                if not (offer := error.offer) or offer.key in (*self.settings, *self.read, *self.open_hints):
                    raise
                if offer.value is None:
                    self.open_hints.append(offer.key)
                elif offer.key in ReadHints.model_fields:
                    self.take_hint(offer)
                else:
                    self.settings[offer.key] = str(offer.value)


def add_reading_settings(proposal: Proposal, files: Sequence[Advice]) -> None:
    """What one file proves holds for its siblings, and for a next file too short to show it."""
    proven = dict(files[0].read)
    unsettled = []
    for key, choices in _CHOICES.items():
        settled = [file for file in files if key not in file.open_hints]
        shown = [choice for choice in choices if any(Offer(key, choice) in file.habits for file in settled)]
        is_asked = len(settled) < len(files)
        if len(shown) == 1 and (is_asked or key == "dayfirst"):
            proven[key] = shown[0]
        elif is_asked:
            unsettled.append(key)
    if "date_format" in proven:
        proposal.questions.append("its dates seem to start with the year. If they do not, remove date_format.")
    if "names" in proven:
        proposal.questions.append("it has no header. Give its columns names of your own under read.")
    # A file in plain ASCII reads the same in any of them, and one with other letters in UTF-8 would not.
    guesses = {file.guess.name: file.guess.example for file in files if file.guess.name}
    if len(guesses) == 1 and not any(file.needs_utf8 for file in files):
        proven["encoding"], example = guesses.popitem()
        proposal.questions.append(
            f"its encoding was guessed to be {proven['encoding']}, which gives {quoted(example)}. "
            "Change it if that is wrong."
        )
    if proven and not unsettled:
        proposal.settings.append(Setting("read", proven, "as these files show"))
    if unsettled:
        offers: list[tuple[dict[str, Value], list[str]]] = [(proven, [])]
        for key in unsettled:
            offers = [({**so_far, key: c}, [*said, m]) for so_far, said in offers for c, m in _CHOICES[key].items()]
        what = " and ".join("dates" if key == "dayfirst" else "numbers" for key in unsettled)
        proposal.questions.append(f"its {what} can be read in two ways. Remove the # from the read line that is right.")
        proposal.settings += [Setting("read", read, f"if {' and '.join(said)}", is_offer=True) for read, said in offers]
    if flawed := next((file for file in files if file.bad), None):
        example = flawed.bad[0].message(flawed.path)
        # Many bad rows, or rows of another shape, are more likely good ones that are misread.
        bad = [row for file in files for row in file.bad]
        are_few = len(bad) <= max(_FEW_BAD * sum(file.rows for file in files), 1)
        is_safe = are_few and all(row.column and not _HOLDS_A_FIGURE.match(row.reason) for row in bad)
        proposal.settings.append(Setting("bad_rows", "quarantine", f"sets aside rows such as {example}", not is_safe))
        if not is_safe:
            proposal.questions.append(f"{example}. Mend such rows, or remove the # from bad_rows to set them aside.")
