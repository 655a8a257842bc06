"""The recorded project folder, with its store and its ledger, as one file."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

RECORDED = Path(__file__).parent / "recorded"
ARCHIVE = RECORDED / "project.tar.xz"


def pack(folder, to=ARCHIVE):
    def anonymous(member):
        return member.replace(mtime=0, uid=0, gid=0, uname="", gname="", deep=False)

    with closing(sqlite3.connect(folder / ".tradex" / "ledger.db")) as db:
        db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
    with tarfile.open(to, "w:xz") as archive:
        archive.add(folder, ".", filter=lambda file: None if file.name.endswith(("-wal", "-shm")) else anonymous(file))


def unpack(folder, source=ARCHIVE):
    with tarfile.open(source) as archive:
        # Python 3.11 before 3.11.4, as Debian 12 has it, takes no filter.
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(folder)
