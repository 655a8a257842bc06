"""The stable path of an exported file, where a new file takes the place of the old one at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

from tradex.exports.targets.base import Turn
from tradex.store.records import Record

Writer = Callable[[Path], object]


class Label(Record, frozen=True):
    """Says that TradeX made a file, and from what."""

    project: str
    digest: str
    hash: str = ""


class Slot(ABC):
    """The stable path of one file."""

    place: str

    @abstractmethod
    def label(self, *, may_be_edited: bool = False) -> Label | None:
        """That of the file which is there, if one is. Raises ExportError for a file that may not be replaced."""

    @abstractmethod
    def replace(self, write: Writer, label: Label, turn: Turn) -> None:
        """Put a new file in the place of the one that `label()` saw, unless a later attempt has begun."""

    @abstractmethod
    def hash(self) -> str:
        """The hash of the file that is there now."""
