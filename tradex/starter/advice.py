"""The settings that it takes to read a file, gathered from what the reader's errors offer."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct, field

from tradex.config.datasets import ReadHints
from tradex.readers.problems import AmbiguityError, BadRow, Offer
from tradex.starter.proposals import Proposal, Setting, Value

T = TypeVar("T")

# What each choice of a hint means, for those that only the user can settle.
_CHOICES: dict[str, dict[str | bool, str]] = {
    "dayfirst": {True: "01/02/2024 is 1 February", False: "01/02/2024 is 2 January"},
    "decimal": {",": "1,234 is a little over one", ".": "1.234 is a little over one"},
}


class Advice(Struct):
    """What it took to read one file."""

    path: str
    settings: dict[str, str] = field(default_factory=dict)
    # Hints that the file does not settle. It was read with the first choice, only to learn its shape.
    open_hints: list[str] = field(default_factory=list)
    habits: Sequence[Offer] = ()
    bad: Sequence[BadRow] = ()

    @property
    def hints(self) -> ReadHints:
        return ReadHints.model_validate({key: next(iter(_CHOICES[key])) for key in self.open_hints})

    def follow(self, read: Callable[[], T]) -> T:
        """`read` uses this advice, and is called again each time it grows."""
        while True:
            try:
                return read()
            except AmbiguityError as error:
                if not (offer := error.offer) or offer.key in (*self.settings, *self.open_hints):
                    raise
                if offer.value is None:
                    self.open_hints.append(offer.key)
                else:
                    self.settings[offer.key] = str(offer.value)


def add_reading_settings(proposal: Proposal, files: Sequence[Advice]) -> None:
    """What one file proves holds for its siblings, and for a next file too short to show it. Nothing is guessed."""
    proven: dict[str, Value] = {}
    unsettled = []
    for key, choices in _CHOICES.items():
        settled = [file for file in files if key not in file.open_hints]
        shown = [choice for choice in choices if any(Offer(key, choice) in file.habits for file in settled)]
        is_asked = len(settled) < len(files)
        if len(shown) == 1 and (is_asked or key == "dayfirst"):
            proven[key] = shown[0]
        elif is_asked:
            unsettled.append(key)
    if proven and not unsettled:
        proposal.settings.append(Setting("read", proven, "as these files show; the next may be too short to"))
    if unsettled:
        offers: list[tuple[dict[str, Value], list[str]]] = [(proven, [])]
        for key in unsettled:
            offers = [({**so_far, key: c}, [*said, m]) for so_far, said in offers for c, m in _CHOICES[key].items()]
        what = " and ".join("dates" if key == "dayfirst" else "numbers" for key in unsettled)
        proposal.questions.append(f"its {what} can be read in two ways. Remove the # from the read line that is right.")
        proposal.settings += [Setting("read", read, f"if {' and '.join(said)}", is_offer=True) for read, said in offers]
    if flawed := next((file for file in files if file.bad), None):
        comment = f"sets aside rows such as {flawed.bad[0].message(flawed.path)}"
        proposal.settings.append(Setting("bad_rows", "quarantine", comment))
