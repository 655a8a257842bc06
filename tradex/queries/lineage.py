"""Where numbers came from: the versions behind a result, down to the source files."""

from bisect import bisect_right
from collections.abc import Collection, Iterator
from datetime import datetime

from msgspec import Struct
from msgspec.structs import replace

from tradex.clock import LATEST, from_micros, to_micros, version_name
from tradex.gold.cache import Cache
from tradex.gold.graph import Graph
from tradex.gold.inputs import Inputs
from tradex.gold.producer import result_fingerprint
from tradex.gold.published import Published
from tradex.instants import VERSION, last_instant
from tradex.publish.datasets import Projection
from tradex.publish.layout import DatasetLayout
from tradex.publish.results import Pin, Result
from tradex.queries.documents import moment
from tradex.queries.names import Named, find, in_version
from tradex.queries.source_files import LoadedFile, loaded_files


class Origin(Struct, frozen=True):
    """One version of one dataset, report or metric. Its inputs follow it, one level deeper."""

    name: str
    kind: str
    # Empty as of a time, for what is worked out afresh.
    version: str
    complete_to: datetime | None
    depth: int = 0
    read_by: str | None = None
    # Its files and inputs are given where it first appears.
    repeated: bool = False
    files: tuple[LoadedFile, ...] = ()
    # If only some of its series are read: those. Its files, and how far it is complete, are theirs.
    series: tuple[str, ...] = ()
    # Whether the version has been removed, as by `keep`, so that nothing tells what was behind it.
    is_gone: bool = False


class ChangedFile(Struct, frozen=True):
    dataset: str
    file: LoadedFile
    # Whether it was retracted, and not loaded.
    is_gone: bool


def lineage(graph: Graph, named: Named, *, every_copy: bool = False) -> list[Origin]:
    current, published = named.current, graph.published
    if current is None:
        return []
    codes: tuple[str, ...] = (named.code,) if named.code else ()
    if isinstance(current, Projection):
        assert isinstance(named.layout, DatasetLayout)
        files = loaded_files(published, named.layout, current.version_id, codes, every_copy=every_copy)
        complete_to = moment(current.watermark)
        if codes and (own := published.pin(named.name)):
            complete_to = _complete_to(published, own.replace(manifest=current.snapshot), codes)
        return [Origin(named.name, "dataset", current.version_id, complete_to, files=files, series=codes)]
    found: list[Origin] = []
    seen: set[tuple[str, str, tuple[str, ...]]] = set()
    pending: list[tuple[Pin, int, str | None, tuple[str, ...]]] = [(current.pin, 0, None, codes)]
    while pending:
        pin, depth, reader, codes = pending.pop()
        if _is_gone(graph, pin):
            found.append(Origin(pin.name, pin.kind, pin.version, None, depth, reader, series=codes, is_gone=True))
            continue
        origin = Origin(
            pin.name, pin.kind, pin.version, _complete_to(published, pin, codes), depth, reader, series=codes
        )
        if (key := (pin.name, pin.version, codes if pin.kind == "dataset" else ())) in seen:
            origin = replace(origin, repeated=True)
        elif pin.kind == "dataset":
            files = loaded_files(published, _layout(pin), _pinned_version(graph, pin), codes, every_copy=every_copy)
            origin = replace(origin, files=files)
        else:
            result = _pinned_result(graph, pin)
            # Only today's definition can say which series it reads.
            is_today = pin.name in graph.results and result.definition == result_fingerprint(graph.definition, pin.name)
            for source in reversed(result.inputs):
                pending.append((source, depth + 1, pin.name, _codes_read(graph, pin.name, source.name) * is_today))
        seen.add(key)
        found.append(origin)
    return found


