"""The files that each dataset has seen, as they were when it last looked."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import Connection, select

from tradex.models.statements import rows_among, select_as, upsert
from tradex.models.tables.state import source_files


class KnownFile(Struct, frozen=True):
    """What every run reads of every file, to tell whether it has changed."""

    signature: str
    size: int
    hash: str
    origin: str


class FileRow(KnownFile, frozen=True):
    path: str
    seen_at: datetime
    bronze_key: str


_file = source_files.c


def known(db: Connection, name: str) -> dict[str, KnownFile]:
    chosen = select(_file.path, *_file[KnownFile.__struct_fields__]).where(_file.dataset_key == name)
    return {path: KnownFile(*rest) for path, *rest in db.execute(chosen)}


def by_path(db: Connection, name: str, paths: Sequence[str]) -> dict[str, FileRow]:
    chosen = select_as(FileRow, source_files).where(_file.dataset_key == name)
    return {row.path: FileRow(*row) for row in rows_among(db, chosen, _file.path, paths)}


def put(db: Connection, name: str, files: Iterable[FileRow]) -> None:
    upsert(db, source_files, [{"dataset_key": name, **asdict(file)} for file in files])


def touch(db: Connection, name: str, path: str, size: int, signature: str) -> None:
    """Give a file a new signature, unless a copy of another size was loaded meanwhile."""
    chosen = source_files.update().where(_file.dataset_key == name, _file.path == path, _file.size == size)
    db.execute(chosen.values(signature=signature))


def forget_copies(db: Connection, name: str, keys: Iterable[str]) -> None:
    """Note that these copies in Bronze count no more, so that no correction is compared with one."""
    for key in keys:
        db.execute(
            source_files.update().where(_file.dataset_key == name, _file.bronze_key == key).values(bronze_key="")
        )
