"""What an erasure cannot reach."""

import shutil
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tradex.backend import Backend
from tradex.bronze import standins
from tradex.columnar.arrays import is_text, is_true, plain
from tradex.config.definition import Definition
from tradex.errors import DataError, MissingObjectError
from tradex.exports.targets.registry import target_of
from tradex.maintenance.inventory import DatasetFiles, bronze_prefixes, dataset_layouts
from tradex.plurals import counted, listed
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.pointers import read_pointer
from tradex.readers.streams import UNPACKING_ERRORS, Bytes
from tradex.silver.parts import Parts
from tradex.store.base import Store

# Shorter values, and numbers, turn up everywhere by chance.
_TELLING_LENGTH = 5
_BLOCK_BYTES = 1 << 22


def out_of_reach(backend: Backend, definition: Definition, paths: Sequence[str], exports: Sequence[str]) -> list[str]:
    found = [f"your own files, such as {listed(paths, 3)}" if paths else "the source itself"]
    found.append("backups of the store and the ledger, logs, and what readers have copied")
    if backend.store.bucket:
        found.append("earlier versions of objects, if the bucket keeps versions or is replicated")
        found.append("the local copies on another machine, until it next uses the store")
    if not backend.ledger.is_sqlite:
        found.append("PostgreSQL's write-ahead log and replicas")
    if backend.store.folders("exports/"):
        found.append("files and tables that an export once wrote, and writes no more")
    return found + [f"{name}: {left}" for name in exports if (left := target_of(definition, name).leaves)]


def elsewhere(definition: Definition, files: DatasetFiles, values: Sequence[str]) -> Iterator[str]:
    """Where a value also stands: in other columns and tables, and in Bronze's copies and manifests."""
    telling = [value for value in values if len(value) >= _TELLING_LENGTH and not value.replace(".", "").isdigit()]
    for value in telling:
        paths = sorted({file.path for run in files.runs for file in run.files if value in file.path})
        if paths:
            yield f"the name of {listed(paths, 3)}, which Bronze records"
        if any(value in (run.cursor_end or "") for run in files.runs):
            yield "a cursor, which Bronze records"
    for layout in dataset_layouts(files.store, definition) if telling else ():
        head = read_pointer(files.store, layout.head, Head).value
        for column, rows in _mentions(files.store, head, telling).items() if head else ():
            yield f'{counted(rows, "other row")} of {layout.name}, in the column "{column}"'
        if copies := sorted(set(_copies_with(files.store, layout.name, telling))):
            yield f"Bronze's copy of {listed(copies, 3)} for {layout.name}"


def _mentions(store: Store, head: Head, values: Sequence[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    parts = Parts(store, Snapshot.load(store, head.snapshot)) if head.snapshot else None
    names = [field.name for field in parts.schema if is_text(field.type)] if parts else []
    for part in parts.between(roles=("rows", "held")) if parts and names else ():
        table = parts.read(part, names) if parts else {}
        for name in names:
            if rows := sum(int(is_true(pc.match_substring(plain(table[name]), value)).sum()) for value in values):
                found[name] = found.get(name, 0) + rows
    return found


def _copies_with(store: Store, name: str, values: Sequence[str]) -> Iterator[str]:
    """A copy also has what no row shows: titles, dropped columns, and the sheets that other datasets read."""
    wanted = {value.encode(encoding, "replace") for value in values for encoding in ("utf-8", "utf-16-le", "cp1252")}
    keys = (entry.key for prefix in bronze_prefixes(store, name) for entry in store.entries(prefix))
    with tempfile.TemporaryDirectory(prefix="tradex-") as folder:
        # Manifests lie in their run's own folder, and copies below it.
        for key in (key for key in keys if key.count("/") > 5):
            with suppress(MissingObjectError, DataError, pa.ArrowException, *UNPACKING_ERRORS):
                with store.open(key) as stream, (path := Path(folder, "copy")).open("wb") as file:
                    shutil.copyfileobj(stream, file, _BLOCK_BYTES)
                if _has_any(_unpacked(path), wanted):
                    yield unquote(standins.original(key).rpartition("/")[2])


def _unpacked(path: Path) -> Iterator[bytes]:
    content = Bytes(path, path.name)
    if content.packing or not content.start.startswith((b"PK\x03\x04", b"PAR1")):
        yield from content.chunks(_BLOCK_BYTES)
    elif content.start.startswith(b"PAR1"):
        for batch in pq.ParquetFile(path).iter_batches():
            yield batch.serialize().to_pybytes()
    else:
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                yield from Bytes(path, member.filename, member).chunks(_BLOCK_BYTES)


def _has_any(blocks: Iterator[bytes], wanted: set[bytes]) -> bool:
    seen, overlap = b"", max(map(len, wanted))
    for block in blocks:
        seen = seen[-overlap:] + block
        if any(one in seen for one in wanted):
            return True
    return False
