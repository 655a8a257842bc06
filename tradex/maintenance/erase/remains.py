"""What an erasure cannot reach."""

from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from tradex.backend import Backend
from tradex.columnar.arrays import is_text, is_true, plain
from tradex.config.definition import Definition
from tradex.exports.targets.registry import target_of
from tradex.maintenance.inventory import DatasetFiles, dataset_layouts
from tradex.plurals import counted, listed
from tradex.publish.datasets import Head, Snapshot
from tradex.publish.pointers import read_pointer
from tradex.silver.parts import Parts
from tradex.store.base import Store

# Shorter values, and numbers, turn up everywhere by chance.
_TELLING_LENGTH = 5


def out_of_reach(backend: Backend, definition: Definition, paths: Sequence[str], exports: Sequence[str]) -> list[str]:
    found = [f"your own files, such as {listed(paths, 3)}" if paths else "the source itself"]
    found.append("backups of the store and the ledger, logs, and what readers have copied")
    if backend.store.bucket:
        found.append("earlier versions of objects, if the bucket keeps versions or is replicated")
        found.append("the local copies on another machine, until it next uses the store")
    if not backend.ledger.is_sqlite:
        found.append("PostgreSQL's write-ahead log and replicas")
    return found + [f"{name}: {left}" for name in exports if (left := target_of(definition, name).leaves)]


def elsewhere(definition: Definition, files: DatasetFiles, values: Sequence[str]) -> Iterator[str]:
    """Where a value also stands: in other columns and tables, and in what Bronze's manifests record."""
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
