"""What the repairs of one rebuild share, and how they write to the store."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct, field

from tradex.backend import Backend
from tradex.config.definition import Definition
from tradex.errors import ConflictError, MissingObjectError
from tradex.jobs.request import load_definition
from tradex.maintenance.inventory import File, M
from tradex.models import audit, definitions
from tradex.publish.pointers import Pointer
from tradex.store.records import hash_stream


class Repair(Struct, dict=True):
    backend: Backend
    definition: Definition
    # The project's folder, whose files may stand in for Bronze's.
    folder: Path | None
    scratch: Path
    intact: set[File]
    # The keys that verify found fault with, though they may have their hashes.
    suspects: set[str]
    restored: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # What could not be had again, in a sentence each.
    lost: list[str] = field(default_factory=list)
    # The manifests of dataset versions that now hold other rows than they did.
    altered: set[str] = field(default_factory=set)
    # Local files that a faulty one may be restored from, by hash.
    copies: dict[str, Path] = field(default_factory=dict)

    @cached_property
    def definitions(self) -> list[Definition]:
        """Today's, then the earlier ones that the ledger remembers."""
        with self.backend.ledger.read() as db:
            digests = definitions.hashes(db)
        return [self.definition, *(load_definition(self.backend.ledger, digest) for digest in digests)]

    @property
    def doubted(self) -> set[str]:
        """The suspects that have not been written again."""
        return self.suspects.difference(self.restored)

    def new_path(self) -> Path:
        return self.scratch / os.urandom(8).hex()

    def add_copies(self, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(FileNotFoundError, IsADirectoryError, PermissionError), path.open("rb") as stream:
                self.copies[hash_stream(stream)] = path

    def add_stored_copy(self, key: str) -> None:
        copy = self.new_path()
        with suppress(MissingObjectError), self.backend.store.open(key) as stream, copy.open("wb") as file:
            shutil.copyfileobj(stream, file)
        self.add_copies([copy])

    def restore(self, file: File) -> bool:
        """Put a file back from a copy with its hash. False if there is none."""
        copy = self.copies.get(file.hash or "")
        if copy is None or not copy.exists():
            return False
        # A new file, never a write in place: the damaged one may be linked under other names.
        self.backend.store.put_file(file.key, shutil.copyfile(copy, self.new_path()))
        self.keep([file.key])
        return True

    def put(self, key: str, data: bytes) -> None:
        self.backend.store.put(key, data)
        self.keep([key])

    def keep(self, keys: list[str]) -> None:
        """Flush files that were written, and count them as restored."""
        self.backend.store.sync(keys)
        self.restored += keys

    def fence(self, name: str) -> None:
        """Stop a repair from publishing while a run is writing the same dataset or result."""
        with self.backend.ledger.read() as db:
            if audit.node_state(db, name).has_writer:
                raise ConflictError(f"A job began to write {name}. Run `tradex rebuild` again when it ends.")

    def commit(self, name: str, pointer: Pointer[M], value: M) -> None:
        pointer.commit(value, (), lambda: self.fence(name))
        self.restored.append(pointer.key)
