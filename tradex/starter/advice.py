"""Reading a file as its user would: by taking the setting that each error offers."""

import re
from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct, field

from tradex.config.datasets import ReadHints
from tradex.errors import DataError
from tradex.readers.source import BadRow
from tradex.starter.proposals import Proposal, Setting, Value

T = TypeVar("T")

_OFFERS = {
    "code": re.compile(r'\bcode: "(.*\})"'),
    "vintage": re.compile(r"\bvintage: (.+?)(?:[,.] |\.$)"),
    "time": re.compile(r"as in time: (.+)\.$"),
}


class _Hint(Struct, frozen=True):
    choices: tuple[str | bool, str | bool]
    meanings: tuple[str, str]
    # How a reading's description says that the file proves each choice.
    proofs: tuple[str | None, str | None]


_HINTS = {
    "dayfirst": _Hint(
        (True, False), ("01/02/2024 is 1 February", "01/02/2024 is 2 January"), ("day first", "month first")
    ),
    "decimal": _Hint((",", "."), ("1,234 is a little over one", "1.234 is a little over one"), ("decimal comma", None)),
}


class Advice(Struct):
    """What it took to read one file."""

    path: str
    settings: dict[str, str] = field(default_factory=dict)
    # Hints that the file does not settle. It was read with the first choice, only to learn its shape.
    open_hints: list[str] = field(default_factory=list)
    description: str = ""
    bad: Sequence[BadRow] = ()

    @property
    def hints(self) -> ReadHints:
        return ReadHints.model_validate({key: _HINTS[key].choices[0] for key in self.open_hints})

    def follow(self, read: Callable[[], T]) -> T:
        """`read` uses this advice, and is called again each time it grows."""
        while True:
            try:
                return read()
            except DataError as error:
                if not self._take(str(error)):
                    raise

    def _take(self, message: str) -> bool:
        for key in _HINTS:
            if "nothing in the file shows" in message and f"read: {{{key}:" in message and key not in self.open_hints:
                self.open_hints.append(key)
                return True
        for key, offer in _OFFERS.items():
            if (found := offer.search(message)) and key not in self.settings:
                self.settings[key] = found[1]
                return True
        return False


def add_reading_settings(proposal: Proposal, files: Sequence[Advice]) -> None:
    """What one file proves holds for its siblings, and for a next file too short to show it. Nothing is guessed."""
    proven: dict[str, Value] = {}
    unsettled = []
    for key, hint in _HINTS.items():
        pairs = zip(hint.choices, hint.proofs, strict=True)
        settled = [file for file in files if key not in file.open_hints]
        shown = [choice for choice, proof in pairs if proof and any(proof in file.description for file in settled)]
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
            options = list(zip(_HINTS[key].choices, _HINTS[key].meanings, strict=True))
            offers = [({**so_far, key: c}, [*said, m]) for so_far, said in offers for c, m in options]
        what = " and ".join("dates" if key == "dayfirst" else "numbers" for key in unsettled)
        proposal.questions.append(f"its {what} can be read in two ways. Remove the # from the read line that is right.")
        proposal.settings += [Setting("read", read, f"if {' and '.join(said)}", is_offer=True) for read, said in offers]
    if flawed := next((file for file in files if file.bad), None):
        comment = f"sets aside rows such as {flawed.bad[0].message(flawed.path)}"
        proposal.settings.append(Setting("bad_rows", "quarantine", comment))
