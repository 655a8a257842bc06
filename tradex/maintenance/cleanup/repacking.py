"""Reclaiming the whole listings and histories that format 1 kept for every version.

Each manifest keeps its name and its meaning, and each step is one write, so this may stop anywhere.
"""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from tradex.columnar.times import integers
from tradex.errors import StoreError
from tradex.maintenance.cleanup.garbage import Garbage, Kind
from tradex.maintenance.inventory import DatasetFiles
from tradex.publish.datasets import HistoryCut, Part, Snapshot
from tradex.silver.parts import Parts
from tradex.silver.series import observations
from tradex.silver.series.observations import VINTAGE
from tradex.store import patches
from tradex.store.base import Entry
from tradex.store.records import is_intact


def shrink_manifests(files: DatasetFiles, listed: Sequence[Entry], *, dry_run: bool) -> Iterator[Garbage]:
    """Store each snapshot and listing as a patch on the one before. Gives the bytes that this frees."""
    previous: dict[str | None, patches.ManifestText] = {}
    seen: set[str] = set()
    text_of, entries = patches.reader(files.store.get), {entry.key: entry for entry in listed}
    for snapshot_key in _old_snapshots(files):
        partitions = Snapshot.load(files.store, snapshot_key).partitions
        for line, key in ((None, snapshot_key), *((one.name, one.listing) for one in partitions)):
            # A manifest stands only on those that came before it first did, so none can stand on itself.
            if key is None or key in seen or key not in entries:
                continue
            seen.add(key)
            text = text_of(key)
            if line in previous and not text.base:
                patched = patches.following(previous[line], key, text.data)
                if patch := patches.encode(patched):
                    if not dry_run:
                        files.store.swap(key, patch, text.data)
                    yield Garbage(Kind.REPEATED, replace(entries[key], size=len(text.data) - len(patch)))
                    text = patched
            previous[line] = text


def cut_histories(files: DatasetFiles, *, dry_run: bool) -> None:
    """Let a later history stand in for each that is just its beginning. `files` then no longer names those."""
    store, pointers = files.store, (files.head.value, files.projection.value)
    current = (files.peek(Snapshot, one.snapshot) for one in pointers if one and one.snapshot)
    in_use = {part.key for snapshot in current if snapshot for part in files.parts_in(snapshot)}
    copies: dict[str, dict[str, Part]] = {}
    for key in reversed(_old_snapshots(files)):
        parts = Parts(store, Snapshot.load(store, key))
        for part in parts.between(roles=("history",)) if parts.snapshot.kind == "series" else ():
            if part.key in files.files:
                copies.setdefault(part.partition, {}).setdefault(part.key, part)
    for newest_first in copies.values():
        for part, cut in _cuts(parts, list(newest_first.values()), in_use):
            if not dry_run:
                store.put(HistoryCut.key_for(part), cut.to_bytes())
                store.sync([HistoryCut.key_for(part)])
            del files.files[part.key]


def _cuts(parts: Parts, newest_first: list[Part], in_use: set[str]) -> Iterator[tuple[Part, HistoryCut]]:
    base, whole = None, None
    for part in newest_first if len(newest_first) > 1 else ():
        if not is_intact(parts.store, part.key, part.hash):
            raise StoreError(f"{part.key} is damaged. Run `tradex verify` to see how to repair it.")
        history = observations.read_part(parts, part)
        vintage = int(integers(history[VINTAGE]).max())
        if base and part.key not in in_use and observations.are_equal(history, observations.up_to(whole, vintage)):
            yield part, HistoryCut(history=base, vintage=vintage)
        else:
            base, whole = part, history


def _old_snapshots(files: DatasetFiles) -> list[str]:
    """Those of format 1, oldest first."""
    versions = (files.versions[name] for name in sorted(files.versions))
    return list(dict.fromkeys(version.snapshot for version in versions if version and version.format_version == 1))