def lineage_as_of(graph: Graph, named: Named, as_of: int, *, every_copy: bool = False) -> list[Origin]:
    """What a read as of a time goes by: today's definitions, over the files that were known then."""
    seen: set[tuple[str, tuple[str, ...]]] = set()

    def walk(name: str, depth: int, reader: str | None, codes: tuple[str, ...]) -> Iterator[Origin]:
        kind, current = graph.definition.kind_of(name) or "", graph.published.get(name)
        origin = Origin(name, kind, "", None, depth, reader, (name, codes) in seen, series=codes)
        seen.add((name, codes))
        if isinstance(current, Projection) and not origin.repeated:
            version = current.version_id
            if graph.definition.datasets[name].kind == "table" and as_of < to_micros(current.last_projection_date):
                place = bisect_right(current.projected_versions, version_name(from_micros(max(as_of, 0))))
                version = current.projected_versions[place - 1] if place else ""
            until = as_of if graph.definition.datasets[name].kind == "series" else LATEST
            layout = graph.published.layout(name)
            files = (
                loaded_files(graph.published, layout, version, codes, until, every_copy=every_copy) if version else ()
            )
            origin = replace(origin, files=files)
        yield origin
        for source in () if origin.repeated else graph.needs(name).inputs:
            yield from walk(source, depth + 1, name, _codes_read(graph, name, source))

    return list(walk(named.name, 0, None, (named.code,) if named.code else ()))


def files_between(graph: Graph, named: Named, old: str | None, new: str) -> list[ChangedFile] | None:
    """The files that were loaded or retracted from one version or time to another, in any dataset under a name.

    None if a version that would tell is gone.
    """

    def behind(when: str) -> dict[tuple[str, str, str], LoadedFile] | None:
        if VERSION.fullmatch(when):
            origins = lineage(graph, in_version(graph, named, when), every_copy=True)
        else:
            origins = lineage_as_of(graph, named, last_instant(when, graph.definition.timezone), every_copy=True)
        if any(origin.is_gone for origin in origins):
            return None
        return {(origin.name, file.run_id, file.path): file for origin in origins for file in origin.files}

    before, after = behind(old) if old else {}, behind(new)
    if before is None or after is None:
        return None
    loaded = [ChangedFile(key[0], file, False) for key, file in after.items() if key not in before]
    return loaded + [ChangedFile(key[0], file, True) for key, file in before.items() if key not in after]


def series_ends(published: Published, pin: Pin, codes: Collection[str]) -> tuple[datetime | None, datetime | None]:
    """The last value of the series that ends first, and how far all of them are complete."""
    inputs = Inputs.pinned(published.store, published.definition, [pin], Cache(published.store, writes=False))
    found = [series for series in inputs.series(pin.name, codes).values() if len(series.times)]
    marks = [series.watermark for series in found if series.watermark is not None]
    return moment(min((int(series.times[-1]) for series in found), default=None)), moment(min(marks, default=None))


def _layout(pin: Pin) -> DatasetLayout:
    return DatasetLayout(pin.name, external=pin.manifest.startswith("external/"))


def _is_gone(graph: Graph, pin: Pin) -> bool:
    key = _layout(pin).version_manifest(_pinned_version(graph, pin)) if pin.kind == "dataset" else pin.manifest
    return not graph.published.store.exists(key)


def _complete_to(published: Published, pin: Pin, codes: Collection[str]) -> datetime | None:
    if codes:
        return series_ends(published, pin, codes)[1]
    return moment(pin.coverage.cutoff if pin.coverage else pin.watermark)


def _codes_read(graph: Graph, reader: str, source: str) -> tuple[str, ...]:
    if source in graph.definition.metrics:
        return ()
    return tuple(sorted({code for holder, code in graph.needs(reader).providers.values() if holder == source}))


def _pinned_version(graph: Graph, pin: Pin) -> str:
    """The version whose files to list: the current one if it has the pinned rows, as a retraction may drop a file."""
    now = find(graph, pin.name).current
    return now.version_id if isinstance(now, Projection) and now.changed_in == pin.version else pin.version


def _pinned_result(graph: Graph, pin: Pin) -> Result:
    """A run that changes no value records what it read in the current manifest alone."""
    now = find(graph, pin.name).current
    is_current = isinstance(now, Result) and now.version_ts == pin.version
    return now if isinstance(now, Result) and is_current else Result.load(graph.published.store, pin.manifest)
