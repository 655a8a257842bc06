"""Which stored files nothing names. Only a key of a shape that TradeX writes can be among them."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from tradex.bronze import standins
from tradex.bronze.checkpoints import CheckpointLayout
from tradex.bronze.runs import MANIFEST, SUCCESS
from tradex.maintenance.inventory import VERSION_NAME, DatasetFiles, Inventory, ResultFiles
from tradex.publish.datasets import Version
from tradex.publish.layout import CACHE
from tradex.publish.results import Result
from tradex.store.base import Entry


class Kind(StrEnum):
    FAILED_RUN = "files of failed runs"
    UNCOMMITTED = "uncommitted versions"
    TEMPORARY = "temporary files"
    SUPERSEDED = "superseded files"
    CACHE = "old caches"
    # Not whole files: what a manifest said that the one before it says too.
    REPEATED = "repeats in listings"
    EXPIRED = "expired copies in Bronze"
    # Nor are these: what compressing a file has saved.
    UNCOMPRESSED = "bytes of Bronze, by compressing"

    @property
    def was_referenced(self) -> bool:
        return self in (Kind.SUPERSEDED, Kind.CACHE)


class Garbage(Struct, frozen=True):
    kind: Kind
    entry: Entry


HasFailed = Callable[[str], bool]
V = TypeVar("V", Version, Result)

_TEMPORARY = re.compile(r".*/(\.[0-9a-f]{12}\.tmp|attempt-[0-9a-f]{12}/.*)")
_MERGED = re.compile(r"[a-z]+-[0-9a-f]{32}\.(parquet|json|bin)")
_OF_A_VERSION = re.compile(
    rf"({VERSION_NAME.pattern})/(data/(.*/)?part-\d+-[0-9a-f]{{12}}\.parquet|"
    r"(quarantine|(quarantine|series)-[0-9a-f]{12})\.parquet|manifest\.json)"
)
_OF_A_RUN = re.compile(r"(bronze/source_system=[^/]+/dataset=[^/]+/ingest_date=[^/]+/run_id=[^/]+/)(.+)")
_COPY = re.compile(r"(\d{5}-)?[0-9a-f]{8}[^/]*/[^/]+")
_CACHED = re.compile(rf"{CACHE}[a-z]+/[0-9a-f]{{32}}/[^/]+")


def of_dataset(files: DatasetFiles, entries: Sequence[Entry], has_failed: HasFailed) -> Iterator[Garbage]:
    layout, succeeded = files.layout, {run.run_id for run in files.runs}
    versions = f"{layout.root}versions/"
    chain = {name: version.run_id for name, version in files.versions.items() if version}

    def is_abandoned(version: Version) -> bool:
        # The ledger may be an old backup, so Bronze must agree that this first load never succeeded.
        return version.parent is None and version.run_id not in succeeded and has_failed(version.run_id)

    foreign = _keep_strays(files, Version, _manifests(entries, versions), chain, is_abandoned)
    # With these a lost Bronze manifest can be put back.
    copies = {files.copy_key(run) for run in files.runs}
    for entry in entries:
        key = entry.key
        if key in files.files or key in copies:
            continue
        if key.startswith(layout.staging) or _TEMPORARY.fullmatch(key):
            yield Garbage(Kind.TEMPORARY, entry)
        elif _MERGED.fullmatch(key.removeprefix(layout.merged).removeprefix(CheckpointLayout(layout.name).merged)):
            yield Garbage(Kind.SUPERSEDED, entry)
        elif (found := _OF_A_VERSION.fullmatch(key.removeprefix(versions))) and found[1] not in foreign:
            yield Garbage(Kind.UNCOMMITTED, entry)


def of_bronze(files: DatasetFiles, entries: Sequence[Entry]) -> Iterator[Garbage]:
    by_run: dict[str, dict[str, Entry]] = defaultdict(dict)
    for entry in entries:
        if found := _OF_A_RUN.fullmatch(entry.key):
            by_run[found[1]][found[2]] = entry
    successful = {run.prefix for run in files.runs}
    for prefix, own in by_run.items():
        if prefix in successful or MANIFEST in own or SUCCESS in own:
            for name, entry in own.items():
                # A step that was killed after its commit has left the copies that it skipped, patched or sifted.
                is_unused = prefix in successful and _COPY.fullmatch(name) and not _is_named(files, entry.key)
                if is_unused or (_TEMPORARY.fullmatch(entry.key) and entry.key not in files.files):
                    yield Garbage(Kind.TEMPORARY, entry)
        else:
            yield from (Garbage(Kind.FAILED_RUN, entry) for entry in own.values())


def _is_named(files: DatasetFiles, key: str) -> bool:
    return key in files.files or standins.original(key) in files.files


def of_result(files: ResultFiles, entries: Sequence[Entry]) -> Iterator[Garbage]:
    root = files.layout.root
    chain = {name: result.run_id for name, result in files.versions.items() if result}
    foreign = _keep_strays(files, Result, _manifests(entries, root), chain, lambda result: False)
    for entry in entries:
        if entry.key in files.files:
            continue
        if _TEMPORARY.fullmatch(entry.key):
            yield Garbage(Kind.TEMPORARY, entry)
        elif (found := _OF_A_VERSION.fullmatch(entry.key.removeprefix(root))) and found[1] not in foreign:
            yield Garbage(Kind.UNCOMMITTED, entry)


def of_cache(entries: Sequence[Entry], in_use: Collection[str]) -> Iterator[Garbage]:
    for entry in entries:
        if _TEMPORARY.fullmatch(entry.key):
            yield Garbage(Kind.TEMPORARY, entry)
        elif _CACHED.fullmatch(entry.key) and entry.key not in in_use:
            yield Garbage(Kind.CACHE, entry)


def _manifests(entries: Sequence[Entry], prefix: str) -> dict[str, str]:
    """Version -> the key of its manifest."""
    matches = ((_OF_A_VERSION.fullmatch(entry.key.removeprefix(prefix)), entry.key) for entry in entries)
    return {found[1]: key for found, key in matches if found and found[2] == MANIFEST}


def _keep_strays(
    files: Inventory,
    kind: type[V],
    manifests: Mapping[str, str],
    chain: Mapping[str, str],
    is_abandoned: Callable[[V], bool],
) -> set[str]:
    """Add to `files` the versions from before a pointer was lost. Gives those whose manifests are not TradeX's."""
    foreign, first, on_chain = set(), min(chain, default="w"), set(chain.values())
    for name in sorted(manifests.keys() - chain.keys()):
        stray = files.peek(kind, manifests[name])
        if stray is None:
            foreign.add(name)
        elif name < first and stray.run_id not in on_chain and not is_abandoned(stray):
            files.add_versions(name)
    return foreign
