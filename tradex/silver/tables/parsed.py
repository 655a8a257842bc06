"""What a run's parse steps have staged. It is a cache: the commit reads again whatever is missing or in doubt."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa

from tradex.bronze.paths import path_for_rows
from tradex.columnar import ipc, parquet
from tradex.errors import MissingObjectError
from tradex.parallel import io_map
from tradex.publish.datasets import Part
from tradex.publish.layout import DatasetLayout
from tradex.readers.ranges import Lesson, Seams
from tradex.silver.draft import Draft, is_staged
from tradex.silver.replay import Replay
from tradex.silver.tables.deliveries import Delivery, Staged
from tradex.silver.tables.key_index import KeyIndex
from tradex.store.records import Record, fingerprint, hash_bytes, measure

# The fields of `Staged` that are stored as they are.
_PLAIN = ("columns", "has_header", "unfounded", "read", "description", "warnings", "encodings", "seams", "decimal_mark")


class _Piece(Record, frozen=True, kw_only=True):
    known: str
    schema: str
    parts: list[Part]
    # By the place of a part: its entries for the key index, or the key of a file that has them.
    entries: dict[int, bytes]
    entry_files: dict[int, str]
    # The hash of each file that was written for it.
    files: dict[str, str]
    quarantined: list[bytes]
    columns: set[str]
    has_header: bool
    unfounded: dict[str, str]
    read: int
    description: str
    warnings: list[str]
    encodings: dict[str, str]
    seams: Seams | None
    decimal_mark: Lesson | None


class Parsed:
    def __init__(self, replay: Replay, draft: Draft, index: KeyIndex) -> None:
        self.replay, self.draft, self.index, self.store = replay, draft, index, draft.store
        self._prefix = f"{DatasetLayout.of(replay.name, replay.dataset).parsed}{replay.fresh}/"
        self._pieces: dict[str, _Piece] = {}

    def _name(self, piece: Delivery) -> str:
        """Stands for all that decides a reading, but for the job's definition and the columns known by then."""
        run, replay = piece.run, self.replay
        told = (run.numeric, run.spelt, run.source_system, replay.quarantines(run), replay.is_fresh(run))
        span = piece.span and msgspec.structs.astuple(piece.span)
        files = [(one.key, one.path, bool(one.signature), one.guessed_encoding) for one in piece.files]
        return fingerprint(files, span, told, self.index.columns, path_for_rows(replay.dataset, piece.file))

    def put(self, staged: Sequence[Staged]) -> None:
        """Move what one attempt has staged into the store, and then list it."""
        own, moves = f"{self._prefix}files/{os.urandom(8).hex()}/", dict[str, Path]()

        def stored(one: Staged) -> _Piece:
            files: dict[str, str] = {}

            def moved(path: Path, digest: str) -> str:
                moves[key := own + path.name], files[key] = path, digest
                return key

            found = list(enumerate(map(self.index.remembered, one.parts)))
            return _Piece(
                known=parquet.schema_to_text(one.known),
                schema=parquet.schema_to_text(one.schema),
                parts=[p.replace(key=moved(self.draft.path(p), p.hash)) if is_staged(p) else p for p in one.parts],
                entries={place: kept.tobytes() for place, kept in found if isinstance(kept, np.ndarray)},
                entry_files={place: moved(kept, measure(kept)[1]) for place, kept in found if isinstance(kept, Path)},
                files=files,
                quarantined=list(map(_encoded, one.quarantined)),
                **{name: getattr(one, name) for name in _PLAIN},
            )

        if pieces := {self._name(one.delivery): stored(one) for one in staged}:
            io_map(lambda key: self.store.put_file(key, moves[key]), moves)
            data = msgspec.msgpack.encode(pieces)
            self.store.put(f"{self._prefix}lists/{hash_bytes(data)}", data)

    def load(self) -> None:
        for entry in self.store.entries(f"{self._prefix}lists/"):
            # Nothing here was flushed, so a machine that lost power may have left other bytes.
            if entry.key.endswith(hash_bytes(data := self.store.find(entry.key) or b"")):
                # Another release may have written it.
                with suppress(msgspec.DecodeError):
                    self._pieces |= msgspec.msgpack.decode(data, type=dict[str, _Piece])

    def take(self, delivery: Delivery) -> Staged | None:
        """Given once: whoever asks again has learnt something that the parse step did not know."""
        piece = self._pieces.pop(self._name(delivery), None) if self._pieces else None
        try:
            if piece is None or not self._is_whole(piece):
                return None
            parts = [self._adopted(piece, place, delivery) for place in range(len(piece.parts))]
        except (MissingObjectError, FileNotFoundError):
            return None
        return Staged(
            delivery,
            parquet.schema_from_text(piece.schema),
            parts,
            known=parquet.schema_from_text(piece.known),
            quarantined=list(map(ipc.read, piece.quarantined)),
            **{name: getattr(piece, name) for name in _PLAIN},
        )

    def _is_whole(self, piece: _Piece) -> bool:
        if any(part.key not in piece.files and part.key not in self._shown for part in piece.parts):
            return False
        if not self.store.copies_are_free:
            return all(io_map(self.store.exists, piece.files))
        return all(measure(self.store.path(key))[1] == digest for key, digest in piece.files.items())

    @cached_property
    def _shown(self) -> set[str]:
        """A snapshot's rows that the table has already are not written again."""
        return {part.key for part in self.draft.between()}

    def _adopted(self, piece: _Piece, place: int, delivery: Delivery) -> Part:
        part = piece.parts[place]
        part = part.replace(origins=((delivery.file.origin, part.rows),))
        if part.key in piece.files:
            part = self.draft.adopt(part).replace(rank=delivery.rank)
        if place in piece.entries:
            self.index.adopt(part, np.frombuffer(piece.entries[place], np.uint64))
        elif place in piece.entry_files:
            self.index.adopt(part, self.store.path(piece.entry_files[place]))
        return part


def _encoded(table: pa.Table) -> bytes:
    ipc.write(table, sink := pa.BufferOutputStream())
    return sink.getvalue().to_pybytes()
