"""Where numbers came from: the versions behind a result, down to the source files."""

from datetime import datetime
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from tradex.bronze.runs import history
from tradex.gold.graph import Graph
from tradex.publish.datasets import Head, Projection, Snapshot, Version
from tradex.publish.layout import DatasetLayout
from tradex.publish.pointers import read_pointer
from tradex.publish.results import Pin, Result
from tradex.queries.documents import moment
from tradex.queries.names import Named, find
from tradex.silver.parts import Parts
from tradex.silver.versions import versions_back
from tradex.store.base import Store


class LoadedFile(Struct, frozen=True):
    """A file, or a request, as it was last loaded."""

    path: str
    size: int
    hash: str
    loaded_at: datetime
    run_id: str


class Origin(Struct, frozen=True):
    """One version of one dataset, report or metric. Its inputs follow it, one level deeper."""

    name: str
    kind: str
    version: str
    complete_to: datetime | None
    depth: int = 0
    read_by: str | None = None
    # Its files and inputs are given where it first appears.
    repeated: bool = False
    files: tuple[LoadedFile, ...] = ()


def lineage(graph: Graph, named: Named) -> list[Origin]:
    current = named.current
    if current is None:
        return []
    if isinstance(current, Projection):
        assert isinstance(named.layout, DatasetLayout)
        files = loaded_files(graph.published.store, named.layout, current.version_id)
        return [Origin(named.name, "dataset", current.version_id, moment(current.watermark), files=files)]
    found: list[Origin] = []
    seen: set[tuple[str, str]] = set()
    pending: list[tuple[Pin, int, str | None]] = [(current.pin, 0, None)]
    while pending:
        pin, depth, reader = pending.pop()
        complete_to = moment(pin.coverage.cutoff if pin.coverage else pin.watermark)
        origin = Origin(pin.name, pin.kind, pin.version, complete_to, depth, reader)
        if (pin.name, pin.version) in seen:
            origin = replace(origin, repeated=True)
        elif pin.kind == "dataset":
            layout = DatasetLayout(pin.name, external=pin.manifest.startswith("external/"))
            origin = replace(origin, files=loaded_files(graph.published.store, layout, _pinned_version(graph, pin)))
        else:
            pending += [(source, depth + 1, pin.name) for source in reversed(_inputs(graph, pin))]
        seen.add((pin.name, pin.version))
        found.append(origin)
    return found


def _pinned_version(graph: Graph, pin: Pin) -> str:
    """The version whose files to list: the current one if it has the pinned rows, as a retraction may drop a file."""
    now = find(graph, pin.name).current
    return now.version_id if isinstance(now, Projection) and now.changed_in == pin.version else pin.version


def _inputs(graph: Graph, pin: Pin) -> tuple[Pin, ...]:
    """What a pinned result read. A run that changes no value records that in the current manifest alone."""
    now = find(graph, pin.name).current
    is_current = isinstance(now, Result) and now.version_ts == pin.version
    return (now if isinstance(now, Result) and is_current else Result.load(graph.published.store, pin.manifest)).inputs


def loaded_files(store: Store, layout: DatasetLayout, version_id: str) -> tuple[LoadedFile, ...]:
    """The files behind a version, in the order of loading, without those retracted or wholly replaced by then."""
    head = read_pointer(store, layout.head, Head).value
    version = Version.load(store, layout.version_manifest(version_id))
    newer = takewhile(
        lambda v: v.version_id > version_id, versions_back(store, layout, head.version_id if head else None)
    )
    later = {v.run_id for v in newer}
    runs = [
        run
        for run in takewhile(lambda run: run.run_id not in later, history(store, layout.name, head))
        if run.created_at <= version.created_at or run.run_id == version.run_id
    ]
    retracted = {key for run in runs for key in run.retracted}
    snapshot = Snapshot.load(store, version.snapshot)
    origins = {origin for part in Parts(store, snapshot).between() for origin, _ in part.origins}
    files: dict[str, LoadedFile] = {}
    for run in runs:
        for file in run.files:
            if file.key not in retracted and (snapshot.kind == "series" or file.origin in origins):
                files.pop(file.path, None)
                files[file.path] = LoadedFile(file.path, file.size, file.hash, run.created_at, run.run_id)
    return tuple(files.values())
