"""What a run did, in numbers and a few sentences."""

from msgspec import Struct, field
from msgspec.structs import asdict


class Counts(Struct):
    """Each row read is new, duplicate, revised, ignored, updated, deleted, outdated, unknown, held or quarantined."""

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
    # Under `upsert` and `snapshot`. Of the deleted, those that a snapshot `lacked` were no rows read.
    updated: int = 0
    deleted: int = 0
    lacked: int = 0
    # States older than the stored one, and deletes or changes of a key that the table does not hold.
    outdated: int = 0
    unknown: int = 0

    def add(self, other: "Counts") -> None:
        for name, value in asdict(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def changed(self) -> int:
        return self.new + self.revised + self.updated + self.deleted

    @property
    def unaccounted(self) -> int:
        unused = self.duplicate + self.ignored + self.outdated + self.unknown + self.held + self.quarantined
        return self.read - (self.changed - self.lacked) - unused


class Summary(Struct):
    # The version that the run wrote, if it changed anything.
    version: str | None = None
    rows: int | None = None
    counts: Counts | None = None
    files: int = 0
    trigger: str | None = None
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
