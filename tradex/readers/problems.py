"""What is wrong with a file: its bad rows, and the errors that a setting would settle."""

from msgspec import Struct

from tradex.errors import DataError


class Offer(Struct, frozen=True):
    """A key of a dataset, or of its `read`, with the value that it should have. None: only the user knows."""

    key: str
    value: str | int | tuple[str, ...] | None = None


class AmbiguityError(DataError):
    """The file has several readings. `offer` is the setting that picks one, if any does."""

    def __init__(self, message: str, offer: Offer | None) -> None:
        super().__init__(message)
        self.offer = offer


class SeveralPartsError(DataError):
    """The file holds several tables, or files. Each of `parts` is the hint that picks one."""

    def __init__(self, message: str, parts: list[Offer]) -> None:
        super().__init__(message)
        self.parts = parts


class ReadAgain(Exception):
    """A guess made from the start of the file was wrong. It is corrected, and reading starts over."""


class BadRow(Struct, frozen=True):
    where: str
    column: str | None
    reason: str
    text: str

    def message(self, name: str) -> str:
        column = "" if self.column is None else f', column "{self.column}"'
        return f"{name}, {self.where}{column}: {self.reason}"

    def refusal(self, name: str, offer_text: bool = False) -> DataError:
        """The error for the first bad row of a dataset that does not quarantine them."""
        fix = f"Fix the {self.where.split()[0]}, or set bad_rows: quarantine."
        text = f" If the column holds text, set columns: {{{self.column}: text}}." if offer_text else ""
        return DataError(f"{self.message(name)}. Nothing was published. {fix}{text}")


class Place(Struct, frozen=True):
    """Where a row is in its file, and how it is written there."""

    where: str
    text: str
    unfinished: bool = False

    def bad_row(self, column: str | None, reason: str) -> BadRow:
        if self.unfinished:
            reason += "; the line has no line end, so the file may still be being written"
        return BadRow(self.where, column, reason, self.text)


def quoted(value: object) -> str:
    """A cell as a message shows it: short, and with nothing that a terminal would act on."""
    text = str(value)
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:60])
    return f'"{shown}{"…" if len(text) > 60 else ""}"'
