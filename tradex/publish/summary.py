"""What a run did, in numbers and a few sentences."""

from msgspec import Struct, field
from msgspec.structs import asdict


class Counts(Struct):
    """Each row read is new, duplicate, revised, ignored, held or quarantined."""

    read: int = 0
    new: int = 0
    duplicate: int = 0
    # Another value for a stored key: applied under `latest`, ignored under `first`.
    revised: int = 0
    ignored: int = 0
    held: int = 0
    quarantined: int = 0
    # Stored rows that gave way, and those of a corrected file that did not.
    replaced: int = 0
    stayed: int = 0

    def add(self, other: "Counts") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def unaccounted(self) -> int:
        return self.read - self.new - self.revised - self.held - self.duplicate - self.ignored - self.quarantined


class Summary(Struct):
    # The version that the run wrote, if it changed anything.
    version: str | None = None
    rows: int | None = None
    counts: Counts | None = None
    files: int = 0
    trigger: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
