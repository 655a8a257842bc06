"""A dataset's state after some run, which a replay starts from. It lets the copies before it expire."""

from datetime import datetime

from tradex.bronze.runs import BronzeFile, BronzeRun
from tradex.errors import DataError
from tradex.publish.datasets import KeySegment
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import Pointer, read_pointer
from tradex.store.base import Store
from tradex.store.records import Manifest


class ExpiredError(DataError):
    """The work needs what `keep` or an erasure has removed."""


class Checkpoint(Manifest, frozen=True, kw_only=True):
    # Of the last run that it holds.
    sequence: int
    created_at: datetime
    definition: str
    snapshot: str
    key_index: tuple[KeySegment, ...] = ()
    # The key and the hash of a file with the rows that were still bad.
    quarantine: tuple[str, str] | None = None
    # The copies of the runs up to this one are gone, but for those that later runs still read.
    expired_to: int = 0
    spared: tuple[str, ...] = ()

    def has_expired(self, run: BronzeRun, file: BronzeFile) -> bool:
        return run.sequence <= self.expired_to and file.key not in self.spared


class CheckpointLayout(DatasetLayout, frozen=True):
    """No run could make a checkpoint again, so its files lie with what a backup must hold."""

    @property
    def root(self) -> str:
        return f"bronze/checkpoints/{self.name}/"

    @property
    def head(self) -> str:
        return f"{self.root}manifest.json"


def pointer(store: Store, name: str) -> Pointer[Checkpoint]:
    return read_pointer(store, CheckpointLayout(name).head, Checkpoint)


def read(store: Store, name: str) -> Checkpoint | None:
    return pointer(store, name).value
